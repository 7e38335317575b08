"""Measures how much items resemble each other by their attributes."""

import numpy as np
from scipy import sparse

from matchstage.arrays import Ints
from matchstage.data.attributes import ItemTable, Numbers
from matchstage.data.terms import tfidf


class Resemblance:
    """The cosine of two items' terms, averaged with that of each embedding column. It is 0 to 1."""

    def __init__(self, table: ItemTable) -> None:
        self._terms = tfidf(table)
        self._by_term = self._terms.T.tocsr()
        self._embeddings = []
        for column in table.columns:
            if isinstance(column, Numbers) and column.type == "embedding":
                vectors = np.nan_to_num(column.values)
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
                self._embeddings.append(vectors)
        self.described = np.any(
            [np.diff(self._terms.indptr) > 0, *(one.any(1) for one in self._embeddings)], 0
        )
        """Marks the items that can resemble another."""

    def of(self, items: Ints) -> sparse.csr_array:
        """Returns the resemblance of these items to every item: (len(items), catalogue)."""
        total = self._terms[items] @ self._by_term
        for vectors in self._embeddings:
            total += sparse.csr_array(np.maximum(vectors[items] @ vectors.T, 0))
        return total / np.float32(max(len(self._embeddings) + bool(self._terms.nnz), 1))
