"""Every index, by name. Being listed here puts one in model files and in the contract tests."""

from matchstage.index.base import Index
from matchstage.index.exact import ExactIndex

INDEXES: dict[str, type[Index]] = {index.kind: index for index in (ExactIndex,)}
