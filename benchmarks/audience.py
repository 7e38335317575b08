"""`audience` against simpler ways to choose users, and its speed with a million users."""

import os
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

import matchstage as ms
from benchmarks.generated import generate_log
from benchmarks.measure import matchstage, run_parts
from benchmarks.similar import LOGS, shop_names
from matchstage.evaluation.intervals import named_means
from matchstage.recommender.related.evidence import matrix_of

ITEMS = 150
LISTED_SHARE = 0.1
VALIDATION_CUT = 0.85
TIMED = {
    "shop": LOGS["shop"],
    "taobao": LOGS["taobao"],
    "tmall-brands": "tmall-brands/train.csv.gz",
}


def plain_scores(model, items):
    """Returns the score that each item has in each user's list, as (items, users)."""
    scores = np.zeros((len(items), len(model.histories)))
    if model.retriever.blend is not None:
        ids = model.items.take(items)
        lists = model.recommend_many(k=len(ids), only=ids, seen="keep")
        places = lists["item"].replace_strict(ids, range(len(ids))).to_numpy()
        scores[places, model.users.rows(lists["user"].to_list())] = np.exp(lists["score"])
        return scores
    histories = model.retriever.prepared(model.histories, None).histories
    (channel,) = model.retriever.channels
    rows, queries = channel.encode(histories)
    scores[:, rows] = channel.scores_of(queries, np.tile(items, (len(rows), 1))).T
    return scores


def compare(name, model, later, seen=None, new=False):
    """Lists a tenth of the users for items that were taken later. `later` has user and item."""
    events, kinds = model.histories, model.retriever.kinds
    users, items = (
        model.users.rows(later["user"].to_list()),
        model.items.rows(later["item"].to_list()),
    )
    known, shape = (users >= 0) & (items >= 0), (len(model.items), len(events))
    takers = sparse.csr_array((np.ones(known.sum()), (items[known], users[known])), shape) > 0
    touched, bought = (
        matrix_of(events, shape[0], weights).T.tocsr()
        for weights in (None, kinds.targets_among(events))
    )
    barred = (touched if model.drops(seen) else bought * kinds.drops_targets) > 0
    takers = takers > barred
    items = np.flatnonzero((takers.sum(1) > 0) & (model.catalog.is_new(np.arange(shape[0])) == new))
    # Items are drawn as often as they are taken, since those are the ones to write about.
    chances = takers.sum(1)[items] / takers[items].sum()
    items = np.random.default_rng(0).choice(items, min(ITEMS, len(items)), False, chances)
    k, activity = (
        int(LISTED_SHARE * shape[1]),
        bought.sum(0) + events.lengths / events.lengths.max(),
    )
    ties, plain = activity / (activity.max() + 1), plain_scores(model, items)
    methods = {
        "plain score": plain + 1e-9 * ties,
        "plain score × √activity": plain * np.sqrt(events.lengths) + 1e-9 * ties,
        "most active": np.tile(activity, (len(items), 1)),
        "past buyers by count": bought[items].toarray() + ties,
        "past events by count": touched[items].toarray() + ties,
    }
    out, took = barred[items].toarray(), takers[items].toarray()
    hits = {
        method: np.take_along_axis(took, np.argsort(np.where(out, np.inf, -scores))[:, :k], 1)
        for method, scores in methods.items()
    }
    lists = (model.audience(id_, k, seen=seen)["user"].to_list() for id_ in model.items.take(items))
    ours = np.take_along_axis(took, np.array([*map(model.users.rows, lists)]), 1)
    gains = 1 / np.log2(np.arange(2, k + 2))
    ideal = np.cumsum(gains)[np.minimum(took.sum(1), k) - 1]
    print(f"{name}: {len(items)} items, {took.sum():,} later takers, {k:,} users listed")
    for method, found in ({"audience": ours} | hits).items():
        values = {"reached": found.sum(1) / took.sum(1), "NDCG": found @ gains / ideal}
        if method != "audience":
            values["our lead in reached"] = ours.sum(1) / took.sum(1) - values["reached"]
            values["in NDCG"] = ours @ gains / ideal - values["NDCG"]
        means = named_means(values, np.arange(len(items)))
        texts = (f"{what} {e.mean:.3f} ({e.low:.3f} to {e.high:.3f})" for what, e in means.items())
        print(f"    {method}: {', '.join(texts)}", flush=True)


