"""A load generator for servers on loopback: at full speed, or at a fixed request rate."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from itertools import count

import httptools
import numpy as np
import uvloop


@dataclass
class Outcome:
    seconds: list[float] = field(default_factory=list)
    """The latency of each 200 answer. At a fixed rate, it counts from when the request was due."""
    statuses: list[int] = field(default_factory=list)
    """The status of each other answer. 0 is a broken connection."""
    failed_at: list[float] = field(default_factory=list)
    duration: float = 0.0

    @property
    def rate(self):
        return len(self.seconds) / self.duration

    @property
    def percentiles(self):
        found = np.percentile(self.seconds, [50, 90, 99]) * 1e3
        return "p50 {:.2f}, p90 {:.2f}, p99 {:.2f} ms".format(*found)


def request(path, body=None):
    text = b"" if body is None else json.dumps(body).encode()
    line = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1"
    return f"{line}\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n".encode() + text


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)
        self.answer, self.usable = None, True

    def ask(self, text):
        self.answer, self.body = asyncio.get_running_loop().create_future(), b""
        self.transport.write(text)
        return self.answer

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.usable = self.parser.should_keep_alive()
        self.answer.set_result(self.parser.get_status_code())

    def connection_lost(self, error):
        self.usable = False
        if self.answer and not self.answer.done():
            self.answer.set_result(0)


def load(port, requests, seconds, connections=32, rate=None, check=None):
    """Sends the requests in a cycle. `check` gets each request's number and its answer's body."""
    return uvloop.run(_load(port, requests, seconds, connections, rate, check))


async def _load(port, requests, seconds, connections, rate, check):
    outcome, numbers, loop = Outcome(), count(), asyncio.get_running_loop()
    arrivals = asyncio.Queue()
    started = time.monotonic()

    async def arrive():
        """Queues Poisson arrivals once a millisecond, which is the timer's resolution."""
        gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
        tick = started
        for due in (started + gaps.cumsum()).tolist():
            while tick < due:
                await asyncio.sleep(0.001)
                tick = time.monotonic()
            arrivals.put_nowait(tick)
        for _ in range(connections):
            arrivals.put_nowait(None)

    async def client():
        line = None
        while due := await arrivals.get() if rate else time.monotonic():
            if not rate and due > started + seconds:
                break
            if not (line and line.usable):
                if line:
                    line.transport.close()
                _, line = await loop.create_connection(_Connection, "127.0.0.1", port)
            number = next(numbers) % len(requests)
            if (status := await line.ask(requests[number])) == 200:
                outcome.seconds.append(time.monotonic() - due)
                if check:
                    check(number, line.body)
            else:
                outcome.statuses.append(status)
                outcome.failed_at.append(time.monotonic())
        if line:
            line.transport.close()

    await asyncio.gather(*(client() for _ in range(connections)), *([arrive()] if rate else []))
    outcome.duration = time.monotonic() - started
    return outcome
