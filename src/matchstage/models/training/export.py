"""A torch module as the network of a torch-free encoder: live while training, then as ONNX."""

import copy
import io
import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from matchstage.arrays import Floats
from matchstage.encoders.graph import Network, run
from matchstage.models.training.hardware import Hardware

OPSET = 17


def live(module: nn.Module, hardware: Hardware) -> Network:
    @torch.no_grad()
    def forward(inputs: Floats) -> Floats:
        return array(module(hardware.tensor(inputs)))

    return forward


def exported(module: nn.Module, example: Tensor, free_axes: int = 1) -> bytes:
    """The module's graph for any size of its first axes, checked on sizes it was not traced at."""
    module, example, graph = copy.deepcopy(module).cpu().eval(), example.cpu(), io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter takes seconds, and fixes a GRU's length to the example's.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            (example[(slice(2),) * free_axes],),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": list(range(free_axes)), "output": [0]},
        )
    for sample in (example, example[(slice(1),) * free_axes]):
        expected = array(module(sample))
        gap = np.abs(run(graph.getvalue(), array(sample)) - expected).max()
        if not gap <= 1e-3 * max(np.abs(expected).max(), 1):
            raise RuntimeError(f"The exported network differs from the trained one by {gap}.")
    return graph.getvalue()


@torch.no_grad()
def load(tensors: Iterable[Tensor], arrays: Iterable[np.ndarray]) -> None:
    for tensor, saved in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.tensor(saved).reshape(tensor.shape))


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
