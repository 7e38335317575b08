"""Draws the report's charts as inline SVG."""

import io
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from matchstage.evaluation.served import Group
from matchstage.selection.comparison import Comparison

COLOURS = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#6a3d9a",
    "#a6a600", "#000000", "#8c564b", "#17becf",
]  # fmt: skip
"""The first seven can be told apart by colour-blind readers."""
STYLE = {
    "svg.fonttype": "none",
    "font.size": 10,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
}
SHORTEST_SECONDS = 0.01


def colours(comparison: Comparison) -> dict[str, str]:
    """Returns a colour for each model, by the model's name."""
    return {name: COLOURS[at % len(COLOURS)] for at, name in enumerate(comparison.models)}


def charts(comparison: Comparison) -> dict[str, str]:
    """Returns the SVG of each chart, by the chart's title."""
    models, k, colour = comparison.models, comparison.k, colours(comparison)

    def against_time(axes: Axes) -> None:
        for name, one in models.items():
            mean, low, high = one.metrics[comparison.metric]
            seconds, errors = max(one.fit_seconds, SHORTEST_SECONDS), [[mean - low], [high - mean]]
            axes.errorbar(seconds, mean, errors, fmt="o", color=colour[name], capsize=3)
            axes.annotate(name, (seconds, mean), (7, 0), textcoords="offset points", va="center")
        axes.set(xscale="log", xlabel="seconds to fit", ylabel=f"NDCG@{k}")
        axes.margins(x=0.18)

    def against_k(axes: Axes) -> None:
        for name, one in reversed(models.items()):
            depths, recalls = zip(*one.recall_by_k.items(), strict=True)
            axes.plot(depths, recalls, "o-", color=colour[name], markersize=3)
        axes.set(xscale="log", xlabel="k, the length of the list", ylabel="share of targets found")
        axes.set_xticks(depths)

    def bars(groups: dict[str, dict[str, Group]], label: str) -> Callable[[Axes], None]:
        def draw(axes: Axes) -> None:
            width = 0.8 / len(groups)
            for at, (name, parts) in enumerate(groups.items()):
                recalls = [part.metrics[f"recall@{k}"].mean for part in parts.values()]
                places = np.arange(len(parts)) - 0.4 + (at + 0.5) * width
                axes.bar(places, recalls, width, color=colour[name])
            ticks = [f"{name}\n{part.cases:,} cases" for name, part in parts.items()]
            axes.set_xticks(range(len(parts)), ticks)
            axes.set(xlabel=label, ylabel=f"Recall@{k}")
            axes.grid(visible=False, axis="x")

        return draw

    drawn = {
        "Accuracy against time": against_time,
        "Recall against k": against_k,
        "By history length": bars(
            {name: one.by_length for name, one in models.items()}, "events in the history"
        ),
        "By item popularity": bars(
            {name: one.by_popularity for name, one in models.items()},
            "popularity of the target: each group has a third of the events",
        ),
    }
    return {title: _svg(title, draw) for title, draw in drawn.items()}


def _svg(title: str, draw: Callable[[Axes], None]) -> str:
    # The salt gives each chart of the page its own element ids.
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": title}):  # type: ignore[arg-type]
        figure = Figure((5.4, 3.5), layout="constrained")
        draw(axes := figure.add_subplot())
        axes.set_ylim(bottom=0)
        if axes.get_xscale() == "log":
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text := io.StringIO(), format="svg", metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2]
