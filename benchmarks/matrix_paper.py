"""The matrix embedding paper's two tables, with the controls that it lacks.

python -m benchmarks.matrix_paper DATA RESULTS [--sets rsc15]

yoochoose-1-64 stands in for RSC15, and nowplaying for the Last.fm playlists. Runs that are in the
folder RESULTS are skipped.
"""

import argparse
from functools import partial
from pathlib import Path

import matchstage as ms
from benchmarks import sessions

RATES = {"yoochoose-1-64": 0.002, "nowplaying": 0.0012, "rsc15": 0.002}
MODELS = {
    "vector": {},
    "fc": {"head": "fc"},
    "matrix": {"head": "matrix"},
    "vector-1000": {"dimension": 1_000},
    "matrix-without-exp": {"head": "matrix", "half_space": False},
    # The matrix's GRU, item dimension and dropout, under a vector.
    "control-32": {"head": "fc", "hidden": 528, "dimension": 32, "dropout": 0.5},
}
PAIRS = [
    "matrix - vector",
    "matrix - control-32",
    "matrix - vector-1000",
    "matrix - matrix-without-exp",
]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(RATES)[:2], choices=list(RATES))
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=list(MODELS))
    given = parser.parse_args(arguments)
    given.results.mkdir(parents=True, exist_ok=True)
    for name in given.sets:
        model = partial(ms.GRU4Rec, preset="paper", learning_rate=RATES[name])
        sessions.fit_each(given, name, {one: partial(model, **MODELS[one]) for one in given.models})
    runs = sessions.runs_in(given.results)
    sessions.table(runs, given.sets, "Recall@20 / MRR@20 in %", MODELS, sessions.mean)
    sessions.table(runs, given.sets, "Paired differences", PAIRS, sessions.paired)


if __name__ == "__main__":
    main()
