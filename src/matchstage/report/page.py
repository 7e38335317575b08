"""The report as one file, with no script and nothing to load."""

import os
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from matchstage.report.charts import charts, colours
from matchstage.selection.comparison import Comparison
from matchstage.storage.atomic import replacing


def write_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Write the comparison as an HTML page. It shows a few histories, but not whose they are."""
    loader = PackageLoader("matchstage", "report")
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = template.get_template("page.html").render(
        it=comparison, charts=charts(comparison), colours=colours(comparison)
    )
    with replacing(Path(path), private=False) as file:
        file.write(page.encode(errors="backslashreplace"))
