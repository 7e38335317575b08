"""Gives a validation part new items, so that the combiner learns how they compete with old ones."""

from dataclasses import replace

import numpy as np

from matchstage.evaluation.holdout import Holdout

HIDDEN_SHARE = 0.05
ENOUGH_NEW_TARGETS = 500


def with_new_items(holdout: Holdout, drop_seen: bool) -> Holdout:
    """Erases a few items from the training part, unless its last period has new items of its own.

    The catalogue's items that nobody ever took compete too, so a catalogue full of dead stock
    teaches the combiner to expect less of a new item.
    """
    train, cases, known = holdout.train, holdout.kept, len(holdout.train.items)
    targets = holdout.cases(drop_seen).targets.values
    new_targets = np.sum((targets >= known) & (targets < len(holdout.items)))
    # Items are in the order of their checksums, so the first few are a random choice.
    hidden = train.histories.items < int(HIDDEN_SHARE * known)
    if (holdout.kind == "time" and new_targets >= ENOUGH_NEW_TARGETS) or not hidden.any():
        return holdout
    train = train.where(~hidden)
    items = train.items.with_new(holdout.items)
    beyond = np.arange(len(items), max(cases.events.items.max(), cases.targets.values.max()) + 1)
    numbers = np.concatenate([items.rows(holdout.items.tolist()), beyond])
    events, renumbered = cases.events.renumbered(numbers), cases.targets.renumbered(numbers).sets()
    description = f"{holdout.description}, with {HIDDEN_SHARE:.0%} of the items hidden as new"
    kept = replace(cases, events=events, targets=renumbered)
    return Holdout(holdout.kind, description, train, kept, items)
