"""What a catalogue brings: lists of new items, better lists of old ones, and quick updates."""

import time

import numpy as np
import polars as pl

import matchstage as ms
from benchmarks.measure import matchstage, run_parts, seconds


def timed_fit(model, log, **options):
    started = time.perf_counter(), time.process_time()
    fitted = model.fit(log, **options)
    wall, cpu = time.perf_counter() - started[0], time.process_time() - started[1]
    return fitted, f"{wall:.1f} s, {cpu:.1f} CPU s"


def new_items(data, scratch):
    """A fifth of amazon-beauty's items have no events, and are ranked among themselves."""
    train, targets, catalog = (
        data / "amazon-beauty" / f"{name}.csv.gz"
        for name in ("cold_train", "cold_targets", "catalog")
    )
    erased = ms.read(targets).items.tolist()
    for model in ms.Content(), ms.Auto():
        fitted, took = timed_fit(model, train, catalog=catalog)
        found = ms.evaluate(fitted, train, targets, k=20, only=erased).metrics
        recall, ndcg = found["recall@20"].mean, found["ndcg@20"].mean
        print(f"{model.name}: Recall / NDCG@20 {recall:.4f} / {ndcg:.4f}; {took}", flush=True)


def last_item(data, scratch):
    """`auto` predicts each user's last item of amazon-beauty, with and without the catalogue."""
    folder = data / "amazon-beauty"
    split = ms.splits.by_last_item(folder / "sequences.csv.gz")
    for catalog in folder / "catalog.csv.gz", None:
        fitted, took = timed_fit(ms.Auto(), split.train, catalog=catalog)
        found = ms.evaluate(fitted, split.histories, split.targets, k=10, seen="drop").metrics
        hits, ndcg = (100 * found[name].mean for name in ("recall@10", "ndcg@10"))
        channels = " + ".join(fitted.record.channels)
        print(f"{channels}: hit rate / NDCG@10 {hits:.2f} / {ndcg:.2f}; {took}", flush=True)


def products(count, rng):
    """Returns a generated catalogue whose titles have eight words each."""
    words = pl.Series(rng.zipf(1.3, 8 * count) % 50_000).cast(pl.String)
    return pl.DataFrame(
        {
            "item": [f"p{number}" for number in range(count)],
            "title": ("w" + words).reshape((count, 8)).arr.join(" "),
            "brand": [f"b{number}" for number in rng.integers(count // 50, size=count)],
            "price": rng.lognormal(3, 1, count).round(2),
            "in_stock": rng.random(count) < 0.9,
        }
    )


def updates(data, scratch):
    """Today's catalogue has 1% more items, and other prices and stock."""
    rng, model = np.random.default_rng(0), scratch / "m"
    for count in 10_000, 100_000, 1_000_000:
        today = products(count + count // 100, rng)
        today.write_parquet(scratch / "today.parquet")
        earlier = today.head(count).with_columns(pl.col("price", "in_stock").shuffle(0))
        items = earlier["item"].gather(rng.integers(count, size=2 * count))
        log = pl.DataFrame({"user": rng.integers(count // 5, size=2 * count), "item": items})
        fitted, took = timed_fit(ms.Content(), log, catalog=earlier)
        fitted.save(model)
        python = seconds(lambda: ms.update(fitted, catalog=today))  # noqa: B023
        run = matchstage("update", model, "--catalog", scratch / "today.parquet", "-o", model)
        print(
            f"{count:,} items: fit {took}; update {python:.1f} s in Python, and "
            f"{run.seconds:.1f} s and {run.peak_gib:.1f} GiB as a command",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(__doc__, new_items, last_item, updates)
