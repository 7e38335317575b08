"""What a model knows about the log that it was fitted on, and whether other events are in it."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.extent import Extent
from matchstage.data.interactions import Interactions

if TYPE_CHECKING:
    from matchstage.recommender.recommender import Recommender

LEAKED_EVENTS = 0.01
LEAKED_PAIRS = 0.9
"""Without times a leak looks like a repeat, so it shows only when nearly every target is one."""
IF_NO_REPEATS = "Unless they are true repeats,"

notes = logging.getLogger(__name__)


def fitted_log(model: Recommender) -> Interactions:
    """Returns the stored histories as a log. Raises InputError if the model has none."""
    users, events = model.stored()
    about = model.record.choices, "the model's stored histories"
    return Interactions(users, model.items.logged, events, *about, kinds=model.retriever.kinds)


def extent_of(model: Recommender) -> Extent | None:
    """Returns the fitted log's size and time span. An older file with no histories has neither."""
    if model.record.extent is not None or model.histories is None:
        return model.record.extent
    return Extent.of(model.histories, model.retriever.kinds, model.retriever.usual_times)


def fitted_on(
    models: Sequence[Recommender], targets: Interactions, known: Sequence[Interactions] = ()
) -> list[Mask]:
    """Marks, for each model, the events of `targets` that it was fitted on.

    With times, that is the same user, item and time. Without them, it is a user and item that the
    model has more often than one of the `known` logs, whose events came before the targets.
    If a model has no histories, it is any event up to the end of the fitted log.
    """
    times = targets.histories.times
    if any(model.histories is None for model in models):
        ends = [one.last for one in map(extent_of, models) if one and one.last is not None]
        if times is None or len(ends) < len(models):
            return [np.zeros(len(targets), bool) for _ in models]
        return [np.asarray(times <= end) for end in ends]
    timed = _timed(models, targets)
    earlier = [_count_in(log, targets, False) for log in known if not timed]
    allowed = np.min(earlier, 0) if earlier else 0
    return [_count_in(fitted_log(model), targets, timed) > allowed for model in models]


def note_leak(
    model: Recommender, targets: Interactions, counted: Mask, harm: str,
    shown: Interactions | None = None,
) -> None:  # fmt: skip
    """Warns if the `counted` events of `targets` are in the fitted log or the `shown` histories.

    `harm` says what follows from that.
    """
    if not counted.any():
        return
    if shown is not None:
        timed = shown.timed and targets.timed
        share = np.mean(_count_in(shown, targets, timed)[counted] > 0)
        if share > (LEAKED_EVENTS if timed else LEAKED_PAIRS):
            notes.warning(
                f"{share:.0%} of the targets are in the histories too. "
                f"{'So' if timed else IF_NO_REPEATS} {harm}. End the histories before the targets."
            )
    share = fitted_on([model], targets)[0][counted].mean()
    if model.histories is None:
        limit, where, link = LEAKED_EVENTS, "from the period of", "If they are in it,"
    elif _timed([model], targets):
        limit, where, link = LEAKED_EVENTS, "in", "So"
    else:
        limit, where, link = LEAKED_PAIRS, "in", IF_NO_REPEATS
    if share > limit:
        notes.warning(
            f"{share:.0%} of the targets are {where} the log that the model is fitted on. "
            f"{link} {harm}. Fit without them, for example with --until."
        )


def _timed(models: Sequence[Recommender], targets: Interactions) -> bool:
    return targets.timed and all(model.stored()[1].times is not None for model in models)


def _count_in(log: Interactions, asked: Interactions, timed: bool) -> Ints:
    """Counts how often `log` has each event of `asked`: its user, item and, if `timed`, time."""
    own, wanted = log.histories, asked.histories
    if timed and own.times is not None and wanted.times is not None:
        # Honest targets come after nearly all of the log, so little of it is left to match.
        own = own.where(own.times >= wanted.times.min())
    own = own.take(log.users.rows(asked.users.tolist()))
    own = own.renumbered(asked.items.rows(log.items.tolist()))
    keys = np.concatenate([own.pairs(), wanted.pairs()])
    if timed and own.times is not None and wanted.times is not None and len(own.items):
        times = np.concatenate([own.times, wanted.times])
        pair, moment = (np.unique(one, return_inverse=True)[1] for one in (keys, times))
        keys = pair << 32 | moment
    ours, theirs = np.sort(keys[: len(own.items)]), keys[len(own.items) :]
    return np.searchsorted(ours, theirs, "right") - np.searchsorted(ours, theirs)
