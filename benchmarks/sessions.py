"""The session models: accuracy, the matrix against vectors, and speed against Cornac.

python -m benchmarks.sessions DATA RESULTS [fit] [report] [speed]

`fit` keeps each run's ranks in the folder RESULTS and skips the runs already there, so it can be
stopped, resumed, or shared out with --sets and --models.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import matchstage as ms
from benchmarks import originals
from benchmarks.measure import matchstage, report, seconds
from matchstage.evaluation import intervals, metrics
from matchstage.evaluation.cases import held_out_cases, session_cases

K = 20
SETS = ("yoochoose-1-64", "diginetica", "nowplaying", "ml-1m")
MODELS = {
    "vector-32": partial(ms.GRU4Rec, head="fc", dimension=32, table_rate=0.1),
    "matrix-32": partial(ms.GRU4Rec, head="matrix"),
    "vector-128": partial(ms.GRU4Rec),
    "paper-vector": partial(ms.GRU4Rec, preset="paper"),
    "paper-fc": partial(ms.GRU4Rec, head="fc", preset="paper"),
    "paper-matrix": partial(ms.GRU4Rec, head="matrix", preset="paper"),
}


def parts(data, name):
    if name == "ml-1m":
        split = ms.splits.by_last_item(ms.read(data / name / "sequences.csv.gz"))
        return split.train, held_out_cases(
            split.train.items, split.train.kinds, split.histories, split.targets, True
        )
    if name == "rsc15":
        train, test = originals.rsc15(data / name)
        return train, session_cases(train.items, train.kinds, test)
    train = ms.read(data / name / "train.csv.gz")
    return train, session_cases(train.items, train.kinds, ms.read(data / name / "test.csv.gz"))


def fit(given):
    for name in given.sets:
        fit_each(given, name, {label: MODELS[label] for label in given.models})


def fit_each(given, name, models):
    train, cases = parts(given.data, name)
    for label, settings in models.items():
        if (path := given.results / f"{name}.{label}.npz").exists():
            continue
        started = time.perf_counter()
        model = settings().fit(train)
        took = time.perf_counter() - started
        _, hits = metrics.listed(model.retriever, cases, K, model.drops(None))
        per_case = metrics.per_case(hits, cases.targets.lengths, K)
        repeats = cases.events.spans(cases.starts, cases.lengths).holds(cases.targets)
        index = model.retriever.channels[0].index
        size = (index.vectors.nbytes + index.bias.nbytes * index.bias.any()) / len(index)
        np.savez(path, **per_case, users=cases.users, repeats=repeats, size=size)
        means = " / ".join(f"{100 * per_case[key].mean():.2f}" for key in ("recall", "mrr"))
        print(
            f"{name} {label}: {means}, fitted in {took:.0f} s, {model.record.validation}",
            flush=True,
        )


def runs_in(results):
    return {tuple(path.stem.split(".")): dict(np.load(path)) for path in results.glob("*.npz")}


def table(runs, sets, title, rows, cell):
    print(f"\n{title}\n\n| | {' | '.join(sets)} |\n|---|{'---|' * len(sets)}")
    for row in rows:
        needed = [[(name, label) for label in row.split(" - ")] for name in sets]
        cells = [
            cell(*map(runs.get, keys)) if set(keys) <= set(runs) else "not run" for keys in needed
        ]
        print(f"| {row} | {' | '.join(cells)} |")


def both(run):
    return 100 * np.column_stack([run["recall"], run["mrr"]])


def mean(run, cases=slice(None)):
    values = both(run)[cases]
    return "{:.1f} / {:.1f}".format(*values.mean(0)) if len(values) else "none"


def paired(ours, theirs):
    gaps = intervals.means(both(ours) - both(theirs), ours["users"])
    return " / ".join(f"{g.mean:+.1f} ({g.low:+.1f}, {g.high:+.1f})" for g in gaps)


def report_all(given):
    runs = runs_in(given.results)
    show = partial(table, runs, given.sets)
    show(f"Recall@{K} / MRR@{K} in %", MODELS, mean)
    show("Paired differences", ["matrix-32 - vector-32", "matrix-32 - vector-128"], paired)
    show("New items alone", list(MODELS)[:3], lambda run: mean(run, ~run["repeats"]))
    show("Repeats alone", list(MODELS)[:3], lambda run: mean(run, run["repeats"]))
    plot(runs, given.sets, given.results / "matrix-or-vector.svg")


def plot(runs, sets, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, panels = pyplot.subplots(
        2,
        len(sets),
        figsize=(2.6 * len(sets), 5.4),
        sharex=True,
        squeeze=False,
        layout="constrained",
    )
    for column, name in zip(panels.T, sets, strict=True):
        column[0].set_title(name)
        column[1].set(xlabel="bytes an item in the index", xlim=(0, 600))
        for panel, key in zip(column, ("recall", "mrr"), strict=True):
            panel.grid(alpha=0.3)
            for label in (label for label in MODELS if (name, label) in runs):
                run = runs[name, label]
                (found,) = intervals.means(100 * run[key][:, None], run["users"])
                panel.errorbar(
                    run["size"], found.mean, [[found.mean - found.low], [found.high - found.mean]],
                    marker="s" if "fc" in label else "D" if "128" in label else "o",
                    color="C1" if "matrix" in label else "C0", linestyle="", label=label,
                    markerfacecolor="white" if "paper" in label else None,
                )  # fmt: skip
    panels[0, 0].set_ylabel(f"Recall@{K}, %")
    panels[1, 0].set_ylabel(f"MRR@{K}, %")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, metadata={"Date": None})
    figure.savefig(path.with_suffix(".png"))


def speed(given):
    import cornac

    train = given.data / "yoochoose-1-64" / "train.csv.gz"
    log = ms.read(train)
    events = log.histories
    rows = list(
        zip(events.owners.tolist(), events.items.tolist(), events.positions.tolist(), strict=True)
    )
    official = cornac.models.GRU4Rec(
        layers=[100], loss="cross-entropy", logq=1.0, n_sample=2_048, sample_alpha=0.5,
        batch_size=32, learning_rate=0.2, momentum=0.2, dropout_p_hidden=0.4,
        constrained_embedding=True, n_epochs=given.epochs, seed=0,
    )  # fmt: skip
    data = cornac.data.SequentialDataset.from_sit(rows, seed=0)
    peer = {
        f"Cornac,_{given.epochs}_epochs_scaled_to_10": seconds(partial(official.fit, data))
        * 10
        / given.epochs
    }
    with tempfile.TemporaryDirectory() as scratch:
        command = partial(matchstage, "fit", train, "--model", "gru4rec", "-o", Path(scratch, "m"))
        report("The whole gru4rec fit command on yoochoose-1-64", seconds(command, runs=3), **peer)


def main():
    steps = {"fit": fit, "report": report_all, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(steps)}; default: all")
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--threads", type=int, help="for fit")
    parser.add_argument("--epochs", type=int, default=10, help="of Cornac's to time")
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    for name in given.steps or steps:
        with ms.threads(given.threads):
            steps[name](given)


if __name__ == "__main__":
    main()
