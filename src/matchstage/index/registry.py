"""Every index, by name. Being listed here puts one in model files and in the contract tests."""

from typing import Any

from matchstage.index.approximate.ann import AnnIndex
from matchstage.index.approximate.clustered.index import ClusteredIndex
from matchstage.index.approximate.decomposition import DecompositionIndex
from matchstage.index.approximate.flatten import FlattenIndex
from matchstage.index.exact import ExactIndex

INDEXES: dict[str, Any] = {
    index.kind: index
    for index in (ExactIndex, AnnIndex, FlattenIndex, DecompositionIndex, ClusteredIndex)
}
