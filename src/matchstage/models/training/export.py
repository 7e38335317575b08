"""Makes a torch module callable by an encoder: directly while it trains, and then as ONNX."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from matchstage.encoders.graph import Network, run
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.onnx_graph import to_onnx
from matchstage.models.training.weights import array


def live(module: nn.Module, hardware: Hardware) -> Network:
    """Returns a function of arrays that runs the module with its current weights."""
    return torch.no_grad()(lambda inputs: array(module(hardware.tensor(inputs))))


@torch.no_grad()
def exported(module: nn.Module, example: Tensor, free_axes: int = 1) -> bytes:
    """Returns the module as ONNX, checked against the module itself at two sizes of input."""
    module, example = copy.deepcopy(module).cpu().eval(), example.cpu()
    graph = to_onnx(module, example, free_axes)
    for sample in (example, example[(slice(1),) * free_axes]):
        expected = array(module(sample))
        gap = np.abs(run(graph, array(sample)) - expected).max()
        if not gap <= 1e-3 * max(np.abs(expected).max(), 1):
            raise RuntimeError(f"The exported network differs from the trained one by {gap}.")
    return graph
