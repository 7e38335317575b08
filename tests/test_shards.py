"""The cluster's tasks, run in this process, give the same results as one machine."""

from collections import Counter
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

import matchstage as ms
from matchstage.cluster.training import _worker_data, _workers_and_cores
from matchstage.data import interactions
from matchstage.data.shop import generate_shop
from tests.catalogs import attributes_for
from tests.logs import histories_of, repeat_shop


class InTurn:
    """Stands in for a cluster. Every task runs twice, as it may after a node is lost."""

    def __init__(self, twice=True):
        self.runs = range(1 + twice)

    def width(self, device="cpu"):
        return 2

    def map(self, work, parts, device="cpu"):
        return [[work(part) for _ in self.runs][-1] for part in parts]


def in_files(table, folder, count=3):
    """Writes a table as several Parquet files, with each user's rows spread over them."""
    folder.mkdir()
    for at, rows in enumerate(table.iter_slices(-(-len(table) // count))):
        rows.write_parquet(folder / f"day{at}.parquet")
    return folder


def read_on_cluster(log, folder, **options):
    """Returns the events that a fit on a cluster stores."""
    model = ms.cluster.fit(InTurn(), ms.Cooccurrence(), log, folder / "c", **options)
    return ms.Interactions(model.users, model.items, model.histories, model.record.choices)


def lists_in(folder):
    return pl.read_parquet(folder).sort("user", "rank")


def dense(model):
    table = model.retriever.channels[0].index
    return sparse.csr_array(
        (table.values, table.targets, table.offsets), (len(table),) * 2
    ).toarray()


def trending():
    orders = repeat_shop().sample(fraction=1, shuffle=True, seed=0)
    return orders.with_columns(item=pl.format("{}-{}", "item", pl.col("time").dt.quarter()))


LOGS = {
    "timed baskets": trending,
    "sets with repeats": lambda: trending().drop("time"),
    "positions": lambda: trending().with_row_index("position").drop("time").reverse(),
    "kinds": lambda: generate_shop(customers=300).events,
}


@pytest.mark.slow
@pytest.mark.parametrize("sampled", [2**23, 4_000])
@pytest.mark.parametrize("make", LOGS.values(), ids=LOGS)
def test_counts_and_lists_match_one_machine(make, sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(interactions, "SAMPLED_EVENTS", sampled)
    log, settings = in_files(make(), tmp_path / "log"), ms.Cooccurrence(top=2_000)
    alone, spread = settings.fit(log), ms.cluster.fit(InTurn(), settings, log, tmp_path / "c")
    np.testing.assert_allclose(dense(spread), dense(alone), 1e-5)
    assert spread.record == alone.record
    assert spread.retriever.channels[0].encoder == alone.retriever.channels[0].encoder
    np.testing.assert_equal(vars(spread.histories), vars(alone.histories))
    assert spread.recommend().scores == pytest.approx(alone.recommend().scores)

    alone.save(tmp_path / "m")
    options = {"k": 7, "exclude": alone.recommend(k=3).items, "seen": "drop"}
    for histories in (log, None):
        ms.cluster.recommend(InTurn(), tmp_path / "m", histories, tmp_path / "out", **options)
        expected = alone.recommend_many(histories, **options).sort("user", "rank")
        assert_frame_equal(lists_in(tmp_path / "out"), expected)
    assert {path.name for path in tmp_path.iterdir()} == {"log", "m", "out"}


def test_rules_caps_and_each_users_exclusions_match_one_machine(tmp_path):
    log = in_files(generate_shop(customers=60).orders, tmp_path / "log")
    model = ms.Cooccurrence().fit(log)
    model = model.with_catalog(attributes_for(model.items.tolist(), new=2))
    (model := model.with_rules({"in_stock": True})).save(tmp_path / "m")
    options = {"where": {"price": {"lt": 30}}, "max_per": {"brand": 2}, "variety": 0.5, "k": 7}
    options["exclude"] = model.recommend_many(**options | {"k": 1})
    for histories in (log, None):
        ms.cluster.recommend(InTurn(), tmp_path / "m", histories, tmp_path / "out", **options)
        expected = model.recommend_many(histories, **options).sort("user", "rank")
        assert_frame_equal(lists_in(tmp_path / "out"), expected)
    with pytest.raises(ms.InputError, match="Choose from: item, name"):
        ms.cluster.recommend(InTurn(), tmp_path / "m", None, tmp_path / "out", where={"size": 1})


def test_a_table_is_cut_to_its_top_after_the_sums(tmp_path):
    log, settings = in_files(trending(), tmp_path / "log"), ms.Cooccurrence(top=5)
    spread = ms.cluster.fit(InTurn(), settings, log, tmp_path / "c", histories=False)
    np.testing.assert_allclose(np.sort(dense(spread)), np.sort(dense(settings.fit(log))), 1e-5)
    assert spread.users is None


@pytest.mark.parametrize("odd_item", ["9.0", "POST"])
def test_untidy_files_are_read_as_one_machine_reads_them(tmp_path, odd_item):
    (log := tmp_path / "log").mkdir()
    days = [datetime(2026, 1, 1) + timedelta(n) for n in range(30)]
    first = {
        "User": [*range(29), None],
        "item": ["1.0"] * 30,
        "time": days,
        "rating": [5, 5, 1] * 10,
    }
    second = {"rating": [4] * 3, "time": [*days[:2], None], "ITEM": [odd_item, "2.0", "2.0"]}
    pl.DataFrame(first).write_parquet(log / "1.parquet")
    pl.DataFrame(second | {"user": [" 2", "4.0", "77"]}).write_parquet(log / "2.parquet")
    stored = read_on_cluster(log, tmp_path)
    assert histories_of(stored) == histories_of(ms.read(log))
    assert stored.choices == ms.read(log).choices


@pytest.mark.parametrize("parts", [1, 10])
def test_workers_have_each_user_once_and_no_held_out_one(parts, tmp_path, monkeypatch, shop):
    def train(cluster, model, whole, job, folder):
        data = model.training_data(job, np.random.default_rng(0))
        shares = [_worker_data(model, whole, data, parts, rank, 3) for rank in range(3)]
        everything = [part for share in shares for part in share.everything]
        training = [part for share in shares for part in share.histories]
        sets = ms.read(shop.orders).sets
        held = rows_of(data.everything) - rows_of(data.histories)
        assert len(job.log.users) < len(sets) / 2
        assert rows_of(everything) == rows_of([sets])
        assert rows_of(training) == rows_of([sets]) - held
        assert max(len(part.items) for part in everything) < 1.3 * whole.events / parts
        assert len({len(share.histories) for share in shares}) == 1
        raise StopIteration(held.total())

    def rows_of(parts):
        return Counter(tuple(part[row]) for part in parts for row in range(len(part)))

    monkeypatch.setattr(interactions, "SAMPLED_EVENTS", 5_000)
    monkeypatch.setattr("matchstage.cluster.training.train", train)
    with pytest.raises(StopIteration, match=r"^\d\d$"):
        ms.cluster.fit(InTurn(), ms.RecVAE(), shop.orders, tmp_path / "c")


def test_only_an_earlier_output_is_replaced(tmp_path):
    log = in_files(repeat_shop(30), tmp_path / "log")
    ms.Popular().fit(log).save(tmp_path / "m")
    for output in (log, log / "lists", tmp_path / "m", tmp_path):
        with pytest.raises(ms.InputError, match="another name"):
            ms.cluster.recommend(InTurn(), tmp_path / "m", log, output)
    ms.cluster.recommend(InTurn(), tmp_path / "m", log, tmp_path / "out")
    before = lists_in(tmp_path / "out")
    (log / "day1.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(ms.InputError, match=r"day1\.parquet"):
        ms.cluster.recommend(InTurn(), tmp_path / "m", log, tmp_path / "out")
    assert_frame_equal(lists_in(tmp_path / "out"), before)


@pytest.mark.parametrize(
    ("nodes", "team"), [([2, 64, 64], (2, 64)), ([8], (2, 4)), ([6, 8], (2, 6))]
)
def test_a_team_has_a_worker_for_each_large_node(nodes, team):
    assert _workers_and_cores(SimpleNamespace(nodes=lambda: nodes), "cpu") == team


def test_a_small_logs_choices_come_from_all_its_rows(tmp_path):
    rows = {"#": range(400), "item": ["POST", "NA", *"12" * 199], "rating": [5] * 20 + [1] * 380}
    pl.DataFrame(rows | {"price $": 1, "price €": 1}).write_parquet(log := tmp_path / "log.pq")
    spread = ms.cluster.fit(InTurn(), ms.Cooccurrence(), log, tmp_path / "c", user="#", force=True)
    assert (len(spread.users), sorted(spread.items.tolist())) == (400, ["1", "2", "NA", "POST"])


@pytest.mark.parametrize("odd", [0, 1])
def test_a_shard_in_another_time_unit_gets_the_right_times(tmp_path, monkeypatch, odd):
    monkeypatch.setattr("matchstage.cluster.shards.ROWS_A_TASK", 1)
    times = [1_700_000_000 * 1_000 ** (user == odd) for user in range(9)]
    log = read_on_cluster({"user": range(9), "item": ["a"] * 9, "time": times}, tmp_path)
    assert log.histories.times.tolist() == [1_700_000_000 * 10**6] * 9


def test_a_log_that_would_lose_most_rows_stops(tmp_path):
    log = {"user": range(100), "item": ["a"] * 100, "score": [1] * 97 + [5] * 3}
    with pytest.raises(ms.InputError, match=r"97 of 100 .*--min-value"):
        read_on_cluster(log, tmp_path)
    assert len(read_on_cluster(log, tmp_path, min_value=3.5)) == 100
    log |= {"score": [None] * 97 + [5] * 3}
    ms.Popular().fit(ms.read(log, force=True)).save(tmp_path / "m")
    with pytest.raises(ms.InputError, match="97 of 100"):
        ms.cluster.recommend(InTurn(), tmp_path / "m", log, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ids_that_differ_in_unicode_composition_are_one(tmp_path):
    users = [f"{accent}{n}" for n in range(9) for accent in ("\u00e9", "e\u0301")]
    log = read_on_cluster({"user": users, "item": ["\u00e9", "e\u0301"] * 9}, tmp_path)
    assert histories_of(log) == {f"\u00e9{n}": ["\u00e9"] * 2 for n in range(9)}
