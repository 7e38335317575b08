"""Blending, and what `auto` chooses."""

import json
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import numpy as np
import polars as pl
import pytest
import torch

import matchstage as ms
from matchstage.evaluation.holdout import hold_out, suited_holdout
from matchstage.models import budget
from matchstage.models.auto import combiner, members
from matchstage.models.auto.examples import Examples
from matchstage.models.base import Job
from matchstage.models.tables import ease_solver
from matchstage.models.training.loop import Run
from matchstage.recommender.describing import Describer
from tests.logs import START, histories_of, log_of, repeat_shop

TABLES = ms.Auto(networks=False)


@pytest.fixture(scope="module")
def weeks():
    return ms.splits.by_time(repeat_shop(), timedelta(weeks=4))


@pytest.fixture(scope="module")
def blend(weeks):
    return TABLES.fit(weeks.train)


def ndcg(model, split, seen):
    found = ms.evaluate(model, split.histories, split.targets, k=20, seen=seen)
    return found.metrics["ndcg@20"].mean


@pytest.mark.slow
def test_one_file_beats_the_best_single_model_under_both_rules():
    # With 400 customers the combiner has too few cases to gain much.
    weeks = ms.splits.by_time(repeat_shop(customers=1_500), timedelta(weeks=4))
    blend = TABLES.fit(weeks.train)
    singles = [model().fit(weeks.train) for model in (ms.Repeat, ms.EASE, ms.Cooccurrence)]
    assert ndcg(blend, weeks, "keep") > 1.02 * max(ndcg(one, weeks, "keep") for one in singles)
    assert ndcg(blend, weeks, "drop") > 0.95 * max(ndcg(one, weeks, "drop") for one in singles)


def test_a_candidate_knows_its_channels(blend):
    hits, names = blend.recommend(user="u1", k=100), list(blend.record.channels)
    assert names == blend.retriever.sources[:-1]
    for name, channel in zip(names, blend.retriever.channels, strict=True):
        alone = replace(blend, retriever=replace(blend.retriever, channels=[channel], blend=None))
        own = alone.recommend(user="u1", k=100)
        given = {item for item, by in zip(own.items, own.channels, strict=True) if by == name}
        assert [name in by for by in hits.found_by] == [item in given for item in hits.items]
    assert all(main in by for main, by in zip(hits.channels, hits.found_by, strict=True))


def test_a_filter_changes_no_score(blend):
    whole = blend.recommend(user="u1", k=50)
    rest = blend.recommend(user="u1", only=whole.items[5::5])
    assert rest.items == whole.items[5::5]
    assert rest.scores == pytest.approx(whole.scores[5::5], abs=1e-4)


def test_similar_items_are_from_the_same_aisle(blend):
    aisles = [
        int(near[1:]) // 30
        for item in range(0, 300, 30)
        for near in blend.similar(f"i{item}", 5).items
    ]
    assert np.mean(aisles == np.repeat(range(10), 5)) > 0.9


def test_features_do_not_depend_on_a_tables_scale(weeks):
    holdout = hold_out(weeks.train, "time", 0)
    (channel,) = ms.EASE().learn(Job(holdout.train, False)).channels
    larger = replace(channel, index=replace(channel.index, values=4 * channel.index.values))
    a, b = (
        Examples.of(
            [one], Describer.of(holdout.train, False), holdout.train.kinds, holdout.kept, False
        ).candidates
        for one in (channel, larger)
    )
    np.testing.assert_allclose(a.features, b.features, atol=1e-5)


def test_the_combiners_gradient_is_autograds():
    rng = np.random.default_rng(0)
    flat, weights = combiner._start(4, 3, rng)
    flat[:] = rng.normal(size=len(flat)) / 3
    features, context, shifts = (rng.normal(size=shape) for shape in ((7, 4), (2, 3), 7))
    wanted = np.array([0, 1, 0, 0.5, 0, 0.5, 0])
    found = combiner.gradient(
        weights, combiner.Batch(np.array([0, 3, 7]), features, context, shifts, wanted)
    )

    w = {
        name: torch.tensor(part, dtype=float, requires_grad=True)
        for name, part in vars(weights).items()
    }
    x, c = torch.tensor(features), torch.tensor(context).repeat_interleave(torch.tensor([3, 4]), 0)
    hidden = (x @ w["first"] + c @ w["of_context"] + w["first_bias"]).relu()
    scores = (hidden @ w["second"] + w["second_bias"]).relu() @ w["last"] + x @ w["direct"]
    lists = (scores + w["last_bias"] + torch.tensor(shifts)).split([3, 4])
    losses = [combiner.ANCHOR / 2 * s.logsumexp(0) ** 2 - s.log_softmax(0) for s in lists]
    (torch.cat(losses) @ torch.tensor(wanted)).backward()
    for name, part in vars(found).items():
        np.testing.assert_allclose(part, w[name].grad, atol=1e-6)


def test_a_channel_that_adds_nothing_is_dropped(log, monkeypatch, caplog):
    monkeypatch.setattr(members, "members", lambda *_: [ms.Popular(), ms.EASE(), ms.Repeat()])
    caplog.set_level("INFO")
    assert "repeat" not in ms.Auto().fit(log_of(histories_of(log))).record.channels
    assert "repeat, which added nothing" in caplog.text


