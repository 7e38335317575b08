"""The behaviour that users rely on (docs/behaviour.md), for every registered model and index."""

import importlib
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matchstage as ms
from matchstage import machine
from matchstage.data.shop import generate_shop
from matchstage.index.exact import ExactIndex
from matchstage.index.registry import INDEXES
from matchstage.models.registry import MODELS
from matchstage.models.training.neural import Neural
from matchstage.recommender.request import Request
from tests.catalogs import attributes_for, capped
from tests.logs import histories_of, log_of, repeat_shop

pytestmark = pytest.mark.slow
picks = st.lists(st.integers(0, 10**6), max_size=30)
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


BY_VECTORS = [name for name, model in MODELS.items() if model.form != "trigger" and name != "auto"]


BRIEF = {name: {"critic_steps": 16, "judged_cycles": 2} for name in ("ract", "recvae-ract")}


def quick(model):
    if model is ms.Auto:
        return model(networks=False)
    return model(cycles=2, **BRIEF.get(model.name, {})) if issubclass(model, Neural) else model()


@pytest.fixture(scope="module")
def fit(split):
    return cache(lambda name: MODELS[name](**BRIEF.get(name, {})).fit(split.train))


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, fit):
    return fit(request.param)


# Every model under exact search, and every other index under each kind of encoder that it serves.
PAIRS = [(name, "exact") for name in MODELS] + [
    (name, kind)
    for kind, index in INDEXES.items()
    for name in ("recvae", "gru4rec-matrix")
    if kind != "exact" and MODELS[name].form in index.query_forms
]


@pytest.fixture(scope="module", params=PAIRS, ids="+".join)
def recommender(request, fit):
    name, kind = request.param
    return fit(name).with_index(kind)


@pytest.fixture(scope="module")
def saved(recommender, tmp_path_factory):
    path = tmp_path_factory.mktemp("contract") / "shop.model"
    recommender.save(path)
    return path


def with_index(recommender, index):
    channel = replace(recommender.retriever.channels[0], index=index)
    return replace(recommender, retriever=replace(recommender.retriever, channels=[channel]))


def ids(recommender, numbers):
    return recommender.items.take(np.array(numbers, int) % len(recommender.items))


def assert_same_list(items, scores, hits):
    """Equal, but for swaps of items whose scores are within float tolerance."""
    np.testing.assert_allclose(scores, hits.scores, atol=1e-4)
    score_of = dict(zip(hits.items, hits.scores, strict=True))
    np.testing.assert_allclose([score_of.get(i, hits.scores[-1]) for i in items], scores, atol=1e-4)


class TestListsAreFullAndReal:
    @given(picks, st.integers(1, 900), picks, st.none() | picks, st.sampled_from(["keep", "drop"]))
    def test_any_request(self, recommender, history, k, exclude, only, seen):
        history, exclude = ids(recommender, history), ids(recommender, exclude)
        only = None if only is None else ids(recommender, only)
        hits = recommender.recommend(history, k, exclude=exclude, only=only, seen=seen)

        eligible = set(recommender.items.tolist() if only is None else only) - set(exclude)
        eligible -= set(history) if seen == "drop" else set()
        assert len(set(hits.items)) == len(hits) == min(k, len(eligible))
        assert set(hits.items) <= eligible
        assert np.isfinite(hits.scores).all()
        assert hits.scores == sorted(hits.scores, reverse=True)

    def test_an_empty_only_allows_nothing(self, recommender):
        assert recommender.recommend(ids(recommender, [1]), only=[]).items == []
        assert recommender.recommend_many(only=[]).is_empty()

    def test_similar_never_returns_the_item(self, recommender):
        keeping = replace(recommender, record=replace(recommender.record, seen="keep"))
        (item,) = keeping.recommend([], k=1).items
        assert set(keeping.similar(item, k=10**9).items) == set(keeping.items.tolist()) - {item}
        table = pl.concat(keeping.similar_batches(k=5))
        assert table.height == 5 * len(keeping.items)
        assert (table["user"] != table["item"]).all()

    def test_every_model_has_both_kinds_of_similar(self, fitted):
        (item,) = fitted.recommend([], k=1).items
        for kind in ("alike", "together"):
            hits = fitted.similar(item, k=10**9, kind=kind)
            assert sorted([item, *hits.items]) == sorted(fitted.items.tolist())
            assert hits.channels[0] == kind

    def test_every_model_ranks_all_of_its_users_for_an_item(self, fitted):
        table = fitted.audience(fitted.recommend([], k=1).items[0], k=10**9, seen="keep")
        assert sorted(table["user"]) == sorted(fitted.users.tolist())
        assert table["score"].mean() == pytest.approx(1, rel=1e-4)

    @pytest.mark.parametrize("name", BY_VECTORS)
    def test_the_fallback_fills_below_the_model(self, fit, name):
        fitted = fit(name)
        index = fitted.retriever.channels[0].index
        three = np.where(np.arange(len(index)) < 3, index.bias - 1e9, -np.inf)
        short = with_index(fitted, ExactIndex.build(index.vectors, three))
        popular = short.recommend([], k=30).items
        hits = short.recommend(popular[:1], k=10, exclude=popular[1:2], seen="drop")
        assert hits.channels == [fitted.record.model] * 3 + ["fallback"] * 7
        assert hits.items[3:] == [item for item in popular[2:] if item not in hits.items[:3]][:7]
        assert max(hits.scores[3:]) < min(hits.scores[:3])
        assert not hits.fallback