def compare_all(name, train, later):
    model = (ms.Cooccurrence() if name == "taobao" else ms.EASE()).fit(train)
    compare(name, model, later)
    if name == "shop":
        compare("shop, seen dropped", model, later, "drop")


def targets_of(log):
    return log.of_kinds(log.kinds.is_target).table()


def validation(data, scratch):
    """The end of each training part. The constants were chosen here."""
    for name, path in TIMED.items():
        log = ms.read(data / path).aimed_at(None)
        early = log.histories.times < np.quantile(log.histories.times, VALIDATION_CUT)
        compare_all(name, log.where(early), targets_of(log.where(~early)))


def accuracy(data, scratch):
    """Fits on the training part, and asks who took each item after its end."""
    for name, path in TIMED.items():
        train, folder = ms.read(data / path), (data / path).parent
        later = read_text(folder / "test_targets.csv.gz")
        if name != "shop":
            log = ms.read(folder / "test_history.csv.gz").aimed_at(None)
            between = targets_of(log.where(log.histories.times > train.histories.times.max()))
            later = pl.concat([later, between.select("user", "item")])
        compare_all(name, train, later)


def read_text(path):
    return pl.read_csv(path, infer_schema=False)


def auto(data, scratch):
    """The shop with its names, under a blend that knows of repeats and of new items."""
    model = ms.Auto(networks=False).fit(data / LOGS["shop"], catalog=shop_names(data))
    later = read_text(data / "online-retail/test_targets.csv.gz")
    compare("shop, auto", model, later)
    compare("shop, auto, seen dropped", model, later, "drop")
    compare("shop, auto, new items", model, later, new=True)


def new_items(data, scratch):
    folder = data / "amazon-beauty"
    model = ms.Content().fit(folder / "cold_train.csv.gz", catalog=folder / "catalog.csv.gz")
    compare("amazon-beauty, content", model, read_text(folder / "cold_targets.csv.gz"), new=True)


def million_users(scratch):
    """Saves a table model and a vector model of a timed log, with names and one new item."""
    log, rng = generate_log(users=1_000_000, items=20_000, per_user=20), np.random.default_rng(0)
    seconds = rng.integers(365 * 86_400, size=len(log)).astype("timedelta64[s]")
    log = log.with_columns(time=np.datetime64("2026-01-01", "us") + seconds)
    names = [f"w{item % 40} x{item % 301} y{item % 1009}" for item in range(20_001)]
    catalog = pl.DataFrame({"item": range(20_001), "name": names})
    if not (scratch / "table").exists():
        ms.Cooccurrence().fit(log, catalog=catalog).save(scratch / "table")
    # How well the network has learned has no bearing on the time, so it learns from a sample.
    sample = pl.concat([log.filter(pl.col("user") < 2_000), log.unique("item")])
    table, vector = ms.load(scratch / "table"), ms.RecVAE(cycles=1).fit(sample, catalog=catalog)
    assert table.items.tolist() == vector.items.tolist()
    replace(vector, users=table.users, histories=table.histories).save(scratch / "vector")


def speed(data, scratch):
    if not (scratch / "vector").exists():
        million_users(scratch)
    for name in ("table", "vector"):
        for what, item in (("the best seller", 0), ("a new item", 20_000)):
            before = sum(os.times()[2:4])
            run = matchstage("audience", scratch / name, item, "--threads", 2)
            print(
                f"{name}, {what}: {run.seconds:.1f} s, {sum(os.times()[2:4]) - before:.1f} CPU s, "
                f"peak {run.peak_gib:.2f} GiB",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(__doc__, validation, accuracy, auto, new_items, speed)
