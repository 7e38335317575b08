"""Shows results as HTML in a notebook. Ids and names are users' text, so all of it is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

MOST_ROWS = 100


def html_table(caption: str, columns: Mapping[str, Sequence[Any] | None]) -> str:
    """Returns a captioned table of the first rows. A column that is None is left out."""
    shown = {name: cells for name, cells in columns.items() if cells is not None}
    rows = list(zip(*shown.values(), strict=True))
    if len(rows) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS}."
    head, body = _row("th", shown), "".join(_row("td", row) for row in rows[:MOST_ROWS])
    return f"<p>{_text(caption)}</p><table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, cells: Iterable[Any]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"


def _text(cell: Any) -> str:
    return escape(f"{cell:.4g}" if isinstance(cell, float) else str(cell))
