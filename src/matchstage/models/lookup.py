"""Finds a model by its name, among ours and those that installed packages add."""

from matchstage.errors import InputError
from matchstage.models.base import Model

ENTRY_POINTS = "matchstage.models"
MODELS: dict[str, type[Model]] = {}
"""models/registry.py fills this."""


def model_named(name: str) -> type[Model]:
    """Raises InputError, which lists the choices, if there is no such model."""
    if (key := str(name).strip().lower()) not in MODELS and key not in every_model():
        raise InputError(f"There is no model {name!r}. Choose one of: {', '.join(MODELS)}.")
    return MODELS[key]


def every_model() -> dict[str, type[Model]]:
    """Registers the models of installed packages, and returns all. Ours keep their names."""
    # Reading every package's metadata is slow, so it waits until one of them may be meant.
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            model = entry.load()
        except Exception as error:
            raise InputError(f"The installed model {entry.value} fails to load: {error}") from error
        if not (isinstance(model, type) and issubclass(model, Model) and hasattr(model, "name")):
            raise InputError(f"The installed model {entry.value} is not a Model with a name.")
        MODELS.setdefault(model.name, model)
    return MODELS
