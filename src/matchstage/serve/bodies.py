"""Reads the bodies of requests, within limits on size, time and memory."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from matchstage.serve.queues import overloaded
from matchstage.serve.schema import Refusal

LARGEST_BODY = 8 * 2**20
MOST_UNFINISHED_BYTES = 16 * LARGEST_BODY
BODY_SECONDS = 15

type Receive = Callable[[], Awaitable[dict[str, Any]]]


class BodyReader:
    """Reads one worker's bodies. A client that stalls takes nothing from the others.

    Only bytes that have arrived are counted. When unfinished bodies hold too many, those that have
    been silent for longest are dropped.
    """

    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Timeout, int] = {}
        """The size so far of each unfinished body, in the order of their latest bytes."""
        self._total = 0

    async def read(self, receive: Receive, declared_size: int) -> bytes:
        """Returns a whole body, or raises Refusal if it is too large, too slow or dropped."""
        _check_size(declared_size)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS) as timeout:
                while True:
                    message = await receive()
                    body += message.get("body", b"")
                    _check_size(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
                    self._count(timeout, len(body))
        except TimeoutError:
            if not timeout.when():
                raise overloaded() from None
            raise Refusal(408, f"body: it did not arrive in {BODY_SECONDS} s.", "body") from None
        finally:
            self._total -= self._unfinished.pop(timeout, 0)

    def _count(self, timeout: asyncio.Timeout, size: int) -> None:
        self._total += size - self._unfinished.pop(timeout, 0)
        self._unfinished[timeout] = size
        while self._total > MOST_UNFINISHED_BYTES:
            self._total -= self._unfinished.pop(stalest := next(iter(self._unfinished)))
            if not stalest.expired():
                # A deadline of 0 interrupts its read at once, and marks it as dropped.
                stalest.reschedule(0)


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise Refusal(413, f"body: it may have at most {LARGEST_BODY:,} bytes.", "body")
