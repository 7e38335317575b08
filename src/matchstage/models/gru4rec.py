"""GRU4Rec (Hidasi et al., 2016 and 2018), with the heads of the matrix embedding paper."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from matchstage.data.histories import Histories
from matchstage.models.sessions.settings import SessionModel, WithFCHead, WithMatrixHead

if TYPE_CHECKING:
    from matchstage.models.training.hardware import Hardware
    from matchstage.models.training.trainer import Trainer

AS_PUBLISHED: dict[str, Any] = {
    "input_dimension": 32,
    "lags": 0,
    "scale": None,
    "start": "random",
    "loss": "bpr",
    "negatives": 0,
    "batch_size": 256,
    # The paper's batch is one step each of 256 sessions. Short chunks keep many sessions in ours.
    "window": 16,
    "dropout": 0.2,
    "item_dropout": 0.0,
    "table_optimizer": "adam",
    "learning_rate": 2e-3,
    "cycles": 10,
    "patience": None,
    "finish": 0.0,
}


class GRU4Rec(SessionModel):
    """A GRU that reads a session in order and predicts the next item.

    `GRU4Rec(dimension=64).fit(log)` returns a Recommender. Settings are keyword arguments, which
    `matchstage settings gru4rec` explains, and a bad one raises InputError. The GRU's state is the
    query, unless `head` is "fc" or "matrix". Fitting needs PyTorch.
    """

    name: ClassVar[str] = "gru4rec"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {"dimension": 64}

    def trainer(
        self, histories: Histories, items: int, hardware: Hardware, rng: np.random.Generator
    ) -> Trainer:
        from matchstage.models.sessions.backbones import GRUBackbone
        from matchstage.models.sessions.trainer import SessionTrainer

        return SessionTrainer(self, histories, items, hardware, rng, GRUBackbone)


class GRU4RecFC(WithFCHead, GRU4Rec):
    """GRU4Rec with a dense layer from the hidden state to the query.

    `hidden` can then differ from `dimension`. It is used like GRU4Rec, and
    `matchstage settings gru4rec-fc` explains its settings.
    """

    name: ClassVar[str] = "gru4rec-fc"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {"dimension": 55, "hidden": 10}


class GRU4RecMatrix(WithMatrixHead, GRU4Rec):
    """GRU4Rec whose query is a symmetric matrix A: item y scores yᵀAy + q·y + b.

    Small item vectors can then serve several interests at once. It is used like GRU4Rec, and
    `matchstage settings gru4rec-matrix` explains its settings.
    """

    name: ClassVar[str] = "gru4rec-matrix"
    paper: ClassVar[dict[str, Any]] = AS_PUBLISHED | {
        "rank": None,
        "half_space": True,
        "dropout": 0.5,
    }
