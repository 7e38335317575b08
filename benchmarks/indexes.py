"""Every index against faiss's best, on catalogues grown from trained matrix models.

    python -m benchmarks.indexes DATA WORK [peers] [filters] [ann] [sizes] [huge] [plot]

WORK keeps the models, catalogues and faiss indexes between runs. `huge` needs 35 GB there.
Settings, ours and faiss's, are chosen on 500 queries. Every result is from 1,000 others.
"""

import json
import logging
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import faiss
import numpy as np

import matchstage as ms
from benchmarks import catalogues, faiss_peers
from benchmarks.measure import seconds
from matchstage.index.base import Queries
from matchstage.index.registry import INDEXES

SETS = ["yoochoose-1-64", "nowplaying"]
TUNING, TESTING = 500, 1_000
RECALL = 0.95


@dataclass
class Task:
    folder: Path
    vectors: np.ndarray
    bias: np.ndarray
    tuning: Queries
    testing: Queries
    k: int

    def build(self, kind: str, recall: float = RECALL) -> ms.index.ItemIndex:
        given = arguments(self.tuning)
        return ms.index.build(self.vectors, kind, bias=self.bias, k=self.k, recall=recall, **given)

    def peer(self, name: str) -> faiss.Index:
        matrices = self.tuning.matrices is not None
        return faiss_peers.cached(name, self.vectors, self.bias, matrices, self.folder)

    def truth(self, queries: Queries, **filters: np.ndarray) -> np.ndarray:
        return self.build("exact").search(k=self.k, **arguments(queries), **filters).rows


def task(data: Path, work: Path, name: str, count: int, head: str = "matrix", k: int = 100) -> Task:
    path = work / f"{name}-{head}.model"
    if not path.exists():
        ms.GRU4Rec(head=head).fit(data / name / "train.csv.gz").save(path)
    model, folder = ms.load(path), work / f"{name}-{head}-{count}"
    queries = catalogues.real_queries(model, data / name / "test.csv.gz", TUNING + TESTING)
    parts = queries.take(np.arange(TUNING)), queries.take(np.arange(TUNING, len(queries)))
    return Task(folder, *catalogues.grow(model, count, folder), *parts, k)


def arguments(queries: Queries) -> dict[str, np.ndarray]:
    if queries.matrices is None:
        return {"queries": queries.linear}
    return {"queries": queries.matrices, "linear": queries.linear}


def recall_of(rows: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([np.isin(true, found) for found, true in zip(rows, truth, strict=True)]))


type Calls = dict[str, tuple[Callable[[], object], int]]
"""For each way of asking, a call and how many queries it asks."""


def calls(whole: partial, each: list[partial]) -> Calls:
    few = each if seconds(whole) < 0.5 else each[:100]
    return {"batch µs": (whole, len(each)), "single µs": (lambda: [f() for f in few], len(few))}


def time_in_turns(*runners: Calls) -> list[dict[str, float]]:
    """The median time of a query for each. They take turns, so that noise falls on all alike."""
    measured: list[dict[str, float]] = [{} for _ in runners]
    for way in runners[0]:
        rounds, started = [], time.perf_counter()
        while len(rounds) < 15 and time.perf_counter() - started < 2 * len(runners):
            rounds.append([_micros(*runner[way], len(runners) > 1) for runner in runners])
        for own, micros in zip(measured, np.median(rounds, 0), strict=True):
            own[way] = float(micros)
    return measured


def _micros(call: Callable[[], object], count: int, rest: bool) -> float:
    if rest:
        # OpenMP's threads spin after a search, and the other runner has emptied the caches.
        time.sleep(0.05)
        call()
    return 1e6 * seconds(call) / count


def our_calls(index: ms.index.ItemIndex, queries: Queries, k: int) -> Calls:
    def call(some: Queries) -> partial:
        return partial(index.search, k=k, **arguments(some))

    return calls(call(queries), [call(queries.take(np.array([at]))) for at in range(len(queries))])


