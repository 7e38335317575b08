"""Data-parallel training: the processes that train one network, each on its own users."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed

from matchstage.arrays import Ints


@dataclass(frozen=True)
class ProcessGroup:
    """Collective operations, which every process must call in the same order.

    With a single process they cost nothing.
    """

    size: int = 1
    rank: int = 0

    def each[N: (int, float)](self, number: N) -> list[N]:
        """Returns every process's number, by rank."""
        if self.size == 1:
            return [number]
        numbers = torch.zeros(self.size, dtype=torch.float64)
        numbers[self.rank] = number
        distributed.all_reduce(numbers)
        return [type(number)(one) for one in numbers.tolist()]

    def total[N: (int, float)](self, number: N) -> N:
        """Returns the sum of every process's number."""
        return sum(self.each(number))

    def counts(self, items: Ints, count: int) -> Ints:
        """Returns how often each of `count` items occurs in all the processes' `items`."""
        return self.summed([torch.from_numpy(np.bincount(items, minlength=count))])[0].numpy()

    def summed(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Returns each tensor summed over the processes, in one all-reduce."""
        if self.size == 1 or not tensors:
            return tensors
        distributed.all_reduce(flat := torch.cat([tensor.ravel() for tensor in tensors]))
        parts = flat.split([tensor.numel() for tensor in tensors])  # type: ignore[no-untyped-call]
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def summed_rows[Rows: Tensor | None](self, rows: Rows, values: Tensor) -> tuple[Rows, Tensor]:
        """Sums rows of a table over the processes. Only the named rows are sent, or all if None."""
        if self.size == 1:
            return rows, values
        if rows is None:
            return rows, self.summed([values.float()])[0]
        sizes = self.each(len(rows))
        distinct, inverse = torch.cat(self._gathered(rows, sizes)).unique(return_inverse=True)  # type: ignore[no-untyped-call]
        sums = values.new_zeros(len(distinct), values.shape[1], dtype=torch.float32)
        for at, part in zip(
            inverse.split(sizes), self._gathered(values.float(), sizes), strict=True
        ):
            sums.index_add_(0, at, part)
        return distinct, sums

    def broadcast(self, weights: Iterable[Tensor]) -> None:
        """Copies the first process's weights to all, since processors can round differently."""
        for weight in weights if self.size > 1 else ():
            distributed.broadcast(weight.detach(), 0)

    def _gathered(self, own: Tensor, sizes: list[int]) -> list[Tensor]:
        parts = [own.new_empty(size, *own.shape[1:]) for size in sizes]
        parts[self.rank] = own.contiguous()
        sending = [distributed.broadcast(p, rank, async_op=True) for rank, p in enumerate(parts)]
        for one in filter(None, sending):
            one.wait()
        return parts


SINGLE_PROCESS = ProcessGroup()
