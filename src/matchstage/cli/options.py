"""Declares the options that commands share. `--help` imports this, so its imports are lazy."""

import inspect
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from matchstage.cli.databases import Command, text_option, with_parameters, with_queries
from matchstage.data.databases.address import SQLITE, Database, Table
from matchstage.data.reading.files import CatalogFile, files_of
from matchstage.errors import InputError
from matchstage.storage.atomic import check_writable

if TYPE_CHECKING:
    from matchstage.data.choices import Choices
    from matchstage.data.interactions import Interactions
    from matchstage.recommender.recommender import Recommender

notes = logging.getLogger(__name__)


def _column(role: str, text: str) -> Any:
    return typer.Option(f"--{role}-col", metavar="NAME", help=text)


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `fit`.")]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The file to write.")
]
IndexName = Annotated[
    Literal["auto", "exact", "ann", "flatten", "decomposition", "clustered"],
    typer.Option("--index", case_sensitive=False, help="How the items are searched."),
]
Recall = Annotated[
    float, typer.Option(metavar="R", help="The share of the exact top 100 that the index finds.")
]
LogFile = Annotated[
    Path | Database,
    typer.Argument(
        metavar="LOG",
        help="A table, a folder or pattern of them, a database's URL, or - for standard input.",
    ),
]
Seen = Annotated[
    Literal["keep", "drop"] | None,
    typer.Option(
        case_sensitive=False,
        help="Whether a history's own items may return. Default: the rule that `fit` printed.",
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable."),
]
Exclude = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Never offer these items: one id a line.")
]
NoHistories = Annotated[
    bool, typer.Option("--no-histories", help="Keep users and their events out of the model file.")
]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The same seed and threads give the same model.")
]
Device = Annotated[str, typer.Option(metavar="D", help="A PyTorch device, such as cuda.")]
Budget = Annotated[
    str | None, typer.Option(metavar="TIME", help="A time limit, such as 90s or 10m.")
]
ClusterAddress = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Ray cluster's host:port, auto, or local to start one."),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, max=4096, metavar="N", help="Default: every core, within any CPU quota."),
]


@dataclass(frozen=True)
class Reading:
    """Holds the options of every command that reads a log."""

    user: Annotated[str | None, _column("user", "The column of users or sessions.")] = None
    item: Annotated[str | None, _column("item", "The column of items.")] = None
    time: Annotated[str | None, _column("time", "The column of times, or none.")] = None
    position: Annotated[
        str | None, _column("position", "A column that gives order only, or none.")
    ] = None
    value: Annotated[
        str | None, _column("value", "The column of ratings or quantities, or none.")
    ] = None
    event: Annotated[
        str | None, _column("event", "The column of kinds, such as view or purchase, or none.")
    ] = None
    session: Annotated[
        str | None, _column("session", "Stands in for the user where there is none, or none.")
    ] = None
    columns: Annotated[
        str | None,
        typer.Option(
            "--columns", metavar="NAMES", help="For a file with no header: user,item,-,time."
        ),
    ] = None
    min_value: Annotated[
        float | None,
        typer.Option(
            "--min-value",
            metavar="X",
            help="The lowest rating that is a like, or value that counts.",
        ),
    ] = None
    time_format: Annotated[
        str | None,
        typer.Option(
            "--time-format",
            metavar="FORM",
            help="day-first, month-first, s, ms, us, ns, or a pattern like %d/%m/%Y.",
        ),
    ] = None
    encoding: Annotated[
        str | None,
        typer.Option(
            "--encoding", metavar="NAME", help="For text that is not UTF or Windows-1252."
        ),
    ] = None
    ordered: Annotated[
        bool, typer.Option("--ordered", help="The rows are in the order of events.")
    ] = False
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if most of the input looks wrong.")
    ] = False

    since: str | None = None
    until: str | None = None
    """Only commands under `reads_since` and `reads_until` have options for these two."""

    def options(self, as_targets: bool = False) -> dict[str, Any]:
        """Returns the keywords for `read`. --since cuts targets, and --until any other log."""
        return asdict(self) | {"until" if as_targets else "since": None}

    def read(
        self, path: Path | Database, like: Choices | None = None, as_targets: bool = False
    ) -> Interactions:
        """Reads a log with these options, and logs what was read and dropped."""
        from matchstage.data.reading.logs import read
        from matchstage.data.summary import describe_reading

        log = read(path, like=like, **self.options(as_targets))
        for line in describe_reading(log):
            notes.info(line)
        return log


