"""Tests of update, --forget and --resume."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.models import checkpoint, updating
from matchstage.models.registry import MODELS
from matchstage.models.training.loop import Run
from matchstage.models.training.neural import Neural
from tests.logs import START, histories_of, log_of, repeat_shop

ORDERS = repeat_shop(customers=150)
LATE = pl.col("time") >= START + timedelta(weeks=39)
OLD = ORDERS.filter(~LATE)
# A new product that sells with aisle 0, partly to new customers.
NEW = pl.concat(
    [
        ORDERS.filter(LATE),
        pl.DataFrame(
            [
                (f"n{n}", item, START + timedelta(weeks=39))
                for n in range(20)
                for item in ("fresh", f"i{n}", f"i{n + 5}")
            ],
            ORDERS.schema,
            orient="row",
        ),
    ]
)


def small(model):
    if issubclass(model, Neural):
        return model(cycles=3)
    return model(networks=False) if model is ms.Auto else model()


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_model_takes_new_users_and_items_once(model, tmp_path):
    before = small(model).fit(OLD).with_catalog({"item": ["i3"], "name": ["three"]})
    ms.update(before, NEW).save(tmp_path / "m")
    after = ms.load(tmp_path / "m")
    assert ms.update(after, NEW) is after
    assert ms.update(after, ORDERS.tail(500)) is after
    whole = ms.read(pl.concat([OLD, NEW]))
    assert ms.Interactions(after.users, after.items, after.histories).digest() == whole.digest()
    named = after.with_catalog({"item": ["fresh"], "name": ["new"]})
    assert sorted(named.recommend(only=["i3", "fresh"]).names) == ["new", "three"]
    assert not after.recommend(["fresh"]).fallback
    if model.name not in ("popular", "repeat"):
        assert "fresh" in after.recommend(["i3", "i8", "i13"], k=40, seen="drop").items


def test_an_updated_table_equals_a_fresh_fit():
    updated, fresh = ms.update(ms.EASE().fit(OLD), NEW), ms.EASE().fit(pl.concat([NEW, OLD]))
    assert updated.recommend_many().equals(fresh.recommend_many())


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ms.RecVAE(cycles=2),
        ms.GRU4Rec(cycles=1),
        ms.GRU4RecMatrix(preset="paper", cycles=1, dimension=8),
    ],
)
def test_training_goes_on_from_the_saved_weights(model, monkeypatch):
    before = model.fit(OLD)
    carried = ms.update(before, NEW)
    assert carried.record.untrained == len(NEW)
    monkeypatch.setattr(updating, "TRAINING_SHARE", 0)
    trained = ms.update(before, NEW)
    monkeypatch.setattr(type(model), "update_rate_scale", 0)
    a, b, c = (m.recommend(user="u1").scores for m in (carried, ms.update(before, NEW), trained))
    assert b == pytest.approx(a, abs=1e-3)
    assert c != pytest.approx(a, abs=1e-3)
    assert trained.record.untrained == 0


@pytest.mark.slow
def test_the_index_is_built_again_as_it_was_asked_for():
    index = (
        ms.update(ms.RecVAE(cycles=1).fit(OLD, index="clustered", recall=0.99), NEW)
        .retriever.channels[0]
        .index
    )
    assert (index.kind, len(index)) == ("clustered", 301)
    assert index.recall >= 0.99


def test_untimed_events_are_appended_once():
    model = ms.Repeat().fit(log_of({"1": "aab", "2": "bb"}, ordered=True))
    later = log_of({"1": "ba", "3": "c"}, ordered=True)
    once = ms.update(model, later)
    stored = ms.Interactions(once.users, once.items, once.histories, once.record.choices)
    assert histories_of(stored) == {"1": [*"aabba"], "2": [*"bb"], "3": ["c"]}
    assert ms.update(once, later) is once


def test_forgotten_users_leave_no_trace_in_a_table(cli, write, tmp_path):
    secret = pl.DataFrame(
        [("secret", item, START) for item in ("i1", "private")], OLD.schema, orient="row"
    )
    ms.EASE().fit(pl.concat([OLD, secret])).save(path := tmp_path / "m")
    outcome = cli("update", path, "--forget", write("secret\nnobody\n"), "-o", path)
    assert (outcome.code, "Erased 1 users. 1 ids" in outcome.err) == (0, True)
    assert not any(word in path.read_bytes() for word in (b"secret", b"private"))
    assert ms.load(path).recommend_many().equals(ms.EASE().fit(OLD).recommend_many())


def test_a_refused_update_says_why():
    model = ms.Popular().fit(OLD)
    with pytest.raises(ms.InputError, match="without histories"):
        ms.update(model.without_histories(), NEW)
    with pytest.raises(ms.InputError, match="has none"):
        ms.update(model, NEW.drop("time"))
    with pytest.raises(ms.InputError, match="every user"):
        ms.update(model, forget=model.users.tolist())


@pytest.mark.slow
class TestResume:
    @pytest.fixture
    def stop_at(self, monkeypatch):
        """Interrupts the fit at the start of its nth cycle, and counts the cycles run."""
        monkeypatch.setattr(checkpoint, "MAX_WRITE_TIME_SHARE", np.inf)
        cycle, counts = Run.cycle, {"run": 0, "stop": 0}

        def counted(*arguments):
            counts["run"] += 1
            if counts["run"] == counts["stop"]:
                raise KeyboardInterrupt
            cycle(*arguments)

        monkeypatch.setattr(Run, "cycle", counted)
        return counts

    @pytest.mark.parametrize(
        "options",
        [
            "--model recvae --set cycles=4",
            "--model recvae --preset paper --set cycles=3 --set hidden=32",
            "--model gru4rec --set cycles=2 --set finish=1 --set dimension=16",
            "--model auto",
        ],
    )
    def test_a_resumed_fit_writes_the_same_file(self, cli, stop_at, options, tmp_path):
        repeat_shop(customers=260).write_csv(tmp_path / "log.csv")
        fit = "fit", tmp_path / "log.csv", *options.split(), "-o"
        assert cli(*fit, tmp_path / "whole").code == 0
        total = stop_at["run"]
        for stop in {2, total}:
            stop_at |= {"run": 0, "stop": stop}
            assert cli(*fit, tmp_path / "m").code == 130
            refused = cli(*fit, tmp_path / "m", "--resume", "--seed", 1, "--time-col", "none")
            assert (refused.code, "different log and seed" in refused.err) == (2, True)
            assert cli(*fit, tmp_path / "m", "--resume").code == 0
            assert stop_at["run"] == total + 1
            assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
            assert not (tmp_path / "m.checkpoint").exists()


def test_a_guest_does_not_change_how_a_later_file_spells_customers(write):
    model = ms.Popular().fit(write("user,item,time\n7.0,a,1700000000\n8.0,b,1700000000\n"))
    day = write("user,item,time\n7.0,b,1700000001\nguest,b,1700000001\n", "day.csv")
    assert sorted(ms.update(model, day).users.tolist()) == ["7", "8", "guest"]
    in_milliseconds = ms.update(model, write("user,item,time\n7,b,1700000001000\n", "day.csv"))
    assert in_milliseconds.histories.times.max() == 1_700_000_001 * 10**6
    with pytest.raises(ms.InputError, match="--time-format"):
        ms.update(model, write("user,item,time\n7,b,1000000000\n", "day.csv"))


@pytest.mark.parametrize("text", ["", "user,item\n", "user,item\n,\n"])
def test_an_empty_day_changes_nothing_and_still_forgets(cli, write, tmp_path, text):
    ms.Popular().fit(write("user,item\nu,a\nv,a\n")).save(model := tmp_path / "m")
    day, leavers = write(text, "day.csv"), write("u\n", "leavers.txt")
    outcome = cli("update", model, day, "--forget", leavers, "-o", model)
    assert (outcome.code, ms.load(model).users.tolist()) == (0, ["v"])
    assert "No event is added" in outcome.err


def version(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


@pytest.fixture
def model(tmp_path):
    ms.Popular().fit(OLD).with_catalog({"item": ["i3"], "name": ["three"]}).save(tmp_path / "m")
    return tmp_path / "m"


def test_a_day_with_nothing_new_writes_only_to_another_file(cli, write, model, tmp_path):
    before, names = version(model), write("item,name\ni3,three\n", "names.csv")
    for rows in (OLD.head(0), OLD.head(99)):
        day = write(rows.write_csv())
        assert cli("update", model, day, "--catalog", names, "-o", model).code == 0
        assert version(model) == before
    assert cli("update", model, day, "-o", tmp_path / "other").code == 0
    assert (tmp_path / "other").read_bytes() == model.read_bytes()
    write("item,name\ni3,drei\n", "names.csv")
    assert cli("update", model, day, "--catalog", names, "-o", model).code == 0
    assert ms.load(model).recommend(only=["i3"]).names == ["drei"]


ITEM, ROW = pl.col("item"), pl.int_range(pl.len())
BAD_DAYS = {
    "is left": NEW.with_columns(user=pl.lit("")),
    "does not know, such as 'sku-": NEW.with_columns(item="sku-" + ITEM),
    "does not know": NEW.with_columns(item=pl.when(ROW < 3).then(ITEM).otherwise("x" + ITEM)),
    "Most item ids": NEW.with_columns(item=pl.when(ROW % 4 == 0).then(ITEM).otherwise("0" + ITEM)),
    "Most user ids": NEW.with_columns(pl.col("user").str.to_uppercase()),
}


@pytest.mark.parametrize("reason", BAD_DAYS)
def test_a_day_that_does_not_match_the_model_needs_force(cli, write, model, reason):
    before, day = version(model), write(BAD_DAYS[reason].write_csv())
    refused = cli("update", model, day, "-o", model)
    assert (refused.code, version(model)) == (2, before)
    assert reason in refused.err
    assert "--force" in refused.err
    assert cli("update", model, day, "--force", "-o", model).code == 0
    added = 0 if reason == "is left" else len(NEW)
    assert len(ms.load(model).histories.items) == len(OLD) + added


def test_a_day_that_loses_most_rows_needs_force_and_inspect_says_so(cli, write, model):
    day = write(NEW.with_columns(user=pl.when(ROW < 10).then("user")).write_csv())
    inspected = cli("inspect", day)
    assert (inspected.code, "would stop here. Most rows" in inspected.out) == (0, True)
    with pytest.raises(ms.InputError, match="Most rows"):
        ms.update(ms.load(model), day)
    assert len(ms.update(ms.load(model), day, force=True).histories.items) == len(OLD) + 10


def test_new_users_and_a_few_new_items_need_no_force(model):
    for day in (NEW.with_columns(user="new" + pl.col("user")), NEW.filter(ITEM == "fresh")):
        assert len(ms.update(ms.load(model), day).histories.items) == len(OLD) + len(day)


def test_mostly_new_items_need_no_force_where_that_is_usual():
    def news(day):
        items = ["front page", *(f"{day}.{n % 9}" for n in range(99))]
        return pl.DataFrame({"user": range(100), "item": items, "time": START + timedelta(day)})

    model = ms.Popular().fit(pl.concat(map(news, range(5))))
    assert len(ms.update(model, news(5)).items) == len(model.items) + 9


class TestUntimedLogsCountOnce:
    FITTED, DAY = OLD.drop("time"), NEW.drop("time")

    @pytest.mark.parametrize("ordered", [False, True])
    @pytest.mark.parametrize("rows", [30, len(OLD)])
    def test_in_any_row_order_and_after_other_updates(self, ordered, rows):
        fitted = self.FITTED.head(rows)
        model = ms.Popular().fit(ms.read(fitted, ordered=ordered))
        assert ms.update(model, fitted.reverse()) is model
        model = ms.update(model, self.DAY, forget=fitted["user"][:1], force=True)
        for log in (fitted, fitted.reverse(), self.DAY.reverse()):
            assert ms.update(model, log) is model

    def test_in_a_released_file_that_does_not_remember_its_fitted_log(self):
        model = ms.update(ms.Popular().fit(self.FITTED), self.DAY)
        model = replace(model, record=replace(model.record, applied=[ms.read(self.DAY).digest()]))
        assert ms.update(model, self.FITTED.reverse()) is model
        assert ms.update(model, self.DAY) is model

    def test_a_full_export_adds_only_its_new_rows_and_a_day_of_repeats_adds_all(self):
        model = ms.Popular().fit(self.FITTED)
        for log, added in ((pl.concat([self.DAY, self.FITTED]), len(NEW)), (self.FITTED[:99], 99)):
            assert len(ms.update(model, log).histories.items) == len(OLD) + added
