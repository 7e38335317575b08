"""The RecVAE paper's comparison and its ablation.

python -m benchmarks.recvae_paper DATA RESULTS [--sets ml-20m netflix msd]

Each run's metrics are kept in the folder RESULTS, and runs that are there are skipped. So it can be
stopped, resumed, or shared out with --sets, --models and --seeds.
"""

import argparse
import time
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy import sparse, stats

import matchstage as ms
from benchmarks import originals
from matchstage.data.histories import Histories
from matchstage.evaluation import intervals, metrics
from matchstage.evaluation.cases import held_out_cases
from matchstage.models.autoencoders.critic import Critic

METRICS = ("recall@20", "recall@50", "ndcg@100")
NETWORKS = {
    "multdae": ms.MultDAE,
    "multvae": ms.MultVAE,
    "ract": ms.RaCT,
    "recvae": ms.RecVAE,
    "recvae-ract": ms.RecVAERaCT,
}
COMPARED = ["popular", "wmf", "ease", *NETWORKS]
# One pass then trains both halves, so it takes three times the cycles to give the encoder as many.
JOINT = {"alternating": False, "cycles": 150}
NEITHER = JOINT | {"beta_rescaling": False, "beta_cycles": 126.0}
PLAIN = NEITHER | {"composite_prior": False}
ABLATED = {
    "no rescaling": {"beta_rescaling": False},
    "no alternating": JOINT,
    "neither": NEITHER,
    "the encoder alone": PLAIN,
    "none of the five": PLAIN | {"dense_encoder": False},
    "no composite prior": {"composite_prior": False},
    "two-part prior": {"prior_weights": (0.25, 0.75, 0)},
    "no new encoder": {"dense_encoder": False},
    "noisy decoder": {"clean_decoder": False},
    # What rescaling gives ml-1m's average user, to tell a larger β from one that varies.
    "a fixed large beta": {"beta_rescaling": False, "beta": 0.48, "beta_cycles": 0.0},
}
BLIND = "ract, blind critic"
"""The same further cycles with every user's weight unchanged: a control for the critic."""
PAIRS = [
    ("recvae", "multvae"), ("recvae", "ease"), ("ract", "multvae"), ("recvae-ract", "recvae"),
    ("ract", BLIND), ("no alternating", "neither"), ("no rescaling", "neither"),
    ("the encoder alone", "none of the five"),
]  # fmt: skip
EVERYTHING = [*COMPARED, BLIND, *ABLATED]
SEEDLESS = ("popular", "ease")
RIDGES = (30, 100, 300, 1_000, 3_000)
ALS = [*product([64], (2, 10), (10, 100)), *product([512], (10, 40), (10, 100))]
"""Factors, confidence and regularisation."""


@cache
def parts_of(data, name):
    if name in originals.SETS:
        read, count = originals.SETS[name]
        parts = originals.held_out(read(data / name), count)
    else:
        parts = (data / name / f"{part}.csv.gz" for part in originals.Parts._fields)
    return originals.Parts(*map(ms.read, parts))


def hits_of_ours(model, cases):
    return metrics.listed(model.retriever, cases, 100, drop_seen=True)[1]


def hits_of_als(model, cases):
    items = len(model.item_factors)
    shown = as_matrix(cases.histories(np.arange(len(cases)), items).sets(), items)
    rows, _ = model.recommend(np.arange(len(cases)), shown, N=100, recalculate_user=True)
    return metrics.hits_of(rows, cases.targets)


def as_matrix(sets: Histories, items):
    ones = np.ones(len(sets.items), np.float32)
    return sparse.csr_matrix((ones, sets.items, sets.offsets), (len(sets), items))


def als(train, seed, factors, alpha, regularization):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, random_state=seed)
        model.fit(as_matrix(train.sets, len(train.items)), show_progress=False)
    return model


def published_for(name, kind):
    """Returns the settings in which the papers' own sets differ from the presets."""
    changes = {"gamma": 0.0035} if name == "netflix" and issubclass(kind, ms.RecVAE) else {}
    if name in originals.SETS and "judged_pace" in kind.paper:
        changes["judged_pace"] = 2e-6 / kind.paper["learning_rate"]
    return changes


def blind(critic, batch, softmax, step=Critic.step):
    return torch.ones_like(step(critic, batch, softmax))


