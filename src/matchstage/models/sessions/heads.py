"""Heads: the part of a session network that turns hidden states into queries.

A query is a flat vector, and an item's score is its inner product with the item's `features`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from matchstage.arrays import Floats
from matchstage.index.kernels.quadratic import triangle

FACTOR_SCALE = 0.3
"""The factors of A start small, so that its eigenvectors are the session's and not noise."""


class Head(nn.Module):
    """The vector head, or with `dense_width` the fc head. Other heads override its methods."""

    has_item_bias = True

    def __init__(self, state_width: int, dense_width: int | None) -> None:
        super().__init__()
        self.dense = nn.Linear(state_width, dense_width) if dense_width else nn.Identity()

    def query(self, outputs: Tensor) -> Tensor:
        """Turns the dense layer's outputs into queries: (batch, steps, any) -> the same rank."""
        return outputs

    def query_for(self, items: Tensor) -> Tensor:
        """Returns what each of a session's items adds to its query: (batch, length, query)."""
        return items

    def features(self, vectors: Tensor) -> Tensor:
        """Maps item vectors into the queries' space: (items, dimension) -> (items, query)."""
        return vectors

    def constrained(self, rows: Tensor) -> Tensor:
        """Maps the item table's rows to item vectors, before any normalisation."""
        return rows

    def unconstrained(self, vectors: Floats) -> Floats:
        """Inverts `constrained`, to restore the table from a saved index."""
        return vectors


class MatrixHead(Head):
    """The query is q, followed by the n(n+1)/2 distinct entries of a symmetric matrix A.

    A is a sum of `rank` outer products. With no rank, the state itself is A's entries, and q is 0.
    """

    left: Tensor
    right: Tensor
    doubled: Tensor
    entries: Tensor

    def __init__(self, state_width: int, n: int, rank: int | None, half_space: bool) -> None:
        super().__init__(state_width, rank and n * (1 + rank))
        self.n, self.rank, self.half_space = n, rank, half_space
        self.has_item_bias = rank is not None
        i, j, multiplicity = map(torch.from_numpy, triangle(n))
        # Picking entries by a product with a 0/1 matrix differentiates far faster than indexing.
        left, right = torch.eye(n)[:, i], torch.eye(n)[:, j]
        buffers = {"left": left, "right": right, "doubled": right * multiplicity}
        for name, buffer in (buffers | {"entries": i * n + j}).items():
            self.register_buffer(name, buffer.contiguous(), persistent=False)

    def query(self, outputs: Tensor) -> Tensor:
        n, batch = self.n, outputs.size(0)
        if self.rank is None:
            return functional.pad(outputs, (n, 0))
        factors = outputs[:, :, n:].reshape(batch, -1, self.rank, n)
        linear, factors = outputs[:, :, :n], FACTOR_SCALE * factors
        matrices = (factors.transpose(2, 3) @ factors).reshape(-1, n * n)
        entries = matrices.index_select(1, self.entries).reshape(batch, outputs.size(1), -1)
        return torch.cat([linear, entries], 2)

    def query_for(self, items: Tensor) -> Tensor:
        # An item adds c² + c/2 to the score of an item at cosine c. One weight for both terms
        # keeps the session's interests in A, although the linear term could have carried them.
        return torch.cat([items / 2, (items @ self.left) * (items @ self.right)], 2)

    def features(self, vectors: Tensor) -> Tensor:
        """Appends each yᵢyⱼ, doubled off the diagonal, so that an inner product gives yᵀAy."""
        products = (vectors @ self.left) * (vectors @ self.doubled)
        return torch.cat([vectors.to(products.dtype), products], 1)

    def constrained(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[:, :-1], rows[:, -1:].exp()], 1) if self.half_space else rows

    def unconstrained(self, vectors: Floats) -> Floats:
        if not self.half_space:
            return vectors
        return np.column_stack([vectors[:, :-1], np.log(np.maximum(vectors[:, -1], 1e-6))])
