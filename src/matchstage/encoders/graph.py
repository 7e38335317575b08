"""The dense part of a network, run by ONNX Runtime."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from matchstage.arrays import Floats

type Network = bytes | Callable[[Floats], Floats]
"""An ONNX graph or, during training, the live module that it will be exported from."""


def run(network: Network, inputs: Floats) -> Floats:
    if not isinstance(network, bytes):
        return network(inputs)
    return np.asarray(_session(network).run(None, {"input": inputs})[0])


@lru_cache(maxsize=8)
def _session(graph: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Batches are spread over our own threads. A pool here would spin against them.
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
