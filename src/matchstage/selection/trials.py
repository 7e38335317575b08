"""Runs one trial of a search. It needs no study, so it can run on another machine."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial

from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases
from matchstage.models.base import Job, Model


class Outcome(NamedTuple):
    cycles: dict[int, float]
    """A network's validation metric after each cycle."""
    error: Exception | None = None
    ndcg: float = 0.0
    seconds: float = 0.0
    settings: dict[str, Any] | None = None


def run_trial(
    start: Model, job: Job, cases: Cases, done: list[FrozenTrial], changes: dict[str, Any]
) -> Outcome:
    """Fits and tests one set of settings. A network is pruned once it is behind the median."""
    pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=2)
    rivals = optuna.create_study(direction="maximize", pruner=pruner)
    rivals.add_trials(done)
    trial, cycles, started = rivals.ask(), {}, time.monotonic()

    def watch(cycle: int, ndcg: float) -> None:
        cycles[cycle] = ndcg
        trial.report(ndcg, cycle)
        if trial.should_prune():
            raise optuna.TrialPruned(f"it was behind at cycle {cycle}")

    try:
        model = type(start)(**start.model_dump() | changes)
        fitted = model.learn(replace(job, watch=watch))
    except (optuna.TrialPruned, InputError) as error:
        return Outcome(cycles, error)
    ndcg = fitted.ndcg(job.log, cases, job.drop_seen)
    settings = model.settled(job, fitted).model_dump(mode="json")
    return Outcome(cycles, None, ndcg, time.monotonic() - started, settings)
