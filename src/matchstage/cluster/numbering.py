"""Gives the shards of a log one numbering of their items, and totals that a fit needs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from matchstage.arrays import Floats
from matchstage.cluster.connection import Cluster
from matchstage.cluster.shards import Shards
from matchstage.data import interactions
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions, size_in_words
from matchstage.data.outliers import Limits
from matchstage.data.summary import describe_choices
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.machine import require_memory
from matchstage.storage import archive, parts

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ShardedLog:
    """Describes a log that is stored in shard files. It is small enough to send to every task."""

    files: list[Path]
    blank: Interactions
    """A log with no users, but with the whole log's items, reading choices and character."""
    users: int
    events: int
    share: float
    """The share of the users that is in the sample."""

    def described_by(self, sample: Interactions) -> tuple[ShardedLog, Interactions]:
        """Takes the whole log's limits and character from its sample, and cleans the sample too."""
        # All of the sample is analysed, even if it came out a little too large.
        sample = sample.limited_to(Limits.of(sample.histories, sample.sets.lengths))
        sample = replace(sample, of_whole=sample.judged())
        nobody = sample.histories.take(np.empty(0, int))
        blank = replace(sample, users=self.blank.users, histories=nobody)
        return replace(self, blank=blank), sample

    def shard(self, file: Path) -> Interactions:
        """Reads one shard as models learn from it."""
        log, limits = self._as_read(file), self.blank.cleaned_to
        return log.sorted().limited_to(limits) if limits else log

    def _as_read(self, file: Path) -> Interactions:
        """Reads one shard, with its items numbered as in the whole log."""
        tree = archive.read(file, shared=True)
        rows = self.blank.items.rows(parts.from_tree(Vocabulary, tree["items"]).tolist())
        histories = parts.from_tree(Histories, tree["histories"]).renumbered(rows)
        return replace(
            self.blank, users=parts.from_tree(Vocabulary, tree["users"]), histories=histories
        )

    def groups(self, count: int) -> list[list[Path]]:
        """Splits the shard files into at most `count` groups."""
        return [self.files[first::count] for first in range(min(count, len(self.files)))]

    def summed(self, cluster: Cluster, work: Callable[[Interactions], Floats]) -> Floats:
        """Returns the sum of `work` over the shards. Each worker sends back one partial sum."""
        sums = cluster.map(
            lambda files: sum(work(self.shard(file)) for file in files),
            self.groups(cluster.width()),
        )
        return np.asarray(sum(sums))

    def gathered(self, share: float = 1.0) -> Interactions:
        """Reads this share of the users into this process."""
        ids, histories = [], []
        for log in map(self._as_read, self.files):
            some = np.flatnonzero(log.sampled(share))
            ids += log.users.take(some)
            histories.append(log.histories.take(some))
        users, rows = Vocabulary.number(ids)
        return replace(
            self.blank, users=users, histories=Histories.joined(histories).take(np.argsort(rows))
        )

    def require_memory_for_histories(self) -> None:
        """Raises InputError if this process has no room for all the events."""
        require_memory(
            48 * self.events + 200 * self.users,
            f"Storing {self.events:,} events in the model",
            "Pass --no-histories.",
        )


def number_items(shards: Shards, folder: Path) -> tuple[ShardedLog, Interactions]:
    """Saves the shards in `folder`. Returns the whole log, and a sample of its users."""

    def save(shard: int, log: Interactions) -> tuple[Path, int]:
        fields = {
            name: parts.to_tree(getattr(log, name)) for name in ("users", "items", "histories")
        }
        archive.write(file := folder / f"shard-{shard}", fields)
        return file, len(log.users)

    def items_of(files: list[Path]) -> set[str]:
        trees = (archive.read(file, shared=True)["items"] for file in files)
        return {id_ for tree in trees for id_ in parts.from_tree(Vocabulary, tree).tolist()}

    files, users = zip(*shards.map(save), strict=True)
    empty, cluster = Vocabulary.number([])[0], shards.cluster
    blank = Interactions(empty, empty, Histories.of([]), shards.choices, shards.name)
    blank = replace(blank, kinds=shards.kinds)
    share = min(interactions.SAMPLED_EVENTS / shards.events, 1)
    whole = ShardedLog(list(files), blank, sum(users), shards.events, share)
    ids = set[str]().union(*cluster.map(items_of, whole.groups(cluster.width())))
    whole = replace(whole, blank=replace(blank, items=Vocabulary.number(list(ids))[0]))
    if not len(sample := whole.gathered(share)):
        raise InputError(
            f"{shards.name} has too few users for a cluster. Fit it without --cluster."
        )
    notes.info(f"Read {shards.name}: {size_in_words(whole.events, whole.users, len(ids))}.")
    for line in describe_choices(shards.choices, shards.events, shards.left_out):
        notes.info(line)
    return whole, sample
