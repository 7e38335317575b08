"""Searches one model's settings with Optuna."""

import logging
import math
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import optuna
from optuna.trial import TrialState

from matchstage import machine
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import read
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.holdout import ENOUGH_USERS
from matchstage.models.auto.model import Auto
from matchstage.models.base import (
    LEARNING_SHARE,
    REFIT_GROWTH,
    Fitted,
    Job,
    Model,
    build_recommender,
    note_repeats,
)
from matchstage.models.budget import Deadline, Duration, OutOfTime
from matchstage.models.registry import as_model
from matchstage.models.space import Between, Space
from matchstage.models.training.neural import Neural
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.recommender import Recommender
from matchstage.selection.journal import fingerprint, finished, open_study
from matchstage.selection.splitting import named_holdout
from matchstage.selection.trials import Outcome, run_trial
from matchstage.selection.workers import ThisMachine, Workers

TRIALS = 30
RANDOM_TRIALS = 8
METRIC = f"NDCG@{metrics.CUTOFF}"
notes = logging.getLogger(__name__)


def tune(
    log: Any,
    model: str | Model,
    *,
    budget: Duration | None = None,
    trials: int | None = None,
    split: str = "auto",
    journal: str | os.PathLike[str] | None = None,
    catalog: Any = None,
    target: str | Iterable[str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    cluster: Workers | None = None,
) -> Recommender:
    """Chooses a model's settings on a held-out part of a log, and fits the best on all of it.

    Args:
        log: Anything that `read` takes or returns.
        model: A name or settings. It is the first trial, and settings that were given stay fixed.
            For `Auto(channels=...)`, each channel gets `trials`, and the best are then blended.
        budget: A time limit for the search and the last fit, such as "10m".
        trials: How many settings to try. By default 30, or as many as `budget` allows.
        split: What is held out: auto, users, sessions, last, time, or a period as in time:30d.
        journal: A file to keep the trials in. Those already there are not run again.
        catalog: A file or table of the items, with their names and attributes.
        target: The kinds of event that lists should lead to.
        seed: Chooses the split and the trials, and seeds every fit.
        threads: The most threads to use. By default, every core.
        device: The PyTorch device that networks train on.
        cluster: From `cluster.connect`, to run the trials there.

    Raises:
        InputError: An argument is wrong, or the model has nothing to tune on this log.
    """
    deadline = Deadline.after(budget).share(LEARNING_SHARE)
    start = as_model(model)
    most = TRIALS if trials is None and budget is None else trials
    most = None if most is None else whole_number(most, "trials")
    log, seed = start.prepared(read(log), target), whole_number(seed, "seed", least=0)
    parts, items = _tunable(start, log), Catalog.of(log, catalog)
    holdout = named_holdout(log, split, seed, items)
    train, known = holdout.train, items.carried_to(holdout.train)
    job = Job(train, not train.keeps_seen, seed, device, quiet=True, catalog=known)
    if not len(cases := holdout.cases(job.drop_seen)):
        raise InputError(f"{log.source} leaves nothing to tune on. Choose another --split.")
    if (users := holdout.testable_users(job.drop_seen)) < ENOUGH_USERS:
        notes.warning(f"With {users} users to test on, the best settings are mostly luck.")
    workers = cluster or ThisMachine()

    def search(one: Model, end: Deadline) -> tuple[Model, dict[str, float]]:
        study, space = open_study(journal, fingerprint(one, holdout, seed, items)), _space(one, log)
        notes.info(f"Tuning {', '.join(space)} on {holdout.description}: {len(cases):,} cases.")
        if done := finished(study):
            notes.info(f"Going on from {len(done)} earlier trials in {journal}.")
        # Later trials learn from earlier ones, so a search has several rounds however wide it is.
        width = min(workers.width(device), max(RANDOM_TRIALS, most // 4) if most else math.inf)
        while count := min(width, max(most - len(finished(study)), 0) if most else math.inf):
            if not _round(study, one, space, cases, job, end, workers, int(count)):
                break
        best, done = study.best_trial, finished(study)
        flags = " ".join(f"--set {key}={value}" for key, value in _rounded(best.params).items())
        notes.info(
            f"Best of {len(done)} trials: {METRIC} {best.value:.4f}, against {done[0].value:.4f} "
            f"untuned. Fitting {one.name} on the whole log{f', with {flags}' if flags else ''}."
        )
        found: dict[str, Any] = {metrics.METRIC: best.value}
        found |= {f"untuned {metrics.METRIC}": done[0].value}
        found |= {"trials": len(done), "cases": len(cases)}
        return type(one)(**best.user_attrs["settings"]), found

    with machine.threads(threads):
        if isinstance(start, Auto):
            # One more share of the time is for the blend.
            shares = (deadline.share(1 / (len(parts) + 1 - at)) for at in range(len(parts)))
            best = [search(one, end)[0] for one, end in zip(parts, shares, strict=True)]
            follows = start.split == "auto" and str(split).lower() != "auto"
            start = start.model_copy(update={"split": holdout.kind}) if follows else start
            tuned: Model = start.with_tuned(best)
            validation = None
        else:
            tuned, validation = search(start, deadline)
        last = deadline if isinstance(tuned, Neural | Auto) else Deadline()
        whole = replace(job, log=log, drop_seen=note_repeats(log), deadline=last, catalog=items)

        def learn(job: Job) -> Fitted:
            # This machine has more cores than a task gets, but perhaps no GPU.
            where = ThisMachine() if device == "cpu" else workers
            fitted: list[Fitted] = list(where.map(tuned.learn, [job], device))
            return replace(fitted[0], validation=validation or fitted[0].validation)

        return build_recommender(whole, learn, tuned.record(whole), log, items)


def _tunable(model: Model, log: Interactions) -> list[Model]:
    """Returns the model, or the channels that `auto` names, if they have settings to search."""
    parts = [*map(as_model, model.channels or ())] if isinstance(model, Auto) else [model]
    if found := [one for one in parts if _space(one, log)]:
        return found
    is_fixed = bool(_space(type(model)(), log))
    why = "beside the settings given, a preset's among them" if is_fixed else "on this log"
    fix = "Name a --model or --set channels=, or use" if isinstance(model, Auto) else "Use"
    raise InputError(f"{model.name} has nothing to tune {why}. {fix} `fit`.")


def _space(model: Model, log: Interactions) -> Space:
    space = model.space | (model.ordered_space if log.sequential else {})
    space |= model.timed_space if log.timed else {}
    fixed = {*model.model_fields_set, *model.idle_settings()}
    return {key: span for key, span in space.items() if key not in fixed}


def _round(
    study: optuna.Study, start: Model, space: Space, cases: Cases, job: Job, end: Deadline,
    workers: Workers, count: int,
) -> bool:  # fmt: skip
    """Runs `count` trials at once. Returns whether there was time for them."""
    done, deadline = finished(study), end.share(1 / (1 + REFIT_GROWTH))
    if done:
        seconds = study.best_trial.user_attrs["seconds"]
        deadline = end.earlier(REFIT_GROWTH * seconds)
        if deadline.left < seconds:
            return False
    trials, tried = [], []
    for number in range(len(done), len(done) + count):
        # Seeded by its number, so that a resumed search tries what an unbroken one would.
        seed = (job.seed + number) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        trials.append(trial := study.ask())
        changes = {key: _suggest(trial, key, span) for key, span in space.items()} if number else {}
        tried.append(_rounded(changes))
    run = partial(run_trial, start, replace(job, deadline=deadline), cases, done)
    outcomes = workers.map(run, tried, job.device)
    return all([_tell(study, *one) for one in zip(trials, tried, outcomes, strict=True)])  # noqa: C419


def _tell(
    study: optuna.Study, trial: optuna.Trial, changes: dict[str, Any], found: Outcome
) -> bool:
    """Records a trial's outcome. Returns whether the trial had time."""
    number = len(finished(study)) + 1
    label = " ".join(f"{key}={value}" for key, value in changes.items()) or "as given"
    for cycle, ndcg in found.cycles.items():
        trial.report(ndcg, cycle)
    if found.error is None:
        trial.set_user_attr("seconds", found.seconds)
        trial.set_user_attr("settings", found.settings)
        study.tell(trial, found.ndcg)
        notes.info(f"Trial {number}: {METRIC} {found.ndcg:.4f} ({label})")
    elif not changes:
        raise found.error
    elif not isinstance(found.error, OutOfTime):
        study.tell(trial, state=TrialState.PRUNED)
        notes.info(f"Trial {number}: given up, as {found.error} ({label})")
    return not isinstance(found.error, OutOfTime)


def _suggest(trial: optuna.Trial, key: str, span: Between | tuple[Any, ...]) -> Any:
    if not isinstance(span, Between):
        return trial.suggest_categorical(key, span)
    if isinstance(span.low, int) and isinstance(span.high, int):
        return trial.suggest_int(key, span.low, span.high, log=span.low > 0)
    return trial.suggest_float(key, *span, log=span.low > 0)


def _rounded(changes: dict[str, Any]) -> dict[str, Any]:
    """Rounds settings to three digits, so that what is printed is what is fitted."""
    return {key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in changes.items()}
