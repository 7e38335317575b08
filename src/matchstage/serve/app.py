"""One worker's ASGI application, which checks, parses, queues and answers requests."""

import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, get_origin
from urllib.parse import parse_qs

from pydantic import ValidationError
from pydantic_core import to_json

from matchstage.errors import InputError
from matchstage.serve import access, metrics, rule_schema, schema
from matchstage.serve.answers import Answers
from matchstage.serve.bodies import LARGEST_BODY, BodyReader, Receive
from matchstage.serve.queues import ListQueue, SlowQueue, overloaded
from matchstage.serve.routes import ROUTES, USERS, USERS_PREFIX, Route, openapi
from matchstage.serve.schema import Refusal
from matchstage.serve.worker_state import Subscriber

MOST_IN_FLIGHT = 512
MOST_BYTES_IN_FLIGHT = 16 * LARGEST_BODY
"""A request is in flight from when its whole body has arrived until it is answered."""
SMALL_BYTES, SMALL_K = 2**16, 1_000
"""A request for a list within both limits is ranked on the event loop, in a batch."""
SHAPED_K = 100
"""The same limit under caps or variety, which take more work for each item."""
SECURITY_POLICY = b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
HEADERS_BY_STATUS = {401: (b"www-authenticate", b"Bearer"), 503: (b"retry-after", b"1")}

logger = logging.getLogger(__name__)


class App:
    """Answers HTTP requests from the state that `served` holds. An empty key admits everyone."""

    def __init__(self, served: Subscriber, key: bytes, on_loopback: bool) -> None:
        self._served, self._key, self._on_loopback = served, key, on_loopback
        self._list_queue, self._slow_queue = ListQueue(self._rank_each), SlowQueue()
        # A long history takes seconds to explain, so explanations have their own queue.
        self._explain_queue = SlowQueue()
        self._bodies, self._in_flight, self._bytes_in_flight = BodyReader(), 0, 0
        self._document = "", b""
        """The checksum of a model, and its OpenAPI document."""
        page = files(__package__) / "page"
        self._static = {f"/{file.name}": file.read_bytes() for file in page.iterdir()}
        self._static["/"] = self._static["/page.html"]
        self._static["/health"] = self._static["/ready"] = to_json({"status": "ok"})

    async def __call__(
        self, scope: dict[str, Any], receive: Receive, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        # Logs and metrics get the route's name, and never a user's id.
        path = USERS if scope["path"].startswith(USERS_PREFIX) else scope["path"]
        started, route, status = time.perf_counter(), ROUTES.get(path), 200
        try:
            body = await self._answer(scope, path, receive)
        except Refusal as refusal:
            status, body = refusal.status, to_json(refusal.problem)
        except Exception as error:
            # An exception's own text could quote a history.
            frames = " ".join(traceback.format_tb(error.__traceback__))
            logger.error(f"{path} failed with {type(error).__name__}: {frames}")
            status, body = 500, to_json({"error": "The server failed.", "field": None})
        metrics.latency(path if route else "other", status).observe(time.perf_counter() - started)
        headers = _headers(route, status, len(body))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: dict[str, Any], path: str, receive: Receive) -> bytes:
        route, method, headers = ROUTES.get(path), scope["method"], dict(scope["headers"])
        if self._on_loopback:
            access.check_host(headers)
        if route is None:
            raise Refusal(404, "There is no such route. /openapi.json lists them.")
        if method != route.method and (method, route.method) != ("HEAD", "GET"):
            raise Refusal(405, f"{path} takes {route.method}.")
        if self._key and not route.public:
            access.check_key(headers, self._key)
        if path == "/ready" and self._in_flight >= MOST_IN_FLIGHT:
            raise overloaded()
        if route.request is None:
            return self._static.get(path) or self._describe(path)
        text = scope["query_string"]
        if method == "POST":
            if text:
                raise Refusal(422, f"{path} takes its fields in the body, as JSON.", "query")
            text = await self._bodies.read(receive, int(headers.get(b"content-length", 0)))
        size = len(text)
        if self._in_flight >= MOST_IN_FLIGHT or self._bytes_in_flight + size > MOST_BYTES_IN_FLIGHT:
            raise overloaded()
        self._in_flight, self._bytes_in_flight = self._in_flight + 1, self._bytes_in_flight + size
        try:
            if size <= SMALL_BYTES and path in ("/recommend", "/similar"):
                request = _parse(route, text)
                most = SHAPED_K if request.max_per or request.variety else SMALL_K
                # A kind's first list takes seconds, so `Similar` never holds up the event loop.
                if isinstance(request, schema.Recommend) and request.k <= most:
                    return to_json(await self._list_queue(request))
            queue = self._explain_queue if path == "/explain" else self._slow_queue
            return await queue(self._answer_slow, route, text, scope["path"])
        finally:
            self._in_flight -= 1
            self._bytes_in_flight -= size

    def _rank_each(self, requests: list[schema.Recommend]) -> list[schema.Listed | Refusal]:
        """Checks and ranks a batch. The model may have been swapped while its requests waited."""
        answers = self._served.answers
        refusals = list(map(answers.refusal, requests))
        valid = [one for one, refusal in zip(requests, refusals, strict=True) if not refusal]
        lists = iter(_rank_and_count(answers, valid))
        return [refusal or next(lists) for refusal in refusals]

    def _answer_slow(self, route: Route, text: bytes, path: str) -> bytes:
        answers = self._served.answers
        match request := _parse(route, text):
            case schema.Interests():
                return to_json(answers.interests(request))
            case schema.Recommend():
                answers.check(request)
                return to_json(_rank_and_count(answers, [request])[0])
            case schema.Similar():
                answers.check(one := request.as_recommend())
                metrics.count_lists([one], [listed := answers.similar(one, request.kind)])
                return to_json(listed)
            case schema.Batch():
                answers.check_batch(request)
                return to_json({"results": _rank_and_count(answers, request.requests)})
            case schema.User():
                return to_json(answers.user(path.removeprefix(USERS_PREFIX), request))
            case schema.Explain():
                return to_json(answers.explain(request))
        return to_json(answers.search(request))

    def _describe(self, path: str) -> bytes:
        about = (answers := self._served.answers).about()
        if path == "/openapi.json":
            if self._document[0] != answers.sha256:
                document = openapi(bool(self._key), list(about["kinds"]), answers.model.catalog)
                self._document = answers.sha256, to_json(document)
            return self._document[1]
        return to_json(about) if path == "/model" else metrics.exposition(self._served.state, about)


