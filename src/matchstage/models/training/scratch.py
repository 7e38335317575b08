"""Large temporaries that live from step to step."""

import math

import torch
from torch import Tensor


class Scratch:
    """Memory fresh from the system is paid for page by page, which can cost more than the work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._spaces: dict[str, Tensor] = {}

    def __call__(self, name: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialised tensor, good until the next call with this name."""
        size, space = math.prod(shape), self._spaces.get(name)
        if space is None or len(space) < size:
            # Untouched pages cost nothing, so there is room for a larger batch.
            space = self._spaces[name] = torch.empty(
                size + size // 4, dtype=dtype, device=self._device
            )
        return space[:size].view(shape)
