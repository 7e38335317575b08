"""Weights are restored by name, and new items get vectors that make sense."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import matchstage as ms
from matchstage.data.histories import Histories
from matchstage.models import checkpoint
from matchstage.models.folding import carry_over, item_tables
from matchstage.models.registry import MODELS
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.neural import Neural
from tests.logs import log_of
from tests.test_serving import RELEASED

NETWORKS = [path.stem for path in sorted(RELEASED.glob("*.format1")) if path.stem in MODELS]
NETWORKS = [name for name in NETWORKS if issubclass(MODELS[name], Neural)]
HISTORIES = Histories.of([[0, 1], [2, 0, 1], [1]])
LOG = log_of({"s": "abc", "t": "cab", "u": "bcd"})


def released(name):
    """Returns a released file's channel, and an untrained trainer of the same shape."""
    model, hardware = ms.load(RELEASED / f"{name}.format1"), Hardware.choose("cpu", "fp32")
    settings = MODELS[name](**model.record.settings | {"start": "random"})
    trainer = settings.trainer(HISTORIES, len(model.items), hardware, np.random.default_rng(0))
    return model.retriever.channels[0], trainer


@pytest.mark.parametrize("name", NETWORKS)
def test_a_released_network_is_restored_whole_whatever_the_order_of_its_weights(name):
    saved, trainer = released(name)
    for weight in trainer.weights().values():
        weight.detach().fill_(torch.nan)
    trainer.restore(replace(saved, weights=dict(reversed(saved.weights.items()))))
    restored = trainer.channel(export=True)

    np.testing.assert_equal(restored.weights, saved.weights)
    for ours, theirs in zip(item_tables(restored), item_tables(saved), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    ours, theirs = (channel.encoder.encode(HISTORIES) for channel in (restored, saved))
    np.testing.assert_allclose(ours.linear, theirs.linear, atol=1e-4)


def test_a_weight_under_another_name_is_refused():
    saved, trainer = released("recvae")
    renamed = {name.replace("mean.bias", "other"): one for name, one in saved.weights.items()}
    with pytest.raises(ms.InputError, match=r"mean\.bias, other"):
        trainer.restore(replace(saved, weights=renamed))


def test_a_checkpoint_of_another_format_is_not_resumed(tmp_path, monkeypatch):
    model = ms.MultDAE(cycles=1, hidden=4, latent=4)
    model.fit(LOG, checkpoint=tmp_path / "c")
    monkeypatch.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
    with pytest.raises(ms.InputError, match="different checkpoint format"):
        model.fit(LOG, checkpoint=tmp_path / "c", resume=True)


@pytest.mark.parametrize(
    "model", [ms.RecVAE(cycles=1), ms.GRU4Rec(cycles=1), ms.GRU4RecMatrix(preset="paper", cycles=1)]
)
def test_a_new_item_that_occurs_with_nothing_is_an_average_item(model):
    before = model.fit(LOG)
    log = log_of({"s": "abc", "t": "cab", "u": "bcd", "v": "z", "w": "ay"})
    (old,), earlier = before.retriever.channels, before.items.rows(log.items.tolist())
    new, (a, y, z) = carry_over(old, earlier, log), log.items.rows(list("ayz"))

    for table, old_table in zip(item_tables(new)[:2], item_tables(old)[:2], strict=True):
        np.testing.assert_allclose(table[z], old_table.mean(0), atol=1e-6)
        assert np.corrcoef(table[y], table[a])[0, 1] == pytest.approx(1, abs=1e-4)
    assert np.flatnonzero(~new.trained_items).tolist() == [z]
