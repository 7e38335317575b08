"""What rules cost, the recall of an index under them, and the time to open a large catalogue.

    python -m benchmarks.rules DATA [shop large million matrix faiss loading] [--keep FOLDER]

Times are CPU seconds on one thread. The requests that are compared take turns.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import matchstage as ms
from benchmarks import catalogues
from benchmarks.measure import run_parts
from matchstage.data.vocabulary import Vocabulary
from matchstage.index.exact import ExactIndex
from matchstage.recommender.catalog import Catalog

MILLION = 10**6
RULES = {"half": {"price": {"lt": 50}}, "1%": {"brand": "brand7"}}
SHAPES = {"cap": {"max_per": {"brand": 1}}, "variety": {"variety": 0.5}}


def attributes(ids: list[str]) -> pl.DataFrame:
    """Names, 100 brands and prices up to 100, all at random."""
    rng = np.random.default_rng(0)
    numbers = {"n": rng.integers(5_000, size=len(ids)), "b": rng.integers(100, size=len(ids))}
    return pl.DataFrame({"item": ids, **numbers}).select(
        "item",
        name=pl.format("Product {} of the line{}", "item", "n"),
        brand=pl.format("brand{}", "b"),
        price=rng.uniform(0, 100, len(ids)).round(2),
    )


def in_turns(calls: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """The median CPU seconds of each call, after one round to warm up."""
    times = np.empty((rounds + 1, len(calls)))
    for row in times:
        for at, call in enumerate(calls.values()):
            started = time.process_time()
            call()
            row[at] = time.process_time() - started
    return dict(zip(calls, np.median(times[1:], 0), strict=True))


def costs(name: str, model: ms.Recommender, options: dict[str, Any], count: int = 100) -> None:
    """Prints each request's time over that of a plain one, for single lists and for a batch."""
    users, bounds = model.users.tolist()[: 5 * count], iter(np.linspace(49, 51, 10**4))

    def singly(**own: Any) -> None:
        for user in users[:count]:
            model.recommend(user=user, **own)

    def never_seen() -> None:
        for user in users[:count]:
            model.recommend(user=user, where={"price": {"lt": next(bounds)}})

    options = {"none": {}, **{key: {"where": rule} for key, rule in RULES.items()}, **options}
    single = {key: partial(singly, **own) for key, own in options.items()}
    batch = {key: partial(model.recommend_many, users=users, **own) for key, own in options.items()}
    # New rules push the others out of the cache, so they take turns apart.
    changing = {"none": singly, "a new rule each time": never_seen}
    for way, calls, lists in (
        ("single", single, count), ("batch", batch, len(users)), ("single", changing, count)
    ):  # fmt: skip
        plain = (times := in_turns(calls)).pop("none")
        ratios = ", ".join(f"{key} {seconds / plain:.2f}×" for key, seconds in times.items())
        print(f"{name}, {way}: {1e6 * plain / lists:.0f} µs a list; {ratios}", flush=True)


def kept(path: Path, make: Callable[[], ms.Recommender]) -> ms.Recommender:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make().save(path)
    return ms.load(path, verify=True)


def shop(data: Path, work: Path) -> None:
    """Each kind of model on online-retail."""
    log = ms.read(data / "online-retail" / "train.csv.gz")
    catalog = attributes(log.items.tolist())
    for settings in (
        ms.Popular(), ms.Cooccurrence(), ms.EASE(), ms.RecVAE(cycles=1), ms.Auto()
    ):  # fmt: skip
        model = kept(work / settings.name, partial(settings.fit, log, catalog=catalog))
        with ms.threads(1):
            costs(settings.name, model, SHAPES)


def large(data: Path, work: Path) -> None:
    """A model of gowalla's 40,981 items whose time is mostly exact search."""
    log = ms.read(data / "gowalla" / "train.csv.gz")
    fit = partial(ms.Content(cycles=1).fit, log, catalog=attributes(log.items.tolist()))
    model = kept(work / "content", lambda: fit().with_index("exact"))
    with ms.threads(1):
        costs("content", model, {}, 20)


def grown(data: Path, work: Path, head: str) -> ms.Recommender:
    """A session model of yoochoose's last 60,000 events, whose items are grown to a million.

    Its `side` column ranks the items along one direction, since a category's items lie together.
    """
    log = pl.read_csv(data / "yoochoose-1-64" / "train.csv.gz").tail(60_000)
    small = kept(
        work / f"{head}-small", partial(ms.GRU4Rec(head=head, dimension=32, cycles=3).fit, log)
    )
    vectors, bias = map(np.array, catalogues.grow(small, MILLION, work / f"{head}-items"))
    ids = Vocabulary.number([str(number) for number in range(MILLION)])[0]
    along = vectors @ np.random.default_rng(0).normal(size=vectors.shape[1]).astype(np.float32)
    table = attributes(ids.tolist()).with_columns(side=100 * along.argsort().argsort() / MILLION)
    channel = replace(small.retriever.channels[0], index=ExactIndex.build(vectors, bias))
    retriever = replace(small.retriever, channels=[channel]).with_items(len(small.items), MILLION)
    return replace(small, catalog=Catalog(ids).with_source(table), retriever=retriever)


def indexed(data: Path, work: Path, head: str, kind: str) -> None:
    exact = kept(work / head, partial(grown, data, work, head))
    model = kept(work / f"{head}-{kind}", partial(exact.with_index, kind))
    users = model.users.tolist()[:200]
    # At 1% an index may search exactly, and at 5% it does not.
    more = {"5%": {"price": {"lt": 5}}} | {
        f"{n}% on one side": {"side": {"lt": n}} for n in (5, 50)
    }
    for name, where in {"none": None, **RULES, **more}.items() if kind != "exact" else ():
        truth, found = (m.recommend_many(k=100, users=users, where=where) for m in (exact, model))
        recall = truth.join(found, ["user", "item"]).height / truth.height
        print(f"{head} {kind}, recall of the top 100 under {name}: {recall:.3f}")
    with ms.threads(1):
        options = {name: {"where": where} for name, where in more.items()}
        costs(f"{head} {kind}", model, options, 5 if kind == "exact" else 50)


def million(data: Path, work: Path) -> None:
    """A million item vectors, under exact search and the clustered index."""
    for kind in ("exact", "clustered"):
        indexed(data, work, "vector", kind)


def matrix(data: Path, work: Path) -> None:
    """The same for matrix queries."""
    indexed(data, work, "matrix", "clustered")


def faiss(data: Path, work: Path) -> None:
    """The same under faiss."""
    indexed(data, work, "vector", "ann")


def loading(data: Path, work: Path) -> None:
    """One model with a catalogue of a thousand items, and of a million."""
    rng = np.random.default_rng(0)
    log = {"user": rng.integers(500, size=10_000), "item": rng.integers(1_000, size=10_000)}
    for items in (1_000, MILLION):
        path, ids = work / f"catalogue-{items}", [str(number) for number in range(items)]
        kept(path, lambda ids=ids: ms.Cooccurrence().fit(log, catalog=attributes(ids)))
        calls = {
            "load": partial(ms.load, path),
            "with the first list": lambda path=path: ms.load(path).recommend(["1", "2"]),
            "with verify": partial(ms.load, path, verify=True),
        }
        times = ", ".join(f"{name} {1e3 * took:.1f} ms" for name, took in in_turns(calls).items())
        print(f"{items:,} items, {path.stat().st_size / 2**20:.0f} MiB: {times}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, shop, large, million, matrix, faiss, loading)