class TestRulesHold:
    @pytest.fixture(scope="class")
    @staticmethod
    def stocked(recommender):
        products = attributes_for(recommender.items.tolist(), new=3)
        model = recommender.with_catalog(products).with_rules({"in_stock": True})
        return model, products.rows_by_key("item", named=True, unique=True)

    @settings(max_examples=12)
    @given(
        picks,
        st.integers(1, 400),
        st.sets(st.sampled_from([0.5, 5.0, 20.0, 35.5]), min_size=1),
        st.dictionaries(st.sampled_from(["Brand", "tags"]), st.sampled_from([1, 3, 40])),
        st.sampled_from([0, 0.6]),
    )
    def test_any_request(self, stocked, history, k, prices, max_per, variety):
        model, rows = stocked
        history = ids(model, history)
        hits = model.recommend(
            history, k, where={"price": prices}, max_per=max_per, variety=variety
        )

        eligible = {id_ for id_, row in rows.items() if row["in_stock"] and row["price"] in prices}
        eligible -= set(history)
        assert set(hits.items) <= eligible
        assert hits.scores == sorted(hits.scores, reverse=True)
        # A walk that goes on through the other eligible items skips no listed one and adds none.
        others = sorted(eligible - set(hits.items))
        assert capped([*dict.fromkeys(hits.items), *others], rows, max_per, k) == hits.items


class TestTheSameRequestGivesTheSameList:
    @given(picks)
    def test_twice_and_after_saving(self, recommender, saved, history):
        history = ids(recommender, history)
        hits = recommender.recommend(history)
        assert recommender.recommend(history) == hits
        again = ms.load(saved).recommend(history)
        assert_same_list(again.items, again.scores, hits)

    def test_alone_and_in_a_batch(self, recommender, split):
        histories = histories_of(split.histories)
        table = recommender.recommend_many(log_of(histories, ordered=True), k=10)
        for user, history in histories.items():
            rows = table.filter(user=user)
            assert_same_list(rows["item"], rows["score"], recommender.recommend(history, k=10))

    def test_a_user_is_a_stored_history(self, recommender, split):
        table = recommender.recommend_many(k=10)
        assert table.equals(recommender.recommend_many(split.train, k=10))
        for user in split.train.users.tolist()[:20]:
            hits, rows = recommender.recommend(user=user, k=10), table.filter(user=user)
            assert_same_list(rows["item"], rows["score"], hits)

    def test_in_python_and_on_the_command_line(self, recommender, saved, cli):
        history = ids(recommender, [5, 50, 500])
        table = cli("recommend", saved, "--items", ",".join(history)).table
        assert_same_list(table["item"], table["score"], recommender.recommend(history))

    @every_model
    def test_the_same_seed_gives_the_same_file(self, model, shop, tmp_path):
        shuffled = shop.orders.sample(fraction=1, shuffle=True, seed=1)
        for name, orders in (("a", shop.orders), ("b", shuffled)):
            quick(model).fit(orders, seed=7).save(tmp_path / name)
        assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


