"""The kind of each event is read from an event column, a rating or a quantity."""

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.cluster.shards import dealt
from matchstage.data.choices import Choices
from tests.events import events_of, kinds_of
from tests.test_shards import InTurn


def one_each(**columns):
    """Returns a table with one user, and the items a, b, c and so on."""
    rows = len(next(iter(columns.values())))
    return {"user": ["u"] * rows, "item": list("abcdefghij"[:rows]), **columns}


def visits(rows=600):
    random = np.random.default_rng(0)
    return pl.DataFrame({name: random.integers(0, 30, rows) for name in ("user", "item", "noise")})


@pytest.mark.parametrize("name", ["event", "Event Type", "event_name", "action", "type", "kind"])
def test_usual_names_need_no_flag(name):
    table = one_each(**{name: ["purchase", "view", "remove_from_cart"]})
    log = ms.read(table)
    assert (log.choices.event, log.histories.kinds.dtype) == (name, np.uint8)
    assert (log.kinds.positive, log.kinds.negative) == (("view", "purchase"), ("remove_from_cart",))
    assert ms.read(table, event="none").histories.kinds is None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (["add_to_cart", "view", "add_to_cart"], ["Add to Cart", " VIEW", "addToCart"]),
        ([1, 2, 1], ["1.0", "2", "1"]),
        ([1, 2, 1], [1.0, 2.0, 1.0]),
        (["купил", "查看", "купил"], ["Купил", "查看 ", "КУПИЛ"]),
        (["view", "event", "event"], ["view", None, "NULL"]),
    ],
)
def test_spelling_changes_nothing(one, other):
    first, second = (ms.read(one_each(event=kinds, time=[1] * 3)) for kinds in (one, other))
    assert (first.kinds, first.digest()) == (second.kinds, second.digest())
    assert list(kinds_of(first).values()) == list(map(str, one))


@pytest.mark.parametrize(
    ("kind", "negative"),
    [
        *[(kind, True) for kind in ("Product Removed from Wishlist", "Order Refunded", "unlike")],
        *[(kind, True) for kind in ("Order Cancelled", "cart_remove", "order_returned")],
        *[(kind, False) for kind in ("unlock", "returning_visit", "unique_view", "Product Added")],
    ],
)
def test_undoing_is_negative(kind, negative):
    assert bool(ms.read(one_each(event=["view", kind])).kinds.negative) == negative


@pytest.mark.parametrize(
    ("name", "values", "taken"),
    [
        ("type", pl.format("aisle {}", pl.col("item") % 4), False),
        ("type", pl.format("plan {}", pl.col("user") % 2), False),
        ("type", pl.lit("track"), False),
        ("Action", pl.col("item") % 2, False),
        ("event", pl.int_range(pl.len()), False),
        ("event", pl.concat_list("item"), False),
        ("type", pl.format("paso {}", pl.col("noise") % 3), True),
    ],
)
def test_a_name_is_not_enough(name, values, taken):
    log = ms.read(table := visits().with_columns(values.alias(name)))
    assert (log.histories.kinds is not None, len(log)) == (taken, 600)
    assert ms.read(table.head(2), like=log.choices).choices.event == log.choices.event


def test_the_column_with_known_kinds_wins():
    log = ms.read(one_each(event_type=["web", "app"], action=["view", "buy"]))
    assert kinds_of(log) == {"a": "view", "b": "buy"}


def test_only_kinds_of_kept_rows_count():
    log = ms.read(one_each(event=["login", "view", "view"]) | {"item": [None, "a", "b"]})
    assert log.kinds.positive == ("view",)


def test_low_ratings_and_returns_are_remembered():
    assert kinds_of(ms.read(one_each(rating=[5, 1]))) == {"a": "event", "b": "low_rating"}
    assert kinds_of(ms.read(one_each(qty=[2, -2, 0]))) == {"a": "event", "b": "return"}
    assert kinds_of(ms.read(one_each(plays=[9, 1, -1]), min_value=2)) == {"a": "event"}
    for table in (
        one_each(rating=[5, 4]),
        one_each(qty=[1, 0]),
        one_each(qty=[1, -1], time=[1, None]),
    ):
        assert ms.read(table).histories.kinds is None


def test_an_event_needs_no_value():
    kinds = ["view", "view", "buy", "buy", "remove", "buy"]
    log = ms.read(one_each(event=kinds, quantity=[None, 0, 1, -1, -1, 0]))
    assert list(kinds_of(log).values()) == ["view", "view", "buy", "return", "remove"]
    log = ms.read(one_each(event=["view", "view", "rate", "rate"], rating=[None, 0, 5, 0]))
    assert list(kinds_of(log).values()) == ["view", "view", "rate", "low_rating"]


@pytest.mark.parametrize("mark", [0, -1])
def test_a_mark_for_unrated_is_a_plain_event_in_later_files_too(mark):
    log = ms.read(one_each(rating=[9, 3, *[mark] * 6]))
    assert list(kinds_of(log).values()) == ["event", "low_rating", *["event"] * 6]
    assert kinds_of(ms.read(one_each(rating=[mark]), like=log.choices)) == {"a": "event"}


def test_a_later_file_may_bring_kinds_unless_they_were_left_out():
    later = one_each(event=["return"])
    assert kinds_of(ms.read(later, like=ms.read(visits()).choices)) == {"a": "return"}
    assert kinds_of(ms.read(later, like=ms.read(later, event="none").choices)) == {"a": "event"}
    with pytest.raises(ms.InputError, match="shows interest"):
        ms.read(later)


RARE = pl.int_range(pl.len()) == 7


@pytest.mark.parametrize(
    "columns",
    [
        {"event": pl.when(RARE).then(pl.lit("cart")).otherwise(pl.lit("buy"))},
        {"event": pl.when(pl.col("user") < 25).then(pl.lit("view")), "qty": pl.when(RARE).then(1)},
        {"qty": pl.when(RARE).then(-1).otherwise(1)},
        {"type": pl.col("item") % 4},
    ],
)
def test_shards_share_one_numbering(columns, tmp_path, monkeypatch):
    monkeypatch.setattr("matchstage.cluster.shards.ROWS_A_TASK", 100)
    whole = ms.read(table := visits().with_columns(**columns))
    shards = dealt(InTurn(), table, Choices(), None, tmp_path)
    logs = shards.map(lambda _, log: log)
    assert {log.kinds for log in logs} == {shards.kinds} == {whole.kinds}
    assert {log.histories.kinds is None for log in logs} == {whole.histories.kinds is None}
    assert sorted(event for log in logs for event in events_of(log)) == events_of(whole)
