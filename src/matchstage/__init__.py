"""The match stage of a recommender: from a log of who touched what to the top few hundred items."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported when first used, so that a command pays only for what it needs.
_HOMES = {
    "read": "data.reading.logs",
    "Database": "data.databases.address",
    "write_table": "data.list_tables",
    "splits": "data.splits",
    "index": "index",
    "Interactions": "data.interactions",
    "load": "recommender.recommender",
    "Recommender": "recommender.recommender",
    "Hits": "recommender.results",
    "Interest": "recommender.results",
    "evaluate": "evaluation.evaluate",
    "info": "recommender.summary",
    "compare": "selection.compare",
    "update": "models.updating",
    "Explanation": "recommender.results",
    "tune": "selection.tune",
    "write_report": "report.page",
    "cluster": "cluster",
    "on_device": "models.devices",
    "threads": "machine",
    "locked": "storage.atomic",
    "InputError": "errors",
}

if TYPE_CHECKING:
    from matchstage import cluster as cluster
    from matchstage import index as index
    from matchstage.data import splits as splits
    from matchstage.data.databases.address import Database as Database
    from matchstage.data.interactions import Interactions as Interactions
    from matchstage.data.list_tables import write_table as write_table
    from matchstage.data.reading.logs import read as read
    from matchstage.errors import InputError as InputError
    from matchstage.evaluation.evaluate import evaluate as evaluate
    from matchstage.machine import threads as threads
    from matchstage.models.devices import on_device as on_device
    from matchstage.models.registry import *  # noqa: F403
    from matchstage.models.updating import update as update
    from matchstage.recommender.recommender import Recommender as Recommender
    from matchstage.recommender.recommender import load as load
    from matchstage.recommender.results import Explanation as Explanation
    from matchstage.recommender.results import Hits as Hits
    from matchstage.recommender.results import Interest as Interest
    from matchstage.recommender.summary import info as info
    from matchstage.report.page import write_report as write_report
    from matchstage.selection.compare import compare as compare
    from matchstage.selection.tune import tune as tune
    from matchstage.storage.atomic import locked as locked


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        home = import_module(f"matchstage.{_HOMES[name]}")
        found = getattr(home, name, home)
    elif name[0].isupper() and (model := _models(False).get(name) or _models(True).get(name)):
        found = model
    else:
        raise AttributeError(f"module 'matchstage' has no attribute {name!r}")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_models(True), "__version__"])


def _models(installed: bool) -> dict[str, type]:
    """An installed package's model may subclass ours, so looking ours up must not import it."""
    registry = import_module("matchstage.models.registry")
    models = registry.every_model() if installed else registry.MODELS
    return {model.__name__: model for model in models.values()}
