"""Every model that a cluster fits, with the tasks run in this process, against one machine."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.cluster import numbering, training
from matchstage.cluster.numbering import ShardedLog
from matchstage.data.shop import generate_shop
from matchstage.models.auto import blending, search
from matchstage.models.registry import MODELS
from matchstage.models.tables import ease_solver
from matchstage.models.training import loop, spectral
from tests.test_shards import LOGS, InTurn, in_files
from tests.test_tables import dense

pytestmark = pytest.mark.slow
SMALL = {"cycles": 2, "batch_size": 512}
SMALL_DAE = ms.MultDAE(hidden=16, latent=16, **SMALL)
TABLES = ms.Auto(channels="popular,repeat,cooccurrence,ease")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 5_000)
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS_AN_ITEM", 0)
    # No test here depends on how good the combiner is.
    monkeypatch.setattr(blending, "TRIAL_STEPS", 10)
    monkeypatch.setattr(blending, "FINAL_STEPS", 10)


@pytest.fixture
def blend_of(monkeypatch):
    """Returns an `auto` whose channels have these settings, which are quicker than the defaults."""

    def blend_of(*models):
        monkeypatch.setattr(search, "wanted_members", lambda *_: list(models))
        return ms.Auto(channels=[model.name for model in models])

    return blend_of


@pytest.fixture
def fit(tmp_path):
    def fit(model, log, **options):
        return ms.cluster.fit(InTurn(twice=False), model, log, tmp_path / "c", **options)

    return fit


@pytest.fixture
def one_worker(monkeypatch):
    """Trains in this process as a cluster's only worker would, on four parts."""

    def train(cluster, model, whole, job, folder):
        data = model.training_data(job, rng := np.random.default_rng(0))
        job = replace(job, log=whole.blank, validation=None)
        return loop.train(model, job, training._worker_data(model, whole, data, 4, 0, 1), rng)

    monkeypatch.setattr(training, "train", train)


def assert_same_channel(found, expected):
    assert (found.name, type(found.encoder)) == (expected.name, type(expected.encoder))
    for key, value in vars(expected.encoder).items():
        assert getattr(found.encoder, key) == pytest.approx(value)
    np.testing.assert_equal(found.trained_items, expected.trained_items)
    np.testing.assert_allclose(found.index.bias, expected.index.bias, 1e-5)
    if expected.reads_history:
        # Sorted, the values do not depend on which of two tied items a row keeps.
        tables = (np.sort(dense(one.index)) for one in (found, expected))
        np.testing.assert_allclose(*tables, 1e-4, 1e-6)


@pytest.mark.parametrize("name", ["timed baskets", "kinds"])
def test_auto_counts_everything_on_the_whole_log(name, fit, caplog, monkeypatch):
    log, gathered, gather = LOGS[name](), [], ShardedLog.gathered
    monkeypatch.setattr("matchstage.data.interactions.SAMPLED_EVENTS", 8_000)
    monkeypatch.setattr(
        ShardedLog, "gathered", lambda *given: gathered.append(gather(*given)) or gathered[-1]
    )
    with caplog.at_level(logging.INFO):
        spread, alone = fit(TABLES, log, histories=False), TABLES.fit(log)
    assert max(map(len, gathered)) < 0.7 * len(log)
    ours, theirs = spread.retriever, alone.retriever
    assert ours.blend.features == theirs.blend.features
    np.testing.assert_allclose(ours.blend.traits, theirs.blend.traits, 1e-5, 1e-6)
    for pair in zip(
        [*ours.channels, ours.fallback], [*theirs.channels, theirs.fallback], strict=True
    ):
        assert_same_channel(*pair)
    assert ours.kinds == theirs.kinds
    assert replace(spread.record, validation={}) == replace(alone.record, validation={})
    counted = [line for line in caplog.messages if "repeats" in line or "Kinds of" in line]
    assert counted[: len(counted) // 2] == counted[len(counted) // 2 :] != []


def test_auto_on_a_log_within_the_sample_is_one_machines(fit, monkeypatch):
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 2**20)
    log, model = LOGS["timed baskets"](), ms.Auto(channels="popular,repeat")
    spread, alone = fit(model, log), model.fit(log)
    assert spread.record.validation == pytest.approx(alone.record.validation)
    assert spread.recommend(user="u0").scores == pytest.approx(alone.recommend(user="u0").scores)


