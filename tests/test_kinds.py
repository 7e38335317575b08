"""Kinds of event: targets, the seen rule, negative events, and live requests."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage.data.histories import FIRST_NEGATIVE, Histories
from matchstage.data.kinds import Kinds
from matchstage.data.shop import generate_shop
from matchstage.evaluation.cases import Cases
from matchstage.ragged import Ragged
from matchstage.recommender.entries import read_entries
from matchstage.serve import schema
from matchstage.serve.answers import Answers

SHOP = generate_shop(customers=300)
EVENTS = SHOP.events
END = EVENTS["date"].max()
TABLES = ms.Auto(networks=False)
events = st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, FIRST_NEGATIVE])), max_size=8)


@pytest.fixture(scope="module")
def model():
    return TABLES.fit(EVENTS)


def with_kinds(rows):
    items, kinds = (Ragged.of([[event[at] for event in row] for row in rows]) for at in (0, 1))
    return Histories(items.offsets, items.values, items.positions // 2, kinds.values.astype("u1"))


def later(*rows):
    rows = [(*row, END + timedelta(hours=at + 1)) for at, row in enumerate(rows)]
    return pl.DataFrame(rows, EVENTS.schema, orient="row")


@given(st.lists(events, min_size=1, max_size=4))
def test_a_negative_event_undoes_what_came_before_it(rows):
    liked = Kinds(("view", "purchase"), ("return",)).liked(with_kinds(rows))
    for at, row in enumerate(rows):
        expected = [i for n, (i, _) in enumerate(row) if (i, FIRST_NEGATIVE) not in row[n:]]
        assert liked[at].tolist() == expected


@given(st.lists(events, min_size=1, max_size=4))
def test_a_moments_targets_are_all_later_than_its_history(rows):
    log = with_kinds(rows)
    cases = Cases.of_moments(log, log.times >= 1, log.kinds == 1)
    expected = [
        (user, cut, sorted({item for item, kind in row[cut:] if kind == 1}))
        for user, row in enumerate(rows)
        for cut in range(2, len(row), 2)
    ]
    found = [
        (cases.users[c], cases.lengths[c], cases.targets[c].tolist()) for c in range(len(cases))
    ]
    assert found == [case for case in expected if case[2]]


@pytest.mark.parametrize(
    ("counts", "targets"),
    [
        ({"view": 9_000, "Add to Cart": 900, "purchase": 300}, ("purchase",)),
        ({"view": 9_000, "Add to Cart": 900, "purchase": 20}, ("add_to_cart",)),
        ({"view": 90, "buy": 5, "purchase": 5, "refund": 50}, ("buy", "purchase")),
        ({"view": 9_000, "zobrazit": 900}, ()),
        ({"浏览": 9_000, "购买": 900}, ()),
    ],
)
def test_the_default_target_is_the_deepest_step_with_enough_events(counts, targets):
    kinds, numbers = Kinds.number(list(counts))
    assert kinds.with_targets(None, np.bincount(numbers, [*counts.values()])).targets == targets


def test_numeric_codes_stay_apart():
    numbers = Kinds.number(["1", "-1", "1.5", "15", "1.0"])[1].tolist()
    assert (len({*numbers}), numbers[0]) == (4, numbers[-1])


def test_fit_and_inspect_show_each_kind(cli, tmp_path):
    EVENTS.write_csv(log := tmp_path / "log.csv")
    counts = dict(EVENTS["event"].value_counts().rows())
    fit = cli("fit", log, "--model", "ease", "-o", tmp_path / "m")
    for said in (fit.err, cli("inspect", log).out):
        for kind, role in (("view", "signal"), ("purchase", "target"), ("return", "negative")):
            assert f"{kind} {counts[kind]:,} ({role})" in said
    assert "0.0% of purchase events are repeats" in fit.err
    cart = cli("fit", log, "--model", "ease", "-o", tmp_path / "m", "--target", "Cart")
    assert "Lists lead to cart" in cart.err
    for target, message in (("buy", "view, cart, purchase, return"), ("return", "negative kind")):
        refused = cli("fit", log, "-o", tmp_path / "m", "--target", target)
        assert (refused.code, message in refused.err) == (2, True)


def test_bought_items_are_dropped_and_items_in_the_cart_come_first(model):
    log = later(("u", "K003", "purchase"), ("u", "G130", "cart"), ("u", "C291", "view"))
    listed = model.recommend_many(log, k=10**6)["item"].to_list()
    assert (listed[0], "K003" in listed) == ("G130", False)
    assert "K003" in model.recommend_many(log, k=10**6, seen="keep")["item"]
    assert "G130" not in model.recommend_many(log, k=10**6, seen="drop")["item"]


@pytest.mark.slow
def test_kinds_beat_ignoring_them_even_without_words_for_them():
    cut = END - timedelta(days=60)
    train = EVENTS.filter(pl.col("date") <= cut)
    # Each user is shown up to a day before one of their later purchases.
    purchases = EVENTS.filter(pl.col("date") > cut, event="purchase").unique(
        "customer", keep="first"
    )
    shown = EVENTS.join(purchases.select("customer", at="date"), "customer")
    shown = shown.filter(pl.col("date") < pl.col("at") - timedelta(hours=12)).drop("at")
    words = {"view": "浏览", "cart": "加购", "purchase": "购买"}

    def ndcg(change, **options):
        fitted = TABLES.fit(change(train), **options)
        found = ms.evaluate(fitted, change(shown), purchases.drop("event"), k=20, seen="keep")
        return found.metrics["ndcg@20"].mean

    known, blind = ndcg(lambda log: log), ndcg(lambda log: log.drop("event"))
    foreign = ndcg(lambda log: log.with_columns(pl.col("event").replace(words)), target="购买")
    assert known > 1.1 * blind
    assert foreign == pytest.approx(known, rel=0.05)


def test_only_target_events_are_targets(model):
    shown = later(("u", "G130", "cart"))
    hidden = later(("u", "G130", "purchase"), ("u", "K003", "view"), ("v", "K003", "return"))
    found = ms.evaluate(model, shown, hidden, k=1)
    assert (found.cases, found.metrics["recall@1"].mean) == (1, 1)
    assert (
        ms.evaluate(
            model,
            sessions=pl.concat(
                [shown, hidden[1:], hidden[:1].with_columns(date=END + timedelta(1))]
            ),
            k=1,
        ).cases
        == 1
    )


def test_compare_counts_the_target(cli, tmp_path):
    EVENTS.write_csv(log := tmp_path / "log.csv")
    report = tmp_path / "r.html"
    found = cli(
        "compare", log, "--models", "repeat", "--target", "cart", "--json", "--report", report
    )
    assert json.loads(found.out)["targets"] == ["cart"]
    assert "cases of cart, seen items" in report.read_text()


def test_a_catalogue_can_be_described(cli, tmp_path):
    EVENTS.write_csv(log := tmp_path / "log.csv")
    (names := tmp_path / "names.csv").write_text("K003,1,Pan\nG130,2,Hose\n")
    options = "--catalog", names, "--catalog-columns", "item,-,label", "--name-col", "label"
    assert cli("fit", log, "--model", "popular", "-o", tmp_path / "m", *options).code == 0
    assert ms.load(tmp_path / "m").recommend(only=["G130"]).names == ["Hose"]
    assert "Give one" in cli("fit", log, "-o", tmp_path / "m", *options[2:]).err


def test_a_removal_undoes_no_purchase_and_a_return_is_no_hit(model):
    rows = [("u", "K003", kind, END) for kind in ("cart", "remove_from_cart", "cart", "purchase")]
    log = pl.DataFrame(rows, EVENTS.schema, orient="row")
    assert not ms.update(ms.EASE().fit(EVENTS), log).recommend(user="u").fallback
    assert ms.read(log).cleaned.table()["event"].to_list() == ["purchase"]
    hidden = later(("u", "G130", "purchase"), ("u", "G130", "return"), ("u", "C291", "purchase"))
    found = ms.evaluate(model, later(("u", "G130", "cart")), hidden, k=1)
    assert found.metrics["ndcg@1"].mean == 0


def test_an_export_names_the_kinds(model, tmp_path):
    model.export(tmp_path)
    kinds = json.loads((tmp_path / "export.json").read_text())["kinds"]
    assert (kinds["positive"], kinds["targets"]) == (["view", "cart", "purchase"], ["purchase"])
    assert kinds["drops_targets"]


class TestLiveRequests:
    HISTORY = (
        {"item": "K003", "event": "cart", "time": "2027-01-05T10:00:00Z"},
        {"item": "G130", "event": "View", "time": datetime(2027, 1, 3)},
        "C291",
    )

    def test_they_equal_the_same_events_in_a_log(self, model):
        rows = [("G130", "view", 3, 0), ("K003", "cart", 5, 10), ("C291", "view", 5, 10)]
        log = [("u", item, kind, datetime(2027, 1, day, hour)) for item, kind, day, hour in rows]
        log = ms.read(pl.DataFrame(log, EVENTS.schema, orient="row"), ordered=True)
        hits, table = (
            model.recommend(self.HISTORY, seen="keep"),
            model.recommend_many(log, seen="keep"),
        )
        assert hits.scores == pytest.approx(table["score"].to_list(), abs=1e-4)
        assert hits.items != model.recommend(["G130", "K003", "C291"], seen="keep").items

    def test_on_the_command_line_and_over_http(self, model, cli, tmp_path):
        model.save(tmp_path / "m")
        expected = model.recommend(self.HISTORY, user=10007, seen="keep").items
        options = "--items", "K003,G130,C291", "--events", "cart,view,", "--seen", "keep"
        times = "--times", "2027-01-05T10:00:00Z,2027-01-03,"
        table = cli("recommend", tmp_path / "m", "--user", 10007, *options, *times).table
        body = json.dumps({"items": self.HISTORY, "user": 10007, "seen": "keep"}, default=str)
        (answer,) = Answers(model, "", []).lists([schema.Recommend.model_validate_json(body)])
        assert table["item"].to_list() == [hit["item"] for hit in answer["items"]] == expected

    @pytest.mark.parametrize("time", ["20270105", 20270105, np.datetime64("2027-01-05", "ns")])
    def test_a_time_is_read_as_in_a_log(self, time):
        times = read_entries([[{"item": "a", "time": time}]]).times
        assert schema.Entry(item="a", time="20270105").time == datetime(2027, 1, 5)
        assert times.astype("datetime64[us]").tolist() == [datetime(2027, 1, 5)]

    def test_a_visitors_own_items_lead_though_known_histories_are_long(self, model):
        for viewed, carted in np.random.default_rng(0).choice(model.items.tolist(), (10, 2), False):
            history = [{"item": viewed, "event": "view"}, {"item": carted, "event": "cart"}]
            assert model.recommend(history, k=2, seen="keep").items in (
                [carted, viewed],
                [viewed, carted],
            )

    def test_an_unknown_kind_gets_the_known_ones(self, model):
        entry, known = {"item": "K003", "event": "wave"}, "view, cart, purchase, return"
        with pytest.raises(ms.InputError, match=known):
            model.recommend([entry])
        with pytest.raises(ms.InputError, match=known):
            model.recommend_many(later(("u", "K003", "wave")))
        refusal = Answers(model, "", []).refusal(schema.Recommend(items=["K001", entry]))
        assert (refusal.status, refusal.problem["field"]) == (422, "items.1.event")

    @pytest.mark.parametrize("entry", [{"id": "K003"}, {"item": "K003", "time": "soon"}])
    def test_a_wrong_entry_is_refused(self, model, entry):
        with pytest.raises(ms.InputError, match=r"needs an item|not a time"):
            model.recommend([entry])


class TestUpdates:
    def test_a_later_return_leaves_what_a_fresh_fit_would(self):
        old = EVENTS.filter(pl.col("event") != "return")
        day = later(*((*row[:2], "return") for row in old.filter(event="purchase").head(30).rows()))
        updated, fresh = ms.update(ms.EASE().fit(old), day), ms.EASE().fit(pl.concat([old, day]))
        assert updated.recommend_many().equals(fresh.recommend_many())
        assert ms.update(updated, day) is updated

    def test_a_new_kind_is_taken(self, model, tmp_path):
        day = later(("new", "G130", "cart"), ("new", "K003", "like"))
        ms.update(model, day).save(tmp_path / "m")
        updated = ms.load(tmp_path / "m")
        assert updated.recommend(user="new", k=1).items == ["G130"]
        assert updated.recommend([{"item": "K003", "event": "like"}]).items
        before, after = (one.recommend(user=10007).items for one in (model, updated))
        assert len({*before} & {*after}) >= 17

    @pytest.mark.parametrize("log", [EVENTS, EVENTS.drop("date")], ids=["timed", "untimed"])
    def test_an_export_with_or_without_kinds_adds_nothing_twice(self, log):
        fresh = ms.EASE().fit(log)
        assert ms.update(fresh, log.drop("event")) is fresh
        updated = ms.update(ms.EASE().fit(log.drop("event")), log)
        assert len(updated.histories.items) == len(fresh.histories.items)
        assert updated.retriever.kinds.targets == ("purchase",)

    def test_new_kinds_bring_a_fresh_fits_target_and_rule(self):
        for first in ("view", "purchase"):
            updated = ms.update(ms.Repeat().fit(EVENTS.filter(event=first)), EVENTS)
            assert updated.recommend_many().equals(ms.Repeat().fit(EVENTS).recommend_many())
        asked = ms.Repeat().fit(EVENTS.filter(event="cart"), target="cart")
        assert ms.update(asked, EVENTS).retriever.kinds.targets == ("cart",)

    def test_something_must_be_left_to_learn_from(self):
        bought = EVENTS.filter(event="purchase")
        with pytest.raises(ms.InputError, match="negative or undone"):
            ms.update(
                ms.EASE().fit(bought), bought.with_columns(event=pl.lit("return")), force=True
            )

    def test_a_model_without_kinds_takes_a_day_with_them(self):
        plain = ms.EASE().fit(SHOP.orders)
        liked = plain.recommend(user=10007, k=1).items[0]
        updated = ms.update(plain, later(("10007", liked, "dislike"), ("10007", "K003", "view")))
        assert liked not in updated.recommend(user=10007, k=10**6).items
