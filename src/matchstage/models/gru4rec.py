"""GRU4Rec (Hidasi et al., 2016 and 2018), with the heads of the matrix embedding paper."""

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
from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases
from matchstage.models.space import Between, Space
from matchstage.models.training.neural import Finish, Negatives, Neural, Share

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.loop import Trainer

Size = Annotated[int, Field(ge=1, le=2**31)]
DEFAULT_HIDDEN = 128
VALIDATION_CASES = 5_000
AS_PUBLISHED: dict[str, Any] = {
    "input_dimension": 32,
    "lags": 0,
    "scale": None,
    "start": "random",
    "loss": "bpr",
    "negatives": 0,
    "batch_size": 256,
    # The paper's batch is one step each of 256 sessions. Short pieces keep many sessions in ours.
    "window": 16,
    "dropout": 0.2,
    "item_dropout": 0.0,
    "table_optimizer": "adam",
    "learning_rate": 2e-3,
    "cycles": 10,
    "patience": None,
    "finish": 0.0,
}


class GRU4Rec(Neural):
    """A GRU over the session, whose state is the query."""

    name: ClassVar[str] = "gru4rec"
    sequential: ClassVar[bool] = True
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {"dimension": 64}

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

    head: Literal["vector"] = "vector"
    """How the state becomes a query: vector, fc or matrix. Each has its own model name."""
    dimension: PositiveInt = 128
    """Of the item vectors that are searched."""
    hidden: PositiveInt | None = None
    """The GRU's width. None is the query's width where the state is the query, and else 128."""
    layers: PositiveInt = 1
    """The GRU's depth."""
    input_dimension: PositiveInt | None = None
    """Of a separate table for the GRU's input. None shares the searched one."""
    window: Size = 50
    """The latest events that a query reads. Longer sessions train in pieces of this length."""
    lags: NonNegativeInt = 8
    """The session's own items join the query, at weights that the GRU sets for each of this many
    distances back. The last stands for all earlier ones too. 0 leaves them out."""
    scale: PositiveFloat | None = 7.0
    """Items have length 1, and queries are multiplied by this. None leaves both as they are."""
    loss: Literal["cross-entropy", "bpr", "bpr-max"] = "cross-entropy"
    """Cross-entropy takes the log-Q correction."""
    score_penalty: NonNegativeFloat = 0.01
    """BPR-max's penalty on the squared scores of negatives."""
    negatives: Negatives = 1_024
    """Drawn for each step, beside the batch's own items."""
    negative_power: Annotated[float, Field(ge=0, le=2)] = 0.5
    """Negatives are drawn by popularity to this power."""
    batch_size: Size | None = None
    """Events a step. None takes a 64th of them, from 64 to 1,024."""
    dropout: Share = 0.3
    """Of the GRU's states."""
    item_dropout: Share = 0.1
    """Of the session's item vectors."""
    table_optimizer: Literal["adagrad", "adam"] = "adagrad"
    """Both move only the rows that a batch touches. adam goes at learning_rate."""
    table_rate: PositiveFloat = 0.05
    """Adagrad's rate."""
    patience: PositiveInt | None = 1

    def __new__(cls, /, **settings: Any) -> GRU4Rec:
        heads: dict[str, type[GRU4Rec]] = {"fc": GRU4RecFC, "matrix": GRU4RecMatrix}
        if str(settings.get("head", "vector")) not in ("vector", *heads):
            raise InputError(f"head is vector, fc or matrix, not {settings['head']!r}.")
        return super().__new__(heads.get(str(settings.get("head")), cls) if cls is GRU4Rec else cls)

    @property
    def state_width(self) -> int | None:
        """What the GRU's width must be, where its state is the query."""
        return self.dimension

    @property
    def gru_width(self) -> int:
        return self.state_width or self.hidden or DEFAULT_HIDDEN

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.state_width and self.hidden not in (None, self.state_width):
            raise ValueError(
                f"this head needs hidden={self.state_width} at dimension={self.dimension}. "
                "Leave hidden unset, or put a dense layer after the GRU: gru4rec-fc, or a rank"
            )
        if self.lags and self.input_dimension:
            raise ValueError("lags needs the shared item table. Set lags=0 with input_dimension")
        return self

    def histories(self, log: Interactions) -> Histories:
        return log.histories.untimed().take(np.flatnonzero(log.histories.lengths > 1))

    def hold_out(
        self, histories: Histories, count: int, rng: np.random.Generator
    ) -> tuple[Histories, Cases]:
        held = choose_rows(histories, count, rng)
        cases = Cases.of_sessions(histories.take(np.flatnonzero(held)))
        cases = cases.capped(VALIDATION_CASES // 10, *rng.spawn(1)).sampled(VALIDATION_CASES, rng)
        return histories.take(np.flatnonzero(~held)), cases

    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        from matchstage.models.sessions.trainer import SessionTrainer

        return SessionTrainer(self, histories, items, hardware, rng)


class GRU4RecFC(GRU4Rec):
    """GRU4Rec with a dense layer from the state to the query."""

    name: ClassVar[str] = "gru4rec-fc"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {"dimension": 55, "hidden": 10}

    head: Literal["fc"] = "fc"  # type: ignore[assignment]
    finish: Finish = 1.0

    @property
    def state_width(self) -> int | None:
        return None


class GRU4RecMatrix(GRU4Rec):
    """GRU4Rec whose query is a symmetric matrix A: item y scores yᵀAy + q·y + b."""

    name: ClassVar[str] = "gru4rec-matrix"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "rank": None,
        "half_space": True,
        "dropout": 0.5,
    }

    form: ClassVar[str] = "matrix"

    head: Literal["matrix"] = "matrix"  # type: ignore[assignment]
    finish: Finish = 1.0
    dimension: PositiveInt = 32
    scale: PositiveFloat | None = 5.0
    table_rate: PositiveFloat = 0.1
    rank: PositiveInt | None = 8
    """A is Σ vvᵀ over this many vectors from the state, plus Σ w·yyᵀ over the session's items.
    None is the paper's head: the state itself is A, with no q and no b."""
    half_space: bool = False
    """An item's last coordinate goes through exp, so that no item is the opposite of another."""

    @property
    def state_width(self) -> int | None:
        return self.dimension * (self.dimension + 1) // 2 if self.rank is None else None