class TestUnknownsAreReported:
    def test_unknown_items_are_skipped(self, recommender):
        known = ids(recommender, [3, 4])
        hits = recommender.recommend(["new", known[0], "new", known[1]])
        assert (hits.unknown, hits.fallback) == (["new"], False)
        assert hits.items == recommender.recommend(known).items

    @pytest.mark.parametrize("request_", [{}, {"items": ["new"]}, {"user": "stranger"}])
    def test_no_history_gets_the_popular_items(self, recommender, split, request_):
        hits = recommender.recommend(**request_, k=10)
        counts = dict(zip(split.train.items.tolist(), split.train.popularity(), strict=True))
        assert [counts[item] for item in hits.items] == sorted(counts.values(), reverse=True)[:10]
        assert hits.fallback
        assert set(hits.channels) == {"fallback"}

    def test_a_batch_marks_only_the_users_it_cannot_serve(self, recommender):
        stored_user = recommender.users.tolist()[0]
        table = recommender.recommend_many(
            log_of({stored_user: ["new"], "b": recommender.recommend(k=3).items}), k=3, seen="keep"
        )
        assert table.filter(user=stored_user)["channel"].to_list() == ["fallback"] * 3
        assert set(table.filter(user="b")["channel"]) <= set(recommender.retriever.sources[:-1])


class TestSeenItems:
    @every_model
    @pytest.mark.parametrize(
        ("rebuys", "learned", "other"), [(0, "drop", "keep"), (2, "keep", "drop")]
    )
    def test_the_rule_is_learned_stored_and_overridden(
        self, model, rebuys, learned, other, cli, tmp_path
    ):
        rows = [(u, f"i{(u + n) % 9}", n) for u in range(30) for n in [0, 1, 2, *[9, 18][:rebuys]]]
        pl.DataFrame(rows, ["user", "item", "position"], orient="row").write_csv(
            tmp_path / "log.csv"
        )
        fit = cli("fit", tmp_path / "log.csv", "--model", model.name, "-o", tmp_path / "m")
        assert f"will {learned} seen items" in fit.err
        loaded = ms.load(tmp_path / "m")
        assert ("i0" in loaded.recommend(user=0).items) == (learned == "keep")
        assert ("i0" in loaded.recommend(user=0, seen=other).items) == (other == "keep")


class TestNotEveryEventIsInterest:
    @every_model
    def test_a_low_rating_is_seen_and_teaches_nothing(self, model, shop):
        liked = shop.orders.filter(pl.col("customer") < "10150").with_columns(rating=5)
        low = liked.with_columns(pl.col("product").shuffle(0), rating=1).head(500)
        low = low.join(liked, ["customer", "product"], "anti")
        plain, both = (quick(model).fit(log) for log in (liked, pl.concat([liked, low])))
        assert both.recommend_many(liked).equals(plain.recommend_many(liked))
        disliked = low.select(user="customer", item="product")
        for lists in (
            both.recommend_many(k=500),
            plain.recommend_many(pl.concat([liked, low]), k=500),
        ):
            assert lists.join(disliked, ["user", "item"]).is_empty()
        assert not plain.recommend_many(k=500).join(disliked, ["user", "item"]).is_empty()

    @every_model
    def test_kinds_and_items_that_nobody_likes(self, model):
        events = generate_shop(customers=40).events
        unloved = events.head(3).with_columns(product=pl.lit("unloved"), event=pl.lit("dislike"))
        fitted = ms.update(quick(model).fit(pl.concat([events[:-50], unloved])), events[-50:])
        lists = fitted.recommend_many(k=10**6)
        done = pl.concat([events.filter(event="purchase"), unloved])
        assert lists.join(
            done, left_on=["user", "item"], right_on=["customer", "product"]
        ).is_empty()
        assert lists["score"].is_finite().all()


