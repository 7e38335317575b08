"""`similar --kind`: held-out baskets, the shop's names, and speed."""

import time

import numpy as np
import polars as pl

import matchstage as ms
from benchmarks.measure import matchstage, run_parts
from matchstage.evaluation.intervals import named_means
from matchstage.ragged import Ragged, offsets_of
from matchstage.recommender.related.baskets import visits
from matchstage.recommender.related.evidence import matrix_of
from matchstage.recommender.related.resemblance import Resemblance

K = 10
VALIDATION_CUT = 0.88
LOGS = {
    "shop": "online-retail/train.csv.gz",
    "rsc15-100k": "rsc15-100k/train.tsv",
    "taobao": "taobao/train.csv.gz",
}


def invoices(data):
    return pl.read_csv(data / "online-retail/invoices.csv.gz", infer_schema=False)


def shop_names(data):
    """Each product's commonest description."""
    rows = invoices(data).select(item="StockCode", name="Description").drop_nulls()
    names = rows.group_by("item").agg(pl.col("name").mode().min()).sort("item")
    return names.filter(pl.col("item").str.contains(r"^\d"))


def baskets_of(log):
    """Returns the target events of each visit, as a table of basket and item."""
    rows = visits(log.of_kinds(log.kinds.is_target).histories)
    return pl.DataFrame({"basket": rows.owners, "item": log.items.take(rows.items)})


def later_baskets(data, name, train):
    """Returns the baskets that came after the training part."""
    if name == "rsc15-100k":
        return baskets_of(ms.read(data / "rsc15-100k/test.tsv"))
    if name == "taobao":
        later = ms.read(data / "taobao/test_history.csv.gz").aimed_at(None)
        return baskets_of(later.where(later.histories.times > train.histories.times.max()))
    later = invoices(data).filter(
        pl.col("InvoiceDate") >= "2011-11-09 12:50",
        pl.col("Quantity").cast(int) > 0,
        pl.col("CustomerID").is_not_null(),
    )
    return later.select(basket="InvoiceNo", item="StockCode")


def all_lists(model, kind):
    """Returns every item's top K, as (items, K)."""
    lists = pl.concat(model.similar_batches(K, kind=kind))
    asked, given = (model.items.rows(lists[column].to_list()) for column in ("user", "item"))
    top = np.empty((len(model.items), K), int)
    top[asked, lists["rank"].to_numpy() - 1] = given
    return top


