"""One HTTP connection: uvicorn's fast protocol, with the limits that it lacks.

A request's head is its first line and its headers.
"""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 2**16
HEAD_SECONDS = 15
"""The time to send a head, from the connection's start or from the head's first byte."""
IDLE_SECONDS = 75
"""This is longer than proxies keep an idle connection, so that they are the ones to close it."""


class Connection(HttpToolsProtocol):
    """Limits the size of a head and every wait for the client, and ignores `Upgrade` headers."""

    _head_size: int | None = None
    """The bytes of an unfinished head, apart from its first piece. None if there is none."""
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._set_timer(None)
        self.resume_writing()

    def data_received(self, data: Any) -> None:
        # uvicorn's own method stops the timer at any byte, so that a trickle would never end.
        if self._head_size is not None:
            self._head_size += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP.")
            return
        if self._head_size == 0:
            self._expect_head()
        elif (self._head_size or 0) > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers may have {LARGEST_HEAD:,} bytes.")

    def _parse(self, data: bytes) -> None:
        """Parses again, with no `Upgrade` header, any request that has one.

        httptools skips the body of such a request, and Java's client sends the header by default.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
                lines += [b"%b: %b" % pair for pair in self.headers if pair[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def on_message_begin(self) -> None:
        self._head_size = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_size = None
            self._set_timer(None)
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(IDLE_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def timeout_keep_alive_handler(self) -> None:
        # While an earlier request is being answered, uvicorn sets the timer again at its end.
        if self.cycle is None or self.cycle.response_complete:
            # close() would wait for ever for a client that does not read.
            self.transport.abort()

    def _expect_head(self) -> None:
        self._set_timer(self.loop.call_later(HEAD_SECONDS, self.timeout_keep_alive_handler))

    def _set_timer(self, timer: asyncio.TimerHandle | None) -> None:
        """Replaces the timer that uvicorn sets after each response."""
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        self.timeout_keep_alive_task = timer