@pytest.mark.slow
def test_a_network_is_kept_where_tables_cannot_do_its_work():
    """The third item depends on the first two together, and on neither alone."""
    rng = np.random.default_rng(0)

    def sessions(count):
        pairs = rng.integers(6, size=(count, 2)).tolist()
        rows = {at: [f"a{a}", f"b{b}", f"c{(a + b) % 6}"] for at, (a, b) in enumerate(pairs)}
        return log_of(rows, ordered=True)

    train, test = sessions(3_000), ms.splits.by_last_item(sessions(200))
    full, tables = ms.Auto().fit(train), TABLES.fit(train)
    first = [
        ms.evaluate(model, test.histories, test.targets, k=1).metrics["hit_rate@1"].mean
        for model in (full, tables)
    ]
    assert "gru4rec" in full.record.channels
    assert first[0] > 0.8 > 0.4 > first[1]


def test_the_split_follows_the_log(log):
    lives, visits = histories_of(log), log.table().with_row_index("row")
    visits = visits.select("item", user=pl.col("row") // 4, time=10**9 + pl.col("row"))
    once = log.table().with_columns(time=pl.col("user").cast(int) * 10**5)
    logs = log, log_of(lives), log_of(lives, ordered=True), ms.read(visits), ms.read(once)
    assert [suited_holdout(log, 0).kind for log in logs] == [
        "time",
        "users",
        "sessions",
        "sessions",
        "users",
    ]


def test_times_make_sequences_only_if_one_item_leads_to_the_next(log):
    in_order = log.table().with_columns(time=pl.col("item").rank("dense") + 10**9)
    assert (log.sequential, ms.read(in_order).sequential) == (False, True)


def test_tied_dates_a_crawler_and_a_stray_year_leave_enough_to_choose_on(log):
    rows = log.table().with_row_index("row")
    visits = rows.select("item", user=pl.col("row") // 4, position="row", time=pl.col("row") // 4)
    dated = visits.with_columns(time=10**9 + 86_400 * (pl.col("time") // 800))
    last = dated.tail(4).with_columns(pl.col("time") + 86_400, user=pl.lit(10**6, pl.UInt32))
    crawler = pl.concat([dated.head(1), dated.tail(2_000)]).with_columns(user=pl.lit(0, pl.UInt32))
    for extra in (last, crawler):
        holdout = suited_holdout(ms.read(pl.concat([dated, extra])), 0)
        assert (holdout.kind, holdout.kept.user_count > 100) == ("sessions", True)
    stray = rows.head(1).with_columns(pl.col("time").dt.offset_by("70y"))
    assert len(ms.splits.by_time(pl.concat([rows, stray]), timedelta(days=30)).targets) > 500


def test_too_small_a_log_still_gets_repeats_and_new_items():
    model = TABLES.fit(repeat_shop(customers=12))
    assert list(model.record.channels) == ["repeat", "ease"]
    own = set(histories_of(ms.read(repeat_shop(customers=12)))["u1"])
    assert set(model.recommend(user="u1", k=4).items) <= own
    assert model.recommend(user="u1", k=1, seen="drop").channels == ["ease"]


def test_without_torch_it_says_so(weeks, monkeypatch, caplog):
    monkeypatch.setattr(members, "can_train", lambda: False)
    caplog.set_level("INFO")
    model = ms.Auto().fit(weeks.train, index="ann")
    assert "PyTorch is not installed" in caplog.text
    assert not any("recvae" in key for key in model.record.validation)


def test_a_given_validation_part_is_used(split):
    model = TABLES.fit(split.train, validation=(split.histories, split.targets))
    assert model.record.validation["cases"] == len(split.targets.users)


def test_a_blend_exports_each_channel(blend, tmp_path):
    blend.export(tmp_path)
    channels = json.loads((tmp_path / "export.json").read_text())["channels"]
    assert set(channels) == set(blend.record.channels)
    files = [name for channel in channels.values() for name in channel["files"]]
    assert len(set(files)) == len(files)
    assert "triggers.csv" in files
    assert all((tmp_path / name).exists() for name in files)


class TestBudget:
    @pytest.mark.parametrize(
        ("given", "seconds"),
        [("90s", 90), (" 1H 30m", 5_400), ("1.5 min", 90), (7, 7), (timedelta(days=1), 86_400)],
    )
    def test_spellings(self, given, seconds):
        assert budget.seconds(given, "budget") == seconds

    @pytest.mark.parametrize("given", ["10", "", "0s", "-1m", "1 month", True, float("nan")])
    def test_anything_else_is_refused(self, given):
        with pytest.raises(ms.InputError, match="such as 90s"):
            budget.seconds(given, "budget")

    def test_with_no_time_auto_still_gives_a_model(self, log):
        assert list(ms.Auto().fit(log, budget=1e-6).record.channels) == ["popular"]

    def test_the_last_fit_takes_the_solver_that_had_time(self, log, monkeypatch):
        monkeypatch.setattr(ease_solver, "SLOW_FLOPS", 1)
        monkeypatch.setattr(members, "members", lambda *_: [ms.Popular(), ms.EASE()])
        assert TABLES.fit(log, budget="1h").record.channels["ease"]["solver"] == "sparse"
        assert ms.tune(log, "ease", budget="1h", trials=1).record.settings["solver"] == "sparse"

    def test_a_channel_that_trains_leaves_time_for_a_table_named_after_it(self, shop, monkeypatch):
        clock, learn = [0.0], ms.Content.learn
        monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])

        def slow(model, job):
            clock[0] += 100
            return learn(model, job)

        monkeypatch.setattr(ms.Content, "learn", slow)
        model = ms.Auto(channels="content,repeat")
        fitted = model.fit(shop.orders, catalog=shop.products, budget=100)
        assert list(fitted.record.channels) == ["content", "repeat"]

    def test_a_network_stops_by_the_deadline(self, log, monkeypatch):
        """On a clock that each cycle moves on by ten seconds."""
        clock, cycle = [0.0], Run.cycle
        monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])

        def slow(run, *arguments):
            cycle(run, *arguments)
            clock[0], run.cycle_seconds = clock[0] + 10, 10

        monkeypatch.setattr(Run, "cycle", slow)
        ms.RecVAE(patience=None).fit(log, budget=100)
        assert 70 <= clock[0] <= 100


