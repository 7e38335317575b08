"""The settings of session models, whatever their backbone. This module imports no torch.

A backbone's model subclasses `SessionModel`, which has the vector head. Its other two heads are
subclasses that put `WithFCHead` or `WithMatrixHead` first, as in gru4rec.py.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.splits import choose_rows
from matchstage.evaluation.cases import Cases
from matchstage.models.base import Model
from matchstage.models.space import Between, Space
from matchstage.models.training.neural import Neural
from matchstage.models.training.settings import Finish, Negatives, Share

if TYPE_CHECKING:
    from matchstage.models.sessions.heads import Head

Size = Annotated[int, Field(ge=1, le=2**31)]
HeadName = Literal["vector", "fc", "matrix"]
DEFAULT_HIDDEN = 128
VALIDATION_CASES = 5_000


class SessionModel(Neural):
    """A network that reads a session in order, and predicts its next item."""

    sequential: ClassVar[bool] = True
    needs: ClassVar[dict[str, tuple[str, Any]]] = {
        "score_penalty": ("loss", "bpr-max"),
        "table_rate": ("table_optimizer", "adagrad"),
    }
    space: ClassVar[Space] = {
        "scale": Between(3.0, 16.0),
        "dropout": Between(0.0, 0.6),
        "item_dropout": Between(0.0, 0.5),
        "table_rate": Between(0.01, 0.3),
        "learning_rate": Between(5e-4, 1e-2),
        "negative_power": Between(0.0, 1.0),
    }

    head: HeadName = "vector"
    """How the hidden state becomes a query: vector, fc or matrix. Each has its own model name."""
    dimension: PositiveInt = 128
    """The size of the item vectors that are searched."""
    hidden: PositiveInt | None = None
    """The size of the hidden state. None is the query's size if the state is the query, and
    otherwise 128."""
    layers: PositiveInt = 1
    """The number of layers in the backbone."""
    input_dimension: PositiveInt | None = None
    """The size of separate input embeddings. None uses the searched item vectors as input."""
    window: Size = 50
    """How many of the latest events a query reads. Longer sessions train in chunks of this size."""
    lags: NonNegativeInt = 8
    """The session's own items are added to the query, with learned weights for this many distances
    back. The last weight covers all earlier items too. 0 leaves the items out."""
    scale: PositiveFloat | None = 7.0
    """The inverse temperature: item vectors get length 1, and queries are multiplied by this. None
    does neither."""
    loss: Literal["cross-entropy", "bpr", "bpr-max"] = "cross-entropy"
    """The training loss. cross-entropy is a sampled softmax with the log-Q correction."""
    score_penalty: NonNegativeFloat = 0.01
    """The weight of BPR-max's penalty on the squared scores of negatives."""
    negatives: Negatives = 1_024
    """The negative items sampled for each step, in addition to the batch's own items."""
    negative_power: Annotated[float, Field(ge=0, le=2)] = 0.5
    """Negatives are sampled in proportion to their popularity to this power."""
    batch_size: Size | None = None
    """The events in a step. None takes a 64th of the log, from 64 to 1,024."""
    dropout: Share = 0.3
    """The dropout rate on the hidden states."""
    item_dropout: Share = 0.1
    """The dropout rate on the session's item embeddings."""
    table_optimizer: Literal["adagrad", "adam"] = "adagrad"
    """The optimizer of the item embeddings. Both move only the rows that a batch touches. adam
    uses learning_rate."""
    table_rate: PositiveFloat = 0.05
    """Adagrad's learning rate for the item embeddings."""
    patience: PositiveInt | None = 1

    def __new__(cls, /, **settings: Any) -> Self:
        """Makes `head=` choose the subclass that has that head."""
        kinds, head = [cls, *cls.__subclasses__()], settings.get("head")
        return super().__new__(next((k for k in kinds if k.own_head() == head), cls))

    @classmethod
    def own_head(cls) -> str:
        return str(cls.model_fields["head"].default)

    @property
    def required_width(self) -> int | None:
        """The size that the hidden state must have, if the head uses it as the query."""
        return self.dimension

    @property
    def state_width(self) -> int:
        """The size of the hidden state."""
        return self.required_width or self.hidden or DEFAULT_HIDDEN

    def build_head(self, width: int) -> Head:
        """Returns a new head for hidden states of this size."""
        from matchstage.models.sessions.heads import Head

        return Head(width, None if self.required_width else self.dimension)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.head != self.own_head():
            raise ValueError(f"its head is {self.own_head()}. Another head is another model")
        if self.required_width and self.hidden not in (None, self.required_width):
            raise ValueError(
                f"this head needs hidden={self.required_width} at dimension={self.dimension}. "
                "Leave hidden unset, or use a head with a dense layer: fc, or matrix with a rank"
            )
        if self.lags and self.input_dimension:
            raise ValueError("lags needs the shared item table. Set lags=0 with input_dimension")
        return self

    def histories(self, log: Interactions) -> Histories:
        return log.histories.items_only().take(np.flatnonzero(log.histories.lengths > 1))

    def hold_out(
        self, histories: Histories, count: int, rng: np.random.Generator
    ) -> tuple[Histories, Cases]:
        held = choose_rows(histories, count, rng)
        cases = Cases.of_sessions(histories.take(np.flatnonzero(held)))
        cases = cases.capped(VALIDATION_CASES // 10, *rng.spawn(1)).sampled(VALIDATION_CASES, rng)
        return histories.take(np.flatnonzero(~held)), cases


class WithFCHead(Model):
    """Gives a session model a dense layer from the hidden state to the query."""

    head: HeadName = "fc"
    finish: Finish = 1.0

    @property
    def required_width(self) -> int | None:
        return None


class WithMatrixHead(Model):
    """Gives a session model queries that are symmetric matrices: item y scores yᵀAy + q·y + b."""

    form: ClassVar[str] = "matrix"

    head: HeadName = "matrix"
    finish: Finish = 1.0
    dimension: PositiveInt = 32
    scale: PositiveFloat | None = 5.0
    table_rate: PositiveFloat = 0.1
    rank: PositiveInt | None = 8
    """A is Σ vvᵀ over this many vectors from the hidden state, plus Σ w·yyᵀ over the session's
    items. None is the paper's head: the state itself is A, with no q and no b."""
    half_space: bool = False
    """Pass an item's last coordinate through exp, so that no item is the opposite of another."""

    @property
    def required_width(self) -> int | None:
        return self.dimension * (self.dimension + 1) // 2 if self.rank is None else None

    def build_head(self, width: int) -> Head:
        from matchstage.models.sessions.heads import MatrixHead

        return MatrixHead(width, self.dimension, self.rank, self.half_space)