@pytest.mark.parametrize(
    "model",
    [ms.Popular(half_life=9), ms.Repeat(), ms.EASE(ridge=30), ms.EASE(solver="sparse", top=20)],
    ids=["popular", "repeat", "exact ease", "sparse ease"],
)
def test_a_named_table_is_one_machines(model, tmp_path, monkeypatch):
    monkeypatch.setattr(ease_solver, "BLOCK_SIZE", 64)
    log = in_files(LOGS["kinds"](), tmp_path / "log")
    spread = ms.cluster.fit(InTurn(), model, log, tmp_path / "c", target="cart")
    alone = model.fit(log, target="cart")
    assert_same_channel(spread.retriever.channels[0], alone.retriever.channels[0])
    assert spread.record == alone.record


def test_the_target_and_the_seen_rule_come_from_the_whole_log(fit, monkeypatch):
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 500)
    views = pl.DataFrame({"user": np.arange(3_000) // 5, "item": np.arange(3_000) % 40})
    log = ms.read(views)
    outside = list(map(int, log.users.take(np.flatnonzero(~log.sampled(0.5)))))
    bought = views.filter(pl.col("user").is_in(outside)).with_columns(event=pl.lit("purchase"))
    log = pl.concat([views.with_columns(event=pl.lit("view")), bought, bought])
    kinds = fit(ms.Popular(), log).retriever.kinds
    assert (kinds.targets, kinds.drops_targets) == (("purchase",), False)


@pytest.mark.parametrize("few_users", [False, True])
def test_auto_refits_with_a_given_validation_part_or_none(few_users, fit, split, monkeypatch):
    log, options = split.train.table(), {"validation": (split.histories, split.targets)}
    if few_users:
        monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 300)
        options = {}
    spread = fit(ms.Auto(channels="ease"), log, **options)
    assert bool(spread.record.validation) != few_users
    assert_same_channel(spread.retriever.channels[0], ms.EASE().fit(log).retriever.channels[0])


def test_new_items_and_stored_rules_come_from_the_catalogue(fit, shop, blend_of):
    new = pl.DataFrame({"product": ["NEW"], "name": ["Small red teapot set"]})
    catalog = pl.concat([shop.products, new]).with_columns(price=pl.int_range(pl.len()) % 3)
    model, where = blend_of(ms.EASE(), ms.Content(dimension=8, cycles=1)), {"price": {"lt": 1}}
    spread = fit(model, shop.orders, catalog=catalog, where=where)
    listed = spread.recommend(["K000"], k=1_000)
    assert set(listed.items) == set(catalog.filter(price=0)["product"]) - {"K000"}
    assert listed.channels[listed.items.index("NEW")] == "content"


def test_a_model_of_ones_own_gets_the_whole_log(fit, shop, monkeypatch, caplog):
    class Rarest(ms.Popular):
        name = "rarest"

        def learn(self, job):
            sizes.append(len(job.log.histories.items))
            return super().learn(job)

    sizes = []
    monkeypatch.setitem(MODELS, "rarest", Rarest)
    fit(ms.Auto(channels="rarest,ease"), shop.orders)
    assert sizes[0] < sizes[1] == len(shop.orders)
    assert "rarest is fitted on this machine" in caplog.text


def test_what_a_budget_has_no_time_for_is_fitted_on_the_sample(
    fit, shop, blend_of, monkeypatch, caplog
):
    monkeypatch.setattr(training, "START_SECONDS", 3_600)
    monkeypatch.setattr("matchstage.cluster.channels.TABLE_SHARE", 0)
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 3_000)
    model = fit(blend_of(ms.Cooccurrence(), SMALL_DAE), shop.orders, budget="10m")
    assert list(model.record.channels) == ["cooccurrence", "multdae"]
    for name in model.record.channels:
        assert f"{name} has learned from only" in caplog.text
    for named in (ms.MultDAE(), ms.Cooccurrence(), ms.EASE()):
        with pytest.raises(ms.InputError, match="Raise --budget"):
            fit(named, shop.orders, budget=1e-3)


@pytest.mark.parametrize("model", [SMALL_DAE, ms.GRU4Rec(dimension=8, negatives=16, **SMALL)])
def test_training_on_parts_folds_an_item_in_only_once(model, fit, one_worker, monkeypatch):
    orders = generate_shop(customers=200).orders
    rare = orders.unique("customer").with_columns(product=pl.col("customer"))
    folded, fold_in = [], spectral.folding.fold_in

    def recorded(table, new, sets):
        found = fold_in(table, new, sets)
        folded.append(found[0])
        return found

    monkeypatch.setattr(spectral.folding, "fold_in", recorded)
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 2_000)
    spread = fit(model, pl.concat([orders, rare]))
    times = np.bincount(np.concatenate(folded))
    # An autoencoder has two tables.
    assert set(times) == {0, 1 if model.sequential else 2}
    assert spread.retriever.channels[0].trained_items is None
