"""How a model was fitted, as stored in its file."""

from dataclasses import dataclass
from typing import Any

from matchstage.data.choices import Choices
from matchstage.data.extent import Extent
from matchstage.index.calibration.choosing import RECALL
from matchstage.recommender.request import Seen
from matchstage.storage.parts import saved


@dataclass(frozen=True)
class Record:
    """A model's name and settings, and what its fit and its updates found."""

    model: str = saved("model")
    settings: dict[str, Any] = saved("settings")
    seed: int = saved("seed")
    choices: Choices = saved("choices", Choices)
    """How the log was read."""
    seen: Seen = saved("seen")
    """The learned rule: whether items of a stored history may be listed again."""
    validation: dict[str, float] = saved("validation", default_factory=dict)
    channels: dict[str, dict[str, Any]] = saved("channels", default_factory=dict)
    """The settings of each channel, if the model chose its own channels."""
    index: str = saved("index", default="auto")
    recall: float = saved("recall", default=RECALL)
    """The index and the recall that were asked for, so that an update can ask again."""
    untrained: int = saved("untrained", default=0)
    """Events that updates have added since the networks last trained."""
    applied: list[str] = saved("applied", default_factory=list)
    """Digests of the untimed logs that updates have added."""
    extent: Extent | None = saved("extent", Extent, default=None)
    """The size and time span of the fitted log, with its updates. Older files lack it."""
