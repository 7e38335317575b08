"""Tests the server as real processes on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import polars as pl
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import matchstage as ms
from benchmarks.load import load, request
from benchmarks.servers import serving
from matchstage.serve import access, bodies, schema
from tests.catalogs import attributes_for
from tests.logs import repeat_shop

pytestmark = pytest.mark.slow
RELEASED = Path(__file__).parent / "released"
EXCLUDED, KEY = ["i3", "i40", "i41"], "a-key-for-tests"


@contextmanager
def client_of(server, **options):
    url = f"http://127.0.0.1:{server.port}"
    with httpx.Client(base_url=url, trust_env=False, timeout=60, **options) as client:
        client.server = server
        yield client


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [one for family in families for one in family.samples]
    return sum(
        one.value
        for one in samples
        if one.name == f"matchstage_{name}" and labels.items() <= one.labels.items()
    )


def assert_same(answer, hits):
    assert [hit["item"] for hit in answer["items"]] == hits.items
    assert [hit["score"] for hit in answer["items"]] == pytest.approx(hits.scores, abs=1e-4)
    assert [hit["channel"] for hit in answer["items"]] == hits.channels
    assert [hit["name"] for hit in answer["items"]] == hits.names
    assert (answer["unknown"], answer["fallback"]) == (hits.unknown, hits.fallback)
    assert [hit["new"] for hit in answer["items"]] == hits.new
    assert answer.get("warnings", []) == hits.warnings


@pytest.fixture(scope="module")
def model():
    products = attributes_for((f"i{n}" for n in range(300)), new=1)
    products = products.with_columns(name=pl.col("item").str.replace("i", "Crème No. "))
    fitted = ms.Auto(networks=False).fit(repeat_shop()).with_catalog(products)
    assert fitted.retriever.blend
    return fitted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def client(model, folder):
    model.save(folder / "m")
    (folder / "excluded").write_text("\n".join(EXCLUDED))
    with (
        (folder / "log").open("w") as log,
        serving(folder / "m", "--exclude", folder / "excluded", log=log) as server,
        client_of(server) as client,
    ):
        yield client


ASKED = [
    {},
    {"items": ["i1", " i7 ", "nothing", "i1", "nothing"]},
    {"items": ["i40"], "seen": "keep", "k": 2_000},
    {"items": [], "user": "u3"},
    {"items": ["i9"], "user": "u4", "seen": "drop"},
    {"user": "nobody", "k": 3},
    {"user": "u5", "exclude": ["i2", "nothing"]},
    {"user": "u5", "only": ["i2", "i3", "i4"], "exclude": ["i4"]},
    {"items": ["i2"], "only": []},
    {"items": ["i5"] * 15_000},
    {"user": "u5", "where": {"brand": ["Acme", "zeta"], "price": {"lt": 20}, "in_stock": True}},
    {"user": "u6", "max_per": {"tags": 2, "brand": 3}, "variety": 0.5, "k": 30},
    {"items": ["i2"], "where": {"item": ["new0", "i3", "i4"]}},
]


def test_answers_match_python_alone_together_and_in_a_batch(client, model):
    def ask(body):
        return client.post("/recommend", json=body).json()

    with ThreadPoolExecutor(len(ASKED)) as pool:
        together = list(pool.map(ask, ASKED))
    batch = client.post("/recommend/batch", json={"requests": ASKED}).json()["results"]
    for body, *answers in zip(ASKED, map(ask, ASKED), together, batch, strict=True):
        hits = model.recommend(**body | {"exclude": [*EXCLUDED, *body.get("exclude", [])]})
        for answer in answers:
            assert_same(answer, hits)


def test_the_manuals_requests_are_answered(shop, tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "serving.md").read_text()
    lines = page.partition("```http\n")[2].partition("```")[0].splitlines()
    ms.EASE().fit(shop.orders).with_catalog(shop.products).save(tmp_path / "m")
    with serving(tmp_path / "m") as server, client_of(server) as client:
        for method, path, *body in (line.split(" ", 2) for line in lines):
            assert '"name"' in client.request(method, path, content="".join(body)).text
        ((body, shown),) = re.findall(r"curl .* -d '(.*)'\n(.*)", page)
        answer = client.post("/recommend", content=body).json()
        answer["items"][0]["score"] = round(answer["items"][0]["score"], 3)
        assert answer == json.loads(shown)
    assert lines


def test_similar_and_explain_match_python(client, model):
    answer = client.get("/similar", params={"item": "i42", "k": 7, "exclude": ["i43", "i44"]})
    assert_same(answer.json(), model.similar("i42", 7, exclude=[*EXCLUDED, "i43", "i44"]))
    answer = client.post("/explain", json={"item": "i42", "user": "u3", "items": ["x"]}).json()
    found = model.explain("i42", ["x"], user="u3")
    assert answer["reasons"] == [pytest.approx(reason._asdict()) for reason in found.reasons]
    assert (answer["score"], answer["unknown"]) == (pytest.approx(found.score), ["x"])


@pytest.mark.parametrize("kind", ["alike", "together"])
def test_similar_takes_a_kind(client, model, kind):
    answer = client.get("/similar", params={"item": "i42", "kind": kind, "where": "price<20"})
    hits = model.similar("i42", kind=kind, exclude=EXCLUDED, where={"price": {"lt": 20}})
    assert_same(answer.json(), hits)
    assert hits.channels[0] == kind


def test_a_url_takes_rules_as_texts_or_as_json(client, model):
    rules = {"where": {"price": {"le": 20}, "brand": "Acme"}, "max_per": {"tags": 1}}
    hits = model.similar("i42", exclude=EXCLUDED, variety=0.3, **rules)
    texts = {"where": ["price<=20", "brand=Acme"], "max_per": "tags=1"}
    for query in (texts, {name: json.dumps(value) for name, value in rules.items()}):
        answer = client.get("/similar", params={"item": "i42", "variety": 0.3, **query})
        assert_same(answer.json(), hits)


def test_a_users_latest_events_are_given_oldest_first(client):
    own = repeat_shop().filter(user="u3").sort("time")
    whole, latest = (client.get("/users/u3", params=query).json() for query in ({}, {"k": 2}))
    assert whole["total"] == latest["total"] == len(own)
    assert sorted((one["time"], one["item"]) for one in whole["events"]) == sorted(
        (f"{time.isoformat()}Z", item) for _, item, time in own.iter_rows()
    )
    assert latest["events"] == whole["events"][-2:]
    assert latest["events"][-1]["time"].startswith(str(own["time"][-1].date()))
    assert "u3" not in client.get("/metrics").text


def test_the_catalogue_is_searched_by_words_in_any_case(client, model):
    def found(**query):
        return [one["item"] for one in client.get("/items", params=query).json()["items"]]

    assert found(k=5) == model.recommend(k=5).items
    assert set(found(q="29 CRÈME")) == {f"i{n}" for n in range(300) if "29" in str(n)}
    assert found(q="i2")[0] == "i2"
    assert found(q="crème brûlée") == []


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/recommend", b"", 400, "body"),
        ("/recommend", b'{"items": [', 400, "body"),
        ("/recommend", b'{"items": ["\xff"]}', 400, "body"),
        ("/recommend", b'{"items": ' + b"[" * 100_000, 400, "body"),
        ("/recommend", b" " * (bodies.LARGEST_BODY + 1), 413, "body"),
        ("/recommend", [b" " * 2**20] * 9, 413, "body"),
        ("/recommend", b"[]", 422, "body"),
        ("/recommend", {"items": "i1"}, 422, "items"),
        ("/recommend", {"items": ["i1", ["i2"]]}, 422, "items.1"),
        ("/recommend", {"items": [1] * (schema.LONGEST_HISTORY + 1)}, 422, "items"),
        ("/recommend", {"exlude": ["i1"]}, 422, "exlude"),
        ("/recommend", {"where": {"colour": "red"}}, 422, "where"),
        ("/recommend", {"where": "price<3"}, 422, "where"),
        ("/recommend", {"where": {"item": ["i1"] * 1_001}}, 422, "where"),
        ("/recommend", {"max_per": {"colour": 1}}, 422, "max_per"),
        ("/recommend", {"variety": 2}, 422, "variety"),
        ("/recommend/batch", {"requests": [{"where": {"price": "x"}}]}, 422, "requests.0.where"),
        ("/similar?item=i1&where=price", None, 422, "where"),
        ("/similar?item=i1&kind=like", None, 422, "kind"),
        ("/similar?item=i1&kind=alike&max_per=colour=1", None, 422, "max_per"),
        ("/users/nobody", None, 404, "id"),
        ("/recommend?k=3", {}, 422, "query"),
        *(("/recommend", {"k": k}, 422, "k") for k in (0, True, 2.5, schema.LONGEST_LIST + 1)),
        ("/recommend/batch", {"requests": [{}] * (schema.LONGEST_BATCH + 1)}, 422, "requests"),
        ("/recommend/batch", {"requests": [{"k": 300}] * 1_000}, 422, "requests"),
        ("/recommend/batch", {"requests": [{}, {"seen": "no"}]}, 422, "requests.1.seen"),
        ("/explain", {"item": "nothing", "items": ["i1"]}, 404, "item"),
        ("/explain", {"item": "i1", "items": ["i1"], "seen": "drop"}, 409, "item"),
        ("/interests", {"items": ["i1"]}, 409, None),
        ("/similar", None, 422, "item"),
        ("/similar?item=i1&item=i2", None, 422, "item"),
        ("/items?q=%ff", None, 400, "query"),
        ("/recommend", None, 405, None),
        ("/page.html", None, 404, None),
    ],
    ids=lambda part: str(part)[:24],
)
def test_a_bad_request_is_refused_with_the_name_of_its_field(client, path, body, status, field):
    content = json.dumps(body) if isinstance(body, dict) else body
    answer = client.request("GET" if body is None else "POST", path, content=content)
    assert (answer.status_code, answer.json()["field"]) == (status, field)


def test_endless_headers_are_cut_off(client):
    with socket.create_connection(("127.0.0.1", client.server.port), 10) as line:
        line.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nLong: ")
        with pytest.raises(ConnectionError):
            [line.sendall(b"x" * 2**16) for _ in range(1_000)]


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:80", 200), ("localhost.example", 400), ("[", 400)],
)
def test_on_loopback_only_local_host_names_are_answered(client, host, status):
    assert client.get("/model", headers={"Host": host}).status_code == status


def test_schemathesis_finds_no_failure_and_no_mismatch(client, folder):
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--seed=0", "-n", "40"]
    command += [f"{client.base_url}/openapi.json"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)
    assert run.returncode == 0, re.sub(r"(?m)^(.{300}).+", r"\1...", run.stdout)[-6_000:]


def test_histories_stay_out_of_the_log_and_torch_out_of_the_workers(client, folder):
    client.get("/similar?item=i123")
    client.post("/recommend", json={"items": ["i123", {}], "user": "u123"})
    assert "Serving" in (log := (folder / "log").read_text())
    assert "i123" not in log
    assert "u123" not in log
    (worker,) = client.server.workers
    assert not any("libtorch" in part.path for part in worker.memory_maps())


def test_bad_starts_are_refused(monkeypatch, tmp_path, client):
    def refusal(*options):
        command = [sys.executable, "-m", "matchstage", "serve", *map(str, options)]
        run = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert run.returncode == 2
        return run.stderr

    monkeypatch.delenv(access.KEY_VARIABLE, raising=False)
    model = RELEASED / "popular.format1"
    assert access.KEY_VARIABLE in refusal(tmp_path / "none", "--host", "0.0.0.0")
    assert "--port" in refusal(model, "--port", client.server.port)
    assert f"{__file__} is damaged" in refusal(__file__, "--port", 0)
    assert "gone.txt" in refusal(model, "--port", 0, "--exclude", tmp_path / "gone.txt")


def test_the_key_guards_every_route_that_reveals_the_model(tmp_path):
    model = ms.load(RELEASED / "gru4rec-matrix.format1").without_histories()
    model.save(tmp_path / "m")
    items = model.items.tolist()[:4]
    with (
        serving(tmp_path / "m", **{access.KEY_VARIABLE: KEY}) as server,
        client_of(server) as client,
    ):
        paths = client.get("/openapi.json").json()["paths"]
        for headers in ({}, {"Authorization": "Bearer"}, {"X-API-Key": KEY[:-1]}):
            statuses = {
                path: client.request(*methods, path, headers=headers).status_code
                for path, methods in paths.items()
            }
            assert statuses == dict.fromkeys(paths, 401) | {"/health": 200, "/ready": 200}
        client.headers["Authorization"] = f"Bearer {KEY}"
        found = client.post("/interests", json={"items": items}).json()["interests"]
        assert [[hit["item"] for hit in one["items"]] for one in found] == [
            one.items for one in model.interests(items)
        ]
        assert found
        assert client.post("/recommend", json={"user": "1"}).json()["field"] == "user"


def test_two_workers_survive_swaps_damage_and_a_kill(model, tmp_path):
    path, excluded, private = tmp_path / "m", tmp_path / "excluded", tmp_path / "private"
    models, asked = [model, ms.Popular().fit(repeat_shop())], {"items": ["i1"], "k": 5}
    first = model.recommend(**asked).items[:1]
    right = [one.recommend(**asked, exclude=first).items for one in models]
    model.save(path), excluded.write_text(first[0]), private.mkdir()

    def listed(body):
        return [hit["item"] for hit in json.loads(body)["items"]]

    def under_load():
        seen = []
        requests, check = [request("/recommend", asked)], lambda _, body: seen.append(listed(body))
        assert load(server.port, requests, 0.3, 16, check=check).statuses == []
        assert all(items in right for items in seen)
        answered.append(len(seen))
        return {right.index(items) for items in seen}

    options, answered = ("--workers", 2, "--exclude", excluded), []
    with serving(path, *options, TMPDIR=str(private)) as server, client_of(server) as client:
        for which in (1, 0, 1):
            models[which].save(path)
            until(lambda which=which: under_load() == {which})
        path.write_bytes(b"half a model")
        excluded.unlink()
        until(lambda: under_load() and metric(client, "reload_failures_total") == 2)
        client.close()
        for worker in server.workers:
            worker.kill()
        time.sleep(0.2)
        assert under_load() == {1}

        with client_of(server) as fresh:
            fresh.post("/recommend", json={"items": ["nothing"]})
            counted = "lists", "fallback_lists", "history_items", "unknown_items", "reloads"
            total = sum(answered) + 1
            assert [metric(fresh, f"{name}_total") for name in counted] == [total, 1, total, 1, 3]
            assert metric(fresh, "request_seconds_count", route="/recommend") == total
            assert metric(fresh, "model_info", model="popular") == 1
            assert 0 < metric(fresh, "model_age_seconds") < 600

        with socket.create_connection(("127.0.0.1", server.port), 30) as line:
            line.sendall((text := request("/recommend", asked))[:-1])
            time.sleep(0.3)
            os.kill(server.process.pid, signal.SIGTERM)
            time.sleep(1.2)
            line.sendall(text[-1:])
            with line.makefile("rb") as answer:
                assert listed(answer.read().partition(b"\r\n\r\n")[2]) == right[1]
        assert server.process.wait(60) == 0
    assert not list(private.iterdir())


def copies(process, folder):
    """Returns the inodes of the deleted files in `folder` that a process has open or mapped."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    found = {int(line.split()[4]) for line in lines if str(folder) in line and "(deleted)" in line}
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if str(folder) in (name := str(link.readlink())) and "(deleted)" in name:
                found.add(link.stat().st_ino)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("workers_too", [False, True])
