"""Adam for dense weights, and optimizers that update an item table from some of its rows.

Every step multiplies its learning rate by `rate_scale`, so that one schedule drives them all.
`state` returns what an optimizer remembers between steps.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

from matchstage.models.training.scratch import Scratch
from matchstage.models.training.weights import Named, prefixed


@torch.no_grad()
def _adam(
    weights: list[Tensor],
    gradients: Sequence[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    rate: float,
    weight_decay: float,
) -> None:
    """Calls torch's fused kernel. Its Optimizer class would add a second of imports to each fit."""
    adam(
        weights, [gradient.contiguous() for gradient in gradients], means, squares, [], steps,
        fused=True, amsgrad=False, maximize=False, beta1=0.9, beta2=0.999, eps=1e-8,
        lr=rate, weight_decay=weight_decay,
    )  # fmt: skip


class Adam:
    """Adam, with the gradients passed in the order of `weights`."""

    def __init__(self, weights: Named, rate: float, weight_decay: float = 0.0) -> None:
        self.weights, self._rate, self._weight_decay = list(weights.values()), rate, weight_decay
        self._means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._steps = {name: weight.new_zeros(()) for name, weight in weights.items()}

    def state(self) -> Named:
        return prefixed(means=self._means, squares=self._squares, steps=self._steps)

    @property
    def has_stepped(self) -> bool:
        return any(self._steps.values())

    def step(self, gradients: Sequence[Tensor], rate_scale: float) -> None:
        state = [*self._means.values()], [*self._squares.values()], [*self._steps.values()]
        _adam(self.weights, gradients, *state, self._rate * rate_scale, self._weight_decay)


class TableOptimizer(Protocol):
    """An optimizer for one item table."""

    def state(self) -> Named: ...

    def step(self, rows: Tensor | None, gradient: Tensor, rate_scale: float) -> None:
        """Applies the gradient of the distinct `rows`, or of all rows. It may be overwritten."""


class TableAdam:
    """Adam exactly as on a dense layer: momentum moves the untouched rows too."""

    def __init__(self, table: Tensor, rate: float, weight_decay: float) -> None:
        self._adam = Adam({"table": table}, rate, weight_decay)
        self._gradient = torch.zeros_like(table)

    def state(self) -> Named:
        return self._adam.state()

    def step(self, rows: Tensor | None, gradient: Tensor, rate_scale: float) -> None:
        if rows is None:
            self._adam.step([self._gradient.copy_(gradient)], rate_scale)
            return
        self._adam.step([self._gradient.index_copy_(0, rows, gradient.float())], rate_scale)
        self._gradient.index_fill_(0, rows, 0)


class RowAdam:
    """Lazy Adam: only the touched rows move, and only their moments decay."""

    def __init__(self, table: Tensor, rate: float) -> None:
        self._table, self._rate, self._steps = table, rate, table.new_zeros(())
        self._means, self._squares = torch.zeros_like(table), torch.zeros_like(table)

    def state(self) -> Named:
        return {"means": self._means, "squares": self._squares, "steps": self._steps}

    def step(self, rows: Tensor | None, gradient: Tensor, rate_scale: float) -> None:
        assert rows is not None
        wholes = self._table, self._means, self._squares
        table, means, squares = parts = [whole.index_select(0, rows) for whole in wholes]
        _adam([table], [gradient], [means], [squares], [self._steps], self._rate * rate_scale, 0)
        for whole, part in zip(wholes, parts, strict=True):
            whole.index_copy_(0, rows, part)


class RowAdagrad:
    """Row-wise Adagrad: it keeps one accumulator per row, and only the touched rows move."""

    def __init__(self, table: Tensor, rate: float) -> None:
        self._table, self._rate = table, rate
        self._squares, self._scratch = table.new_zeros(len(table)), Scratch(table.device)

    def state(self) -> Named:
        return {"squares": self._squares}

    def step(self, rows: Tensor | None, gradient: Tensor, rate_scale: float) -> None:
        if gradient.dtype != torch.float32:
            gradient = self._scratch("gradient", *gradient.shape).copy_(gradient)
        squares = torch.linalg.vector_norm(gradient, dim=1).square_().div_(gradient.shape[1])
        if rows is None:
            squares = self._squares.add_(squares)
        else:
            self._squares.index_copy_(0, rows, squares.add_(self._squares.index_select(0, rows)))
        scale = (-self._rate * rate_scale / (squares.sqrt() + 1e-12))[:, None]
        if rows is None:
            self._table.addcmul_(gradient, scale)
        else:
            self._table.index_add_(0, rows, gradient.mul_(scale))