def ours(index: ms.index.ItemIndex, queries: Queries, truth: np.ndarray) -> dict[str, float]:
    runner = our_calls(index, queries, truth.shape[1])
    return {"recall": recall_of(runner["batch µs"][0]().rows, truth), **time_in_turns(runner)[0]}


def their_calls(job: Task, index: faiss.Index, setting: str) -> Calls:
    """Flattening the queries is not timed."""
    faiss.ParameterSpace().set_index_parameters(index, setting)
    testing = faiss_peers.faiss_queries(job.testing)
    each = [partial(index.search, query[None], job.k) for query in testing]
    return calls(partial(index.search, testing, job.k), each)


def theirs(job: Task, name: str, truths: list[np.ndarray], recall: float) -> list[dict]:
    """Returns the first setting of each series that reaches the recall."""
    index, tuning, results = job.peer(name), faiss_peers.faiss_queries(job.tuning), []
    for series in faiss_peers.setting_series(name):
        before = 0.0
        for setting in series:
            faiss.ParameterSpace().set_index_parameters(index, setting)
            if (found := recall_of(index.search(tuning, job.k)[1], truths[0])) >= recall:
                runner = their_calls(job, index, setting)
                found = recall_of(runner["batch µs"][0]()[1], truths[1])
                results.append({"index": name, "setting": setting, "recall": found})
                results[-1] |= time_in_turns(runner)[0]
                break
            if "nprobe" in setting and found < before + 0.0005:
                break
            before = found
    return results


def against_best(job: Task, index: ms.index.ItemIndex, found: list[dict]) -> set[str]:
    """Times the fastest peer in batches and the fastest singly, and returns their names."""
    for measured in found:
        show("  faiss", measured)
    best = [min(found, key=itemgetter(way)) for way in ("batch µs", "single µs")]
    for name, setting in {(one["index"], one["setting"]) for one in best}:
        peer = their_calls(job, job.peer(name), setting)
        own, other = time_in_turns(our_calls(index, job.testing, job.k), peer)
        show(f"  in turns, {index.kind}", own)
        show(f"  in turns, {name} {setting}", other | {f"{w} ×": other[w] / own[w] for w in own})
    return {one["index"] for one in best}


def show(what: str, measured: dict) -> None:
    texts = (f"{k} {v:,.3f}" if isinstance(v, float) else str(v) for k, v in measured.items())
    print(f"{what}: {', '.join(texts)}", flush=True)


def peers(data: Path, work: Path) -> None:
    for name in SETS:
        job = task(data, work, name, 10**6)
        truths = [job.truth(job.tuning), job.truth(job.testing)]
        index = job.build("clustered")
        measured = ours(index, job.testing, truths[1])
        index.save(job.folder / "clustered.index")
        measured["bytes an item"] = (job.folder / "clustered.index").stat().st_size / 10**6
        measured["build s"] = seconds(
            partial(index.inner.uncalibrated, job.vectors, job.bias, job.tuning), 3
        )
        measured["with calibration s"] = seconds(partial(job.build, "clustered"), 3)
        show(f"{name}, clustered", measured)
        found = [one for peer in faiss_peers.FLATTENED for one in theirs(job, peer, truths, RECALL)]
        for peer in against_best(job, index, found):
            show(f"  {peer}", {"build s": faiss_peers.build_seconds(peer, job.folder)})


def filters(data: Path, work: Path) -> None:
    for name in SETS:
        job = task(data, work, name, 10**6)
        index, order = job.build("clustered"), np.random.default_rng(0).permutation(10**6)
        for count in (10**5, 20_000, 50):
            search = partial(index.search, **arguments(job.testing), only=order[:count])
            recall = recall_of(search().rows, job.truth(job.testing, only=order[:count]))
            measured = {"recall": recall, "batch µs": 1e6 * seconds(search, 3) / TESTING}
            show(f"{name}, {count:,} items allowed", measured)


