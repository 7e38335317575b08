"""Work on a head and two one-core worker nodes, against one machine.

It puts itself in a network namespace that has nothing but loopback.
"""

import os
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import polars as pl
import psutil
from scipy import sparse

import matchstage as ms
from benchmarks.measure import run_parts, seconds
from benchmarks.nodes import ISOLATED, cluster, is_isolated
from benchmarks.serving import SESSIONS, fitted

SEEDS, COPIES = (0, 1, 2), 4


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


@contextmanager
def meanwhile(watch):
    """`watch` is called again and again, until it returns True or the block ends."""
    done = threading.Event()

    def run():
        while not done.wait(0.05) and not watch():
            pass

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def killing(nodes, folder, pattern):
    """A worker node, once such a file exists. Another is added afterwards."""
    killed = []

    def watch():
        if any(folder.glob(pattern)):
            killed.append(nodes.kill_worker())
        return killed

    with meanwhile(watch):
        yield
    assert killed
    nodes.add_worker()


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


if __name__ == "__main__":
    if not is_isolated():
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    run_parts(__doc__, scaling, memory, equality, training)
