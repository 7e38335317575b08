"""EASE (Steck, 2019)."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from matchstage.arrays import Floats
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.table import TableIndex
from matchstage.models.base import Fitted, Job
from matchstage.models.space import Between, Space
from matchstage.models.tables.base import Entries, Power, Step, Table


class EASE(Table):
    """A closed-form item-to-item model (Steck, 2019), with the dropout term of Steck (2020)."""

    name: ClassVar[str] = "ease"
    paper: ClassVar[dict[str, object]] = {
        "ridge": 500.0,
        "dropout": 0.0,
        "half_life": None,
        "trend": 0.0,
        "length_damping": 0.0,
    }
    space: ClassVar[Space] = {
        "ridge": Between(1.0, 10_000.0),
        "dropout": Between(0.0, 0.8),
        "length_damping": Between(0.0, 1.0),
    }
    ordered_space: ClassVar[Space] = {"step": Between(0.4, 1.0)}

    ridge: Annotated[float, Field(gt=0, le=1e12)] | None = None
    """Larger values trust rare co-occurrences less. None is twice an item's mean user count."""
    dropout: Annotated[float, Field(ge=0, le=0.99)] = 0.55
    """Adds p / (1 - p) times an item's user count to its ridge."""
    length_damping: Power = 0.35
    """A user's pairs are divided by the history's size to this power."""
    step: Step = 1.0
    """In a history, an event weighs this much of the next. Below 1 suits sessions."""
    solver: Literal["auto", "exact", "sparse"] = "auto"
    """auto is exact up to 10,000 items if memory allows, and else sparse."""
    top: Entries = 300
    """The entries that the sparse solver keeps for each item."""

    def table(self, job: Job, rise: Floats) -> TableIndex:
        from matchstage.models.tables import ease_solver

        weights = self.weights(job.log, job.log.sets, self.length_damping)
        weights /= np.sqrt(np.mean(weights**2, dtype=float))
        return ease_solver.table(self, job.log.sets, weights, rise, job)

    def encoder(self, log: Interactions) -> TriggerEncoder:
        return TriggerEncoder(self.step)

    def settled(self, fitted: Fitted) -> Self:
        table = fitted.channels[0].index
        assert isinstance(table, TableIndex)
        return self if table.is_dense else self.model_copy(update={"solver": "sparse"})