def ann(data: Path, work: Path) -> None:
    """The bare library is held to the recall that `ann` gets on the same vector queries."""
    job = task(data, work, SETS[0], 10**6, head="vector")
    truths, index = [job.truth(job.tuning), job.truth(job.testing)], job.build("ann")
    show("ann", ours(index, job.testing, truths[1]))
    found = [one for peer in faiss_peers.PLAIN for one in theirs(job, peer, truths, index.recall)]
    against_best(job, index, found)
    for kind in ("clustered", "exact"):
        show(kind, ours(job.build(kind), job.testing, truths[1]))


def sizes(data: Path, work: Path) -> None:
    for name in SETS:
        for count in (10**6, 10**7):
            job = task(data, work, name, count)
            truth, started = job.truth(job.testing), time.perf_counter()
            index = job.build("clustered")
            built = {"with calibration s": time.perf_counter() - started}
            show(f"{name}, {count:,} items", built | ours(index, job.testing, truth))


def huge(data: Path, work: Path) -> None:
    """Each stage has a process of its own, so that its peak memory is its own."""
    for stage in (_build_huge, _search_huge):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            show("10⁸ items", pool.submit(stage, data, work).result())


def _peak_gib() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def _build_huge(data: Path, work: Path) -> dict[str, float]:
    job, started = task(data, work, SETS[0], 10**8, k=1_000), time.perf_counter()
    index = job.build("clustered")
    measured = {"with calibration s": time.perf_counter() - started}
    measured["save s"] = seconds(partial(index.save, job.folder / "clustered.index"))
    return measured | {"peak GiB": _peak_gib()}


def _search_huge(data: Path, work: Path) -> dict[str, float]:
    job, started = task(data, work, SETS[0], 10**8, k=1_000), time.perf_counter()
    index = ms.index.load(job.folder / "clustered.index")
    measured, queries = {"open s": time.perf_counter() - started}, job.testing.take(slice(200))
    exact = ms.index.build(index.inner.vectors, "exact", bias=index.inner.bias).search
    measured["first batch µs"] = 5e3 * seconds(partial(index.search, k=job.k, **arguments(queries)))
    started = time.perf_counter()
    truth = exact(k=job.k, **arguments(queries)).rows
    measured["exact batch µs"] = 5e3 * (time.perf_counter() - started)
    one = arguments(queries.take(slice(1)))
    measured["exact single µs"] = 1e6 * seconds(partial(exact, k=job.k, **one))
    index.search(k=job.k, **arguments(queries))
    return measured | ours(index, queries, truth) | {"peak GiB": _peak_gib()}


def plot(data: Path, work: Path) -> None:
    from benchmarks.recall_plot import draw

    panels = {}
    for head in ("matrix", "vector"):
        job, lines = task(data, work, SETS[0], 10**6, head), {}
        truths = [job.truth(job.tuning), job.truth(job.testing)]
        for kind, index in INDEXES.items():
            if head in index.query_forms:
                lines[kind] = list(_sweep(job, kind, truths[1]))
        peer = (faiss_peers.FLATTENED if head == "matrix" else faiss_peers.PLAIN)[1]
        lines[f"faiss {peer}"] = [
            min(found, key=lambda each: each["batch µs"])
            for recall in (0.7, 0.85, 0.95, 0.98)
            if (found := theirs(job, peer, truths, recall))
        ]
        panels[head] = lines
        (work / "plot.json").write_text(json.dumps(panels))
    draw(panels, work / "recall-and-speed.svg")


def _sweep(job: Task, kind: str, truth: np.ndarray):
    for recall in [1] if kind == "exact" else [0.6, 0.85, 0.95, 0.99]:
        try:
            measured = ours(job.build(kind, recall), job.testing, truth)
        except ms.InputError as error:
            print(error)
            return
        show(kind, measured)
        yield measured


if __name__ == "__main__":
    logging.getLogger("matchstage").setLevel(logging.ERROR)
    data, work = Path(sys.argv[1]), Path(sys.argv[2])
    work.mkdir(exist_ok=True)
    for part in sys.argv[3:] or ["peers", "filters", "ann", "sizes"]:
        {run.__name__: run for run in (peers, filters, ann, sizes, huge, plot)}[part](data, work)
