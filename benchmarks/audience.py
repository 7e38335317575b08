"""`audience` against simpler ways to choose users, and its speed with a million users."""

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
    histories = model.retriever.prepared(model.histories, None).histories
    scores, (channel,) = np.zeros((len(items), len(histories))), model.retriever.channels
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
    recent = events.where(events.times > np.quantile(events.times, 0.8)).lengths
    methods = {
        "plain score": plain + 1e-9 * ties,
        "plain score × √activity": plain * np.sqrt(events.lengths) + 1e-9 * ties,
        "most active": np.tile(activity, (len(items), 1)),
        "most active lately": np.tile(recent + ties, (len(items), 1)),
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
        values["our lead in reached"] = ours.sum(1) / took.sum(1) - values["reached"]
        values["in NDCG"] = ours @ gains / ideal - values["NDCG"]
        means = named_means(values, np.arange(len(items)))
        texts = (f"{what} {e.mean:.3f} ({e.low:.3f} to {e.high:.3f})" for what, e in means.items())
        print(f"    {method}: {', '.join(texts)}", flush=True)


def compare_all(data, name, train, later):
    model = (ms.Cooccurrence() if name == "taobao" else ms.EASE()).fit(train)
    compare(name, model, later)
    if name == "shop":
        compare("shop, seen dropped", model, later, "drop")
        compare("shop, new items", model.with_catalog(shop_names(data)), later, new=True)


def targets_of(log):
    return log.of_kinds(log.kinds.is_target).table()


def validation(data, scratch):
    """The end of each training part. The constants were chosen here."""
    for name, path in TIMED.items():
        log = ms.read(data / path).aimed_at(None)
        early = log.histories.times < np.quantile(log.histories.times, VALIDATION_CUT)
        compare_all(data, name, log.where(early), targets_of(log.where(~early)))


def accuracy(data, scratch):
    """Fits on the training part, and asks who took each item after its end."""
    for name, path in TIMED.items():
        train, folder = ms.read(data / path), (data / path).parent
        later = pl.read_csv(folder / "test_targets.csv.gz", infer_schema=False)
        if name != "shop":
            log = ms.read(folder / "test_history.csv.gz").aimed_at(None)
            between = targets_of(log.where(log.histories.times > train.histories.times.max()))
            later = pl.concat([later, between.select("user", "item")])
        compare_all(data, name, train, later)


def speed(data, scratch):
    log = generate_log(users=1_000_000, items=20_000, per_user=20)
    if not (scratch / "million").exists():
        ms.Cooccurrence().fit(log).save(scratch / "million")
    for _ in range(2):
        run = matchstage("audience", scratch / "million", log["item"][0], "--threads", 2)
        print(f"{len(log):,} events: {run.seconds:.1f} s, peak {run.peak_gib:.2f} GiB", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, validation, accuracy, speed)