def _rank_and_count(answers: Answers, requests: list[schema.Recommend]) -> list[schema.Listed]:
    metrics.count_lists(requests, lists := answers.lists(requests))
    return lists


def _parse(route: Route, text: bytes) -> Any:
    kind: Any = route.request
    try:
        if route.method == "POST":
            return kind.model_validate_json(text)
        query = parse_qs(text.decode(), keep_blank_values=True, errors="strict")
        lists = [name for name, f in kind.model_fields.items() if get_origin(f.annotation) is list]
        request = kind.model_validate({k: _value(k, v, k in lists) for k, v in query.items()})
    except ValidationError as error:
        raise Refusal.of(error.errors(include_input=False, include_url=False)) from None
    except UnicodeError:
        raise Refusal(400, "query: it is not UTF-8.", "query") from None
    is_ordinary = isinstance(request, schema.Similar) and request.kind is None
    return request.as_recommend() if is_ordinary else request


def _value(name: str, texts: list[str], is_list: bool) -> Any:
    """Returns a field's value from its texts in a URL."""
    if name not in schema.RULE_OPTIONS:
        return texts if is_list or texts[1:] else texts[0]
    try:
        return rule_schema.from_url(name, texts)
    except InputError as error:
        raise Refusal(422, f"{name}: {error}", name) from None


def _headers(route: Route | None, status: int, size: int) -> list[tuple[bytes, bytes]]:
    media = route.media if route and status == 200 else "application/json"
    media += "; charset=utf-8" if media.startswith("text/") else ""
    headers = [(b"content-type", media.encode()), (b"content-length", b"%d" % size)]
    if route is None or route.method == "GET":
        # A browser could be sent here, and must not treat item names as HTML.
        headers += [
            (b"x-content-type-options", b"nosniff"),
            (b"content-security-policy", SECURITY_POLICY),
        ]
    if status == 405 and route:
        headers.append((b"allow", route.method.encode()))
    if status in HEADERS_BY_STATUS:
        headers.append(HEADERS_BY_STATUS[status])
    return headers
