"""The table models against their formulas in dense NumPy."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage import machine
from matchstage.data.histories import Histories
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.filters import Allowed, Filter
from matchstage.index.table import TableIndex, Triggers
from matchstage.models.tables import ease_solver, neighbours
from tests.logs import histories_of, log_of

DAY = 86_400 * 10**6


def dense(index):
    count = len(index.offsets) - 1
    each = Triggers(np.arange(count + 1), np.arange(count), np.ones(count))
    return index.score(each, np.tile(np.arange(len(index)), (count, 1)))


def table_of(model, log):
    return dense(model.fit(log).retriever.channels[0].index)


def matrix_of(log):
    matrix = np.zeros((len(log.users), len(log.items)))
    matrix[log.histories.owners, log.histories.items] = 1
    return matrix


def timed(rows):
    rows = [(user, item, datetime(2026, 1, 1) + timedelta(days=day)) for user, item, day in rows]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


@pytest.fixture(scope="module")
def sets(log):
    return log_of(histories_of(log))


@given(st.integers(0, 999), st.sampled_from([0.01, 0.1, 1]), st.integers(1, 70), st.booleans())
def test_a_search_is_a_sort_of_the_weighted_rows(seed, density, k, filtered):
    rng, items = np.random.default_rng(seed), 300
    # Small whole numbers make many ties, and sums that cancel.
    table = rng.integers(-2, 4, (items, items)) * (rng.random((items, items)) < density)
    rows, columns = np.nonzero(table)
    index = TableIndex(
        items, np.searchsorted(rows, range(items + 1)), columns, table[rows, columns]
    )
    index = TableIndex.dense(table) if density == 1 else index
    asked = Histories.of([rng.integers(items, size=count) for count in (0, 1, 3, 40)])
    queries = Triggers(asked.offsets, asked.items, rng.integers(1, 3, len(asked.items)))
    truth = np.zeros((len(asked), items))
    np.add.at(truth, asked.owners, queries.weights[:, None] * table[asked.items])
    np.testing.assert_array_equal(index.score(queries, np.tile(range(items), (4, 1))), truth)

    banned = rng.integers(items, size=200 * filtered)
    where, wide = Filter(Allowed.of(items, None, banned), asked), Filter()
    top = index.search(queries, k, where)
    both = index.search_both(queries, k, wide, where)
    np.testing.assert_equal(both, (index.search(queries, k, wide), top))
    truth[:, banned] = truth[asked.owners, asked.items] = 0
    for found, scores, every in zip(*top, truth, strict=True):
        expected = [row for row in np.argsort(-every, kind="stable") if every[row]][:k]
        assert found.tolist() == expected + [-1] * (k - len(expected))
        assert scores[: len(expected)].tolist() == every[expected].tolist()


@pytest.mark.parametrize(("counted", "first"), [(True, 1 + 0.25 * 0.25), (False, 1)])
def test_a_trigger_fades_by_steps_and_by_age(counted, first):
    history = Histories(np.array([0, 3]), np.array([7, 8, 7]), np.array([0, 10, 20]) * DAY)
    triggers = TriggerEncoder(0.5, 10, counted).encode(history)
    assert dict(zip(triggers.items, triggers.weights, strict=True)) == {7: first, 8: 0.25}


class TestCooccurrence:
    @pytest.mark.parametrize(("similarity", "power"), [("cosine", 0.5), ("probability", 0)])
    def test_on_sets(self, sets, similarity, power, monkeypatch):
        monkeypatch.setattr(neighbours, "AT_ONCE", 5_000)
        x = matrix_of(sets)
        pairs, counts = x.T @ x * (1 - np.eye(x.shape[1])), x.sum(0)
        truth = pairs / counts[:, None] ** (1 - power) / counts**power
        model = ms.Cooccurrence(similarity=similarity, length_damping=0, top=10)
        found = table_of(model, sets)
        np.testing.assert_allclose(found[found > 0], truth[found > 0], rtol=1e-5)
        np.testing.assert_allclose(np.sort(found)[:, -10:], np.sort(truth)[:, -10:], rtol=1e-5)
        assert (found > 0).sum(1).max() == 10

    def test_on_sequences(self, log):
        log = log_of(histories_of(log), ordered=True)
        truth = np.zeros((len(log.items),) * 2)
        for row in range(len(log.users)):
            for (at, a), (to, b) in (
                (x, y) for x in enumerate(log.histories[row]) for y in enumerate(log.histories[row])
            ):
                if 0 < abs(to - at) <= 5:
                    truth[a, b] += (1 if to > at else 0.5) / abs(to - at)
        found = table_of(ms.Cooccurrence(top=1_000), log)
        np.testing.assert_allclose(found, truth / log.popularity()[:, None], rtol=1e-5)

    def test_baskets_are_not_sequences(self):
        rows = [(user, item, user) for user in range(5) for item in "abcdefghij"]
        assert (table_of(ms.Cooccurrence(), timed(rows)) > 0).sum() == 90

    def test_it_exports_as_trigger_item_score(self, tmp_path):
        log = log_of({"secret": ["a,b", "c"], "2": ["a,b", "c", "d"], "3": ["a,b"]})
        ms.Cooccurrence(preset="paper").fit(log).export(tmp_path)
        table = pl.read_csv(tmp_path / "triggers.csv").filter(trigger="a,b")
        assert table.columns == ["trigger", "item", "score"]
        assert table["item"].to_list() == ["c", "d"]
        assert table["score"].to_list() == pytest.approx([2 / 3, 1 / 3])


class TestEase:
    @pytest.mark.parametrize("solver", ["exact", "sparse"])
    def test_it_is_the_closed_form(self, sets, solver, monkeypatch):
        """With every item in one block, the sparse solver is exact too."""
        monkeypatch.setattr(ease_solver, "BLOCK_SIZE", 1_000)
        gram = matrix_of(sets).T @ matrix_of(sets)
        inverse = np.linalg.inv(gram + np.diag(20 + gram.diagonal()))
        truth = np.eye(len(gram)) - inverse / inverse.diagonal()
        model = ms.EASE(ridge=20, dropout=0.5, length_damping=0, solver=solver, top=1_000)
        np.testing.assert_allclose(table_of(model, sets), truth, atol=1e-6)

    def test_small_blocks_lose_little(self, split, monkeypatch):
        monkeypatch.setattr(ease_solver, "BLOCK_SIZE", 32)
        monkeypatch.setattr(ease_solver, "BLOCK_NEIGHBOURS", 200)
        exact, sparse = (
            ms.evaluate(ms.EASE(solver=solver).fit(split.train), split.histories, split.targets)
            for solver in ("exact", "sparse")
        )
        assert sparse.metrics["ndcg@100"].mean > 0.95 * exact.metrics["ndcg@100"].mean

    def test_short_of_memory_it_turns_sparse_or_refuses(self, monkeypatch):
        log = ms.read({"user": np.arange(20_000) // 5, "item": np.arange(20_000) % 8_000})
        monkeypatch.setattr(machine, "available_memory", lambda: 2**27)
        assert len(ms.EASE().fit(log).retriever.channels[0].index.values) < 10**5
        with pytest.raises(ms.InputError, match="GiB of memory"):
            ms.EASE(solver="exact").fit(log)

    def test_an_item_seen_only_alone_gets_the_fallback(self):
        for solver in ("exact", "sparse"):
            model = ms.EASE(solver=solver).fit(log_of({"1": "ab", "2": "ab", "3": "c"}))
            assert model.recommend(["c"]).fallback
            assert model.recommend(["a"]).channels == ["ease", "fallback"]


class TestTime:
    @pytest.fixture
    def seasons(self):
        """Everyone buys bread. Most bought a fan long ago, and a few have just bought a scarf."""
        rows = [(user, "bread", user) for user in range(300)]
        rows += [(user, "fan" if user < 200 else "scarf", user) for user in range(300)]
        return timed(rows)

    @pytest.mark.parametrize("model", [ms.Popular, ms.Cooccurrence, ms.EASE])
    def test_what_sells_now_comes_first(self, seasons, model):
        plain = {"half_life": None} | ({} if model is ms.Popular else {"trend": 0})
        assert model().fit(seasons).recommend(["bread"], 1).items == ["scarf"]
        assert model(**plain).fit(seasons).recommend(["bread"], 1).items == ["fan"]

    def test_the_fallback_is_recent_too_whatever_a_stray_year(self, seasons):
        for log in (seasons, pl.concat([seasons, timed([(5, "fan", -9_000)])])):
            assert ms.EASE().fit(log).recommend([], 2).items == ["bread", "scarf"]

    def test_positions_are_not_times(self, seasons):
        log = seasons.select("user", "item", position=pl.col("time").rank("ordinal"))
        assert ms.Popular().fit(log).recommend(["bread"], 1).items == ["fan"]

    def test_repeat_weighs_frequency_and_recency(self):
        rows = [(1, "often", day) for day in (80, 90, 95)] + [(1, "lately", 100)]
        rows += [(1, "once", day) for day in (1, 2, 3, 4)] + [(2, "other", 100)]
        model = ms.Repeat(half_life=20, trend=0).fit(timed(rows))
        hits = model.recommend(user=1)
        assert hits.items == ["often", "lately", "once", "other"]
        assert hits.channels == ["repeat"] * 3 + ["fallback"]
        # Live items count as the newest, and the stored ones keep their ages.
        assert model.recommend(["other"] * 2, user=1, seen="keep").items[1:] == [
            "other",
            "lately",
            "once",
        ]