class TestRequestItemsAreNotOfferedBack:
    @pytest.fixture
    def keeping(self, recommender):
        return replace(recommender, record=replace(recommender.record, seen="keep"))

    @given(picks)
    def test_unless_seen_is_keep(self, keeping, history):
        history, everything = ids(keeping, history), set(keeping.items.tolist())
        hits = keeping.recommend(history, k=10**6)
        assert set(hits.items) == everything - set(history)
        assert hits == keeping.recommend(history, k=10**6, seen="drop")
        assert set(keeping.recommend(history, k=10**6, seen="keep").items) == everything

    def test_stored_histories_follow_the_learned_rule(self, keeping, split):
        user, basket = split.train.users.tolist()[0], ids(keeping, [1, 2])
        listed = set(keeping.recommend(basket, k=10**6, user=user).items)
        assert listed == set(keeping.items.tolist()) - set(basket)
        table = keeping.recommend_many(log_of({"u": basket}), k=10**6)
        assert set(basket) <= set(table["item"])

    def test_a_mixed_batch_gives_each_its_own_list(self, keeping, split):
        user, basket = split.train.users.tolist()[0], ids(keeping, [1, 2])
        asked = [(basket, None), (basket, user), ([], user), (basket, "stranger")]
        together = keeping.answer(asked, Request())
        for hits, (items, whose) in zip(together, asked, strict=True):
            assert_same_list(hits.items, hits.scores, keeping.recommend(items, user=whose))
        assert [hits.unknown_user for hits in together] == [False, False, False, True]

    def test_explain_scores_what_is_listed(self, keeping, split):
        user, basket = split.train.users.tolist()[0], ids(keeping, [1, 2])
        hits = keeping.recommend(basket, k=1, user=user)
        with pytest.raises(ms.InputError, match="never listed"):
            keeping.explain(basket[0], basket, user=user)
        explained = keeping.explain(hits.items[0], basket, user=user)
        assert explained.score == pytest.approx(hits.scores[0], abs=1e-3)


