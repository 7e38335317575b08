"""What every encoder does."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from matchstage.data.histories import Histories
from matchstage.index.base import Queries


class Encoder[Q](Protocol):
    """Turns histories into queries. It is a dataclass whose fields are declared by `saved`."""

    kind: ClassVar[str]
    """Its name in a model file."""

    @property
    def reads_order(self) -> bool: ...

    def encode(self, histories: Histories) -> Q:
        """Returns a query for each history. None of them is empty, and all items are known."""
        ...


@dataclass(frozen=True)
class BlankEncoder:
    """Gives everyone the same empty query, so that an index ranks by its bias alone."""

    kind: ClassVar[str] = "blank"
    reads_order: ClassVar[bool] = False

    def encode(self, histories: Histories) -> Queries:
        return Queries(np.empty((len(histories), 0), np.float32))