def spread(
    command: Callable[..., None], name: str, options: list[inspect.Parameter],
    gather: Callable[..., Any],
) -> Callable[..., None]:  # fmt: skip
    """Replaces a command's parameter `name` by several options, which `gather` makes one again."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
    added = [p.replace(name=f"{name}_{p.name}", kind=p.KEYWORD_ONLY) for p in options]

    def gathered(given: dict[str, Any]) -> None:
        given[name] = gather(**{p.name: given.pop(f"{name}_{p.name}") for p in options})

    return with_parameters(command, [*own, *added], gathered)


def reads_logs(command: Command) -> Command:
    """Replaces a command's `reading` parameter by the reading options, and lets LOGs be URLs.

    It goes above `reads_catalog`, so that the catalogue can be a URL too.
    """
    fields = inspect.signature(Reading).parameters.values()
    options = [one for one in fields if one.name not in ("since", "until")]
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    added = [p.replace(name=f"reading_{p.name}", kind=p.KEYWORD_ONLY) for p in options]

    def gathered(given: dict[str, Any]) -> None:
        period = {name: given.pop(name, None) for name in ("since", "until")}
        chosen = {p.name: given.pop(f"reading_{p.name}") for p in options}
        given["reading"] = Reading(**chosen, **period)

    return with_queries(with_parameters(command, [*own, *added], gathered))


def reads_until(command: Command) -> Command:
    """Adds --until to a command. It goes above `reads_logs`."""
    return _with_time(
        command, "until", "Read only the events before this time, such as 2027-01-05."
    )


def reads_since(command: Command) -> Command:
    """Adds --since to a command that reads targets. It goes above `reads_logs`."""
    return _with_time(command, "since", "Take as targets only the events at or after this time.")


def check_period(reading: Reading, histories: Path | None, targets: Path | None) -> None:
    """Raises InputError if --until or --since has no log to cut."""
    if reading.until and histories is None:
        raise InputError("--until cuts the log of --histories. Give one, or fit with --until.")
    if reading.since and targets is None:
        raise InputError("--since cuts the log of --targets. Give one.")


def _with_time(command: Command, name: str, meaning: str) -> Command:
    own = inspect.signature(command).parameters.values()
    added = text_option(name, f"--{name}", "TIME", meaning)
    return with_parameters(command, [*own, added], lambda _: None)


def _catalog_file(
    path: Annotated[
        Path | None,
        typer.Option(
            "--catalog", metavar="FILE", help="A table of items, with their names and attributes."
        ),
    ] = None,
    name: Annotated[str | None, _column("name", "The catalogue's column of names.")] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            "--catalog-columns",
            metavar="NAMES",
            help="For a catalogue with no header: item,name,-.",
        ),
    ] = None,
) -> CatalogFile | None:
    if path is None and (name or columns):
        raise InputError("--name-col and --catalog-columns describe a --catalog. Give one.")
    return None if path is None else CatalogFile(path, name, columns)


def reads_catalog(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `catalog` parameter by --catalog and the options that describe it."""
    options = inspect.signature(_catalog_file).parameters.values()
    return spread(command, "catalog", [*options], _catalog_file)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Gives the cluster at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    from matchstage.cluster.connection import connect

    # Ray reports lost nodes on standard output, where our results go.
    with redirect_stdout(sys.stderr), connect(address) as cluster:
        yield cluster


def placed(model: Recommender, device: str) -> Recommender:
    """Returns the model, ready to score on `device`."""
    if device == "cpu":
        # The models take a while to import.
        return model
    from matchstage.models.devices import on_device

    return on_device(model, device)


def time_left(budget: str | None, started: float) -> Callable[[], float | None]:
    """Returns a function that gives the seconds left. Reading the log counts against the budget."""
    from matchstage.data.durations import seconds

    end = None if budget is None else started + seconds(budget, "--budget")
    return lambda: None if end is None else max(end - time.monotonic(), 1e-3)


def check_output(output: Path | Table, *inputs: Path | Database | CatalogFile | None) -> None:
    """Raises InputError if `output` cannot be written, or is one of the `inputs`."""
    sources = [one.path if isinstance(one, CatalogFile) else one for one in inputs if one]
    queries = [one for one in sources if isinstance(one, Database)]
    if isinstance(output, Table):
        from matchstage.data.list_tables import check_table

        check_table(output)
        is_input = any(map(output.is_read_by, queries))
    else:
        check_writable(output)
        files = [file for one in sources if isinstance(one, Path) for file in files_of(one)[0]]
        files += [one.file for one in queries if one.kind == SQLITE]
        is_input = output.exists() and any(f.exists() and output.samefile(f) for f in files)
    if is_input:
        raise InputError(
            f"Writing {output} would overwrite an input of this command. Choose another name."
        )
