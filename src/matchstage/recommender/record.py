"""What a model says about itself."""

from dataclasses import dataclass
from typing import Any, Literal

from matchstage.data.choices import Choices
from matchstage.errors import InputError
from matchstage.index.calibration.choosing import RECALL
from matchstage.storage.parts import saved

type Seen = Literal["keep", "drop"]


def drops(seen: Seen | None, learned: Seen) -> bool:
    """Whether a history's own items are left out of its list."""
    if seen not in (None, "keep", "drop"):
        raise InputError(f"seen must be 'keep' or 'drop', not {seen!r}.")
    return (seen or learned) == "drop"


@dataclass(frozen=True)
class Record:
    model: str = saved("model")
    settings: dict[str, Any] = saved("settings")
    seed: int = saved("seed")
    choices: Choices = saved("choices", Choices)
    """How the log was read."""
    seen: Seen = saved("seen")
    """Whether items of the history may return, unless a call says otherwise."""
    validation: dict[str, float] = saved("validation", default_factory=dict)
    channels: dict[str, dict[str, Any]] = saved("channels", default_factory=dict)
    """Of a model that chose its own channels, the settings of each."""
    index: str = saved("index", default="auto")
    recall: float = saved("recall", default=RECALL)
    """These two as they were asked for, so that an update can ask again."""
    untrained: int = saved("untrained", default=0)
    """Events that updates have added since the networks last trained."""
    applied: list[str] = saved("applied", default_factory=list)
    """Digests of the untimed logs that updates have added."""
