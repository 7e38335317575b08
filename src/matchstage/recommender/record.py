"""What a model says about itself."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from matchstage.data.choices import Choices

Seen: TypeAlias = Literal["keep", "drop"]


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
