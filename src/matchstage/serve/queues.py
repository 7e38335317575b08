"""The queues in which a worker's requests wait, and are refused if they wait too long.

Ordinary lists are ranked on the event loop, all the waiting ones in one batch. So a lone request
waits for nothing, and a busy worker spends less on each. Anything slower goes to a thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from matchstage.serve.schema import Listed, Recommend, Refusal

LARGEST_BATCH = 64
LIST_WAIT, SLOW_WAIT = 1.0, 5.0
"""The seconds in each queue after which a request gets 503."""


def overloaded() -> Refusal:
    """Returns the refusal that asks a client to try again."""
    return Refusal(503, "The server is overloaded. Try again in a second.")


class ListQueue:
    """Gathers the requests that arrive together, and passes them to `rank` as one batch."""

    def __init__(self, rank: Callable[[list[Recommend]], Sequence[Listed | Refusal]]) -> None:
        self._rank = rank
        self._waiting: deque[tuple[Recommend, asyncio.Future[Listed], float]] = deque()

    def __call__(self, request: Recommend) -> asyncio.Future[Listed]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((request, future := loop.create_future(), time.monotonic()))
        return future

    def _flush(self) -> None:
        taken, oldest = dict[asyncio.Future[Listed], Recommend](), time.monotonic() - LIST_WAIT
        while self._waiting and len(taken) < LARGEST_BATCH:
            request, future, since = self._waiting.popleft()
            if future.cancelled():
                continue
            if since < oldest:
                future.set_exception(overloaded())
            else:
                taken[future] = request
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._answer(taken)

    def _answer(self, batch: dict[asyncio.Future[Listed], Recommend]) -> None:
        try:
            answers: Sequence[Listed | Exception] = self._rank([*batch.values()])
        except Exception as error:
            if len(batch) > 1:
                # One request's failure must not fail the others.
                for future, request in batch.items():
                    self._answer({future: request})
                return
            answers = [error] * len(batch)
        for future, answer in zip(batch, answers, strict=True):
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)


class SlowQueue:
    """Runs slow work on its own thread, one job at a time."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def __call__[T](self, work: Callable[..., T], *arguments: Any) -> T:
        job = self._thread.submit(work, *arguments)
        await asyncio.wait([answer := asyncio.wrap_future(job)], timeout=SLOW_WAIT)
        # Only a job that has not started can be cancelled.
        if job.cancel():
            raise overloaded()
        return await answer