def test_no_copy_of_users_events_survives_a_swap_or_a_kill(model, tmp_path, workers_too):
    (private := tmp_path / "private").mkdir()
    model.save(path := tmp_path / "m")
    with serving(path, "--workers", 2, TMPDIR=str(private)) as server, client_of(server) as client:
        processes = [server.process, *(workers := server.workers)]

        def all_share_one_copy_but(old):
            held = [copies(process, private) for process in processes]
            return len(held[0]) == 1 and held == held[:1] * 3 and held[0] != old and held[0]

        until(lambda: all_share_one_copy_but(None))
        first = copies(server.process, private)
        for body in ({"user": "u3"}, {"k": 0}, {"user": "u3", "k": 2_000}):
            client.post("/recommend", json=body)
        client.post("/explain", json={"item": "i1", "items": ["i1"], "seen": "drop"})
        if not workers_too:
            ms.Popular().fit(repeat_shop()).save(path)
            until(lambda: all_share_one_copy_but(first))
        for process in processes if workers_too else processes[:1]:
            process.kill()
        until(lambda: not any(map(is_running, workers)))
    left = [file for file in private.rglob("*") if file.is_file()]
    assert not any(b"u3" in file.read_bytes() or file.suffix != ".db" for file in left)
    assert workers_too or not list(private.iterdir())


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
