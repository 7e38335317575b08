"""EASE, a linear item-to-item model with a closed-form solution (Steck, 2019)."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, cast

from pydantic import Field

from matchstage.arrays import Floats, mean_of_positive
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.table import TableIndex
from matchstage.models.base import Fitted, Job
from matchstage.models.budget import Deadline
from matchstage.models.space import Between, Space
from matchstage.models.tables import neighbours
from matchstage.models.tables.base import Entries, Power, Step, Table

if TYPE_CHECKING:
    from matchstage.models.tables.gram import Matrix

NEIGHBOUR_POWER = 0.25
"""This favours popular neighbours more than cosine does, since more histories hold them."""
RIDGE_BY_COUNT = 2.0
"""The default ridge, in multiples of an item's mean user count."""


class EASE(Table):
    """A closed-form item-to-item model (Steck, 2019), with the dropout term of Steck (2020).

    It learns to predict each item from the user's other items, by ridge regression. It fits in
    seconds, and needs no torch. `ms.EASE(ridge=500).fit(log)` returns a `Recommender`.

    Settings, all optional and by keyword: `ridge` and `dropout` regularise. `length_damping` weighs
    long histories down. `step` favours a history's latest events. `half_life` and `trend` favour
    recent events and rising items. `solver` and `top` trade accuracy for memory. `preset="paper"`
    starts from the published settings. A bad setting raises InputError.
    """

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
    """A dropout rate p adds p / (1 - p) times an item's user count to its ridge."""
    length_damping: Power = 0.35
    """A user's pairs are divided by the history's size to this power."""
    step: Step = 1.0
    """The weight of an event in a history, relative to the next one. Below 1 suits sessions."""
    solver: Literal["auto", "exact", "sparse"] = "auto"
    """auto is exact up to 10,000 items if memory allows, and else sparse."""
    top: Entries = 300
    """The number of weights that the sparse solver keeps for each item."""

    def counting(self, log: Interactions) -> neighbours.Counting:
        """Returns the entries of X, and how the sparse solver finds an item's neighbours."""
        weights = self.event_weights(log, log.sets, self.length_damping)
        return neighbours.Counting(log.sets, weights, len(log.items), NEIGHBOUR_POWER, 0)

    def table(self, job: Job, trend_factors: Floats) -> TableIndex:
        # Imported here because SciPy is slow to import, and only fitting needs it.
        from matchstage.models.tables.gram import MatrixInMemory

        return self.solved(MatrixInMemory(self.counting(job.log)), trend_factors, job.deadline)

    def solved(self, matrix: Matrix, trend_factors: Floats, deadline: Deadline) -> TableIndex:
        """Returns the table for the weighted user × item `matrix`."""
        from matchstage.models.tables import ease_solver

        counts = matrix.counts
        ridge = RIDGE_BY_COUNT * mean_of_positive(counts)
        if self.ridge:
            # The setting is in users of average weight.
            ridge = self.ridge * float(counts.sum()) / matrix.entries
        penalties = ridge + self.dropout / (1 - self.dropout) * counts
        return ease_solver.table(matrix, penalties, trend_factors, self.solver, self.top, deadline)

    def encoder(self, log: Interactions) -> TriggerEncoder:
        return TriggerEncoder(self.step)

    def settled(self, job: Job, fitted: Fitted) -> Self:
        exact = cast(TableIndex, fitted.channels[0].index).is_dense
        return self if exact else self.model_copy(update={"solver": "sparse"})
