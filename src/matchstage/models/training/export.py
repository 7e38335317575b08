"""A torch module as the network of a torch-free encoder: live while training, then as ONNX."""

import copy
import io
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from matchstage.arrays import Floats
from matchstage.encoders.graph import Network, run
from matchstage.models.training.hardware import Hardware

OPSET = 17


def live(module: nn.Module, hardware: Hardware) -> Network:
    @torch.no_grad()
    def forward(*inputs: np.ndarray) -> Floats:
        return array(module(*map(hardware.tensor, inputs)))

    return forward


def exported(module: nn.Module, *example: Tensor) -> bytes:
    """The module's graph for any batch size, checked against it on the whole example."""
    module, graph = copy.deepcopy(module).cpu().eval(), io.BytesIO()
    example = tuple(part.cpu() for part in example)
    names = [f"input{at}" for at in range(len(example))]
    with warnings.catch_warnings():
        # The newer exporter takes seconds, and needs another package.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(part[:1] for part in example),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=names,
            output_names=["output"],
            dynamic_axes={name: {0: "batch"} for name in [*names, "output"]},
        )
    expected = array(module(*example))
    gap = np.abs(run(graph.getvalue(), *map(array, example)) - expected).max()
    if not gap <= 1e-3 * max(np.abs(expected).max(), 1):
        raise RuntimeError(f"The exported network differs from the trained one by {gap}.")
    return graph.getvalue()


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