def run(parts, name, label, seed, preset):
    """Returns each test user's metrics, with every choice made on the validation users."""
    train = parts.train
    valid, test = (
        held_out_cases(train.items, train.kinds, *parts[at : at + 2], True) for at in (1, 3)
    )

    def measured(hits, cases):
        found = metrics.at_cutoffs(hits(cases), cases.targets.lengths, [20, 50, 100])
        return np.column_stack([found[metric] for metric in METRICS])

    if label == "wmf":
        tried = (partial(hits_of_als, als(train, seed, *settings)) for settings in ALS)
    else:
        models = [ms.Popular()]
        if label == "ease":
            solver = "exact" if preset == "paper" else "auto"
            models = [ms.EASE(preset=preset, ridge=ridge, solver=solver) for ridge in RIDGES]
        elif label != "popular":
            kind = ms.RaCT if label == BLIND else NETWORKS.get(label, ms.RecVAE)
            models = [kind(preset=preset, **ABLATED.get(label, {}), **published_for(name, kind))]
        options = {"validation": parts[1:3], "seed": seed, "index": "exact"}
        tried = (partial(hits_of_ours, model.fit(train, **options)) for model in models)
    return measured(max(tried, key=lambda hits: measured(hits, valid)[:, -1].mean()), test)


def fit(given):
    for name, seed, label in product(given.sets, given.seeds, given.models):
        # A published preset would take hours a model there, so gowalla compares the defaults, once.
        preset = "default" if name == "gowalla" else "paper"
        needless = seed and (label in SEEDLESS or name == "gowalla")
        path = given.results / f"{name}.{label}.{seed}.npy"
        elsewhere = label in ABLATED if name == "gowalla" else label == BLIND
        if path.exists() or needless or elsewhere:
            continue
        started = time.perf_counter()
        with patch.object(Critic, "step", blind if label == BLIND else Critic.step):
            np.save(path, found := run(parts_of(given.data, name), name, label, seed, preset))
        print(
            f"{path.stem}: {found.mean(0).round(4)}, {time.perf_counter() - started:.0f} s",
            flush=True,
        )


def report(given):
    def runs(name, label):
        paths = given.results.glob(f"{name}.{label}.*.npy")
        return {path.suffixes[-2]: np.load(path) for path in paths}

    def gap(name, *labels):
        """Returns the NDCG difference, with an interval over both users and seeds."""
        sides = [runs(name, label) for label in labels]
        # Runs of one seed are paired, since RaCT starts as its actor does.
        seeded = [side for side, label in zip(sides, labels, strict=True) if label not in SEEDLESS]
        if not (all(sides) and (seeds := sorted(set.intersection(*map(set, seeded))))):
            return "not run"
        ours, theirs = ([side.get(seed, side.get(".0")) for seed in seeds] for side in sides)
        gaps = np.subtract(ours, theirs)[..., -1]
        (found,) = intervals.means(gaps.mean(0)[:, None], np.arange(gaps.shape[1]))
        of_seeds = 0
        if len(seeds) > 1:
            of_seeds = stats.sem(gaps.mean(1)) * stats.t.ppf(0.975, len(seeds) - 1)
        return f"{found.mean:+.4f} ± {np.hypot((found.high - found.low) / 2, of_seeds):.4f}"

    for name in given.sets:
        print(f"\n| {name} | seeds | {' | '.join(METRICS)} | against recvae |\n|{'---|' * 6}")
        for label in (label for label in EVERYTHING if len(runs(name, label))):
            found = np.array([*runs(name, label).values()])
            means = " | ".join(f"{mean:.3f}" for mean in found.mean((0, 1)))
            against = "" if label == "recvae" else gap(name, label, "recvae")
            print(f"| {label} | {len(found)} | {means} | {against} |")
        for ours, theirs in PAIRS:
            print(f"{ours} - {theirs}: {gap(name, ours, theirs)}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", nargs="+", default=["ml-1m", "gowalla"])
    parser.add_argument("--models", nargs="*", default=EVERYTHING, choices=EVERYTHING)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args(arguments)
    given.results.mkdir(parents=True, exist_ok=True)
    fit(given)
    report(given)


if __name__ == "__main__":
    main()
