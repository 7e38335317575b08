"""Every index, by name. Being listed here puts one in model files and in the contract tests."""

from typing import Any

from matchstage.index.ann import AnnIndex
from matchstage.index.clustered.index import ClusteredIndex
from matchstage.index.decomposition import DecompositionIndex
from matchstage.index.exact import ExactIndex
from matchstage.index.flatten import FlattenIndex

INDEXES: dict[str, Any] = {
    index.kind: index
    for index in (ExactIndex, AnnIndex, FlattenIndex, DecompositionIndex, ClusteredIndex)
}
