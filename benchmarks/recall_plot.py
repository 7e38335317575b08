"""The manual's plot of recall against speed."""

from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"clustered": "C0", "flatten": "C1", "decomposition": "C2", "ann": "C4", "exact": "C3"}
TITLES = {"matrix": "Matrix queries, n = 32", "vector": "Vector queries, n = 128"}


def draw(panels: dict[str, dict[str, list[dict]]], path: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "matchstage"}
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), sharey=True, layout="constrained")
    for axis, (head, lines) in zip(axes, panels.items(), strict=True):
        for name, points in lines.items():
            recalls, speeds = [p["recall"] for p in points], [1e6 / p["batch µs"] for p in points]
            style = "o-" if name in COLOURS else "s--"
            axis.plot(recalls, speeds, style, color=COLOURS.get(name, "grey"), label=name)
        axis.set(title=TITLES[head], xlabel="recall of the exact top 100", yscale="log")
        axis.grid(alpha=0.3)
        axis.legend(loc="lower left")
    axes[0].set_ylabel("queries a second, in batches on 2 cores")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
