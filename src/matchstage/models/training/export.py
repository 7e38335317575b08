"""A torch module as the network of a torch-free encoder: live while training, then as ONNX."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from matchstage.arrays import Floats
from matchstage.encoders.graph import Network, run
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.onnx_graph import to_onnx


def live(module: nn.Module, hardware: Hardware) -> Network:
    @torch.no_grad()
    def forward(inputs: Floats) -> Floats:
        return array(module(hardware.tensor(inputs)))

    return forward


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


@torch.no_grad()
def load(tensors: Iterable[Tensor], arrays: Iterable[np.ndarray]) -> None:
    for tensor, saved in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.tensor(saved).reshape(tensor.shape))


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