def counted_lists(model, baskets, cosine=False):
    """Returns the top K by the number of shared baskets. Popularity breaks ties and fills."""
    members = _matrix(model, baskets)
    counts, of_items, tops = members.sum(0), members.T.tocsr(), []
    for part in np.array_split(np.arange(len(counts)), len(counts) // 200):
        scores = (of_items[part] @ members).toarray() / (np.sqrt(counts + 1) if cosine else 1)
        scores = scores + 1e-9 * counts / counts.max()
        scores[np.arange(len(part)), part] = -1
        top = np.argpartition(-scores, K)[:, :K]
        tops.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
    return np.concatenate(tops)


def _matrix(model, baskets):
    """Returns (baskets, items) of the known items, for the baskets that have two or more."""
    baskets = baskets.sort("basket")
    lengths = baskets["basket"].rle().struct.field("len").to_numpy()
    rows = Ragged(offsets_of(lengths), model.items.rows(baskets["item"].to_list()))
    sets = rows.where(rows.values >= 0).sets()
    return matrix_of(sets.take(np.flatnonzero(sets.lengths > 1)), len(model.items)).astype(float)


def basket_ndcg(members, top):
    """Asks about each item of each basket, with the rest as targets. Returns each basket's mean."""
    basket, item = members.nonzero()
    hits = members[basket.repeat(K), top[item].ravel()].reshape(-1, K)
    gains, sizes = 1 / np.log2(np.arange(2, K + 2)), np.bincount(basket)
    ideal = np.cumsum(gains)[np.minimum(sizes - 1, K) - 1]
    return np.bincount(basket, hits @ gains) / sizes / ideal


def _compare(name, train, later):
    model, earlier = ms.Cooccurrence().fit(train), baskets_of(train)
    lists = {
        "together": all_lists(model, "together"),
        "raw counts": counted_lists(model, earlier),
        "cosine": counted_lists(model, earlier, cosine=True),
        "no kind": all_lists(model, None),
        "alike": all_lists(model, "alike"),
    }
    members = _matrix(model, later)
    values = {method: basket_ndcg(members, top) for method, top in lists.items()}
    values["together - raw counts"] = values["together"] - values["raw counts"]
    print(f"{name}, {members.shape[0]:,} baskets, NDCG@{K}:")
    for method, (mean, low, high) in named_means(values, np.arange(members.shape[0])).items():
        print(f"    {method}: {mean:.4f} ({low:.4f} to {high:.4f})", flush=True)


def validation(data, scratch):
    """The end of each training part. The constants were chosen here."""
    for name, path in LOGS.items():
        log = ms.read(data / path).aimed_at(None)
        early = log.histories.times < np.quantile(log.histories.times, VALIDATION_CUT)
        _compare(name, log.where(early), baskets_of(log.where(~early)))


def baskets(data, scratch):
    for name, path in LOGS.items():
        train = ms.read(data / path).aimed_at(None)
        _compare(name, train, later_baskets(data, name, train))


def names(data, scratch):
    """How far the lists' names resemble that of the item, and some lists to read."""
    plain = ms.Cooccurrence().fit(data / LOGS["shop"])
    model = plain.with_catalog(shop_names(data).filter(pl.col("item").is_in(plain.items.tolist())))
    lists = {
        "alike": all_lists(model, "alike"),
        "alike, with no catalogue": all_lists(plain, "alike"),
        "together": all_lists(model, "together"),
        "no kind": all_lists(model, None),
    }
    cosines = Resemblance(model.catalog).of(np.arange(len(model.items))).toarray()
    for method, top in lists.items():
        shared = (top[:, :, None] == lists["alike"][:, None]).sum((1, 2)).mean() / K
        cosine = np.take_along_axis(cosines, top, 1).mean()
        print(f"{method}: cosine of names {cosine:.3f}, shared with alike {shared:.0%}")
    for row in model.items.rows(["22727", "22423", "22720", "22086", "21212"])[:, None]:
        print(model.catalog.names_of(row)[0])
        for method, top in lists.items():
            print(f"    {method}: {'; '.join(model.catalog.names_of(top[row[0], :6]))}")


def ten_shops(data):
    """Returns the shop's log and names ten times over, each copy with its own users and items."""
    log, names = pl.read_csv(data / LOGS["shop"], infer_schema=False), shop_names(data)
    return (
        pl.concat(log.with_columns(pl.col("user", "item") + f"-{n}") for n in range(10)),
        pl.concat(names.with_columns(pl.col("item") + f"-{n}") for n in range(10)),
    )


def speed(data, scratch):
    shops = {"22423": (data / LOGS["shop"], shop_names(data)), "22423-0": ten_shops(data)}
    for item, (log, catalog) in shops.items():
        ms.Cooccurrence().fit(log, catalog=catalog).save(scratch / "m")
        for kind in (None, "together", "alike"):
            model, options, times = ms.load(scratch / "m"), ("--kind", kind) if kind else (), []
            for _ in range(21):
                started = time.process_time()
                model.similar(item, kind=kind)
                times.append(time.process_time() - started)
            started = time.process_time()
            all_lists(model, kind)
            every = time.process_time() - started
            run = matchstage("similar", scratch / "m", item, *options)
            print(
                f"{len(model.items):,} items, {kind}: in CPU time, first list {times[0]:.2f} s, "
                f"later ones {1e3 * np.median(times):.1f} ms, all items {every:.1f} s. "
                f"The command takes {run.seconds:.1f} s and {run.peak_gib:.2f} GiB.",
                flush=True,
            )


if __name__ == "__main__":
    run_parts(__doc__, validation, baskets, names, speed)
