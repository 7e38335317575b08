"""Writes the report as one HTML file, which has no script and loads nothing."""

import os
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from matchstage.report.charts import charts, colours
from matchstage.selection.comparison import Comparison
from matchstage.storage.atomic import replacing


def write_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Writes a comparison of models as an HTML page, with a table, charts and sample lists.

    The page shows a few histories, but no user ids.

    Args:
        comparison: The result of `compare`.
        path: The file to write. An existing one is replaced in one step.

    Raises:
        InputError: The file cannot be written.
    """
    loader = PackageLoader("matchstage", "report")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = template.get_template("page.html").render(
        it=comparison, charts=charts(comparison), colours=colours(comparison)
    )
    with replacing(Path(path), private=False) as file:
        file.write(page.encode(errors="backslashreplace"))
