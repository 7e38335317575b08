"""Defines the commands inspect and fit, and settings, which lists what fit takes."""

import json
import logging
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from matchstage.cli.options import (
    Budget,
    Changes,
    ClusterAddress,
    Device,
    IndexName,
    LogFile,
    ModelOutput,
    NoHistories,
    Reading,
    Recall,
    Seed,
    Threads,
    check_output,
    connected,
    reads_catalog,
    reads_logs,
    reads_until,
    time_left,
)
from matchstage.cli.request import StoredRules, stored_rules
from matchstage.cli.terminal import print_table, printable
from matchstage.data.reading.files import CatalogFile
from matchstage.errors import InputError
from matchstage.machine import limited_to

if TYPE_CHECKING:
    from matchstage.data.attributes import ItemTable
    from matchstage.data.choices import Choices
    from matchstage.models.base import Model
    from matchstage.recommender.recommender import Recommender

Target = Annotated[
    str | None,
    typer.Option(metavar="KIND[,KIND]", help="The kinds of event that lists should lead to."),
]
DEFAULT_MODEL = "auto"
notes = logging.getLogger(__name__)


@reads_until
@reads_logs
@reads_catalog
def inspect(
    log: Annotated[
        Path | None, typer.Argument(metavar="[LOG]", help="A log, as `fit` takes it.")
    ] = None,
    *,
    catalog: CatalogFile | None,
    reading: Reading,
) -> None:
    """Say what is read from a log or a catalogue, what is merged or dropped, and why."""
    from matchstage.data.attributes import ItemTable
    from matchstage.data.reading.dropped import why_most_is_dropped
    from matchstage.data.reading.logs import as_choices, read
    from matchstage.data.summary import describe_contents, describe_reading

    if log is None:
        if catalog is None:
            raise InputError("Give a LOG, or --catalog FILE, or both.")
        _inspect_catalog(catalog, as_choices(**asdict(reading)), None)
        return
    events = read(log, **asdict(replace(reading, force=True)))
    for line in (*describe_reading(events), *describe_contents(events)):
        print(printable(line))
    if problem := why_most_is_dropped(events):
        print(printable(f"Other commands would stop here. {problem}"))
    if catalog:
        _inspect_catalog(catalog, events.choices, ItemTable(events.items))


def _inspect_catalog(catalog: CatalogFile, choices: Choices, known: ItemTable | None) -> None:
    from matchstage.data.reading.catalogs import examine_catalog
    from matchstage.data.summary import describe_column

    found = examine_catalog(catalog, choices, known)
    print(printable(found.heading))
    print_table(["column", "type", "items", "values"], map(describe_column, found.table.columns))
    for reason in dict.fromkeys(found.left_out.values()):
        names = [name for name, why in found.left_out.items() if why == reason]
        print(printable(f"Left out, as it {reason}: {', '.join(names)}."))
    for warning in found.warnings:
        print(printable(warning))