class TestAFewRowsCannotSteerAModel:
    """tests/test_outliers.py measures what stray times and outsized users do to the lists."""

    @every_model
    def test_a_bot_changes_nobody_elses_list(self, model, shop):
        orders = shop.orders.filter(pl.col("customer") < "10150")
        pair = orders.head(2).with_columns(customer=pl.lit("bot"))
        seconds = pl.duration(seconds=pl.int_range(pl.len()) // 2 + 1)
        bot = pl.concat([pair] * 500).with_columns(pl.col("date") - seconds)
        quiet, busy = (quick(model).fit(pl.concat([orders, *more])) for more in ([], [bot]))
        assert busy.record.seen == quiet.record.seen == "drop"
        assert busy.recommend_many(orders).equals(quiet.recommend_many(orders))

    @pytest.mark.parametrize("name", [name for name in MODELS if not MODELS[name].sequential])
    def test_the_order_of_untimed_rows_changes_nothing(self, name, tmp_path):
        orders = repeat_shop(customers=190).drop("time")
        for file, rows in (("a", orders), ("b", orders.sample(fraction=1, shuffle=True, seed=1))):
            quick(MODELS[name]).fit(rows).save(tmp_path / file)
        assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


class TestIdsAreText:
    @every_model
    def test_they_come_back_as_they_went_in(self, model, cli, tmp_path):
        items = ["007", "7", "7.0", "abc", "ABC", "é東京", "a,b", 'say "hi"', "=1+1", "NA", "1e3"]
        log = log_of({user: [f" {item} " for item in items] for user in ("01", "1", "x")})
        names = {"item": ["=1+1", "7"], "name": ["=cmd()", "seven"]}
        quick(model).fit(log).with_catalog(names).save(tmp_path / "m")
        assert sorted(ms.load(tmp_path / "m").recommend().items) == sorted(items)
        table = cli("recommend", tmp_path / "m", "--all", "--seen", "keep").table
        assert set(table["user"]) == {"01", "1", "x"}
        assert set(table["item"]) == set(items)
        assert set(table.filter(item="=1+1")["name"]) == {"'=cmd()"}
        assert set(ms.load(tmp_path / "m").recommend(["007"]).items) == set(items) - {"007"}


class TestEvaluationIsHonest:
    def test_it_scores_the_lists_that_are_served(self, recommender, split):
        targets, lists = (
            histories_of(split.targets),
            recommender.recommend_many(split.histories, k=20),
        )
        found = [
            len(set(lists.filter(user=u)["item"]) & set(t)) / min(len(t), 20)
            for u, t in targets.items()
        ]
        result = ms.evaluate(recommender, split.histories, split.targets, k=20)
        assert result.cases == len(targets)
        assert result.metrics["recall@20"].mean == pytest.approx(np.mean(found))

    def test_models_beat_popular_items(self, fitted, split):
        ours, popular = (
            ms.evaluate(model, split.histories, split.targets, k=20).metrics["ndcg@20"].mean
            for model in (fitted, ms.Popular().fit(split.train))
        )
        # Nobody in this shop buys anything twice.
        same = fitted.record.model in ("popular", "repeat")
        assert ours == popular if same else ours > 1.5 * popular

    def test_an_unknown_target_is_a_miss(self, recommender):
        history = ids(recommender, [1, 2])
        (best,) = recommender.recommend(history, k=1).items
        result = ms.evaluate(
            recommender, log_of({"u": history}), log_of({"u": [best, "new"]}), k=10**6
        )
        assert result.metrics["recall@1000000"].mean == 0.5

    @pytest.mark.parametrize(("name", "kind"), [pair for pair in PAIRS if pair[0] in BY_VECTORS])
    def test_a_constant_scorer_lands_at_chance(self, fit, name, kind, split):
        recommender = fit(name)
        index = recommender.retriever.channels[0].index
        vectors = recommender.retriever.channels[0].encoder.encode(split.train.histories).linear
        zeros = ExactIndex.build(np.zeros((len(index), vectors.shape[1])), np.zeros(len(index)))
        flat = with_index(recommender, zeros).with_index(kind)
        result = ms.evaluate(flat, split.histories, split.targets, k=200)
        assert result.metrics["recall@200"].mean == pytest.approx(200 / len(index), abs=0.06)


class TestFilesSurvive:
    @pytest.mark.parametrize("accident", ["kill", "full disk"])
    def test_the_earlier_model_stays_whole(self, saved, accident, tmp_path):
        target = tmp_path / "m"
        target.write_bytes(b"earlier")
        # The file size limit stops the write partway: by a fatal signal, or like a full disk.
        script = f"""
import resource, signal, matchstage as ms
model = ms.load({str(saved)!r})
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if accident == "kill" else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
model.save({str(target)!r})
"""
        run = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
        assert target.read_bytes() == b"earlier"
        if accident == "kill":
            assert run.returncode == -signal.SIGXFSZ
        else:
            assert f"InputError: Cannot write {target}" in run.stderr
            assert list(tmp_path.iterdir()) == [target]

    # Each example runs for every model and index, and they share one file format.
    @settings(max_examples=10)
    @given(st.floats(0, 1, exclude_max=True), st.integers(0, 3_000), st.integers(0, 7))
    def test_damage_is_refused_or_harmless(self, recommender, saved, write, place, near_end, bit):
        whole = saved.read_bytes()
        with pytest.raises(ms.InputError, match=r"cut\.model"):
            ms.load(write(whole[: int(place * len(whole))], "cut.model"))
        for at in (int(place * len(whole)), len(whole) - 1 - near_end):
            flipped = bytearray(whole)
            flipped[at] ^= 1 << bit
            path = write(bytes(flipped), f"flipped-{os.urandom(4).hex()}.model")
            try:
                answer = ms.load(path).recommend_many(k=3)
            except ms.InputError as error:
                assert path.name in str(error)  # noqa: PT017
            else:
                assert answer.equals(ms.load(saved).recommend_many(k=3))
            path.unlink()

    def test_serving_imports_no_torch(self, saved):
        script = f"""
import sys, matchstage as ms
model = ms.load({str(saved)!r})
assert len(model.recommend(model.items.tolist()[:3])) == 20
assert len(model.recommend_many())
assert not {{"torch", "onnx"}} & set(sys.modules)
"""
        subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(scope="module")
def wide():
    """200,000 items, of which a dense item-by-item table would take 160 GB."""
    return ms.read({"user": np.arange(400_000) // 20, "item": np.arange(400_000) % 200_000})


class TestMemory:
    FITS = ("popular", "repeat", "auto")
    """With 128 MiB free. Every other model must be refused."""

    @every_model
    def test_a_fit_stays_within_the_free_memory_or_is_refused(self, model, wide, monkeypatch):
        importlib.import_module("torch")
        monkeypatch.setattr(
            machine, "available_memory", lambda: 2**27 - tracemalloc.get_traced_memory()[0]
        )
        refusal = pytest.raises(ms.InputError, match="GiB of memory")
        tracemalloc.start()
        try:
            with nullcontext() if model.name in self.FITS else refusal:
                model().fit(wide)
            assert tracemalloc.get_traced_memory()[1] < 2**27
        finally:
            tracemalloc.stop()
