"""The encoder of `content`, and the embedder that makes its items' vectors from attributes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from matchstage.arrays import Floats
from matchstage.data.attributes import ItemTable, Numbers
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.bag import weighted_row_sums
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.base import Queries
from matchstage.storage.parts import saved

if TYPE_CHECKING:
    from matchstage.data.terms import Terms

SCALE = 9.0
"""A cosine times this is a logit."""
RANDOM_VECTORS = 4_096
ITEMS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False, kw_only=True)
class ContentEncoder(TriggerEncoder):
    """Weighs a history's items as the tables do, and takes the direction of their vectors' sum."""

    kind: ClassVar[str] = "content"

    table: Floats = saved("table")
    """Each item's unit vector, or zeros if it has no attributes."""
    scale: float = saved("scale", default=SCALE)

    def encode(self, histories: Histories) -> Queries:  # type: ignore[override]
        sums = weighted_row_sums(self.table, *super().encode(histories).rows)
        return Queries(unit_vectors(sums)[0] * np.float32(self.scale))


@dataclass(frozen=True, eq=False)
class Embedder:
    """Makes an item's vector as the weighted sum of its terms' vectors, and its own embeddings'.

    A term that training never saw has a random vector, so items that share it are still close.
    """

    terms: Vocabulary = saved("terms", Vocabulary)
    vectors: Floats = saved("vectors")
    """(terms, n), in float16."""
    weights: Floats = saved("weights")
    group_weights: dict[str, float] = saved("group_weights")
    """The weight of an unseen term in each group."""
    embeddings: list[str] = saved("embeddings")
    means: list[Floats] = saved("means")
    projections: list[Floats] = saved("projections")
    """For each embedding column: its mean, and the (width, n) matrix that maps it."""

    def embed(self, table: ItemTable, terms: Terms | None = None) -> tuple[Floats, Floats]:
        """Returns each item's unit vector, and a bias that puts those with no attributes last.

        `terms` are the table's, if at hand. An embedding column that training never saw is skipped.
        """
        from matchstage.data.terms import terms_of, unit_rows

        terms, width = terms or terms_of(table), self.vectors.shape[1]
        own, numbers = Vocabulary.number(terms.names)
        rows = self.terms.rows(terms.names)
        unseen = np.array([self.group_weights.get(name, 1.0) for name in terms.group_names])
        weights = np.where(rows < 0, unseen[terms.groups], np.append(self.weights, 0)[rows])
        rows = np.where(rows < 0, len(self.terms) + own.keys[numbers] % RANDOM_VECTORS, rows)
        random = random_vectors(RANDOM_VECTORS, width, np.random.default_rng(0))
        known = np.concatenate([self.vectors, random], dtype=np.float32)
        features = unit_rows(terms.of_items, weights)
        vectors = weighted_row_sums(known, features.indptr, rows[features.indices], features.data)
        learned = [
            (name, len(mean)) for name, mean in zip(self.embeddings, self.means, strict=True)
        ]
        columns = [c for c in embedding_columns(table) if (c.name, c.values.shape[1]) in learned]
        for first in range(0, len(vectors), ITEMS_AT_ONCE):
            part = slice(first, first + ITEMS_AT_ONCE)
            for column in columns:
                at = self.embeddings.index(column.name)
                vectors[part] += centred(column.values[part], self.means[at]) @ self.projections[at]
            vectors[part] = unit_vectors(vectors[part])[0]
        return vectors, np.where(vectors.any(1), 0, -SCALE).astype(np.float32)


def embedding_columns(table: ItemTable) -> list[Numbers]:
    return [one for one in table.columns if isinstance(one, Numbers) and one.type == "embedding"]


def centred(embeddings: Floats, mean: Floats) -> Floats:
    """Returns each one's direction from the mean, or zeros where an item has none."""
    return unit_vectors(np.nan_to_num(embeddings - mean))[0]


def unit_vectors(vectors: Floats) -> tuple[Floats, Floats]:
    """Returns the rows at unit length, and their lengths as a column."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + np.float32(1e-12)
    return vectors / lengths, lengths


def random_vectors(count: int, width: int, rng: np.random.Generator) -> Any:
    """Returns vectors of about unit length, whose sums keep the cosines of the terms' weights."""
    return rng.standard_normal((count, width), np.float32) * np.float32(width**-0.5)
