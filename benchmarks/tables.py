"""Sparse EASE against the exact solve and SANSA, and co-occurrence against implicit."""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import matchstage as ms
from benchmarks.generated import generate_log
from benchmarks.measure import matchstage, report, run_parts, seconds
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import held_out_cases
from matchstage.machine import thread_count


def matrix_of(histories, items):
    ones = np.ones(len(histories.items), np.float32)
    return sparse.csr_matrix((ones, histories.items, histories.offsets), (len(histories), items))


def ndcg(model, folder):
    parts = (folder / f"test_{part}.csv.gz" for part in ("history", "targets"))
    return ms.evaluate(model, *parts, k=100).metrics["ndcg@100"].mean


def _ease(data, scratch, solver):
    folder, options = data / "gowalla", ("--model", "ease", "--set", f"solver={solver}")
    run = matchstage("fit", folder / "train.csv.gz", *options, "-o", scratch / "m")
    print(
        f"gowalla, solver {solver}: NDCG@100 {ndcg(ms.load(scratch / 'm'), folder):.4f}, "
        f"{run.seconds:.1f} s, peak {run.peak_gib:.2f} GiB",
        flush=True,
    )


def ease(data, scratch):
    """The whole command, twice, since the first may compile kernels."""
    for _ in range(2):
        _ease(data, scratch, "auto")


def exact(data, scratch):
    _ease(data, scratch, "exact")


def sansa(data, scratch):
    """$SANSA_PYTHON names a Python that has it. Its settings are chosen on the validation part."""
    if not (python := os.environ.get("SANSA_PYTHON")):
        print("SANSA_PYTHON is not set, so SANSA is left out.")
        return
    folder = data / "gowalla"
    log, files = ms.read(folder / "train.csv.gz"), [scratch / f"{n}.npz" for n in range(2)]
    items, parts = len(log.items), {}
    for part in ("valid", "test"):
        logs = (ms.read(folder / f"{part}_{name}.csv.gz") for name in ("history", "targets"))
        parts[part] = held_out_cases(log.items, log.kinds, *logs, drop_seen=True)
    asked = [matrix_of(c.histories(np.arange(len(c)), items), items) for c in parts.values()]
    sparse.save_npz(files[0], matrix_of(log.sets, items))
    sparse.save_npz(files[1], sparse.vstack(asked))
    for l2, density in ((30, 1e-3), (60, 3e-3)):
        script, out = Path(__file__).with_name("sansa_peer.py"), scratch / "lists.npy"
        call = [python, script, *files, str(l2), str(density), out]
        took, peak = map(float, subprocess.check_output(call, text=True).split()[-2:])
        lists, said = np.split(np.load(out), [len(parts["valid"])]), ""
        for rows, (part, cases) in zip(lists, parts.items(), strict=True):
            found = metrics.per_case(
                metrics.hits_of(rows, cases.targets), cases.targets.lengths, 100
            )
            said += f"{part} NDCG@100 {found['ndcg'].mean():.4f}, "
        print(f"SANSA, l2 {l2}, density {density}: {said}{took:.1f} s, peak {peak:.2f} GiB")


def million(data, scratch):
    generate_log(users=500_000, items=1_000_000, per_user=40).write_csv(scratch / "million.csv")
    for model in ("cooccurrence", "ease"):
        run = matchstage("fit", scratch / "million.csv", "--model", model, "-o", scratch / "m")
        print(f"{model}, a million items: {run.seconds:.0f} s, peak {run.peak_gib:.1f} GiB")


def cooccurrence(data, scratch):
    """From a log in memory, and to lists for all its users."""
    from implicit.nearest_neighbours import CosineRecommender

    for name in ("ml-1m", "gowalla"):
        log = ms.read(data / name / "train.csv.gz")
        matrix = matrix_of(log.sets, len(log.items)).astype(np.float64)
        for top in (20, 200):
            ours = ms.Cooccurrence(top=top, length_damping=0)
            theirs = CosineRecommender(K=top, num_threads=thread_count())
            model, fit = ours.fit(log), partial(theirs.fit, matrix, show_progress=False)
            what = f"{name}, {top} neighbours"
            report(f"{what}, fit", seconds(partial(ours.fit, log), 5), implicit=seconds(fit, 5))
            lists = partial(theirs.recommend, np.arange(len(log.users)), matrix, N=100)
            own = seconds(partial(model.recommend_many, k=100), 3)
            report(f"{what}, top 100 for all", own, implicit=seconds(lists, 3))


if __name__ == "__main__":
    run_parts(__doc__, ease, exact, sansa, million, cooccurrence)
