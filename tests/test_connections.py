"""Slow, stalled and unusual clients, against one worker's application in this process."""

import asyncio
import json
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
import uvicorn

import matchstage as ms
from benchmarks.load import request
from matchstage.serve import app, bodies, connection
from matchstage.serve.answers import Answers
from tests.logs import log_of
from tests.test_serving import until

POST = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
BODY = b'{"only": ["b"]}'
JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] given) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString(given[1]);
        var request = HttpRequest.newBuilder(URI.create(given[0])).POST(body).build();
        var text = HttpResponse.BodyHandlers.ofString();
        System.out.println(HttpClient.newHttpClient().send(request, text).body());
    }
}
"""


@pytest.fixture(scope="module")
def model():
    return ms.Popular().fit(log_of({"u": "abcd"}))


@pytest.fixture(scope="module")
def worker(model):
    (answers := Answers(model, "", [])).warm()
    application = app.App(SimpleNamespace(answers=answers), b"", on_loopback=True)
    config = uvicorn.Config(
        application, http=connection.Connection, ws="none", lifespan="off", log_config=None
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=2_048) as listener:
        address = listener.getsockname()
        (thread := threading.Thread(target=server.run, args=([listener.dup()],))).start()
        yield SimpleNamespace(
            address=address, config=config, state=server.server_state, bodies=application._bodies
        )
        server.should_exit = True
        thread.join()


@pytest.fixture
def connect(worker):
    """Returns a function that opens a connection and sends some bytes on it."""

    def connect(text=b""):
        line = stack.enter_context(socket.create_connection(worker.address, 10))
        line.sendall(text)
        return line

    with ExitStack() as stack:
        yield connect
    until(lambda: not worker.state.connections and not worker.state.tasks)
    assert worker.bodies._total == 0


def answer_on(line):
    """Returns the listed items, or the status of a refusal."""
    with HTTPResponse(line) as answer:
        answer.begin()
        body = answer.read()
    return (
        [one["item"] for one in json.loads(body)["items"]]
        if answer.status == 200
        else answer.status
    )


def is_served(connect):
    return answer_on(connect(request("/recommend", json.loads(BODY)))) == ["b"]


@pytest.mark.parametrize("framing", [CHUNKED + b"1\r\n{\r\n", b"Content-Length: 8388608\r\n\r\n{"])
def test_stalled_posts_take_nothing_from_other_clients(worker, connect, monkeypatch, framing):
    monkeypatch.setattr(app, "MOST_IN_FLIGHT", 20)
    for _ in range(40):
        connect(POST + framing)
    until(lambda: worker.bodies._total == 40)
    assert is_served(connect)
    large = request("/recommend", {"only": ["b"] * 100_000})
    assert answer_on(connect(large)) == ["b"]


def test_when_bodies_fill_the_memory_the_longest_stalled_is_dropped(worker, connect, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_UNFINISHED_BYTES", 2_500)
    text, lines = POST + b"Content-Length: 1000\r\n\r\n" + BODY.ljust(1_000), []
    for held in (999, 1_998, None):
        lines.append(connect(text[:-1]))
        until(lambda held=held: held in (None, worker.bodies._total))
    assert answer_on(lines[0]) == 503
    for line in lines[1:]:
        line.sendall(text[-1:])
        assert answer_on(line) == ["b"]


def test_a_body_that_never_ends_times_out(connect, monkeypatch):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.05)
    assert answer_on(connect(POST + CHUNKED)) == 408


@pytest.mark.parametrize(
    ("start", "trickle"),
    [
        (b"", b""),
        (b"", b"\r\n"),
        (POST + b"Long: ", b"x"),
        (request("/health"), b""),
        (request("/health"), b"\r\n"),
        (request("/health") + POST + b"Long: ", b"x"),
        (POST.replace(b"recommend", b"nothing") + CHUNKED, b"1\r\nx\r\n"),
    ],
    ids=[
        "silent",
        "blank lines",
        "head",
        "idle",
        "idle with blanks",
        "second head",
        "refused body",
    ],
)
def test_a_connection_that_sends_no_request_is_closed(worker, connect, monkeypatch, start, trickle):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.15)
    monkeypatch.setattr(worker.config, "timeout_keep_alive", 0.15)
    (line := connect(start)).setblocking(False)

    def is_closed():
        try:
            with suppress(BlockingIOError):
                line.send(trickle)
                return not line.recv(2**16)
        except ConnectionError:
            return True

    until(is_closed)


def test_the_limit_on_a_head_spares_a_slow_body_and_a_connection_in_use(connect, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.2)
    line = connect((text := request("/recommend", json.loads(BODY)))[:-1])
    for rest in (text[-1:], text):
        # This one was opened later, so the limit has passed for both.
        with suppress(ConnectionError):
            assert not connect().recv(1)
        line.sendall(rest)
        assert answer_on(line) == ["b"]


def test_a_client_that_reads_no_answers_is_closed(worker, connect, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.1)
    connect(request("/openapi.json") * 1_000).recv(1)
    until(lambda: not worker.state.connections)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    "framed",
    [b"Content-Length: 15\r\n\r\n" + BODY, CHUNKED + b"f\r\n" + BODY + b"\r\n0\r\n\r\n"],
    ids=["length", "chunked"],
)
def test_a_request_to_upgrade_to_http2_gets_its_list(worker, connect, framed, apart):
    line, text = connect(), POST + H2C + framed
    cut = text.index(b"\r\n\r\n") + 4 if apart else 0
    for _ in range(2):
        until(lambda: not worker.state.tasks)
        line.sendall(text[:cut])
        until(lambda: worker.state.tasks or not apart)
        line.sendall(text[cut:])
        assert answer_on(line) == ["b"]


def test_a_request_for_a_tunnel_is_refused(connect):
    assert answer_on(connect(b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n")) == 400


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("javac"), reason="A JDK is not on the PATH.")
def test_javas_default_client_gets_its_list(worker, write):
    url = "http://{}:{}/recommend".format(*worker.address)
    shown = subprocess.check_output(["java", write(JAVA, "Ask.java"), url, BODY], timeout=120)
    assert [one["item"] for one in json.loads(shown)["items"]] == ["b"]


def statuses(served, requests, meanwhile=lambda: None):
    """Sends (path, body) pairs at once, and calls `meanwhile` while they wait in their queues."""
    application, sent = app.App(served, b"", on_loopback=False), {}

    async def ask(at, path, body):
        async def receive():
            return {"body": json.dumps(body).encode()}

        async def send(message):
            sent.setdefault(at, message.get("status"))

        method = "GET" if body is None else "POST"
        scope = {"path": path, "method": method, "headers": [], "query_string": b""}
        await application(scope, receive, send)

    async def interrupt():
        meanwhile()

    async def together():
        await asyncio.gather(*(ask(at, *one) for at, one in enumerate(requests)), interrupt())
        await ask(len(requests), "/recommend", {})

    asyncio.run(together())
    assert sent.pop(len(requests)) == 200
    return [sent[at] for at in range(len(requests))]


def test_overload_is_refused_and_passes(model):
    requests = [("/recommend", {})] * (app.MOST_IN_FLIGHT + 1)
    served = SimpleNamespace(answers=Answers(model, "", []))
    served.answers.warm()
    found = statuses(served, [*requests, ("/ready", None), ("/health", None)])
    assert found == [200] * app.MOST_IN_FLIGHT + [503, 503, 200]


def test_a_swap_to_a_model_without_users_refuses_only_those_who_name_one(model):
    served = SimpleNamespace(answers=Answers(model, "", []))

    def swap():
        served.answers = Answers(model.without_histories(), "", [])

    asked = [{"user": "u"}, {"items": ["a"]}, {"user": "u", "items": ["a"]}, {}]
    assert statuses(served, [("/recommend", body) for body in asked], swap) == [409, 200, 409, 200]


def test_one_failure_spares_the_rest_of_its_batch(model):
    class Failing(Answers):
        def lists(self, requests):
            if any(one.k == 13 for one in requests):
                raise RuntimeError
            return super().lists(requests)

    requests = [("/recommend", {"k": k}) for k in (1, 13, 2)]
    assert statuses(SimpleNamespace(answers=Failing(model, "", [])), requests) == [200, 500, 200]
