"""Times info, candidates and evaluate on online-retail, and tests a ranker and variety there."""

import os
from functools import partial

import lightgbm
import polars as pl

import matchstage as ms
from benchmarks.measure import matchstage, run_parts, seconds

CUT = "2011-10-10"
"""30 days before the training part ends."""
BLEND = ms.Auto(channels="ease,repeat")


def _timed(work):
    """Describes the time of a call, with the CPU time of the processes that it waits for."""
    before = sum(os.times()[:4])
    wall = seconds(work)
    return f"{wall:.2f} s ({sum(os.times()[:4]) - before:.2f} CPU s)"


def _jobs(model, other, later, out):
    """Yields each job's name, its Python call and its command."""

    def candidates():
        return sum(map(len, ms.load(model).candidate_batches(targets=later)))

    def gate():
        return ms.evaluate(ms.load(model), targets=later, against=ms.load(other))

    yield "info", partial(ms.info, model), ("info", model)
    yield "candidates", candidates, ("candidates", model, "--all", "--targets", later, "-o", out)
    yield "evaluate --against", gate, ("evaluate", model, "--targets", later, "--against", other)


def speed(data, scratch):
    """Ten times the shop is ten copies of each customer."""
    shop = pl.read_csv(data / "online-retail/train.csv.gz", infer_schema=False)
    for copies in (1, 10):
        log = pl.concat(shop.with_columns(pl.col("user") + f"-{n}") for n in range(copies))
        model, other, later = (scratch / f"{copies}{name}" for name in ("blend", "ease", ".csv"))
        if not later.exists():
            past = ms.read(log, until=CUT)
            BLEND.fit(past).save(model)
            ms.EASE().fit(past).save(other)
            log.filter(pl.col("time") >= CUT).write_csv(later)
        print("{users:,} users, {events:,} events".format(**ms.info(model)))
        for name, call, command in _jobs(model, other, later, scratch / "out.parquet"):
            if copies == 1:
                # The first call loads the kernels.
                call()
            in_python, as_command = _timed(call), _timed(partial(matchstage, *command))
            print(f"    {name}: Python {in_python}, command {as_command}", flush=True)


def ranker(data, _):
    """Follows docs/pipeline.md, and tests both orders on the 30 days after the training part."""
    log, test = (data / f"online-retail/{name}.csv.gz" for name in ("train", "test_targets"))
    past = BLEND.fit(ms.read(log, until=CUT))
    rows = past.candidates(targets=ms.read(log, since=CUT))
    rows = rows.filter(pl.col("label").max().over("user") == 1)
    features = rows.drop("user", "item", "channel", "label").columns
    groups = rows.group_by("user", maintain_order=True).len()["len"].to_numpy()
    examples = lightgbm.Dataset(rows[features].to_numpy(), rows["label"].to_numpy(), group=groups)
    settings = {"objective": "lambdarank", "learning_rate": 0.05, "num_leaves": 15, "verbose": -1}
    trained = lightgbm.train(settings, examples)

    today = ms.update(past, log).candidates(targets=test)
    today = today.with_columns(lightgbm=trained.predict(today[features].to_numpy()))
    sizes = ms.read(test).table().group_by("user").agg(size=pl.col("item").n_unique())
    sizes = sizes.join(today, "user", "semi")
    gain = 1 / (pl.int_range(pl.len()) + 2).log(2)
    best = pl.int_ranges(pl.col("size").clip(0, 20)).list.eval(1 / (pl.element() + 2).log(2))
    for order in ("score", "lightgbm"):
        top = pl.col("label").sort_by(order, descending=True)
        found = today.group_by("user").agg(dcg=(top * gain).head(20).sum()).join(sizes, "user")
        ndcg = found.select(pl.col("dcg") / best.list.sum()).mean().item()
        print(f"Ordered by {order}: NDCG@20 {ndcg:.4f} on {len(found):,} customers")


def variety(data, _):
    """Uses the export's descriptions as the catalogue."""
    shop = data / "online-retail"
    names = pl.read_csv(shop / "invoices.csv.gz", infer_schema=False).drop_nulls("CustomerID")
    names = names.group_by(item="StockCode").agg(name=pl.col("Description").last())
    log = ms.read(shop / "train.csv.gz")
    model = BLEND.fit(log, catalog=names.filter(pl.col("item").is_in(log.items.tolist())))
    for value in (0, 0.3, 0.5, 0.7):
        found = ms.evaluate(model, targets=shop / "test_targets.csv.gz", k=20, variety=value)
        ndcg, varied = found.metrics["ndcg@20"].mean, found.lists["variety@20"].mean
        print(f"--variety {value}: NDCG@20 {ndcg:.4f}, variety {varied:.4f}")


if __name__ == "__main__":
    run_parts(__doc__, speed, ranker, variety)
