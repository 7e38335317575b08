"""Measures `matchstage serve` against Cornac's server, and under swaps, damage and a kill."""

import json
import os
import shutil
import threading
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import psutil

import matchstage as ms
from benchmarks.catalogues import grow
from benchmarks.load import load, request
from benchmarks.measure import run_parts
from benchmarks.servers import running, serving
from matchstage.data.vocabulary import Vocabulary
from matchstage.index.exact import ExactIndex
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.channel import FALLBACK, popular_channel
from matchstage.recommender.retriever import Retriever

SECONDS, RATES = 6, (1_000, 2_000)
SOAK_SECONDS, SWAPS = 300, 20
SESSIONS = "yoochoose-1-64"


def fitted(model, data, name, scratch):
    if not (path := scratch / f"{model.name}-{name}.model").exists():
        model.fit(data / name / "train.csv.gz").save(path)
    return path


def million(data, scratch):
    """Saves a model with the trained items and synthetic ones, a million in all."""
    if (path := scratch / "million.model").exists():
        return path
    model = ms.load(fitted(ms.GRU4RecMatrix(), data, SESSIONS, scratch))
    (channel,), own = model.retriever.channels, len(model.items)
    grown = grow(model, 10**6 - own, scratch / "grown")
    items, rows = Vocabulary.number(model.items.tolist() + [f"g{n}" for n in range(10**6 - own)])
    trained, order = (channel.index.vectors, channel.index.bias), np.argsort(rows)
    vectors, bias = (np.concatenate(pair)[order] for pair in zip(trained, grown, strict=True))
    encoder = replace(channel.encoder, table=vectors)
    channel = replace(channel, encoder=encoder, index=ExactIndex(vectors, bias), trained_items=None)
    shares = np.pad(model.retriever.popularity, (0, 10**6 - own))[order]
    retriever = Retriever([channel], popular_channel(FALLBACK, shares))
    histories = model.histories.renumbered(rows)
    replace(
        model, catalog=Catalog(items), retriever=retriever, histories=histories
    ).with_index().save(path)
    return path


def session_prefixes(data):
    log, rng = ms.read(data / SESSIONS / "test.csv.gz"), np.random.default_rng(0)
    sessions = (log.histories[row] for row in rng.permutation(len(log.users)))
    return [log.items.take(items[: rng.integers(1, max(len(items), 2))]) for items in sessions]


def measure(server, requests, rates=()):
    """Runs one client, 32 clients and fixed rates. The server and the load each have one core."""
    everything, tree = sorted(os.sched_getaffinity(0)), psutil.Process(server.process.pid)
    for process in (tree, *tree.children()):
        process.cpu_affinity(everything[:1])
    os.sched_setaffinity(0, everything[-1:])
    try:
        load(server.port, requests, 1)
        alone, many = (load(server.port, requests, SECONDS / n, c) for n, c in ((3, 1), (1, 32)))
        at_rate = {r: load(server.port, requests, SECONDS, 256, r) for r in rates if r < many.rate}
    finally:
        os.sched_setaffinity(0, everything)
    assert not any(run.statuses for run in (alone, many, *at_rate.values()))
    return alone, many, at_rate


def cornac_rates(log, scratch):
    import cornac

    users, items = log.users.tolist(), log.items.tolist()
    events = zip(log.sets.owners.tolist(), log.sets.items.tolist(), strict=True)
    data = cornac.data.Dataset.from_uir([(users[u], items[i], 1.0) for u, i in events], seed=0)
    model = cornac.models.EASE(lamb=500, posB=False, verbose=False).fit(data)
    saved = model.save(str(scratch / "cornac"), save_trainset=True)
    requests = [request(f"/recommend?uid={user}&k=20&remove_seen=true") for user in users]
    settings = {"MODEL_PATH": saved, "MODEL_CLASS": "cornac.models.EASE", "OMP_NUM_THREADS": "1"}
    rates = []
    for threads in (1, 2):
        command = ["gunicorn", "-b", "127.0.0.1:{port}", "--threads", threads, "--log-level=error"]
        with running([*command, "cornac.serving.app:app"], **settings) as server:
            alone, many, at_rate = measure(server, requests, [500])
        print(f"Cornac, {threads} threads: {many.rate:,.0f} a second, {alone.rate:,.0f} singly")
        print(*(f"    at {r:,} a second: {run.percentiles}" for r, run in at_rate.items()))
        rates.append((alone.rate, many.rate))
    return max(alone for alone, _ in rates), max(map(max, rates))


