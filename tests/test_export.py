"""The ONNX graphs against the torch modules that they are converted from."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import matchstage as ms
from matchstage.data.histories import Histories
from matchstage.encoders.graph import run
from matchstage.models.training import onnx_graph
from matchstage.models.training.export import exported
from matchstage.models.training.hardware import Hardware

HISTORIES = Histories.of([[1, 2], [3, 4, 5], [2, 9, 1]])
presets = pytest.mark.parametrize("preset", ["default", "paper"])


def assert_same_outputs(model, *batch_shapes):
    torch.manual_seed(0)
    trainer = model.trainer(HISTORIES, 10, Hardware.choose("cpu", "fp32"), np.random.default_rng(0))
    with torch.no_grad():
        for weight in trainer.network.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    encoder = trainer.channel(export=True).encoder
    for shape in batch_shapes:
        inputs = torch.randn(*shape, encoder.table.shape[1])
        expected = trainer.network(inputs).detach()
        np.testing.assert_allclose(run(encoder.network, inputs.numpy()), expected, 1e-4, 1e-4)


@presets
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("head", ["vector", "fc", "matrix"])
def test_a_session_graph_takes_any_batch_size_and_length(head, layers, preset):
    model = ms.GRU4Rec(head=head, layers=layers, preset=preset, dimension=5)
    assert_same_outputs(model, (1, 1), (1, 60), (7, 1), (33, 4))


@presets
@pytest.mark.parametrize(("hidden", "latent"), [(6, 9), (9, 6)])
@pytest.mark.parametrize("model", [ms.MultDAE, ms.MultVAE, ms.RecVAE])
def test_an_autoencoder_graph_takes_any_batch_size(model, hidden, latent, preset):
    assert_same_outputs(model(preset=preset, hidden=hidden, latent=latent), (1,), (33,))


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "named"),
    [(nn.ELU(), "ELU"), (torch.cos, "cos"), (lambda x: x[:, ::2], "indexing by slice")],
)
def test_an_operation_with_no_rule_is_named(function, named):
    with pytest.raises(NotImplementedError, match=f"no ONNX rule for {named}"):
        exported(Applying(function), torch.ones(2, 3))


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setitem(onnx_graph.RULES, nn.Tanh, onnx_graph.RULES[nn.Identity])
    with pytest.raises(RuntimeError, match="differs from the trained one"):
        exported(Applying(nn.Tanh()), torch.ones(2, 3))


def test_another_thread_can_run_its_own_module_during_an_export():
    other, results = nn.Linear(3, 1), []

    def double(x):
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(other, torch.ones(3)).result())
        return x * 2

    exported(Applying(double), torch.ones(2, 3))
    assert torch.equal(results[0], other(torch.ones(3)))
