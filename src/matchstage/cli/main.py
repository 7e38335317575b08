"""Defines the `matchstage` command: its subcommands, its messages and its exit codes."""

import functools
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from matchstage import __version__
from matchstage.cli import (
    candidates,
    demo,
    evaluating,
    fitting,
    indexing,
    info,
    recommending,
    selecting,
    serving,
    updating,
)
from matchstage.cli.databases import masked
from matchstage.cli.options import ModelOutput
from matchstage.cli.terminal import printable
from matchstage.errors import InputError
from matchstage.machine import share_cores, size_thread_pools
from matchstage.storage.atomic import locked
from matchstage.storage.temporary import remove_leftovers, tracking_output


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a subcommand so that it locks a model that it writes, and clears up after dead jobs."""

    @functools.wraps(command)
    def guarded(**given: Any) -> None:
        model, output = given.get("model"), given.get("output")
        with ExitStack() as stack:
            if command.__annotations__.get("output") == ModelOutput:
                stack.enter_context(locked(given["output"]))
            for path in (model, output):
                if isinstance(path, Path):
                    remove_leftovers(path)
            if isinstance(model, Path) and isinstance(output, Path):
                stack.enter_context(tracking_output(model, output))
            try:
                command(**given)
            except EOFError as error:
                # Typer would take it for a closed prompt, and print only "Aborted!".
                raise OSError(f"A file ended too early: {error}") from error

    guarded.__annotations__ = command.__annotations__
    return guarded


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
    info.info,
    recommending.recommend,
    candidates.candidates,
    recommending.similar,
    recommending.audience,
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
    app.command()(_guarded(command))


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
    """Learn from a log of user-item events, and recommend the top items for any user."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    """Sets up the process, and runs the command that it was started with."""
    for stop in (getattr(signal, name, signal.SIGTERM) for name in ("SIGTERM", "SIGHUP")):
        # An exception runs the same clean-up as Ctrl-C. Under nohup, SIGHUP stays ignored.
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    # Imports make half a million objects that live to the end. Garbage collections that walk them
    # again and again, and once more at exit, would take longer than most commands' work.
    gc.set_threshold(1_000_000)
    size_thread_pools()
    share_cores()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    """Runs one command. It always ends by raising SystemExit with the exit code."""
    notes, handler = logging.getLogger("matchstage"), _StderrHandler()
    notes.setLevel(logging.INFO)
    notes.addHandler(handler)
    try:
        app([*masked(arguments)], prog_name="matchstage")
    except (InputError, OSError) as error:
        notes.error(f"Error: {error}")
        sys.exit(2)
    finally:
        notes.removeHandler(handler)
