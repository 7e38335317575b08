"""The `matchstage` command: its subcommands, its notes and its exit codes."""

import gc
import logging
import sys
from typing import Annotated

import typer

from matchstage import __version__
from matchstage.cli import (
    demo,
    evaluating,
    fitting,
    indexing,
    recommending,
    selecting,
    serving,
    updating,
)
from matchstage.cli.terminal import printable
from matchstage.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    fitting.inspect,
    fitting.fit,
    recommending.recommend,
    recommending.similar,
    recommending.explain,
    recommending.interests,
    evaluating.evaluate,
    selecting.compare,
    selecting.tune,
    updating.update,
    indexing.index,
    indexing.export,
    serving.serve,
    fitting.settings,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"matchstage {__version__}")
        raise typer.Exit


@app.callback()
def _matchstage(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """From a log of who touched what to the top items for anyone."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    # Imports make half a million objects that live to the end. Walking them again and again, and
    # once more at exit, would take longer than most commands' work.
    gc.set_threshold(1_000_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    notes, handler = logging.getLogger("matchstage"), _Notes()
    notes.setLevel(logging.INFO)
    notes.addHandler(handler)
    try:
        app(arguments, prog_name="matchstage")
    except (InputError, OSError) as error:
        notes.error(f"Error: {error}")
        sys.exit(2)
    finally:
        notes.removeHandler(handler)
