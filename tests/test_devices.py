"""The code that runs on a GPU, as far as it can be checked without one."""

from contextlib import nullcontext
from unittest.mock import Mock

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
    on_meta = device_index.DeviceIndex(vectors, bias, "meta")
    assert on_meta.best_keys(queries, k, where, device_index.SCORES_AT_ONCE).shape == (5, k)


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


def test_a_fit_that_runs_out_of_device_memory_says_what_to_do(log, monkeypatch):
    monkeypatch.setattr(Hardware, "tensor", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(ms.InputError, match=r"Training recvae on .* out of memory.*--device cpu"):
        ms.RecVAE().fit(log)


def test_search_tries_smaller_blocks_before_it_gives_up(monkeypatch):
    vectors = np.random.default_rng(0).integers(-9, 9, (500, 3)).astype(np.float32)
    request, keys = (Queries(vectors[:4]), 5, Filter()), device_index._keys

    def in_little_memory(scores, first):
        if scores.numel() > 100:
            raise torch.OutOfMemoryError
        return keys(scores, first)

    monkeypatch.setattr(device_index, "_keys", in_little_memory)
    index = device_index.DeviceIndex(vectors, vectors[:, 0].copy(), "cpu")
    with pytest.raises(ms.InputError, match=r"Searching 500 items ran out of memory"):
        index.search(*request)
    monkeypatch.setattr(device_index, "SCORES_IN_LITTLE_MEMORY", 100)
    expected = ExactIndex(index.vectors, index.bias).search(*request)
    np.testing.assert_array_equal(index.search(*request), expected)
