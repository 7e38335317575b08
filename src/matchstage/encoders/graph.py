"""The dense part of a network, run by ONNX Runtime."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from matchstage.arrays import Floats

Network: TypeAlias = bytes | Callable[..., Floats]
"""An ONNX graph or, during training, the live module that it will be exported from."""


def run(network: Network, *inputs: np.ndarray) -> Floats:
    if not isinstance(network, bytes):
        return network(*inputs)
    session, names = _session(network)
    return np.asarray(session.run(None, dict(zip(names, inputs, strict=True)))[0])


@lru_cache(maxsize=8)
def _session(graph: bytes) -> tuple[Any, list[str]]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Batches are spread over our own threads. A pool here would spin against them.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return session, [entry.name for entry in session.get_inputs()]
