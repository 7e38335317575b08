"""Gives the shards of a log one numbering of their items, and totals that a fit needs."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.cluster.connection import Cluster
from matchstage.cluster.shards import Shards
from matchstage.data import interactions
from matchstage.data.extent import Extent
from matchstage.data.histories import Histories
from matchstage.data.interactions import Interactions, size_in_words
from matchstage.data.outliers import Limits
from matchstage.data.summary import describe_choices, describe_outliers
from matchstage.data.vocabulary import Vocabulary
from matchstage.machine import require_memory
from matchstage.storage import archive, parts

SAMPLE_EVENTS, SAMPLE_EVENTS_AN_ITEM = 2**20, 32
"""The sample has this many events, or more for a large catalogue, up to `SAMPLED_EVENTS`."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ShardedLog:
    """Describes a log that is stored in shard files. It is small enough to send to every task."""

    files: list[Path]
    blank: Interactions
    """A log with no users, but with the whole log's items, reading choices and character."""
    users: int
    events: int
    kind_counts: Ints
    """The number of events of each kind."""
    share: float = 1.0
    """The share of the users that is in the sample, which `auto` chooses on."""

    def changed(self, **fields: Any) -> ShardedLog:
        """Returns the log with these fields of `Interactions` set in every shard."""
        return replace(self, blank=replace(self.blank, **fields))

    def described(self) -> ShardedLog:
        """Finds the log's limits and character, from the users that one machine would take."""
        share = min(interactions.SAMPLED_EVENTS / self.events, 1)
        # All of these users are analysed, even if they came out a little too many.
        log = self.gathered(share).sorted()
        vars(log)["limits"] = limits = Limits.of(log.histories, log.sets.lengths)
        for line in describe_outliers(log):
            notes.info(line if share == 1 else f"{line} That is in a sample of {share:.1%}.")
        log, nobody = log.limited_to(limits), log.histories.take(np.empty(0, int))
        return self.changed(histories=nobody, cleaned_to=limits, of_whole=log.judged())

    def cleaned(self, log: Interactions) -> Interactions:
        """Returns some of its users as models learn from them."""
        assert self.blank.cleaned_to
        return replace(self.blank, users=log.users, histories=log.histories).limited_to(
            self.blank.cleaned_to
        )

    def shard(self, file: Path) -> Interactions:
        """Reads one shard as models learn from it."""
        return self.cleaned(self._as_read(file).sorted())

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

    def summed(self, cluster: Cluster, work: Callable[[Interactions], Sequence[Any]]) -> list[Any]:
        """Returns the sum over the shards of each array or number that `work` returns."""

        def total(found: Iterable[Sequence[Any]]) -> list[Any]:
            return list(reduce(lambda sums, more: list(map(add, sums, more, strict=True)), found))

        def partial_sums(files: list[Path]) -> list[Any]:
            return total(work(self.shard(file)) for file in files)

        return total(cluster.map(partial_sums, self.groups(cluster.width())))

    def extent(self, cluster: Cluster) -> Extent:
        """Returns the log's size and time span."""

        def of_shard(file: Path) -> Extent:
            log = self._as_read(file)
            return Extent.of(log.histories, log.kinds, log.limits.times)

        return Extent.joined(cluster.map(of_shard, self.files))

    def gathered(self, share: float = 1.0) -> Interactions:
        """Reads this share of the users into this process, with all their events."""
        ids, histories = [], []
        for log in map(self._as_read, self.files):
            some = np.flatnonzero(log.sampled(share))
            ids += log.users.take(some)
            histories.append(log.histories.take(some))
        users, rows = Vocabulary.number(ids)
        events = Histories.joined(histories).take(np.argsort(rows))
        return replace(self.blank, users=users, histories=events)

    def require_memory_for_events(self, job: str, fix: str) -> None:
        """Raises InputError if this process has no room for all the events."""
        require_memory(48 * self.events + 200 * self.users, job, fix)


def number_items(shards: Shards, folder: Path) -> ShardedLog:
    """Saves the shards in `folder`, and returns the whole log."""

    def save(shard: int, log: Interactions) -> tuple[Path, int, Ints]:
        fields = {
            name: parts.to_tree(getattr(log, name)) for name in ("users", "items", "histories")
        }
        archive.write(file := folder / f"shard-{shard}", fields)
        return file, len(log.users), log.kind_counts()

    def items_of(files: list[Path]) -> set[str]:
        trees = (archive.read(file, shared=True)["items"] for file in files)
        return {id_ for tree in trees for id_ in parts.from_tree(Vocabulary, tree).tolist()}

    files, users, kind_counts = zip(*shards.map(save), strict=True)
    empty, cluster = Vocabulary.number([])[0], shards.cluster
    blank = Interactions(empty, empty, Histories.of([]), shards.choices, shards.name)
    blank = replace(blank, kinds=shards.kinds)
    whole = ShardedLog(list(files), blank, sum(users), shards.events, np.sum(kind_counts, 0))
    ids = set[str]().union(*cluster.map(items_of, whole.groups(cluster.width())))
    notes.info(f"Read {shards.name}: {size_in_words(whole.events, whole.users, len(ids))}.")
    for line in describe_choices(shards.choices, shards.events, shards.left_out):
        notes.info(line)
    sampled = min(max(SAMPLE_EVENTS, SAMPLE_EVENTS_AN_ITEM * len(ids)), interactions.SAMPLED_EVENTS)
    whole = replace(whole, share=min(sampled / whole.events, 1))
    return whole.changed(items=Vocabulary.number(list(ids))[0])
