"""Exact search on a torch device, for validation, evaluation and lists in bulk."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from matchstage.index.base import Queries, Top
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.index.kernels.ordering import LAST_ROW, ordered_bits
from matchstage.index.kernels.quadratic import flat_queries, triangle
from matchstage.index.kernels.topk import top_of_keys
from matchstage.models.training.hardware import explaining_out_of_memory, to_device
from matchstage.recommender.channel import Channel
from matchstage.storage.parts import saved

SCORES_AT_ONCE = 2**25
SCORES_IN_LITTLE_MEMORY = 2**20


def searched_on(channel: Channel, device: torch.device | str) -> Channel:
    """Returns the channel with its item vectors, if it has any, searched on this device."""
    if not channel.index.has_vectors:
        return channel
    index = cast(ExactIndex, channel.index)
    return replace(channel, index=DeviceIndex(index.vectors, index.bias, str(device)))


@dataclass(frozen=True, eq=False)
class DeviceIndex(ExactIndex):
    """An exact index on a device. It uses float32, since half precision would reorder lists."""

    device: str = saved(None)

    def search(self, queries: Queries, k: int, where: Filter) -> Top:
        """Copies from the device only once, at the end. Raises InputError if memory runs out."""
        job, keys = f"Searching {len(self):,} items", None
        with explaining_out_of_memory(job, self.device, "Stop other jobs there"):
            with suppress(torch.OutOfMemoryError):
                keys = self.best_keys(queries, k, where, SCORES_AT_ONCE)
            if keys is None:
                keys = self.best_keys(queries, k, where, SCORES_IN_LITTLE_MEMORY)
        return top_of_keys(keys.cpu().numpy())

    def best_keys(self, queries: Queries, k: int, where: Filter, scores_at_once: int) -> Tensor:
        """Returns the sort keys of each query's top k, still on the device."""
        (vectors, bias), matrices = self._tensors, queries.matrices
        flat = self._tensor(
            queries.linear if matrices is None else flat_queries(queries.linear, matrices)
        )
        i, j = map(self._tensor, triangle(0 if matrices is None else vectors.shape[1])[:2])
        best = _keys(flat.new_full((len(flat), k), -np.inf), 0)
        step = max(scores_at_once // max(flat.shape), 1)
        for first in range(0, len(vectors), step):
            items = vectors[first : first + step]
            if matrices is not None:
                items = torch.cat([items, items[:, i] * items[:, j]], 1)
            scores = torch.addmm(bias[first : first + step], flat, items.T)
            if where.allowed is not None:
                scores.masked_fill_(self._tensor(~where.allowed.mask(first, len(items))), -np.inf)
            if (barred := where.barred) is not None:
                inside = (barred.values >= first) & (barred.values < first + len(items))
                cells = barred.owners[inside] * len(items) + barred.values[inside] - first
                scores.view(-1).index_fill_(0, self._tensor(cells), -np.inf)
            best = torch.cat([best, _keys(scores, first)], 1).topk(k).values
        return best

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor]:
        return self._tensor(self.vectors), self._tensor(self.bias)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_device(torch.tensor(array), torch.device(self.device))


def _keys(scores: Tensor, first: int) -> Tensor:
    """Returns the same sort keys as on the CPU, so that ties break by the same rule."""
    rows = torch.arange(first, first + scores.shape[1], device=scores.device)
    keys: Tensor = ordered_bits((scores + 0).view(torch.int32)).long() << 32 | LAST_ROW - rows
    return keys
