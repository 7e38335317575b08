"""Copies tensors to and from arrays, matching them by name."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from matchstage.errors import InputError

type Named = Mapping[str, Tensor]


def array(tensor: Tensor) -> np.ndarray:
    """Returns a tensor's values. On a CPU the two share memory."""
    return tensor.detach().cpu().numpy()


def arrays(tensors: Named) -> dict[str, np.ndarray]:
    """Returns tensors in the form that a file stores, where a scalar has one axis."""
    return {name: np.atleast_1d(array(tensor)) for name, tensor in tensors.items()}


def prefixed(**groups: Named) -> Named:
    """Merges groups of tensors, under names of the form group.name."""
    return {f"{key}.{name}": one for key, group in groups.items() for name, one in group.items()}


@torch.no_grad()
def load(tensors: Named, saved: Mapping[str, Tensor | np.ndarray]) -> None:
    """Overwrites each tensor with the values saved under its name.

    Raises InputError unless both sides have the same names.
    """
    if unmatched := ", ".join(sorted(tensors.keys() ^ saved.keys())):
        raise InputError(f"The saved weights do not match the network in {unmatched}. Fit again.")
    for name, tensor in tensors.items():
        values = saved[name]
        # Torch cannot share the memory of a read-only array, so an array is copied first.
        source = values if isinstance(values, Tensor) else torch.tensor(values)
        tensor.copy_(source.reshape(tensor.shape))
