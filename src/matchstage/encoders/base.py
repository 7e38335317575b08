"""What every encoder does."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from matchstage.data.histories import Histories
from matchstage.index.base import Queries


class Encoder[Q](Protocol):
    """A dataclass whose fields are all that the model file keeps of it."""

    kind: ClassVar[str]

    def encode(self, histories: Histories) -> Q:
        """A query for each history. None of them is empty, and all their items are known."""
        ...


@dataclass(frozen=True)
class BlankEncoder:
    """The same empty query for everyone, which leaves an index its bias alone."""

    kind: ClassVar[str] = "blank"

    def encode(self, histories: Histories) -> Queries:
        return Queries(np.empty((len(histories), 0), np.float32))