@reads_until
@reads_logs
@reads_catalog
def fit(
    log: LogFile,
    output: ModelOutput,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="`settings` lists the models.")
    ] = DEFAULT_MODEL,
    preset: Annotated[
        Literal["default", "paper"], typer.Option(help="paper takes the published settings.")
    ] = "default",
    changes: Changes = None,
    index: IndexName = "auto",
    recall: Recall = 0.95,
    target: Target = None,
    where: StoredRules = None,
    budget: Budget = None,
    valid_histories: Annotated[
        Path | None, typer.Option(metavar="LOG", help="The histories of your own validation set.")
    ] = None,
    valid_targets: Annotated[
        Path | None, typer.Option(metavar="LOG", help="The targets of that validation set.")
    ] = None,
    no_histories: NoHistories = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an interrupted fit from MODEL.checkpoint.")
    ] = False,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: ClusterAddress = None,
    *,
    catalog: CatalogFile | None,
    reading: Reading,
) -> None:
    """Learn a model from a log, and save it as one file."""
    started = time.monotonic()
    inputs = log, catalog, valid_histories, valid_targets
    check_output(output, *inputs)
    check_output(checkpoint := output.with_name(f"{output.name}.checkpoint"), *inputs)
    if (valid_histories is None) != (valid_targets is None):
        raise InputError("Give --valid-histories and --valid-targets together, or neither.")
    with limited_to(threads):
        left, chosen = time_left(budget, started), model_from(model, changes, preset=preset)
        parts = (valid_histories, valid_targets) if valid_histories and valid_targets else None
        options: dict[str, Any] = {
            "checkpoint": checkpoint, "resume": resume, "index": index, "recall": recall,
            "seed": seed, "device": device, "catalog": catalog, "target": target,
            "where": stored_rules(where),
        }  # fmt: skip
        if cluster and _uses_cluster(chosen):
            import matchstage as ms

            with connected(cluster) as workers:
                options |= reading.options() | {"histories": not no_histories}
                options |= {"validation": parts, "budget": left()}
                fitted = ms.cluster.fit(workers, chosen, log, **options)
        else:
            events = reading.read(log)
            if parts:
                alike = Reading(force=reading.force)
                options["validation"] = [alike.read(part, events.choices) for part in parts]
            fitted = chosen.fit(events, budget=left(), **options)
    save(fitted, output, no_histories, started)
    checkpoint.unlink(missing_ok=True)


def _uses_cluster(model: Model) -> bool:
    from matchstage.cluster.channels import can_distribute

    if not can_distribute(model):
        notes.warning(f"{model.name} is fitted on this machine, since it needs the whole log.")
    return can_distribute(model)


def save(fitted: Recommender, output: Path, no_histories: bool, started: float) -> None:
    """Saves a model, and logs its size and the time since `started`."""
    (fitted.without_histories() if no_histories else fitted).save(output)
    megabytes, seconds = output.stat().st_size / 1e6, time.monotonic() - started
    notes.info(f"Saved {fitted.record.model} to {output} ({megabytes:,.1f} MB) in {seconds:.1f} s.")


def model_from(name: str, changes: list[str] | None, **settings: Any) -> Model:
    """Returns the named model, with `changes` from --set applied over `settings`."""
    from matchstage.models.registry import model_named

    return model_named(name)(**settings | dict(map(_parse_setting, changes or [])))


def models_from(names: list[str], changes: list[str]) -> list[Model]:
    """Returns the named models. Each takes those `changes` that are settings of its own."""
    from matchstage.models.registry import model_named

    kinds, settings = [*map(model_named, names)], dict(map(_parse_setting, changes))
    if unused := [key for key in settings if all(key not in one.model_fields for one in kinds)]:
        raise InputError(
            f"There is no setting {unused[0]} in {' or '.join(names)}. Add its model to --models."
        )
    return [
        kind(**{key: value for key, value in settings.items() if key in kind.model_fields})
        for kind in kinds
    ]


def _parse_setting(change: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in change.partition("="))
    if not equals:
        raise InputError(
            f"--set takes KEY=VALUE, not {change!r}. `matchstage settings` lists the keys."
        )
    value = None if text.lower() in ("none", "null") else text
    return key.replace("-", "_"), text.strip("[]()").split(",") if "," in text else value


def settings(
    model: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A model.")] = None,
) -> None:
    """List the models, or one model's settings for --set."""
    from matchstage.models.registry import every_model, model_named

    if model is None:
        about = {name: kind.__doc__ or "" for name, kind in every_model().items()}
        print_table(["model", ""], [(name, doc.partition("\n")[0]) for name, doc in about.items()])
        return
    kind = model_named(model)
    default, paper = kind().model_dump(), kind(preset="paper").model_dump()
    rows = [
        (
            key,
            *(json.dumps(values[key]).strip('"') for values in (default, paper)),
            meaning,
        )
        for key, meaning in kind.meanings().items()
    ]
    print_table(["setting", "default", "paper", "meaning"], rows)
