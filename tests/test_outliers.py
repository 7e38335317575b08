"""Stray times and outsized users, and logs that give `auto` nothing to choose on."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.evaluation.holdout import suited_holdout
from tests.logs import START, repeat_shop

ORDERS = repeat_shop(customers=200).with_row_index("row")
# The catalogue shifts by an aisle halfway, so that the log ages.
ORDERS = ORDERS.with_columns(
    item=pl.when(pl.col("time") > START + timedelta(weeks=25), pl.col("row") % 3 == 0)
    .then(pl.format("late{}", pl.col("row") % 20))
    .otherwise("item")
)


def overlap(a, b):
    """Returns the share of two models' top tens that is the same."""
    a, b = (model.recommend_many(k=10).filter(pl.col("user") != "guest") for model in (a, b))
    return a.join(b, ["user", "item"]).height / a.height


def misdated(when, every):
    return ORDERS.with_columns(
        time=pl.when(pl.col("row") % every == 7).then(when).otherwise("time")
    )


@pytest.mark.parametrize("every", [500, 60])
@pytest.mark.parametrize("year", [1970, 2027, 2099, 9999])
def test_stray_dates_change_neither_the_ageing_nor_the_lists(year, every):
    clean, stray = ms.read(ORDERS), ms.read(misdated(datetime(year, 9, 1), every))
    assert clean.character.half_life
    assert stray.character == pytest.approx(clean.character, rel=0.05)
    for model in (ms.Popular(), ms.Repeat(), ms.EASE()):
        assert overlap(model.fit(clean), model.fit(stray)) > 0.9


def test_a_stray_date_does_not_age_the_rest_of_its_history(tmp_path):
    ms.Repeat().fit(ORDERS).save(tmp_path / "m")
    own = ORDERS.filter(user="u1").sort("time").drop("row")
    late = pl.concat([own, own.tail(1).with_columns(time=datetime(2099, 1, 1), item=pl.lit("i0"))])
    sound = late.with_columns(pl.col("time").clip(upper_bound=own["time"].max()))
    stray, expected = (ms.load(tmp_path / "m").recommend_many(log) for log in (late, sound))
    assert stray["score"].to_list() == pytest.approx(expected["score"].to_list())


def test_a_mistyped_date_does_not_make_later_events_stray():
    typo = ORDERS.head(1).with_columns(time=START + timedelta(weeks=70))
    later = ORDERS.with_columns(pl.col("time") + pl.duration(weeks=20 * (pl.col("row") % 2)))
    a, b = (
        ms.Repeat(half_life=30, trend=0, popularity=0).fit(pl.concat([ORDERS, *more]))
        for more in ([], [typo])
    )
    assert a.recommend_many(later, k=3).equals(b.recommend_many(later, k=3))


def test_a_crawler_with_items_of_its_own_changes_no_other_list():
    crawler = pl.concat([ORDERS] * 2).with_columns(user=pl.lit("guest"))
    crawler = crawler.with_columns(item=pl.format("junk{}", pl.int_range(pl.len())))
    both = pl.concat([ORDERS, crawler])
    assert ms.read(both).repeat_share == ms.read(ORDERS).repeat_share
    for model in (ms.EASE(solver="exact"), ms.Cooccurrence()):
        assert overlap(model.fit(ORDERS), model.fit(both.head(len(ORDERS) + 1_500))) > 0.99


def test_the_order_of_untimed_histories_changes_nothing_unless_it_is_declared(caplog):
    model, rows = ms.Cooccurrence(window=5).fit(ORDERS), ORDERS.select("user", "item")
    lists = model.recommend_many(rows)
    assert "pass --ordered" in caplog.text
    assert lists.equals(model.recommend_many(rows.reverse()))
    assert not lists.equals(model.recommend_many(ms.read(rows, ordered=True)))


def test_stray_dates_are_stored_as_they_came():
    log = ms.read(misdated(datetime(2099, 1, 1), every=500))
    model = ms.Popular().fit(log)
    np.testing.assert_array_equal(model.histories.times, log.histories.times)
    assert ms.update(model, log) is model


@pytest.mark.parametrize("repeats", [40, 150, 600, 20_000])
@pytest.mark.parametrize("customers", [100, 800])
def test_one_bot_of_any_size_leaves_the_seen_rule(shop, customers, repeats):
    orders = shop.orders.filter(pl.col("customer").cast(int) < 10_000 + customers).drop("date")
    bot = pl.DataFrame({"customer": ["bot"] * repeats, "product": "K001"})
    assert not ms.read(pl.concat([orders, bot])).repeats


def test_a_shared_guest_id_changes_no_other_list():
    guests = repeat_shop(customers=70, seed=1).with_columns(user=pl.lit("guest"))
    guests = guests.filter(pl.col("item").is_in(ORDERS["item"].implode()))
    both = pl.concat([ORDERS.drop("row"), guests])
    for model in (ms.Repeat(), ms.EASE(), ms.Cooccurrence(window=5)):
        assert overlap(model.fit(ORDERS), model.fit(both)) == 1


def test_an_outsized_user_still_gets_a_list():
    bot = ORDERS.head(900).with_columns(user=pl.lit("bot"), item=pl.lit("i7"))
    model = ms.Auto(networks=False).fit(pl.concat([ORDERS, bot]).drop("time"))
    assert model.recommend(user="bot", k=1).items == ["i7"]


def test_inspect_counts_them(cli, tmp_path):
    bot = ORDERS.head(900).with_columns(user=pl.lit("bot"), item=pl.lit("i1"))
    bot = bot.with_columns(pl.col("time") + pl.duration(seconds="row"))
    pl.concat([misdated(datetime(2099, 1, 1), every=1_000), bot]).write_csv(tmp_path / "log.csv")
    out = cli("inspect", tmp_path / "log.csv").out
    assert f"Stray times: {len(range(7, len(ORDERS), 1_000))} events" in out
    assert "Outsized users: 1, with 900 events (bot)" in out


@pytest.fixture(scope="module")
def news():
    """Each week has its own articles, in five topics. A reader keeps to one topic."""
    rng, rows = np.random.default_rng(0), []
    for week in range(10):
        for user in range(300):
            for article in rng.choice(12, 3, replace=False):
                rows.append((user, f"{week}-{user % 5}-{article}", START + timedelta(weeks=week)))
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def test_a_split_whose_targets_are_all_new_gives_way(news):
    assert suited_holdout(ms.read(news), 0).kind == "users"
    model = ms.Auto(networks=False).fit(news)
    assert model.record.validation["ndcg@100"] > 0.2
    assert {item.split("-")[1] for item in model.recommend(["9-3-0"], k=5).items} == {"3"}


def test_with_only_such_a_split_the_plain_rule_applies(news):
    model = ms.Auto(networks=False, split="time").fit(news)
    assert (list(model.record.channels), model.record.validation) == (["ease"], {})


def test_if_every_model_scores_zero_the_plain_rule_applies(log, monkeypatch):
    monkeypatch.setattr("matchstage.models.base.Fitted.ndcg", lambda *_: 0.0)
    assert list(ms.Auto(networks=False).fit(log).record.channels) == ["ease"]