def speed(data, scratch):
    log, prefixes = ms.read(data / "ml-1m" / "train.csv.gz"), session_prefixes(data)
    ease = fitted(ms.EASE(), data, "ml-1m", scratch)
    histories = [log.items.take(log.sets[row]) for row in range(len(log.users))]
    runs = {
        "ease, by user": (ease, "user", log.users.tolist(), 20),
        "ease, by items": (ease, "items", histories, 20),
        "gru4rec": (fitted(ms.GRU4Rec(), data, SESSIONS, scratch), "items", prefixes, 20),
        "auto": (fitted(ms.Auto(), data, SESSIONS, scratch), "items", prefixes, 20),
        "gru4rec-matrix, a million items": (million(data, scratch), "items", prefixes, 100),
    }
    singly, peak = cornac_rates(log, scratch)
    for name, (model, field, values, k) in runs.items():
        requests = [request("/recommend", {field: value, "k": k}) for value in values]
        with serving(model) as server:
            alone, many, at_rate = measure(server, requests, RATES)
        print(
            f"{name}: {many.rate:,.0f} a second ({many.rate / peak:.1f}×), "
            f"{alone.rate:,.0f} singly ({alone.rate / singly:.1f}×)"
        )
        for rate, run in at_rate.items():
            print(f"    at {rate:,} a second: {run.percentiles}", flush=True)


def overload(data, scratch):
    requests = [request("/recommend", {"items": items}) for items in session_prefixes(data)]
    with serving(fitted(ms.Auto(), data, SESSIONS, scratch)) as server:
        for connections in (32, 2_000, 2_000, 2_000, 32):
            run = load(server.port, requests, 5, connections)
            print(
                f"{connections:,} connections: {run.rate:,.0f} a second, {run.percentiles}, "
                f"others {dict(Counter(run.statuses))}, {_memory(server)}"
            )


def soak(data, scratch):
    paths = [fitted(m, data, SESSIONS, scratch) for m in (ms.GRU4Rec(), ms.Cooccurrence())]
    histories, served = session_prefixes(data)[:5_000], scratch / "served.model"
    right = [[model.recommend(h) for h in histories] for model in map(ms.load, paths)]
    seen, killed = Counter(), []

    def check(number, body):
        items = json.loads(body)["items"]
        fits = (which for which in (0, 1) if _same(items, right[which][number]))
        seen[next(fits, "wrong")] += 1

    def disturb():
        for swap in range(1, SWAPS + 1):
            time.sleep(SOAK_SECONDS / (SWAPS + 3))
            if swap == SWAPS // 2:
                served.write_bytes(paths[0].read_bytes()[:-1_000])
                time.sleep(2)
                killed.append(time.monotonic())
                server.workers[0].kill()
                time.sleep(SOAK_SECONDS / (SWAPS + 3))
            shutil.copy(paths[swap % 2], scratch / "next.model").replace(served)
            if swap in (3, SWAPS - 1):
                print(f"After {swap} swaps: {_memory(server)}")

    shutil.copy(paths[0], served)
    with serving(served, "--workers", 2) as server:
        (thread := threading.Thread(target=disturb)).start()
        requests = [request("/recommend", {"items": items}) for items in histories]
        run = load(server.port, requests, SOAK_SECONDS, 32, 1_000, check)
        thread.join()
    late = [at for at in run.failed_at if not 0 <= at - killed[0] < 0.5]
    print(
        f"Answers by model: {dict(seen)}. {len(run.statuses)} failures, {len(late)} of them not at "
        f"the kill. {run.percentiles}"
    )


def _same(items, hits):
    """Compares lists. Items with almost equal scores may swap places, even past the list's end."""
    scores = dict(zip(hits.items, hits.scores, strict=True))
    return len(items) == len(hits) and all(
        abs(hit["score"] - score) + abs(scores.get(hit["item"], hits.scores[-1]) - score) < 1e-3
        for hit, score in zip(items, hits.scores, strict=True)
    )


def _memory(server):
    return " + ".join(f"{one.memory_info().rss / 2**20:.0f} MiB" for one in server.workers)


if __name__ == "__main__":
    run_parts(__doc__, speed, overload, soak)
