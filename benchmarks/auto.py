"""`matchstage fit LOG -o MODEL` with no options, on each data set's test part."""

import json
from datetime import timedelta
from itertools import product

import numpy as np
import polars as pl

import matchstage as ms
from benchmarks.measure import matchstage, run_parts


def fit_and_test(data, scratch, name, figures, *tests, fit=()):
    model, folder = scratch / "m", data / name
    run = matchstage("fit", folder / "train.csv.gz", "-o", model, *fit)
    found = []
    for test in tests:
        options = [folder / f"{o}.csv.gz" if o.startswith(("train", "test")) else o for o in test]
        metrics = json.loads(matchstage("evaluate", model, *options, "--json").output)["metrics"]
        found += [f"{figure} {metrics[figure]['mean']:.4f}" for figure in figures]
    print(
        f"{name}: {', '.join(found)}; {' + '.join(ms.load(model).record.channels)}; "
        f"{run.seconds:.0f} s, peak {run.peak_gib:.1f} GiB",
        flush=True,
    )


def part(name, figures, *tests):
    def run(data, scratch):
        fit_and_test(data, scratch, name, figures, *tests)

    run.__name__ = name
    return run


def updates(data, scratch):
    """The shop's last 30 days of training data, one command a day, against one fit of them all."""
    folder, model = data / "online-retail", scratch / "m"
    train = ms.read(folder / "train.csv.gz").table()
    start = train["time"].max() - timedelta(days=30)
    train.filter(pl.col("time") <= start).write_csv(scratch / "early.csv")
    matchstage("fit", scratch / "early.csv", "-o", model)
    times = []
    for _, day in (
        train.filter(pl.col("time") > start).sort("time").group_by_dynamic("time", every="1d")
    ):
        day.write_csv(scratch / "day.csv")
        times.append(matchstage("update", model, scratch / "day.csv", "-o", model).seconds)
    fit = matchstage("fit", folder / "train.csv.gz", "-o", scratch / "fresh").seconds
    print(f"Updates: median {np.median(times):.1f} s, most {max(times):.1f} s; fit {fit:.1f} s")
    for seen in ("keep", "drop"):
        parts = folder / "train.csv.gz", folder / "test_targets.csv.gz"
        for path in (model, scratch / "fresh"):
            found = ms.evaluate(ms.load(path), *parts, k=20, seen=seen).metrics["ndcg@20"]
            print(f"    {path.name}, {seen}: NDCG@20 {found.mean:.4f}", flush=True)


def kinds(data, scratch):
    """Logs with kinds of event: three seeds, each beside a fit that ignores the column."""
    for name, seed in product(("taobao", "tmall-brands"), "012"):
        for options in ([], ["--event-col", "none"]):
            print(f"seed {seed} {' '.join(options)}")
            test = [*USERS, "--seen", "keep"]
            fit_and_test(data, scratch, name, ["ndcg@20"], test, fit=["--seed", seed, *options])


USERS = ["--histories", "test_history", "--targets", "test_targets"]
SHOP = ["--histories", "train", "--targets", "test_targets", "--seen"]
PARTS = [
    *(part(name, ["ndcg@100"], USERS) for name in ("ml-1m", "gowalla")),
    *(
        part(name, ["recall@20", "mrr@20"], ["--sessions", "test"])
        for name in ("yoochoose-1-64", "diginetica", "nowplaying")
    ),
    part("online-retail", ["ndcg@20"], [*SHOP, "keep"], [*SHOP, "drop"]),
]

if __name__ == "__main__":
    run_parts(__doc__, *PARTS, updates, kinds)
