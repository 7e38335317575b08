"""`similar` with a kind: substitutes, and what goes in the same basket."""

import gc
import weakref
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage.ragged import Ragged
from matchstage.recommender.related import similar
from matchstage.recommender.related.baskets import THIN_COUNT, USUAL_LIFT, ItemSets
from matchstage.recommender.related.similar import related

KINDS = ("alike", "together")
START = datetime(2026, 1, 1)
NAMES = {
    "red": "red alarm clock", "blue": "blue alarm clock", "battery": "battery", "pot": "red pot",
    "tea": "green tea", "bag": "paper bag", "green": "green alarm clock",
}  # fmt: skip


def events_of(baskets, event="purchase"):
    """Takes (user, day, items)."""
    rows = [
        (str(user), item, START + timedelta(days=day, minutes=minute), event)
        for user, day, items in baskets
        for minute, item in enumerate(items)
    ]
    return pl.DataFrame(rows, ["user", "item", "time", "event"], orient="row")


@pytest.fixture(scope="module")
def orders():
    """Each user buys a clock with a battery, and a day later tea with a pot. Most take a bag."""
    baskets = []
    for user in range(120):
        clock = ["red" if user % 2 else "blue", *["battery"] * (user % 5 < 3)]
        bag = ["bag"] * (user % 7 < 5)
        baskets += [(user, user % 30, clock + bag), (user, user % 30 + 1, ["tea", "pot", *bag])]
        baskets += [(user, user % 30 + day, [f"x{user % 9}", f"y{day}", *bag]) for day in (2, 3, 4)]
    return events_of([*baskets, ("once", 3, ["red", "rare"])])


@pytest.fixture(scope="module")
def model(orders):
    return ms.Popular().fit(orders)


@pytest.fixture(scope="module")
def named(model):
    return model.with_catalog(pl.DataFrame({"item": list(NAMES), "name": list(NAMES.values())}))


def top(model, item, kind, k=5, **options):
    return model.similar(item, k, kind=kind, **options).items


def test_together_puts_the_basket_before_a_best_seller_and_a_pair_seen_once(model):
    found = top(model, "red", "together", 30)
    assert found[:2] == ["battery", "bag"]
    assert "red" not in found


def test_with_no_attributes_alike_finds_what_has_the_same_companions(model):
    assert top(model, "red", "alike", 1) == ["blue"]


def test_alike_follows_the_names_and_behaviour_breaks_their_ties(named):
    assert top(named, "red", "alike", 2) == ["blue", "green"]
    assert set(top(named, "green", "alike", 2)) == {"red", "blue"}


def test_behaviour_orders_the_items_of_one_category(model):
    items = ["red", "blue", "tea", "pot", "x1", "x2"]
    aisles = pl.DataFrame({"item": items, "category": ["a"] * 4 + ["b"] * 2})
    found = top(model.with_catalog(aisles), "red", "alike", 3)
    assert found[0] == "blue"
    assert set(found) == {"blue", "tea", "pot"}


def test_alike_puts_the_same_aisle_before_the_same_price(model):
    others = [f"x{n}" for n in range(30)]
    catalog = {
        "item": ["red", "tea", "blue", *others],
        "aisle": ["clocks", "drinks", "clocks", *["clocks", "drinks", "toys"] * 10],
        "price": [12.75, 12.75, 30.0, *[2.5] * 30],
    }
    assert "tea" not in model.with_catalog(catalog).similar("red", k=11, kind="alike").items


def test_alike_reads_a_column_of_embeddings(model):
    vectors = [[1.0, 0.1, 0.0], [9.0, 0.0, 0.5], [0.1, 1.0, 0.0]]
    table = pl.DataFrame({"item": ["red", "tea", "blue"], "picture": vectors})
    assert top(model.with_catalog(table), "red", "alike", 1) == ["tea"]


def test_an_item_with_no_baskets_gets_the_fallback(named):
    hits = named.similar("green", 3, kind="together")
    assert hits.fallback
    assert hits.channels == ["fallback"] * 3


def test_a_whole_history_is_the_basket_of_an_untimed_log(orders):
    model = ms.Popular().fit(orders.select("user", "item").filter(pl.col("item") != "bag"))
    assert top(model, "rare", "together", 1) == ["red"]


