"""Large temporary tensors that are reused from step to step."""

import math

import torch
from torch import Tensor


class Scratch:
    """Named buffers. New memory causes a fault on every page, which can cost more than the work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._buffers: dict[str, Tensor] = {}

    def __call__(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Returns an uninitialised tensor, which is valid until the next call with this name."""
        size, buffer = math.prod(shape), self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            # Untouched pages cost nothing, so there is room for a larger batch.
            buffer = self._buffers[name] = torch.empty(
                size + size // 4, dtype=dtype, device=self._device
            )
        return buffer[:size].view(shape)
