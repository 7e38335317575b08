"""The evaluate command."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matchstage.cli.options import (
    Device,
    ModelFile,
    Reading,
    Threads,
    check_period,
    placed,
    reads_logs,
    reads_since,
    reads_until,
)
from matchstage.cli.request import takes_options, with_ids
from matchstage.cli.terminal import print_table, printable
from matchstage.errors import InputError
from matchstage.machine import limited_to

if TYPE_CHECKING:
    from matchstage.evaluation.evaluate import Evaluation
    from matchstage.evaluation.intervals import Estimate

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@reads_since
@reads_until
@reads_logs
@takes_options()
def evaluate(
    model: ModelFile,
    histories: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="What the model is shown. Default: its stored histories."),
    ] = None,
    targets: Annotated[
        Path | None, typer.Option(metavar="LOG", help="What it should find.")
    ] = None,
    sessions: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Or: predict each next event.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="OTHER", help="Exit 1 if MODEL is worse, with 95% confidence."),
    ] = None,
    k: Annotated[str, typer.Option("-k", metavar="K,K", help="The cut-offs.")] = "20,50,100",
    as_json: AsJson = False,
    threads: Threads = None,
    device: Device = "cpu",
    *,
    options: dict[str, Any],
    reading: Reading,
) -> None:
    """Measure a model on a test part, or against another model, with 95% intervals."""
    try:
        cutoffs = [int(part) for part in k.split(",")]
    except ValueError:
        raise InputError(f"-k takes whole numbers such as 20,50,100, not {k!r}.") from None
    check_period(reading, histories, targets or sessions)
    with limited_to(threads):
        from matchstage.evaluation.evaluate import describe_cases, evaluate
        from matchstage.evaluation.pairing import shared_choices
        from matchstage.recommender.many import check_known
        from matchstage.recommender.recommender import load

        models = [placed(load(path), device) for path in (model, against) if path]
        fitted, other = models[0], models[1] if against else None
        options = with_ids(options, fitted.catalog, reading.encoding)
        paths = {"histories": histories, "targets": targets, "sessions": sessions}
        like = shared_choices(models)
        logs: dict[str, Any] = {
            name: reading.read(path, like, as_targets=name != "histories")
            for name, path in paths.items()
            if path
        }
        check_known(fitted, logs.get("histories") or logs.get("sessions"), reading.force)
        result = evaluate(fitted, k=cutoffs, against=other, **options | logs)
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        kinds, drops = fitted.retriever_for(options["seen"]).kinds, fitted.drops(options["seen"])
        scope = describe_cases(result.cases, kinds.targets, drops, kinds.drops_targets)
        print(printable(f"{scope}."))
        _show(result)
    if result.against is not None and result.against.worse:
        raise typer.Exit(1)


def _show(result: Evaluation) -> None:
    _show_estimates(result.metrics | result.lists)
    if result.new_items is not None:
        print(f"On new items (no events in the fitted log), {result.new_items.cases:,} cases:")
        _show_estimates(result.new_items.metrics)
    if (rival := result.against) is not None:
        rows = [
            (name, result.metrics[name].mean, rival.metrics[name].mean, *rival.differences[name])
            for name in _by_metric(rival.differences)
        ]
        print_table(["metric", "model", "other", "difference", "low", "high"], rows)
        print(rival.verdict)


def _show_estimates(estimates: dict[str, Estimate]) -> None:
    rows = [(name, *estimates[name]) for name in _by_metric(estimates)]
    print_table(["metric", "mean", "low", "high"], rows)


def _by_metric(names: Collection[str]) -> list[str]:
    """Puts each metric's cut-offs together."""
    metrics = [name.partition("@")[0] for name in names]
    return sorted(names, key=lambda name: metrics.index(name.partition("@")[0]))
