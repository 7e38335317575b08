"""The table for a ranker: its lists, its features and its labels."""

import io
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import matchstage as ms
from matchstage.recommender.handover import LIST_COLUMNS, column_name
from tests.catalogs import attributes_for
from tests.logs import log_of, pairs_of, repeat_shop
from tests.test_shards import InTurn, in_files, lists_in

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(scope="module")
def parts():
    return ms.splits.by_time(repeat_shop(200), timedelta(days=40))


@pytest.fixture(scope="module")
def blend(parts):
    catalog = attributes_for(parts.train.items.tolist(), new=5)
    return ms.Auto(channels="ease,repeat").fit(parts.train, catalog=catalog)


@pytest.mark.parametrize(
    "options", [{}, {"seen": "drop"}, {"where": {"price": {"lt": 20}}, "k": 30}], ids=str
)
def test_the_columns_are_what_the_combiner_scored(blend, options):
    table, own = blend.candidates(**options), blend.retriever.blend
    lists = blend.recommend_many(**{"k": 200} | options)
    assert_frame_equal(table.select(LIST_COLUMNS), lists.select(LIST_COLUMNS))
    names, context_names = own.names(blend.retriever.sources[:-1])
    assert table.columns == [*LIST_COLUMNS, *names, *context_names]
    assert {"score_ease", "score_repeat", "seen_count", "item_trend"} < set(table.columns)
    table = table.filter(pl.col("channel") != "fallback")
    features, context = (table.select(some).to_numpy() for some in (names, context_names))
    combiner = own.drop if "seen" in options else own.keep
    scores = combiner.layers(np.arange(len(table) + 1), features, context)[-1]
    np.testing.assert_allclose(scores, table["score"], atol=1e-4)


@pytest.mark.parametrize("model", [ms.EASE(), ms.Popular()], ids=lambda model: model.name)
def test_one_channel_gets_features_and_labels_too(model, parts, caplog):
    fitted = model.fit(parts.train)
    table = fitted.candidates(k=50, targets=parts.targets)
    rows, later = list(table.select("user", "item").iter_rows()), pairs_of(parts.targets)
    assert table["label"].to_list() == [int(row in later) for row in rows]
    earlier = pairs_of(parts.train)
    assert (table["seen_count"] > 0).to_list() == [row in earlier for row in rows]
    assert table[f"score_{model.name}"].std() > 0
    assert "not honest" not in caplog.text
    bare = fitted.without_histories().candidates(parts.train, k=50, targets=parts.targets)
    assert_frame_equal(bare, table.select(bare.columns))


def test_only_target_kinds_are_labels(shop):
    parts = ms.splits.by_time(shop.events.filter(pl.col("event") != "return"), "30d")
    table = ms.Repeat().fit(parts.train).candidates(k=20, targets=parts.targets.table())
    bought = set(parts.targets.table().filter(event="purchase").select("user", "item").iter_rows())
    assert table["label"].to_list() == [row in bought for row in table["user", "item"].iter_rows()]
    assert "seen_count_cart" in table
    assert column_name("seen_count:add to: cart") == "seen_count_add%20to%3A%20cart"


def test_dishonest_labels_are_pointed_out(parts, blend, caplog):
    whole = ms.Popular().fit(everything := repeat_shop(200))
    for model, log, message in (
        (whole, None, "100% of the targets are in the log that the model is fitted on"),
        (whole.without_histories(), parts.train, "100% of the targets are from the period"),
        (blend, everything, "100% of the targets are in the histories too"),
    ):
        caplog.clear()
        model.candidates(log, k=5, targets=parts.targets)
        assert message in caplog.text


@pytest.mark.parametrize("targets", [{"stranger": ["i1"]}, {"u1": ["no such item"]}], ids=str)
def test_labels_that_could_only_be_zero_are_refused(blend, targets):
    with pytest.raises(ms.InputError, match="every label would be 0"):
        blend.candidates(targets=log_of(targets))


def test_the_command_streams_the_same_table(cli, blend, parts, tmp_path, monkeypatch):
    blend.save(model := tmp_path / "m")
    parts.targets.table().write_csv(later := tmp_path / "later.csv")
    expected = blend.candidates(k=10, targets=later, max_per={"Brand": 3})
    monkeypatch.setattr("matchstage.recommender.retriever.RESULTS_AT_ONCE", 500)
    assert len(list(blend.candidate_batches(k=10))) > 2
    call = "candidates", model, "--all", "-k", 10, "--targets", later, "--max-per", "brand=3"
    assert cli(*call, "-o", tmp_path / "out.parquet").code == 0
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected, abs_tol=1e-4)
    assert "overwrite an input" in cli(*call, "-o", later).err
    assert cli("candidates", model).code == 2


def test_a_cluster_writes_the_same_table(blend, parts, tmp_path):
    blend.save(model := tmp_path / "m")
    expected = blend.candidates(k=10, targets=parts.targets).sort("user", "rank")
    for histories in (None, in_files(parts.train.table(), tmp_path / "log")):
        out = tmp_path / "out"
        ms.cluster.candidates(InTurn(), model, histories, out, 10, targets=parts.targets)
        assert_frame_equal(lists_in(out), expected, abs_tol=1e-4)


@pytest.mark.parametrize("name", ["auto", "ease", "gru4rec-matrix"])
def test_released_files_give_candidates(cli, name):
    model = ms.load(path := RELEASED / f"{name}.format1")
    table = pl.read_csv(io.StringIO(cli("candidates", path, "--all", "-k", 5).out))
    assert len(table) == 5 * len(model.users)
    assert {f"score_{one.name}" for one in model.retriever.channels} < set(table.columns)
    assert np.isfinite(table.drop(LIST_COLUMNS).to_numpy()).all()
