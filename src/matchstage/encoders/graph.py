"""What the neural encoders share: item embeddings, and an ONNX graph that reads them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from matchstage.arrays import Floats
from matchstage.data.histories import Histories
from matchstage.index.base import Queries
from matchstage.storage.parts import saved

type Network = bytes | Callable[[Floats], Floats]
"""An ONNX graph or, during training, a function that runs the torch module."""


@dataclass(frozen=True, eq=False)
class NetworkEncoder(ABC):
    """An encoder that looks a history's items up in `table`, and passes them to `network`."""

    kind: ClassVar[str]
    reads_order: ClassVar[bool]

    table: Floats = saved("table")
    """The input embeddings: (items, width)."""
    network: Network = saved("network")

    @abstractmethod
    def encode(self, histories: Histories) -> Queries:
        """Returns a query for each history."""


def run(network: Network, inputs: Floats) -> Floats:
    """Returns the network's output for a batch of inputs."""
    if not isinstance(network, bytes):
        return network(inputs)
    return np.asarray(_session(network).run(None, {"input": inputs})[0])


@lru_cache(maxsize=8)
def _session(graph: bytes) -> Any:
    # Without this, the import alone stores a device id and starts to send reports to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Batches are already spread over our own threads, which a pool here would compete with.
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
