"""The code that runs on a GPU, as far as it can be checked without one."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage.index.base import Queries
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Allowed, Filter
from matchstage.models.training import device_index
from matchstage.models.training.hardware import Hardware
from matchstage.ragged import Ragged
from tests.test_serving import RELEASED

META = torch.device("meta")


@given(st.integers(0, 2**32), st.booleans(), st.integers(1, 40))
def test_search_on_a_device_equals_the_cpus_even_in_ties(monkeypatch, seed, matrix, k):
    monkeypatch.setattr(device_index, "SCORES_AT_ONCE", 100)
    rng = np.random.default_rng(seed)
    vectors, bias, linear, matrices = (
        rng.integers(-2, 3, shape).astype(np.float32) for shape in [(40, 3), 40, (5, 3), (5, 3, 3)]
    )
    queries = Queries(linear, matrices if matrix else None)
    allowed = Allowed.of(40, None, rng.integers(40, size=seed % 9))
    where = Filter(allowed, Ragged.of_table(rng.integers(-5, 40, (5, 6))))
    found = device_index.DeviceIndex(vectors, bias, "cpu").search(queries, k, where)
    np.testing.assert_array_equal(found, ExactIndex(vectors, bias).search(queries, k, where))
    assert device_index.DeviceIndex(vectors, bias, "meta").best_keys(queries, k, where).shape == (
        5,
        k,
    )


@pytest.mark.parametrize(
    "model",
    [
        ms.RecVAE(),
        ms.RecVAE(preset="paper", full_softmax_items=10),
        ms.GRU4Rec(),
        ms.GRU4RecMatrix(loss="bpr-max", table_optimizer="adam"),
    ],
    ids=lambda model: model.name,
)
def test_a_step_reads_nothing_back_and_mixes_no_devices(model, log, monkeypatch):
    """A meta tensor has no values, so reading one fails."""
    monkeypatch.setattr(Hardware, "autocast", lambda _: nullcontext())
    monkeypatch.setattr("matchstage.models.training.optimizers.adam", lambda *_, **__: None)
    histories, hardware = model.histories(log), Hardware(META, torch.float32)
    trainer = model.trainer(histories, len(log.items), hardware, np.random.default_rng(0))
    steps = trainer.cycle(histories)
    assert [steps[at](1.0).device for at in (0, -1)] == [META, META]


def test_a_model_on_a_device_gives_the_same_lists_and_saves_without_its_device(tmp_path, cli):
    model = ms.load(RELEASED / "gru4rec-matrix.format1")
    moved, history = ms.on_device(model, "cpu:0"), model.items.tolist()[:3]
    assert isinstance(moved.retriever.channels[0].index, device_index.DeviceIndex)
    moved.save(tmp_path / "m")
    for one in (moved, ms.load(tmp_path / "m")):
        assert one.recommend(history).items == model.recommend(history).items
    assert "--device cpu" in cli("recommend", tmp_path / "m", "--all", "--device", "gpu9").err
