"""Trains a network with Ray Train: each worker runs the training loop on some of the users."""

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from matchstage import machine
from matchstage.cluster.connection import Cluster
from matchstage.cluster.numbering import ShardedLog
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.models.base import Fitted, Job
from matchstage.models.training.neural import Neural
from matchstage.models.training.settings import TrainingData
from matchstage.recommender.channel import Channel
from matchstage.storage import archive, parts

RETRIES = 5
MIN_USERS = 8
"""Each worker needs at least this many users of the log's sample."""

notes = logging.getLogger(__name__)


def train(cluster: Cluster, model: Neural, whole: ShardedLog, job: Job, folder: Path) -> Fitted:
    """Trains `model` on the `whole` log. `folder` is shared with the workers.

    `job` has the log's sample, from which the validation users are held out. Raises InputError if
    a worker does, and OSError if workers keep failing.
    """
    from ray.train import TrainingFailedError
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    data = model.training_data(job, np.random.default_rng(job.seed))
    workers, cores = _workers_and_cores(cluster, job.device)
    workers = int(np.clip(len(data.histories) // MIN_USERS, 1, workers))
    job = replace(job, log=whole.blank, validation=None)
    run: Any = RunConfig(storage_path=str(folder), failure_config=FailureConfig(RETRIES))
    trainer = DataParallelTrainer(
        lambda: _worker(model, whole, job, data, cores, folder),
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
    model: Neural, whole: ShardedLog, job: Job, data: TrainingData, cores: int, folder: Path
) -> None:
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
        rng = np.random.default_rng([job.seed, group.rank])
        with machine.threads(cores):
            fitted = loop.train(
                model, job, _worker_data(model, whole, data, group.rank, group.size), rng, group
            )
    except InputError as error:
        # It is raised too, so that Ray stops the workers who are waiting for this one.
        (folder / "input-error").write_text(str(error))
        raise
    if not group.rank:
        tree = {"channel": parts.to_tree(fitted.channels[0]), "validation": fitted.validation}
        archive.write(folder / "fitted", tree)
    distributed.destroy_process_group()


def _worker_data(
    model: Neural, whole: ShardedLog, data: TrainingData, rank: int, size: int
) -> TrainingData:
    """Returns one worker's users: some of the sample, and the unsampled users of some shards."""
    others = []
    for log in map(whole.shard, whole.files[rank::size] if whole.share < 1 else []):
        rest = log.histories.take(np.flatnonzero(~log.sampled(whole.share)))
        others.append(model.histories(replace(log, histories=rest)))

    def with_others(sample: Histories) -> Histories:
        return Histories.joined([sample.take(np.arange(rank, len(sample), size)), *others])

    everything = with_others(data.everything)
    held_out = data.histories is not data.everything
    histories = with_others(data.histories) if held_out else everything
    return data._replace(histories=histories, everything=everything)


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
