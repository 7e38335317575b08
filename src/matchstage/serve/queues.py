"""Where a worker's requests wait, and when they are shed.

Ordinary lists are ranked on the event loop, all those that are waiting in one batch. So a lone
request waits for nothing, and a busy worker gets cheaper. Anything slower goes to a thread.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from matchstage import machine
from matchstage.serve.schema import Listed, Recommend, Refusal

RANKED_AT_ONCE = 64
LIST_PATIENCE, SLOW_PATIENCE = 1.0, 5.0
"""Seconds in a queue, after which a request is shed."""


def overloaded() -> Refusal:
    return Refusal(503, "The server is overloaded. Try again in a second.")


class ListQueue:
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
        taken, oldest = dict[asyncio.Future[Listed], Recommend](), time.monotonic() - LIST_PATIENCE
        while self._waiting and len(taken) < RANKED_AT_ONCE:
            request, future, since = self._waiting.popleft()
            if future.cancelled():
                continue
            if since < oldest:
                future.set_exception(overloaded())
            else:
                taken[future] = request
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        try:
            for future, answer in zip(taken, self._rank([*taken.values()]), strict=True):
                if isinstance(answer, Refusal):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
        except Exception as error:
            for future in taken:
                future.set_exception(error)


class SlowQueue:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, initializer=machine.keep_to_one_thread)

    async def __call__[T](self, work: Callable[..., T], *arguments: Any) -> T:
        job = self._thread.submit(work, *arguments)
        await asyncio.wait([answer := asyncio.wrap_future(job)], timeout=SLOW_PATIENCE)
        # Only one that has not started can be cancelled.
        if job.cancel():
            raise overloaded()
        return await answer
