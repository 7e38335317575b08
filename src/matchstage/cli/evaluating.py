"""The evaluate command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matchstage.cli.options import (
    Device,
    ModelFile,
    Reading,
    Seen,
    Threads,
    placed,
    reads_logs,
)
from matchstage.cli.terminal import print_table, printable
from matchstage.errors import InputError
from matchstage.machine import limited_to

if TYPE_CHECKING:
    from matchstage.evaluation.evaluate import Evaluation


@reads_logs
def evaluate(
    model: ModelFile,
    histories: Annotated[
        Path | None, typer.Option(metavar="LOG", help="What the model is shown.")
    ] = None,
    targets: Annotated[
        Path | None, typer.Option(metavar="LOG", help="What it should find.")
    ] = None,
    sessions: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Or: predict each next event.")
    ] = None,
    k: Annotated[str, typer.Option("-k", metavar="K,K", help="The cut-offs.")] = "20,50,100",
    seen: Seen = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    threads: Threads = None,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Measure a model on a test part, with 95% intervals."""
    try:
        cutoffs = [int(part) for part in k.split(",")]
    except ValueError:
        raise InputError(f"-k takes whole numbers such as 20,50,100, not {k!r}.") from None
    with limited_to(threads):
        from matchstage.evaluation.evaluate import describe_cases, evaluate
        from matchstage.recommender.many import check_known
        from matchstage.recommender.recommender import load

        fitted = placed(load(model), device)
        paths = {"histories": histories, "targets": targets, "sessions": sessions}
        logs = {
            name: reading.read(path, fitted.record.choices) for name, path in paths.items() if path
        }
        check_known(fitted, logs.get("histories") or logs.get("sessions"), reading.force)
        result = evaluate(fitted, k=cutoffs, seen=seen, **logs)
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        kinds = fitted.retriever_for(seen).kinds
        scope = describe_cases(result.cases, kinds.targets, fitted.drops(seen), kinds.drops_targets)
        print(printable(f"{scope}."))
        _show(result)


def _show(result: Evaluation) -> None:
    names = list(dict.fromkeys(name.partition("@")[0] for name in result.metrics))
    ordered = sorted(
        result.metrics.items(), key=lambda entry: names.index(entry[0].partition("@")[0])
    )
    print_table(
        ["metric", "mean", "low", "high"], [(name, *estimate) for name, estimate in ordered]
    )
