"""What a model says about itself."""

from dataclasses import dataclass, field
from typing import Any, Literal

from matchstage.data.choices import Choices
from matchstage.errors import InputError
from matchstage.index.choosing import RECALL

type Seen = Literal["keep", "drop"]


def drops(seen: Seen | None, learned: Seen) -> bool:
    """Whether a history's own items are left out of its list."""
    if seen not in (None, "keep", "drop"):
        raise InputError(f"seen must be 'keep' or 'drop', not {seen!r}.")
    return (seen or learned) == "drop"


@dataclass(frozen=True)
class Record:
    model: str
    settings: dict[str, Any]
    seed: int
    choices: Choices
    """How the log was read."""
    seen: Seen
    """Whether items of the history may return, unless a call says otherwise."""
    validation: dict[str, float] = field(default_factory=dict)
    channels: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of a model that chose its own channels, the settings of each."""
    index: str = "auto"
    recall: float = RECALL
    """These two as they were asked for, so that an update can ask again."""
    untrained: int = 0
    """Events that updates have added since the networks last trained."""
    applied: list[str] = field(default_factory=list)
    """Digests of the untimed logs that updates have added."""
