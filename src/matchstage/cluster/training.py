"""The one training loop on each of Ray Train's workers, with its own share of the users."""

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
from matchstage.models.training.neural import Neural, TrainingData
from matchstage.recommender.channel import Channel
from matchstage.storage import archive, parts

RETRIES = 5
LEAST_ROWS = 8
"""Of the sample, for each worker."""

notes = logging.getLogger(__name__)


def train(cluster: Cluster, model: Neural, whole: ShardedLog, job: Job, folder: Path) -> Fitted:
    """`job` has the log's sample, from which the validation part is held out."""
    from ray.train import TrainingFailedError
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    data = model.training_data(job, np.random.default_rng(job.seed))
    workers, cores = _team(cluster, job.device)
    workers = int(np.clip(len(data.histories) // LEAST_ROWS, 1, workers))
    job = replace(job, log=whole.blank, validation=None)
    run: Any = RunConfig(storage_path=str(folder), failure_config=FailureConfig(RETRIES))
    trainer = DataParallelTrainer(
        lambda: _member(model, whole, job, data, cores, folder),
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
            raise OSError(f"Training failed again and again. --resume goes on. {error}") from error
    if (folder / "refusal").exists():
        raise InputError((folder / "refusal").read_text())
    tree = archive.read(folder / "fitted")
    return Fitted([parts.from_tree(Channel, tree["channel"])], tree["validation"])


def _team(cluster: Cluster, device: str) -> tuple[int, int]:
    """How many workers, and the cores of each: a GPU, a node, or half of a lone node."""
    if device != "cpu":
        return cluster.width(device), 1
    nodes = cluster.nodes()
    # The size that uses most cores at a worker a node, which leaves a small head out.
    cores = max(nodes, key=lambda size: size * sum(count >= size for count in nodes))
    cores = cores if len(nodes) > 1 else max(cores // 2, 1)
    return sum(count // cores for count in nodes), cores


def _member(
    model: Neural, whole: ShardedLog, job: Job, data: TrainingData, cores: int, folder: Path
) -> None:
    import ray.train.collective
    from torch import distributed

    from matchstage.models.training import loop
    from matchstage.models.training.process_group import Team

    if (folder / "refusal").exists():
        return
    context = ray.train.get_context()
    team = Team(context.get_world_size(), context.get_world_rank())
    # Torch's own meeting point would listen on every interface.
    meeting = folder / ray.train.collective.broadcast_from_rank_zero(secrets.token_hex(8))
    distributed.init_process_group(
        "gloo" if job.device == "cpu" else "cpu:gloo,cuda:nccl",
        store=distributed.FileStore(str(meeting), team.size),  # type: ignore[attr-defined]
        rank=team.rank,
        world_size=team.size,
    )
    if not team.rank:
        (own := logging.getLogger("matchstage")).setLevel(logging.INFO)
        own.addHandler(handler := logging.FileHandler(folder / "notes"))
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        notes.info(f"Training on {team.size} workers.")
    try:
        assert job.checkpoint
        job.checkpoint.reread()
        rng = np.random.default_rng([job.seed, team.rank])
        with machine.threads(cores):
            fitted = loop.train(
                model, job, _share(model, whole, data, team.rank, team.size), rng, team
            )
    except InputError as error:
        # It is raised too, so that Ray stops the workers who are waiting for this one.
        (folder / "refusal").write_text(str(error))
        raise
    if not team.rank:
        tree = {"channel": parts.to_tree(fitted.channels[0]), "validation": fitted.validation}
        archive.write(folder / "fitted", tree)
    distributed.destroy_process_group()


def _share(
    model: Neural, whole: ShardedLog, data: TrainingData, rank: int, size: int
) -> TrainingData:
    """Some of the sample's rows, and some of the shards' others."""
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
    """The first worker's notes, as this process's own."""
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
