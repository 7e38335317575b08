"""Makes the same test cases for one model or two, each in its own item numbers and kinds.

The targets are chosen as a mask over the test log's events, which means the same to every model.
"""

import logging
from collections.abc import Sequence

import numpy as np

from matchstage.arrays import Mask
from matchstage.data.choices import Choices
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import PLAIN, Kinds, key_of
from matchstage.errors import InputError
from matchstage.evaluation.cases import Cases, all_seen, before_and_after, next_events, renumbered
from matchstage.evaluation.holdout import ENOUGH_USERS
from matchstage.recommender.fitted_log import fitted_log, fitted_on, note_leak
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Seen

HARM = "the metrics are too good"
notes = logging.getLogger(__name__)


def shared_choices(models: Sequence[Recommender]) -> Choices:
    """Returns how to read a test log: as the model that uses more of its columns does."""
    choices = (model.record.choices for model in models)
    return max(choices, key=lambda one: (bool(one.event), bool(one.time)))


def of_targets(
    models: Sequence[Recommender], histories: Interactions | None, targets: Interactions,
    seen: Seen | None,
) -> list[Cases]:  # fmt: skip
    """Returns each model's cases: one for each user who has a target.

    With no `histories`, each model is shown its own stored ones.
    """
    if histories is None and any(model.histories is None for model in models):
        raise InputError("A model that was saved without histories needs --histories.")
    targets = _without_foreign_kinds(targets, models, models)
    shown = [
        fitted_log(model)
        if histories is None
        else model.read(_without_foreign_kinds(histories, [model], models))
        for model in models
    ]
    views, wanted, barred = [], [], []
    for model, log in zip(models, shown, strict=True):
        kinds = model.retriever_for(seen).kinds
        past, future, is_target = before_and_after(model.items, kinds, log, targets)
        views.append((past, future))
        wanted.append(is_target)
        barred.append(_barred(past, future, kinds, model.drops(seen)))
    counted = _unleaked(models, targets, _of_all(wanted, targets), shown)
    # A target that one model may list and the other may not is the other's miss.
    if (listable := counted & ~np.all(barred, 0)).any():
        counted = listable
    elif all(model.drops(seen) for model in models):
        raise all_seen(targets.source)
    note_leak(models[0], targets, counted, HARM, None if histories is None else shown[0])
    return [Cases.of_sets(past, future.where(counted)) for past, future in views]


def of_sessions(models: Sequence[Recommender], sessions: Interactions) -> list[Cases]:
    """Returns each model's cases: one for each next event."""
    sessions = _without_foreign_kinds(sessions, models, models)
    views = [renumbered(one.items, one.retriever.kinds, sessions, sessions) for one in models]
    counted = next_events(sessions, _of_all([wanted for *_, wanted in views], sessions))
    counted = _unleaked(models, sessions, counted, [])
    note_leak(models[0], sessions, counted, HARM)
    return [Cases.of_sessions(events, counted) for events, *_ in views]


def _without_foreign_kinds(
    log: Interactions, readers: Sequence[Recommender], models: Sequence[Recommender]
) -> Interactions:
    """Leaves out the positive kinds that one of `models` knows and one of `readers` refuses."""

    def known(model: Recommender) -> set[str]:
        return set(map(key_of, model.retriever.kinds.positive))

    anyones = set[str]().union(*map(known, models)) - {PLAIN}
    foreign = {key for one in readers if known(one) != {PLAIN} for key in anyones - known(one)}
    numbers = [n for n, name in enumerate(log.kinds.positive) if key_of(name) in foreign]
    if not numbers or log.histories.kinds is None:
        return log
    return log.where(~np.isin(log.histories.kinds, numbers))


def _of_all(wanted: list[Mask], log: Interactions) -> Mask:
    """Marks the events that are targets for every model."""
    if not (shared := np.all(wanted, 0)).any() and all(one.any() for one in wanted):
        raise InputError(
            f"The two models lead to different kinds of event, so {log.source} has no target for "
            "both. Give just the events that should count, with --event-col none."
        )
    return np.asarray(shared)


def _barred(past: Histories, future: Histories, kinds: Kinds, drop_seen: bool) -> Mask:
    """Marks the future events whose items the seen rule keeps out of their user's list."""
    if drop_seen:
        return past.holds(future)
    if not kinds.drops_targets:
        return np.zeros(len(future.items), bool)
    past = kinds.filled(past)
    return kinds.finished(past, kinds.liked(past)).holds(future)


def _unleaked(
    models: Sequence[Recommender], targets: Interactions, counted: Mask, shown: list[Interactions]
) -> Mask:
    """Leaves out the targets that just one of two models was fitted on. They would favour it."""
    if len(models) == 1:
        return counted
    own, others = fitted_on(models, targets, shown)
    if not (unfair := counted & (own != others)).any():
        return counted
    fair = counted & ~unfair
    who = "The model" if 2 * np.sum(own & unfair) >= unfair.sum() else "The --against model"
    said = f"{who} alone was fitted on {unfair.sum():,} of the {counted.sum():,} targets."
    if len(np.unique(targets.histories.owners[fair])) < ENOUGH_USERS:
        notes.warning(
            f"{said} Too few others remain, so all count, and the test favours it. "
            "Fit or update with --until, and test on what came later."
        )
        return counted
    notes.info(f"{said} They are left out, so that the test is fair.")
    return np.asarray(fair)
