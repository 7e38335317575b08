"""Says what a model is: its data, its channels, its rules and its validation metrics."""

import json
import os
import zipfile
from typing import Any

import numpy as np

from matchstage.recommender.fitted_log import extent_of
from matchstage.recommender.recommender import Recommender, load
from matchstage.storage import archive


def info(model: Recommender | str | os.PathLike[str]) -> dict[str, Any]:
    """Describes a model as plain data, which is what `matchstage info --json` prints.

    Args:
        model: A fitted model, or the path of its file.

    Returns:
        A dict with these keys. A file of format 1 or 2 may have been saved with no histories and
        no record of its log. Then `users`, `events` and each kind's count are None.

        model, settings: The model's name, and its settings.
        format: The file's format. For a model in memory, the one that `save` writes.
        users, items, events: The counts, with updates. `items` includes the new items.
        first_time, last_time: The log's time span, in ISO 8601. None if it has no times.
        histories: Whether the users' histories are stored.
        kinds: For each kind of event, its `role` and its count of `events`.
        seen: "keep" or "drop", the rule for the items of a user's own history.
        drops_targets: Whether an item is dropped all the same, once it has a target event.
        channels, indexes: The channels' names, and the kind of each one's index.
        new_items: The count of catalogue items that have no events.
        columns: The type of each column of the catalogue.
        rules: The stored rules, as the command line writes them.
        validation: The metrics that the fit measured.

    Raises:
        InputError: The file is missing, damaged, or from a newer release.
    """
    version = archive.FORMAT
    if not isinstance(model, Recommender):
        path, model = model, load(model)
        version = json.loads(zipfile.Path(path, archive.MANIFEST).read_bytes())["format"]
    record, extent, kinds = model.record, extent_of(model), model.retriever.kinds
    return {
        "model": record.model,
        "format": version,
        "users": extent and extent.users,
        "items": len(model.items),
        "events": extent and sum(extent.events.values()),
        "first_time": extent and _iso(extent.first),
        "last_time": extent and _iso(extent.last),
        "histories": model.histories is not None,
        "kinds": {
            name: {"role": kinds.role(name), "events": extent and extent.events.get(name, 0)}
            for name in kinds.names.values()
        },
        "seen": record.seen,
        "drops_targets": kinds.drops_targets,
        "channels": [channel.name for channel in model.retriever.channels],
        "indexes": {channel.name: channel.index.kind for channel in model.retriever.channels},
        "new_items": model.items.new,
        "columns": {column.name: column.type for column in model.catalog.columns},
        "rules": model.stored_rules,
        "validation": dict(record.validation),
        "settings": dict(record.settings),
    }


def _iso(microseconds: int | None) -> str | None:
    return None if microseconds is None else f"{np.datetime64(microseconds // 10**6, 's')}Z"
