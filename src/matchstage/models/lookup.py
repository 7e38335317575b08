"""Finds a model by its name, among ours and those that installed packages add."""

import logging

from matchstage.errors import InputError
from matchstage.models.base import Model

ENTRY_POINTS = "matchstage.models"
MODELS: dict[str, type[Model]] = {}
"""models/registry.py fills this."""

notes = logging.getLogger(__name__)


def model_named(name: str) -> type[Model]:
    """Raises InputError, which lists the choices, if there is no such model."""
    if (key := str(name).strip().lower()) in MODELS:
        return MODELS[key]
    by_entry, faults = _installed()
    if found := (by_entry | {own.lower(): model for own, model in MODELS.items()}).get(key):
        return found
    choices = f"There is no model {name!r}. Choose one of: {', '.join(MODELS)}."
    raise InputError(" ".join([choices, *faults]))


def every_model() -> dict[str, type[Model]]:
    """Registers the models of installed packages, and returns all. Ours keep their names."""
    for fault in _installed()[1]:
        notes.warning(fault)
    return MODELS


def _installed() -> tuple[dict[str, type[Model]], list[str]]:
    """Registers installed models. Returns them by entry point, and why any others cannot load."""
    # Reading every package's metadata is slow, so it waits until one of them may be meant.
    from importlib.metadata import entry_points

    found, faults = {}, []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            model = entry.load()
        except Exception as error:
            faults.append(f"The installed model {entry.value} fails to load: {error}.")
            continue
        if not (isinstance(model, type) and issubclass(model, Model) and hasattr(model, "name")):
            faults.append(f"The installed model {entry.value} is not a Model with a name.")
        elif MODELS.setdefault(model.name, model).__qualname__ != model.__qualname__:
            faults.append(
                f"The installed model {entry.value} needs a name other than {model.name}."
            )
        else:
            found[entry.name.lower()] = model
    return found, faults
