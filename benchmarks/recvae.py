"""RecVAE's accuracy, and its speed against the plain baseline, Cornac and implicit.

python -m benchmarks.recvae DATA [accuracy] [cycle] [fit] [batch] [million]
"""

import json
import statistics
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import matchstage as ms
from benchmarks.generated import generate_log
from benchmarks.measure import matchstage, report, run_parts, seconds
from benchmarks.plain import PlainRecVAE
from benchmarks.recvae_paper import as_matrix
from matchstage.machine import thread_count
from matchstage.models.base import Job
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.loop import Run

SEEDS = (0, 1, 2)


def plain_cycles(log, cycles):
    model, matrix, rng = (
        PlainRecVAE(items := len(log.items)),
        as_matrix(log.sets, items),
        np.random.default_rng(0),
    )
    model.cycle(matrix[:500], rng)
    return seconds(lambda: [model.cycle(matrix, rng) for _ in range(cycles)])


def cornac_cycle(log):
    """Times one cycle. Cornac's defaults are the paper's.

    Building the network is timed separately and subtracted.
    """
    import cornac

    events = zip(log.sets.owners.tolist(), log.sets.items.tolist(), strict=True)
    data = cornac.data.Dataset.from_uir([(user, item, 1.0) for user, item in events], seed=0)

    def fit(cycles):
        return seconds(
            lambda: cornac.models.RecVAE(n_epochs=cycles, seed=0, use_gpu=False).fit(data)
        )

    fit(0)
    return fit(1) - fit(0)


def fast_cycle(log, precision):
    settings = ms.RecVAE(preset="paper", precision=precision)
    hardware = Hardware.choose("cpu", precision)
    trainer = settings.trainer(log.sets, len(log.items), hardware, np.random.default_rng(0))
    cycle = partial(Run(settings, trainer, Job(log, True), trainer.rng).cycle, "Cycle", [log.sets])
    cycle()
    return seconds(cycle, runs=3)


def test_metrics(model, folder):
    parts = (
        "--histories",
        folder / "test_history.csv.gz",
        "--targets",
        folder / "test_targets.csv.gz",
    )
    metrics = json.loads(matchstage("evaluate", model, *parts, "--json").output)["metrics"]
    return [metrics[name]["mean"] for name in ("recall@20", "recall@50", "ndcg@100")]


def accuracy(data, scratch):
    print("Test Recall@20 / Recall@50 / NDCG@100, the mean of three seeds:")
    runs = [("ml-1m", "recvae", "paper")]
    runs += [("ml-1m", model, "default") for model in ("recvae", "multvae", "multdae")]
    runs += [("gowalla", "recvae", "default")]
    for name, model, preset in runs:
        times, metrics = [], []
        for seed in SEEDS:
            options = ("--model", model, "--preset", preset, "--seed", seed)
            times.append(
                matchstage(
                    "fit", data / name / "train.csv.gz", "-o", scratch / "m", *options
                ).seconds
            )
            metrics.append(test_metrics(scratch / "m", data / name))
        means = " / ".join(f"{mean:.4f}" for mean in np.mean(metrics, 0))
        each = ", ".join(f"{row[-1]:.4f}" for row in metrics)
        print(
            f"    {name} {model} {preset}: {means} (NDCG {each}), {statistics.median(times):.1f} s",
            flush=True,
        )


def cycle(data, scratch):
    # A cycle is the same steps for every 500 users, so 10,000 stand in for the 116,677.
    log = ms.read(generate_log(users=10_000, items=20_108, per_user=73))
    peers = {"plain_baseline": plain_cycles(log, 1), "Cornac": cornac_cycle(log)}
    for precision in ("auto", "fp32"):
        dtype = Hardware.choose("cpu", precision).dtype
        report(
            f"A paper-preset cycle at MovieLens-20M's shape, {dtype}",
            fast_cycle(log, precision),
            **peers,
        )


def fit(data, scratch):
    train = data / "ml-1m" / "train.csv.gz"
    log, command = (
        ms.read(train),
        partial(matchstage, "fit", train, "--model", "recvae", "-o", scratch / "m"),
    )
    peers = {
        "plain_baseline,_50_cycles": plain_cycles(log, 50),
        "Cornac,_one_cycle_×_50": 50 * cornac_cycle(log),
    }
    cache = {"NUMBA_CACHE_DIR": str(scratch / "numba")}
    report(
        "The default fit command on ml-1m, first run after install",
        command(**cache).seconds,
        **peers,
    )
    report(
        "The same, later runs",
        statistics.median(command("--seed", seed, **cache).seconds for seed in range(5)),
        **peers,
    )


def batch(data, scratch):
    from implicit.cpu.als import AlternatingLeastSquares

    log = ms.read(data / "gowalla" / "train.csv.gz")
    ms.RecVAE().fit(log).save(scratch / "m")
    model, matrix = ms.load(scratch / "m"), as_matrix(log.sets, len(log.items))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(
            model.record.settings["latent"], iterations=2, random_state=0
        )
        peer.fit(matrix, show_progress=False)
    times = []
    for blas_threads in {1, thread_count()}:
        with threadpool_limits(blas_threads, "blas"):
            times.append(
                seconds(lambda: peer.recommend(np.arange(len(log.users)), matrix, N=100), runs=3)
            )
    command = partial(
        matchstage, "recommend", scratch / "m", "--all", "-k", 100, "-o", scratch / "all.csv"
    )
    peers = {"implicit's_call,_at_its_best_BLAS_threads": min(times)}
    report(
        "recommend --all -k 100 on gowalla, the whole command to CSV",
        seconds(command, runs=5),
        **peers,
    )
    report("The same in Python", seconds(lambda: model.recommend_many(k=100), runs=5), **peers)


def million(data, scratch):
    generate_log(users=500_000, items=1_000_000, per_user=40).write_csv(scratch / "million.csv")
    run = matchstage("fit", scratch / "million.csv", "--model", "recvae", "-o", scratch / "m")
    metrics = ms.load(scratch / "m").record.validation
    print(
        f"A default fit of a million items and 20 million events: {run.seconds:.0f} s, "
        f"peak {run.peak_gib:.1f} GiB"
    )
    print(f"    validation: {metrics}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, accuracy, cycle, fit, batch, million)
