"""Prints text from users' files safely: a terminal gets no markup and no control codes."""

from collections.abc import Iterable, Sequence

_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def printable(text: str) -> str:
    """Returns `text` with its control characters escaped."""
    return text.translate(_CONTROLS)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns, with floats to four decimals."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(
            *(Text(f"{c:.4f}" if isinstance(c, float) else printable(str(c))) for c in row)
        )
    Console().print(table)
