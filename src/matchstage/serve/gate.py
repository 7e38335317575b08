"""Who may ask, and how much may be sent."""

import asyncio
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from matchstage.serve.schema import Refusal

KEY_VARIABLE = "MATCHSTAGE_API_KEY"
LARGEST_BODY = 8 * 2**20
LARGEST_HEAD = 2**16
BODY_SECONDS = 15

type Headers = dict[bytes, bytes]
type Receive = Callable[[], Awaitable[dict[str, Any]]]


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_host(headers: Headers) -> None:
    """Or a web page could reach a loopback server through a name that its owner points here."""
    if not _names_loopback(headers.get(b"host", b"localhost")[:300]):
        raise Refusal(400, "This server answers only as localhost or 127.0.0.1.", "Host")


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False


def check_key(headers: Headers, key: bytes) -> None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    given = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
    if not hmac.compare_digest(given, key):
        raise Refusal(401, "Send the API key, as `Authorization: Bearer KEY`.", "Authorization")


def declared_size(headers: Headers) -> int:
    """The most that the body can be."""
    if b"transfer-encoding" in headers:
        return LARGEST_BODY
    if (size := int(headers.get(b"content-length", 0))) > LARGEST_BODY:
        raise _too_large()
    return size


async def read_body(receive: Receive) -> bytes:
    body, more = b"", True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more:
                message = await receive()
                body, more = body + message.get("body", b""), message.get("more_body", False)
                if len(body) > LARGEST_BODY:
                    raise _too_large()
    except TimeoutError:
        raise Refusal(408, f"body: it did not arrive in {BODY_SECONDS} s.", "body") from None
    return body


def _too_large() -> Refusal:
    return Refusal(413, f"body: it may have at most {LARGEST_BODY:,} bytes.", "body")


class BoundedHead(HttpToolsProtocol):
    """uvicorn's fast parser would keep a request line and headers of any size."""

    _head: int | None = None
    """Bytes that have come since the piece in which an unfinished head began."""

    def data_received(self, data: Any) -> None:
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if (self._head or 0) > LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers may have {LARGEST_HEAD:,} bytes.")

    def on_message_begin(self) -> None:
        self._head = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()
