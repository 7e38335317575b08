"""`audience`: the users who are most likely to take an item."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import matchstage as ms
from matchstage.recommender.audience import user_features
from matchstage.recommender.audience.softmax_fit import Group, fit_softmax
from matchstage.recommender.audience.user_features import Clock, UserFeatures
from matchstage.recommender.related.evidence import Evidence
from matchstage.recommender.related.resemblance import Resemblance

RELEASED = sorted(
    path
    for path in Path(__file__).with_name("released").glob("*.format?")
    if "index" not in path.name
)


def users_of(model, item, k=1_000, seen=None):
    return model.audience(item, k, seen=seen)["user"].to_list()


@pytest.fixture(scope="module")
def tastes():
    """User u takes items of group u % 4. Users from 200 on took twice as many, and left halfway."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        count, days = (8, 100) if user < 200 else (16, 50)
        for item in rng.choice(30, count, replace=False):
            time = datetime(2026, 1, 1) + timedelta(days=days * rng.random())
            rows.append((str(user), f"{'abcd'[user % 4]}{item}", time))
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


@pytest.fixture(scope="module")
def model(tastes):
    return ms.Cooccurrence().fit(tastes)


@pytest.fixture(scope="module")
def with_kinds(shop):
    return ms.Cooccurrence().fit(shop.events)


@pytest.mark.parametrize("settings", [ms.Popular(), ms.Cooccurrence()], ids=lambda one: one.name)
def test_it_finds_the_users_who_have_the_taste_and_are_still_active(tastes, settings):
    found = np.array(users_of(settings.fit(tastes), "b3", 30), int)
    assert (found % 4 == 1).all()
    assert (found < 200).mean() >= 0.9


@pytest.mark.parametrize("ordered", [False, True])
def test_an_untimed_log_has_an_audience(tastes, ordered):
    model = ms.Popular().fit(ms.read(tastes.drop("time"), ordered=ordered))
    assert (np.array(users_of(model, "b3", 30), int) % 4 == 1).all()


def test_a_new_item_gets_the_users_of_the_items_like_it(model):
    items = [*model.items.tolist(), "c-new"]
    catalog = pl.DataFrame({"item": items, "category": [item[0] for item in items]})
    assert (np.array(users_of(model.with_catalog(catalog), "c-new", 30), int) % 4 == 2).all()


def test_the_table_is_ranked_and_a_short_one_starts_a_long_one(model):
    table = model.audience("b3", 10_000, seen="keep")
    assert table.columns == ["item", "rank", "user", "score"]
    assert table["rank"].to_list() == list(range(1, 401))
    assert table["score"].is_sorted(descending=True)
    assert table["score"].mean() == pytest.approx(1, rel=1e-4)
    assert model.audience("b3", 7, seen="keep").equals(table.head(7))


def test_past_takers_follow_the_seen_rule(tastes, model):
    others = set(tastes["user"]) - set(tastes.filter(item="b3")["user"])
    assert set(users_of(model, "b3")) == set(users_of(model, "b3", seen="drop")) == others


def test_a_return_always_bars_and_a_purchase_bars_unless_seen_is_kept(shop, with_kinds):
    events = shop.events
    item = events.filter(event="return")["product"].mode().min()
    everyone, own = set(events["customer"]), events.filter(product=item)
    returned, bought = (set(own.filter(event=kind)["customer"]) for kind in ("return", "purchase"))
    assert set(users_of(with_kinds, item, seen="keep")) == everyone - returned
    assert set(users_of(with_kinds, item)) == everyone - bought
    assert set(users_of(with_kinds, item, seen="drop")) == everyone - set(own["customer"])


def test_one_bot_hardly_changes_the_others(tastes, model):
    bot = tastes.sample(3_000, seed=0).with_columns(user=pl.lit("bot"))
    with_bot = ms.Cooccurrence().fit(pl.concat([tastes, bot]))
    assert len(set(users_of(with_bot, "b3", 30)) & set(users_of(model, "b3", 30))) >= 27


@pytest.mark.parametrize("times", [None, [1, 1, 1], [1, 1, 2]])
def test_a_tiny_log_has_an_audience(times):
    log = pl.DataFrame({"user": ["u", "v", "v"], "item": ["A", "A", "B"]})
    if times:
        log = log.with_columns(time=pl.Series([datetime(2026, 1, day) for day in times]))
    model = ms.Popular().fit(log)
    assert (users_of(model, "B"), users_of(model, "A")) == (["u"], [])


def test_mistakes_are_named(model):
    with pytest.raises(ms.InputError, match="does not know the item 'nothing'"):
        model.audience("nothing")
    with pytest.raises(ms.InputError, match="--no-histories"):
        model.without_histories().audience("b3")
    with pytest.raises(ms.InputError, match="seen must be"):
        model.audience("b3", seen="skip")


def test_the_command_writes_the_table(cli, model, tmp_path):
    model.save(tmp_path / "m")
    table = cli("audience", tmp_path / "m", "b3", "-k", 5, "--seen", "keep").table
    assert table.equals(model.audience("b3", 5, seen="keep"))


@pytest.mark.slow
@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_released_files_have_an_audience_and_both_kinds_of_similar(path):
    model = ms.load(path)
    (item,) = model.recommend([], k=1).items
    for kind in ("alike", "together"):
        assert model.similar(item, kind=kind).channels[0] == kind
    table = model.audience(item, 5, seen="keep")
    assert table["user"].n_unique() == 5
    assert table["score"].is_finite().all()


def test_scores_in_parts_match_a_sum_for_each_user(with_kinds, monkeypatch):
    monkeypatch.setattr(user_features, "EVENTS_AT_ONCE", 5_000)
    evidence = Evidence.of(with_kinds)
    events, clock = evidence.events, Clock(evidence.events.times.max(), 5e12)
    users = UserFeatures(evidence, clock, np.array([0, 2]), Resemblance(with_kinds.catalog))
    relevances = users.relevances(7, as_new=False)
    each = (events.take(np.array([user])) for user in range(len(events)))
    sums = np.array([relevances[:, one.items] @ users.event_weights(one) for one in each])
    features = user_features.features_of(sums, sums.mean(0))
    weights = np.random.default_rng(0).random(features.shape[1], np.float32)
    assert np.allclose(users.scores(7, False, weights), features @ weights, rtol=1e-4)


def test_newtons_method_finds_the_minimum():
    rng, prior = np.random.default_rng(0), np.array([3.0, -4.0, 0.0])
    groups = [
        Group(rng.normal(size=(n, 3)), rng.normal(size=n), rng.poisson(2, n)) for n in (1, 9, 30)
    ]

    def loss(weights):
        fit = sum(wins @ log_softmax(rows @ weights + shifts) for rows, shifts, wins in groups)
        return np.sum((weights - prior) ** 2) - fit

    assert np.allclose(fit_softmax(groups, prior, 2), minimize(loss, prior).x, atol=0.02)
