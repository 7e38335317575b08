"""Tests on a real Ray cluster. test_cluster.py runs them where Ray cannot reach outside.

Ray's processes are slow to start, so what needs no Ray is in test_shards.py and test_shard_fits.py.
"""

import re
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from polars.testing import assert_frame_equal

import matchstage as ms
from benchmarks.nodes import cluster, is_isolated, killing
from matchstage.cluster import numbering
from matchstage.data.shop import generate_shop
from tests.test_shard_fits import assert_same_channel
from tests.test_shards import in_files, lists_in

assert is_isolated()
# Ray leaves files and processes for the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore")
MANUAL = (Path(__file__).parents[1] / "docs" / "cluster.md").read_text()


def unroutable_packets():
    """Returns how many packets had no route, as any packet beyond loopback has here."""
    with open("/proc/net/snmp") as file:  # noqa: PTH123
        return dict(zip(*(next(file).split() for _ in range(2)), strict=True))["OutNoRoutes"]


def test_auto_trains_on_a_local_cluster_that_sends_nothing_outside(tmp_path, monkeypatch):
    split = ms.splits.by_users(generate_shop(customers=5_000).orders, share=0.4)
    log = in_files(split.train.table(), tmp_path / "log")
    # The command must turn these reports off by itself.
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    # The two threads may share a core, where each would spin while it waits for the other.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    before, listening = unroutable_packets(), set()
    command = [sys.executable, "-m", "matchstage", "fit", log, "-o", tmp_path / "m"]
    command += ["--set=channels=recvae", "--budget=1h", "--cluster=local", "--threads=2"]
    with (tmp_path / "notes").open("w") as file, subprocess.Popen(command, stderr=file) as process:
        while process.poll() is None:
            listening |= {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
            time.sleep(0.2)
    notes = (tmp_path / "notes").read_text()
    assert process.returncode == 0, notes
    assert "Training on 2 workers" in notes
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert unroutable_packets() == before
    models = ms.load(tmp_path / "m"), ms.RecVAE().fit(log, threads=1)
    # The finished models, since the metric at the best cycle moves by over 4% from seed to seed.
    found = [ms.evaluate(model, split.histories, split.targets).metrics for model in models]
    assert found[0]["ndcg@100"].mean == pytest.approx(found[1]["ndcg@100"].mean, rel=0.04)


@pytest.fixture(scope="module")
def nodes():
    """All commands share one connection, since Ray starts new workers for each."""
    with cluster() as nodes, ms.cluster.connect(nodes.address) as workers:
        joined = {nodes.address: nullcontext(workers)}
        with patch("matchstage.cluster.connection.connect", joined.__getitem__):
            yield nodes


@pytest.fixture
def from_manual(nodes, cli, shop, tmp_path, monkeypatch):
    """Runs the manual's line for a command, with more options, and returns its messages."""
    monkeypatch.chdir(tmp_path)
    in_files(shop.orders, tmp_path / "events")
    shop.products.write_csv("products.csv")

    def run(command, *options):
        [line] = re.findall(f"^matchstage ({command} .*)", MANUAL, re.MULTILINE)
        done = cli(*line.replace("ADDRESS", nodes.address).split(), *options)
        assert done.code == 0, done.err
        return done.err

    return run


def test_compare_and_tune_give_one_machines_results(from_manual):
    notes = from_manual("compare") + from_manual("tune")
    for name, result in ms.compare("events", ["ease"]).models.items():
        assert f"{name}: NDCG@20 {result.metrics['ndcg@20'].mean:.4f}" in notes
    tuned = ms.tune("events", "ease", trials=3)
    assert ms.load("tuned.model").record.settings == tuned.record.settings


def test_training_goes_on_from_its_checkpoint_without_a_lost_node(nodes, cli, shop, tmp_path):
    """It comes before any other loss: Ray Train may not count a node that has just joined."""
    log, model = in_files(shop.orders, tmp_path / "log"), tmp_path / "m"
    options = "--model=gru4rec", "--set=cycles=4", "--set=patience=none", "--set=dimension=16"
    with killing(nodes, tmp_path, "m.checkpoint"):
        done = cli("fit", log, "-o", model, *options, "--cluster", nodes.address)
    assert done.code == 0, done.err
    assert "Training on 2 workers" in done.err
    assert "goes on from cycle" in done.err
    metrics = ms.load(model).record.validation
    assert metrics["ndcg@100"] > metrics["popular ndcg@100"]
    # Both hold out the same users.
    alone = ms.GRU4Rec(cycles=1, dimension=16).fit(log).record.validation
    assert metrics["popular ndcg@100"] == pytest.approx(alone["popular ndcg@100"])
    assert {path.name for path in tmp_path.iterdir()} == {"log", "m"}


def test_auto_and_recommend_survive_the_loss_of_a_node(from_manual, nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS", 10_000)
    monkeypatch.setattr(numbering, "SAMPLE_EVENTS_AN_ITEM", 0)
    with killing(nodes, tmp_path, ".*/*.pairs"):
        assert "auto chooses on a sample" in from_manual("fit", "--set=channels=cooccurrence,ease")
    model = ms.load("shop.model")
    for channel, table in zip(model.retriever.channels, (ms.Cooccurrence, ms.EASE), strict=True):
        alone = table(**model.record.channels[table.name]).fit("events", catalog="products.csv")
        assert_same_channel(channel, alone.retriever.channels[0])

    with killing(nodes, tmp_path, ".*/written/*"):
        from_manual("recommend")
    expected = model.recommend_many("events", k=100).sort("user", "rank")
    assert_frame_equal(lists_in("lists"), expected)
