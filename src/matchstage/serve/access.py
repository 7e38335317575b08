"""Who may send requests: the checks of the API key and of the Host header."""

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from matchstage.serve.schema import Refusal

KEY_VARIABLE = "MATCHSTAGE_API_KEY"

type Headers = dict[bytes, bytes]


def is_loopback(host: str) -> bool:
    """Returns whether only this machine can reach the name or address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_host(headers: Headers) -> None:
    """Refuses other hosts' names, so that a web page cannot get in by DNS rebinding."""
    if not _names_loopback(headers.get(b"host", b"localhost")[:300]):
        raise Refusal(400, "This server answers only as localhost or 127.0.0.1.", "Host")


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False


def check_key(headers: Headers, key: bytes) -> None:
    """Refuses a request that does not carry the API key."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    given = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
    if not hmac.compare_digest(given, key):
        raise Refusal(401, "Send the API key, as `Authorization: Bearer KEY`.", "Authorization")
