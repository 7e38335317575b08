"""Trains a network with Ray Train: each worker runs the training loop on some of the users."""

import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from matchstage import machine
from matchstage.cluster import shards
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.models.base import Fitted, Job
from matchstage.models.training.neural import Neural
from matchstage.models.training.settings import Parts, TrainingData
from matchstage.recommender.channel import Channel
from matchstage.storage import archive, parts

RETRIES = 5
START_SECONDS, STOP_SECONDS = 20, 3
"""Ray Train takes about this long to start its workers, and to notice that they have finished."""
MIN_USERS = 8
"""Each worker needs at least this many users of the log's sample."""

notes = logging.getLogger(__name__)


def train(cluster: Cluster, model: Neural, whole: ShardedLog, job: Job, folder: Path) -> Fitted:
    """Trains `model` on the `whole` log. `folder` is new, and shared with the workers.

    `job` has the log's sample, from which the validation users are held out. Raises InputError if
    time is too short or a worker does, and OSError if workers keep failing.
    """
    job.deadline.require(START_SECONDS + STOP_SECONDS, f"Training {model.name} on a cluster")
    from ray.train import TrainingFailedError
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    data = model.training_data(job, np.random.default_rng(job.seed))
    workers, cores = _workers_and_cores(cluster, job.device)
    workers = int(np.clip(len(data.histories[0]) // MIN_USERS, 1, workers))
    if checkpoint := copy(job.checkpoint):
        # Workers read the states from the file.
        checkpoint.states = {}
    job = replace(job, log=whole.blank, validation=None, catalog=None, checkpoint=checkpoint)
    least_parts = -(-whole.events // shards.ROWS_A_TASK)
    run: Any = RunConfig(storage_path=str(folder), failure_config=FailureConfig(RETRIES))
    trainer = DataParallelTrainer(
        lambda: _worker(model, whole, job, data, least_parts, cores, folder),
        # The state is the same on every worker, so the survivors can go on without a lost one.
        scaling_config=ScalingConfig(
            num_workers=(1, workers),
            use_gpu=job.device != "cpu",
            resources_per_worker={"CPU": cores},
            elastic_resize_monitor_interval_s=600,
        ),
        run_config=run,
    )
    with _relayed(folder / "notes"):
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise OSError(
                f"Training failed repeatedly. Continue it with --resume. {error}"
            ) from error
    if (folder / "input-error").exists():
        raise InputError((folder / "input-error").read_text())
    tree = archive.read(folder / "fitted")
    return Fitted([parts.from_tree(Channel, tree["channel"])], tree["validation"])


def _workers_and_cores(cluster: Cluster, device: str) -> tuple[int, int]:
    """Returns the number of workers and their cores. Each has a GPU, a node, or half of the
    only node.
    """
    if device != "cpu":
        return cluster.width(device), 1
    nodes = cluster.nodes()
    # Take the size that uses most cores with one worker per node. It skips a small head node.
    cores = max(nodes, key=lambda size: size * sum(count >= size for count in nodes))
    cores = cores if len(nodes) > 1 else max(cores // 2, 1)
    return sum(count // cores for count in nodes), cores


def _worker(
    model: Neural, whole: ShardedLog, job: Job, data: TrainingData, least_parts: int, cores: int,
    folder: Path,
) -> None:  # fmt: skip
    """Runs on each worker. The first one writes the result, or its InputError, to `folder`."""
    import ray.train.collective
    from torch import distributed

    from matchstage.models.training import loop
    from matchstage.models.training.process_group import ProcessGroup

    if (folder / "input-error").exists():
        return
    context = ray.train.get_context()
    group = ProcessGroup(context.get_world_size(), context.get_world_rank())
    # Torch's default store, TCPStore, would listen on every interface.
    store = folder / ray.train.collective.broadcast_from_rank_zero(secrets.token_hex(8))
    distributed.init_process_group(
        "gloo" if job.device == "cpu" else "cpu:gloo,cuda:nccl",
        store=distributed.FileStore(str(store), group.size),  # type: ignore[attr-defined]
        rank=group.rank,
        world_size=group.size,
    )
    if not group.rank:
        (own := logging.getLogger("matchstage")).setLevel(logging.INFO)
        own.addHandler(handler := logging.FileHandler(folder / "notes"))
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        notes.info(f"Training on {group.size} workers.")
    try:
        assert job.checkpoint
        job.checkpoint.reread()
        job = replace(job, deadline=job.deadline.earlier(STOP_SECONDS))
        rng = np.random.default_rng([job.seed, group.rank])
        with machine.threads(cores):
            share = _worker_data(model, whole, data, least_parts, group.rank, group.size)
            fitted = loop.train(model, job, share, rng, group)
    except InputError as error:
        # It is raised too, so that Ray stops the workers who are waiting for this one.
        (folder / "input-error").write_text(str(error))
        raise
    if not group.rank:
        tree = {"channel": parts.to_tree(fitted.channels[0]), "validation": fitted.validation}
        archive.write(folder / "fitted", tree)
    distributed.destroy_process_group()


def _worker_data(
    model: Neural, whole: ShardedLog, data: TrainingData, least_parts: int, rank: int, size: int
) -> TrainingData:
    """Returns one worker's users. The log is cut into equal parts, as many for each worker."""
    most = max(len(data.histories[0]) // (size * MIN_USERS), 1)
    count = size * min(-(-least_parts // size), most)

    def own(sample: Parts) -> Parts:
        found = _WorkerParts(model, whole, sample[0], range(rank, count, size))
        return found if len(found) > 1 else [found[0]]

    everything = own(data.everything)
    histories = everything if data.histories is data.everything else own(data.histories)
    return data._replace(histories=histories, everything=everything)


@dataclass(frozen=True, eq=False)
class _WorkerParts(Sequence[Histories]):
    """Some of the equal parts of a log. A part is read from the shards each time it is needed."""

    model: Neural
    whole: ShardedLog
    sample: Histories
    """It stands in for the sampled users of the shards, since it may have some held out."""
    numbers: range
    """Its end is the number of parts in the log."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: Any) -> Any:
        number, count, files = self.numbers[at], self.numbers.stop, self.whole.files
        found = [self.sample.take(np.arange(number, len(self.sample), count))]
        # Each shard is cut into `count` slices, and a part is as many in a row as there are shards.
        first, last = number * len(files), (number + 1) * len(files)
        for shard in range(first // count, -(-last // count)) if self.whole.share < 1 else ():
            log = self.whole.shard(files[shard])
            rows = np.flatnonzero(~log.sampled(self.whole.share))
            slices = shard * count + np.arange(len(rows)) * count // max(len(rows), 1)
            rows = rows[(first <= slices) & (slices < last)]
            found.append(self.model.histories(replace(log, histories=log.histories.take(rows))))
        return Histories.joined(found)


@contextmanager
def _relayed(path: Path) -> Iterator[None]:
    """Logs the first worker's messages in this process while the block runs."""
    path.touch()
    done = threading.Event()

    def relay() -> None:
        with path.open() as file:
            while True:
                last = done.wait(0.2)
                for line in file.read().splitlines():
                    level, _, text = line.partition(" ")
                    number = logging.getLevelNamesMapping().get(level)
                    notes.log(number or logging.INFO, text if number else line)
                if last:
                    return

    (thread := threading.Thread(target=relay)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