def test_purchases_count_before_views_and_returned_items_do_not_count(orders):
    views = events_of([(user, 40, ["red", "pot"]) for user in range(120)], "view")
    sales = events_of([(user, 41, ["red", "faulty"]) for user in range(120)])
    returns = events_of([(user, 45, ["faulty"]) for user in range(120)], "return")
    found = top(ms.Popular().fit(pl.concat([orders, views, sales, returns])), "red", "together", 3)
    assert found[0] == "battery"
    assert "faulty" not in found


def test_one_bot_changes_no_list(orders, model):
    bot = events_of([("bot", day / 20, ["red", "tea"]) for day in range(600)])
    with_bot = ms.Popular().fit(pl.concat([orders, bot]))
    for kind in KINDS:
        assert top(with_bot, "red", kind) == top(model, "red", kind)


@pytest.mark.parametrize("kind", KINDS)
def test_all_items_get_their_own_full_filtered_lists(named, kind, monkeypatch):
    monkeypatch.setattr(similar, "SCORES_AT_ONCE", 3 * len(named.items))
    k, options = len(named.items), {"exclude": ["battery", "blue"]}
    lists = pl.concat(named.similar_batches(k, kind=kind, **options))
    for item in named.items.tolist():
        own = lists.filter(user=item)["item"].to_list()
        assert own == top(named, item, kind, k, **options)
        assert set(own) == set(named.items.tolist()) - {item, "battery", "blue"}


@pytest.mark.parametrize("kind", KINDS)
def test_lists_obey_rules_and_caps_and_stay_full(named, kind):
    items = named.items.tolist()
    groups, prices = {item: item[0] for item in items}, {item: len(item) for item in items}
    table = pl.DataFrame({"item": items, "group": groups.values(), "price": prices.values()})
    model = named.with_catalog(table).with_rules({"item": {"not": ["tea"]}})
    options = {"where": {"price": {"lt": 5}}, "max_per": {"group": 1}, "variety": 0.5}
    found = top(model, "red", kind, 50, **options)
    passing = {item for item in items if prices[item] < 5} - {"red", "tea"}
    assert set(found) <= passing
    assert sorted(map(groups.get, found)) == sorted(set(map(groups.get, passing)))


def test_variety_parts_the_items_that_look_the_same(named):
    plain, varied = (top(named, "red", "alike", 2, variety=share) for share in (0, 0.9))
    assert (varied[0], "green" in plain, "green" in varied) == ("blue", True, False)


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_gives_the_same_lists(cli, named, kind, tmp_path):
    named.save(tmp_path / "m")
    one, every = (cli("similar", tmp_path / "m", x, "--kind", kind).table for x in ("red", "--all"))
    assert one["item"].to_list() == top(named, "red", kind, 20)
    assert every.filter(user="red").equals(one)
    assert one["channel"][0] == kind


def test_a_model_with_no_histories_has_only_alike_by_attributes(model, named):
    assert set(top(named.without_histories(), "red", "alike", 2)) == {"blue", "green"}
    for bare, kind in ((named, "together"), (model, "alike")):
        with pytest.raises(ms.InputError, match="--no-histories"):
            bare.without_histories().similar("red", kind=kind)


def test_a_wrong_kind_is_refused(model):
    with pytest.raises(ms.InputError, match="'alike' or 'together'"):
        model.similar("red", kind="like")


def test_the_work_is_kept_only_as_long_as_the_model(model):
    copy = model.with_index()
    made = weakref.ref(related(copy, "alike"))
    assert related(copy, "alike") is made()
    del copy
    gc.collect()
    assert made() is None


@given(st.lists(st.lists(st.integers(0, 5), max_size=6), max_size=12))
def test_companions_match_the_dense_formula(rows):
    found = ItemSets(Ragged.of(rows), 6).companions(np.arange(6)).toarray()
    sets = [set(row) for row in rows if len(set(row)) > 1]

    def weight(*items):
        return sum(len(one) ** -0.5 for one in sets if one >= {*items})

    for i, j in np.ndindex(6, 6):
        expected = 0
        if count := sum(one >= {i, j} for one in sets):
            share = weight(i, j) / weight(i)
            lift = share * weight() / weight(j)
            expected = share * lift / (lift + USUAL_LIFT) * count / (count + THIN_COUNT)
        assert found[i, j] == pytest.approx(expected, rel=1e-5)