class TestTheFutureStaysHidden:
    """In the last weeks alone, everyone buys the same ten items, which were rare until then."""

    PLANTED = tuple(f"late{n}" for n in range(10))

    @pytest.fixture
    def planted(self):
        past = repeat_shop(customers=200)
        rows = [(f"u{n}", item, START) for n, item in enumerate(self.PLANTED)]
        late = START + timedelta(weeks=50)
        rows += [(f"u{n}", item, late) for n in range(10, 70) for item in self.PLANTED]
        return pl.concat([past, pl.DataFrame(rows, past.schema, orient="row")])

    def test_from_compare(self, planted):
        found = ms.compare(planted, ["ease", TABLES], split="time:30d")
        assert all(one.metrics["recall@20"].mean < 0.05 for one in found.models.values())

    def test_from_tune_until_its_last_fit(self, planted):
        model = ms.tune(planted, "popular", split="time:30d", trials=4)
        assert model.record.validation["ndcg@100"] < 0.05
        assert set(model.recommend(k=10).items) == set(self.PLANTED)

    def test_from_autos_channels_and_their_traits(self, planted, monkeypatch):
        seen, of = [], Describer.of
        monkeypatch.setattr(Describer, "of", lambda log, *rest: seen.append(log) or of(log, *rest))
        model = TABLES.fit(planted)
        late = seen[0].items.rows(list(self.PLANTED))
        assert seen[0].popularity()[late].tolist() == [1] * 10
        alone = [value for name, value in model.record.validation.items() if " " in name]
        assert len(alone) == 4
        assert max(alone) < 0.4

    def test_whatever_it_holds_the_lists_are_the_same(self, planted):
        """No step reads it: another future changes nothing that the models say."""
        late = pl.col("time") > START + timedelta(weeks=45)
        other = planted.with_columns(item=pl.when(late).then(pl.lit("i7")).otherwise("item"))
        a, b = (ms.compare(log, [TABLES], split="time:30d").samples for log in (planted, other))
        for one, two in zip(a, b, strict=True):
            for name, items in one.lists.items():
                assert [item for item, _ in items] == [item for item, _ in two.lists[name]]


def test_an_update_moves_a_combiner_towards_what_users_do_now(monkeypatch):
    """Customers stop buying their staples again, which the fitted combiner relied on."""
    orders = repeat_shop()
    start = orders["time"].max() - timedelta(weeks=12)
    early = orders.filter(pl.col("time") <= start)
    late = orders.filter(pl.col("time") > start).join(early, ["user", "item"], "anti")
    *days, last = late.sort("time").partition_by("time")

    def later_ndcg():
        updated = reduce(ms.update, days, model)
        stored = ms.Interactions(updated.users, updated.items, updated.histories)
        return ms.evaluate(updated, stored, last, k=10, seen="keep").metrics["ndcg@10"].mean

    model = ms.Auto(networks=False).fit(early)
    moved = later_ndcg()
    monkeypatch.setattr(combiner, "FINE_TUNING_RATE", 0)
    standing = later_ndcg()
    monkeypatch.setattr(
        "matchstage.models.updating.fine_tuned", lambda model, *_: model.retriever.blend
    )
    assert standing == pytest.approx(later_ndcg(), abs=1e-3)
    assert moved > 1.1 * standing


@pytest.mark.parametrize(("ordered", "window"), [(True, 5), (False, 0)])
def test_a_blends_counts_keep_their_kind_whatever_later_events_suggest(shop, ordered, window):
    log = ms.read(shop.orders, time="none", ordered=ordered)
    model, job = ms.Cooccurrence(), Job(log, drop_seen=True)
    assert model.settled(job, model.learn(job)).window == window
