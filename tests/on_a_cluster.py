"""Tests on a real Ray cluster. test_cluster.py runs them where Ray cannot reach outside."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from polars.testing import assert_frame_equal

import matchstage as ms
from benchmarks.nodes import cluster, is_isolated
from matchstage.data.shop import generate_shop
from tests.test_shards import dense, in_files, lists_in

assert is_isolated()
# Ray leaves files and processes for the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore")


def start(*arguments):
    command = [sys.executable, "-m", "matchstage", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate(timeout=150)
    assert process.returncode == 0, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 150
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def unroutable_packets():
    """Returns how many packets had no route, as any packet beyond loopback has here."""
    with open("/proc/net/snmp") as file:  # noqa: PTH123
        return dict(zip(*(next(file).split() for _ in range(2)), strict=True))["OutNoRoutes"]


def test_a_local_cluster_trains_on_loopback_and_sends_nothing_outside(tmp_path):
    split = ms.splits.by_users(generate_shop(customers=5_000).orders, share=0.4)
    orders = split.train.table()
    log, before, listening = in_files(orders, tmp_path / "log"), unroutable_packets(), set()
    options = "--model", "recvae", "--cluster", "local", "--threads", 2
    process = start("fit", log, "-o", tmp_path / "m", *options)
    while process.poll() is None:
        listening |= {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
        time.sleep(0.2)
    assert "Training on 2 workers" in finish(process)[1]
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert unroutable_packets() == before
    models = ms.load(tmp_path / "m"), ms.RecVAE().fit(log)
    baselines = [model.record.validation["popular ndcg@100"] for model in models]
    assert baselines[0] == pytest.approx(baselines[1])
    # The finished models, since the metric at the best cycle moves by over 4% from seed to seed.
    found = [ms.evaluate(model, split.histories, split.targets).metrics for model in models]
    assert found[0]["ndcg@100"].mean == pytest.approx(found[1]["ndcg@100"].mean, rel=0.04)


@pytest.fixture(scope="module")
def nodes():
    with cluster() as nodes:
        yield nodes


def test_the_manuals_commands_give_one_machines_results(nodes, shop, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "cluster.md").read_text()
    monkeypatch.chdir(tmp_path)
    log, notes = in_files(shop.orders, tmp_path / "events"), ""
    for line in re.findall("^matchstage (.*)", page, re.MULTILINE):
        notes += finish(start(*line.replace("ADDRESS", nodes.address).split()))[1]
    assert len(lists_in("lists")) == 100 * shop.orders["customer"].n_unique()
    for name, result in ms.compare(log, ["ease"]).models.items():
        assert f"{name}: NDCG@20 {result.metrics['ndcg@20'].mean:.4f}" in notes
    assert ms.load("tuned.model").record.settings == ms.tune(log, "ease", trials=3).record.settings


def test_fit_and_recommend_survive_the_loss_of_a_node(nodes, shop, tmp_path):
    log, model = in_files(shop.orders, tmp_path / "log"), tmp_path / "m"
    process = start(
        "fit", log, "-o", model, "--model=cooccurrence", "--set=top=999", "--cluster", nodes.address
    )
    wait_for(lambda: any(tmp_path.glob(".*/*.pairs")), process)
    nodes.kill_worker()
    nodes.add_worker()
    finish(process)
    np.testing.assert_allclose(
        dense(ms.load(model)), dense(ms.Cooccurrence(top=999).fit(log)), 1e-5
    )

    process = start(
        "recommend", model, "--histories", log, "-o", tmp_path / "out", "--cluster", nodes.address
    )
    wait_for(lambda: any(tmp_path.glob(".*/written/*")), process)
    nodes.kill_worker()
    nodes.add_worker()
    finish(process)
    expected = ms.load(model).recommend_many(log).sort("user", "rank")
    assert_frame_equal(lists_in(tmp_path / "out"), expected)


def test_training_goes_on_from_its_checkpoint_without_a_lost_node(nodes, shop, tmp_path):
    log, model = in_files(shop.orders, tmp_path / "log"), tmp_path / "m"
    settings = "--set=cycles=4", "--set=patience=none", "--set=dimension=16"
    process = start(
        "fit", log, "-o", model, "--model=gru4rec", *settings, "--cluster", nodes.address
    )
    wait_for((tmp_path / "m.checkpoint").exists, process)
    nodes.kill_worker()
    _, notes = finish(process)
    assert "Training on 2 workers" in notes
    assert "goes on from cycle" in notes
    metrics = ms.load(model).record.validation
    assert metrics["ndcg@100"] > metrics["popular ndcg@100"]
    assert {path.name for path in tmp_path.iterdir()} == {"log", "m"}
