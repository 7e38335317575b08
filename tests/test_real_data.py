"""The default on public data, where it is at hand. docs/benchmarks.md describes the files."""

import json
import os
from pathlib import Path

import pytest

import matchstage as ms

DATA = Path(os.environ.get("MATCHSTAGE_DATA", Path(__file__).parents[2] / "shared" / "data"))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.is_dir(), reason="MATCHSTAGE_DATA names no folder"),
]


def figures(cli, tmp_path, name, *options):
    folder = DATA / name
    assert cli("fit", folder / "train.csv.gz", "-o", tmp_path / "m", *options).code == 0
    parts = (
        "--histories",
        folder / "test_history.csv.gz",
        "--targets",
        folder / "test_targets.csv.gz",
    )
    metrics = json.loads(cli("evaluate", tmp_path / "m", *parts, "--json").out)["metrics"]
    return [metrics[name]["mean"] for name in ("recall@20", "recall@50", "ndcg@100")]


def test_popular_items_score_what_an_independent_evaluator_found(cli, tmp_path):
    found = figures(cli, tmp_path, "ml-1m", "--model", "popular")
    assert found == pytest.approx([0.168, 0.243, 0.213], abs=0.001)


def test_recvae_on_ml_1m(cli, tmp_path):
    assert figures(cli, tmp_path, "ml-1m", "--model", "recvae")[-1] >= 0.415


def test_gru4rec_on_yoochoose(cli, tmp_path):
    folder = DATA / "yoochoose-1-64"
    assert cli("fit", folder / "train.csv.gz", "--model", "gru4rec", "-o", tmp_path / "m").code == 0
    result = json.loads(
        cli("evaluate", tmp_path / "m", "--sessions", folder / "test.csv.gz", "--json").out
    )
    assert result["cases"] == 55_898
    assert result["metrics"]["recall@20"]["mean"] >= 0.696
    assert result["metrics"]["mrr@20"]["mean"] >= 0.305


def test_sparse_ease_is_within_two_percent_of_the_exact_one_on_gowalla(cli, tmp_path):
    assert figures(cli, tmp_path, "gowalla", "--model", "ease")[-1] >= 0.98 * 0.251


def test_auto_on_ml_1m(cli, tmp_path):
    assert figures(cli, tmp_path, "ml-1m")[-1] >= 0.430


def test_auto_on_a_shop_under_both_rules():
    train, targets = (DATA / "online-retail" / f"{n}.csv.gz" for n in ("train", "test_targets"))
    model = ms.Auto().fit(train)
    for seen, least in (("keep", 0.365), ("drop", 0.140)):
        assert ms.evaluate(model, train, targets, k=20, seen=seen).metrics["ndcg@20"].mean >= least


def test_auto_finds_later_purchases_on_tmall():
    train, *parts = (
        DATA / "tmall-brands" / f"{n}.csv.gz" for n in ("train", "test_history", "test_targets")
    )
    model = ms.Auto(networks=False).fit(train)
    assert ms.evaluate(model, *parts, k=20).metrics["ndcg@20"].mean >= 0.160


def test_a_shop_export_needs_no_flags(cli):
    out = cli("inspect", DATA / "online-retail" / "invoices.csv.gz").out
    assert "user = CustomerID, item = StockCode, time = InvoiceDate, value = Quantity" in out
    assert "of 541,909 rows: 135,080 no user" in out
