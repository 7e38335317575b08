"""Work on a head and two one-core worker nodes, against one machine.

It puts itself in a network namespace that has nothing but loopback.
"""

import os
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import psutil
from scipy import sparse

import matchstage as ms
from benchmarks.measure import matchstage, run_parts, seconds
from benchmarks.nodes import ISOLATED, cluster, is_isolated, killing, meanwhile
from benchmarks.serving import SESSIONS, fitted

SEEDS, COPIES = (0, 1, 2), 4
SAMPLE_SHARES = 0.25, 0.5, 1
AUTO_TESTS = {
    "online-retail": ("train", 20, "keep", False),
    "taobao": ("test_history", 20, "keep", False),
    "gowalla": ("test_history", 100, None, False),
    "ml-1m": ("test_history", 100, None, True),
}
"""For each data set: the test's histories, its k, its seen rule, and whether to try networks."""


def in_files(table, folder, count=16):
    """Shuffled, so that most users are in several."""
    folder.mkdir(exist_ok=True)
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    for at, rows in enumerate(shuffled.iter_slices(-(-len(table) // count))):
        rows.write_parquet(folder / f"{at}.parquet")
    return folder


def copies(table, count):
    """Of every user, under other ids."""
    return pl.concat(
        table.with_columns(pl.format(f"{n}-{{}}", "user").alias("user")) for n in range(count)
    )


def train_of(data, name):
    return ms.read(data / name / "train.csv.gz").table()


def scaling(data, scratch):
    model, log = fitted(ms.GRU4Rec(), data, SESSIONS, scratch), train_of(data, SESSIONS)
    small, large = (
        in_files(log.head(9_999), scratch / "a"),
        in_files(copies(log, COPIES), scratch / "b"),
    )
    with cluster(1) as nodes, ms.cluster.connect(nodes.address) as workers:
        for count in (1, 2):
            while workers.width() < count:
                time.sleep(0.1)
            # Start-up aside: each worker imports, and loads its kernels.
            for _ in range(3):
                ms.cluster.recommend(workers, model, small, scratch / "out")
            took = seconds(lambda: ms.cluster.recommend(workers, model, large, scratch / "out"))
            users = COPIES * log["user"].n_unique()
            print(f"{count} workers: {took:.1f} s, {users / took:,.0f} lists a second", flush=True)
            if count == 1:
                nodes.add_worker()


def memory(data, scratch):
    """Of a table model, so that the data is most of the work."""
    log, model = train_of(data, "gowalla"), fitted(ms.Cooccurrence(), data, "gowalla", scratch)
    jobs = {
        "lists": lambda folder: ms.cluster.recommend(workers, model, folder, scratch / "out"),
        "counts": lambda folder: ms.cluster.fit(
            workers, ms.Cooccurrence(), folder, scratch / "c", histories=False
        ),
    }

    def watch():
        for process in nodes.processes():
            with suppress(psutil.Error):
                peak["worker"] = max(peak["worker"], process.memory_info().rss)
        peak["disk"] = max(peak["disk"], psutil.disk_usage(str(scratch)).used - used)
        time.sleep(0.1)

    with cluster() as nodes, ms.cluster.connect(nodes.address) as workers:
        for count in (5, 50):
            folder = in_files(copies(log, count), scratch / f"gowalla-{count}")
            for name, job in jobs.items():
                peak, used = {"worker": 0, "disk": 0}, psutil.disk_usage(str(scratch)).used
                with meanwhile(watch):
                    took = seconds(lambda job=job, folder=folder: job(folder))
                print(
                    f"{name}, {count * len(log):,} events: {took:.0f} s, largest worker "
                    f"{peak['worker'] / 2**20:,.0f} MiB, disk {peak['disk'] / 2**20:,.0f} MiB",
                    flush=True,
                )


def equality(data, scratch):
    """With a node killed in the middle of each job."""
    with cluster() as nodes, ms.cluster.connect(nodes.address) as workers:
        for name in ("online-retail", SESSIONS):
            log = in_files(train_of(data, name), scratch / name)
            (alone := ms.Cooccurrence().fit(log)).save(scratch / "m")
            with killing(nodes, scratch, ".*/*.pairs"):
                spread = ms.cluster.fit(workers, ms.Cooccurrence(), log, scratch / "c")
            with killing(nodes, scratch, ".*/written/*"):
                ms.cluster.recommend(workers, scratch / "m", log, scratch / "out")
            lists = pl.read_parquet(scratch / "out"), alone.recommend_many(log)
            same = pl.DataFrame.equals(*(table.sort("user", "rank") for table in lists))
            ours, theirs = (_table(model) for model in (spread, alone))
            # Sorted within each row, the values do not depend on who wins a tie at the cut.
            gap = np.abs(ours.data / theirs.data - 1).max()
            print(
                f"{name}: lists equal: {same}; {(ours.sign() > theirs.sign()).nnz} of "
                f"{theirs.nnz:,} entries differ; values within {gap:.0e}",
                flush=True,
            )


def _table(model):
    table = model.retriever.channels[0].index
    return sparse.csr_array((table.values, table.targets, table.offsets), (len(table),) * 2)


def training(data, scratch):
    """The last seed's run loses a node after its first checkpoint."""
    with cluster() as nodes, ms.cluster.connect(nodes.address) as workers:
        for model, name in ((ms.RecVAE(), "ml-1m"), (ms.GRU4Rec(), SESSIONS)):
            log, checkpoint = in_files(train_of(data, name), scratch / name), scratch / "checkpoint"
            for seed in SEEDS:
                started = time.perf_counter()
                checkpoint.unlink(missing_ok=True)
                with killing(nodes, scratch, "checkpoint") if seed == SEEDS[-1] else nullcontext():
                    spread = ms.cluster.fit(workers, model, log, checkpoint, seed=seed)
                between = time.perf_counter()
                ours, theirs = (m.record.validation for m in (spread, model.fit(log, seed=seed)))
                print(
                    f"{model.name}, seed {seed}: validation NDCG@100 {ours['ndcg@100']:.4f} in "
                    f"{between - started:.0f} s, and on one machine {theirs['ndcg@100']:.4f} in "
                    f"{time.perf_counter() - between:.0f} s",
                    flush=True,
                )


def auto_accuracy(data, scratch, names=AUTO_TESTS, shares=SAMPLE_SHARES):
    """`auto`, with the sample turned down to a share of the users, against one machine."""
    with cluster() as nodes, ms.cluster.connect(nodes.address) as workers:
        for name in names:
            table, (histories, k, seen, networks) = train_of(data, name), AUTO_TESTS[name]
            log, auto = in_files(table, scratch / name), ms.Auto(networks=networks)
            test = data / name / f"{histories}.csv.gz", data / name / "test_targets.csv.gz"
            for share in (None, *shares):
                if share is None:
                    where, model = "one machine", auto.fit(log)
                else:
                    sample = {"SAMPLE_EVENTS": share * len(table), "SAMPLE_EVENTS_AN_ITEM": 0}
                    with patch.multiple("matchstage.cluster.numbering", **sample):
                        model = ms.cluster.fit(workers, auto, log, scratch / "c")
                    where = f"a sample of {share:.0%}"
                ndcg = ms.evaluate(model, *test, k=k, seen=seen).metrics[f"ndcg@{k}"].mean
                chosen = " + ".join(model.record.channels)
                print(f"{name}, {where}: NDCG@{k} {ndcg:.4f}, {chosen}", flush=True)


def auto_memory(data, scratch, name="online-retail", options=("--budget=6m",)):
    """The command's peak and the largest worker's, on a log and on ten copies of its users."""
    log = train_of(data, name)

    def watch():
        drivers = [one for one in psutil.Process().children() if one not in rays_own]
        for role, processes in (("driver", drivers), ("worker", nodes.processes())):
            peak[role] = max([peak[role], *map(_peak_mib, processes)])
        time.sleep(0.5)

    with cluster() as nodes:
        rays_own = psutil.Process().children()
        for count in (1, 10):
            folder = in_files(copies(log, count), scratch / f"{name}-{count}")
            fit = "fit", folder, "-o", scratch / "m", "--no-histories", "--cluster", nodes.address
            peak = {"driver": 0, "worker": 0}
            with meanwhile(watch):
                run = matchstage(*fit, *options)
            print(
                f"{count * len(log):,} events: {' + '.join(ms.load(scratch / 'm').record.channels)}"
                f" in {run.seconds:.0f} s, driver {peak['driver']:,} MiB, "
                f"largest worker {peak['worker']:,} MiB",
                flush=True,
            )


def _peak_mib(process):
    """Its own so far. The peak that `wait` reports for a child is at least its parent's."""
    with suppress(OSError, IndexError, psutil.Error):
        status = Path(f"/proc/{process.pid}/status").read_text()
        if process.cmdline() != psutil.Process().cmdline():
            return int(status.split("VmHWM:")[1].split()[0]) // 2**10
    return 0


if __name__ == "__main__":
    if not is_isolated():
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    run_parts(__doc__, scaling, memory, equality, training, auto_accuracy, auto_memory)
