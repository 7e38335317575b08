"""The settings of `auto`."""

from typing import Any, ClassVar, Literal, Self

from pydantic import PrivateAttr, field_validator

from matchstage.errors import InputError
from matchstage.evaluation.holdout import Kind
from matchstage.models.auto.members import Wanted
from matchstage.models.auto.search import Refit, search
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.lookup import model_named
from matchstage.models.training.neural import Neural


class Auto(Model):
    """Fits the models that suit the log, and blends those that add something on validation data.

    Pass settings by name, as in `Auto(networks=False)`, and then call `fit`.
    """

    name: ClassVar[str] = "auto"

    split: Literal["auto"] | Kind = "auto"
    """What to predict well: held-out users (users), the next period (time), each next event of
    sessions (sessions), or each user's last event (last). auto chooses from the log."""
    networks: bool = True
    """If false, no network is tried, and a fit takes seconds."""
    channels: tuple[str, ...] | None = None
    """The models to blend, by name, such as ease,gru4rec-matrix. All of them are kept. None lets
    auto choose."""
    _tuned: dict[str, Model] = PrivateAttr(default_factory=dict)

    @field_validator("channels", mode="before")
    @classmethod
    def _names(cls, given: Any) -> Any:
        names = given.split(",") if isinstance(given, str) else given
        if not isinstance(names, list | tuple):
            return names
        return tuple(dict.fromkeys(model_named(name).name for name in names))

    @property
    def _named(self) -> list[Model]:
        return [self._tuned.get(name) or model_named(name)() for name in self.channels or ()]

    def with_tuned(self, models: list[Model]) -> Self:
        """Returns a copy that fits those of its named channels with these settings."""
        copy = self.model_copy()
        copy._tuned = {model.name: model for model in models}
        return copy

    @property
    def needs_order(self) -> bool:
        return self.split == "sessions" or any(model.needs_order for model in self._named)

    def check(self, *arguments: Any, **named: Any) -> None:
        super().check(*arguments, **named)
        if self.channels == () or self.name in (self.channels or ()):
            raise InputError("channels takes one or more models other than auto.")
        for model in self._named:
            if isinstance(model, Neural) and not self.networks:
                raise InputError(f"channels names the network {model.name}, but networks is false.")
            model.check()

    def learn(self, job: Job, refit: Refit | None = None) -> Fitted:
        """`refit` fits each chosen model on the whole log, if the job has only a sample of it."""
        if self.preset == "paper":
            raise InputError("auto has no published settings. Name a --model for that preset.")
        split = None if self.split == "auto" else self.split
        return search(job, split, Wanted(self._named, self.networks), refit)
