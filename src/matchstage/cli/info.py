"""Defines the info command."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from matchstage.cli.evaluating import AsJson
from matchstage.cli.options import ModelFile
from matchstage.cli.terminal import printable


def info(model: ModelFile, as_json: AsJson = False) -> None:
    """Say what a model file is: its data, channels, rules and validation metrics."""
    from matchstage.recommender.summary import info

    found = info(model)
    if as_json:
        print(json.dumps(found))
        return
    for label, text in _lines(found):
        print(printable(f"{label + ':':12}{text or 'none'}"))


def _lines(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def count(number: int | None) -> str:
        return "not recorded" if number is None else f"{number:,}"

    def listed(pairs: Iterable[tuple[str, Any]]) -> str:
        return ", ".join(f"{name} ({detail})" for name, detail in pairs)

    yield "Model", found["model"]
    yield "Format", str(found["format"])
    yield "Users", count(found["users"]) + " (saved without histories)" * (not found["histories"])
    new = f", of which {found['new_items']:,} are new (no events)" * bool(found["new_items"])
    yield "Items", count(found["items"]) + new
    yield "Events", count(found["events"])
    if found["last_time"]:
        yield "Time span", f"{found['first_time']} to {found['last_time']}"
    else:
        yield "Time span", "not recorded" if found["events"] is None else "the log has no times"
    if len(kinds := found["kinds"]) > 1:
        each = ((name, f"{one['role']}, {count(one['events'])}") for name, one in kinds.items())
        yield "Kinds", listed(each)
    excepted = found["drops_targets"] and found["seen"] == "keep"
    yield "Seen items", found["seen"] + ", unless they have a target event" * excepted
    yield "Channels", listed((name, f"{kind} index") for name, kind in found["indexes"].items())
    yield "Columns", listed(found["columns"].items())
    yield "Rules", " and ".join(found["rules"])
    metrics = found["validation"].items()
    yield "Validation", ", ".join(f"{name} {round(value, 4):,}" for name, value in metrics)
