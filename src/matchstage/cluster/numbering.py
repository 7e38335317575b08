"""A sharded log in one numbering of its items, with what a fit must know of the whole."""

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
from matchstage.data.summary import describe_choices
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.machine import require_memory
from matchstage.storage import archive, parts

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ShardedLog:
    """Small enough to send to every task."""

    files: list[Path]
    blank: Interactions
    """No users, and the whole log's items, choices and character."""
    users: int
    events: int
    pairs: int
    """Of a user and an item."""
    share: float
    """Of the users, those in the sample."""

    def shard(self, file: Path) -> Interactions:
        tree = archive.read(file)
        rows = self.blank.items.rows(Vocabulary(**tree["items"]).tolist())
        histories = parts.from_tree(Histories, tree["histories"]).renumbered(rows)
        return replace(self.blank, users=Vocabulary(**tree["users"]), histories=histories)

    def groups(self, count: int) -> list[list[Path]]:
        return [self.files[first::count] for first in range(min(count, len(self.files)))]

    def summed(self, cluster: Cluster, work: Callable[[Interactions], Floats]) -> Floats:
        """Of an array from each shard. Workers add up their own, so that few come back."""
        sums = cluster.map(
            lambda files: sum(work(self.shard(file)) for file in files),
            self.groups(cluster.width()),
        )
        return np.asarray(sum(sums))

    def gathered(self, share: float = 1.0) -> Interactions:
        """The users in a sample of this share, or all of them, in this process."""
        ids, histories = [], []
        for log in map(self.shard, self.files):
            some = np.flatnonzero(log.sampled(share))
            ids += log.users.take(some)
            histories.append(log.histories.take(some))
        users, rows = Vocabulary.number(ids)
        return replace(
            self.blank, users=users, histories=Histories.joined(histories).take(np.argsort(rows))
        )

    def require_room(self) -> None:
        require_memory(
            48 * self.events + 200 * self.users,
            f"Storing {self.events:,} events in the model",
            "Pass --no-histories.",
        )


def numbered(shards: Shards, folder: Path) -> tuple[ShardedLog, Interactions]:
    """The whole, and its sample."""

    def keep(shard: int, log: Interactions) -> tuple[Path, int, int]:
        fields = {
            name: parts.to_tree(getattr(log, name)) for name in ("users", "items", "histories")
        }
        archive.write(file := folder / f"shard-{shard}", fields)
        return file, len(log.users), len(log.sets.items)

    def items_of(files: list[Path]) -> set[str]:
        return {id_ for file in files for id_ in Vocabulary(**archive.read(file)["items"]).tolist()}

    files, users, pairs = zip(*shards.map(keep), strict=True)
    nobody, cluster = Vocabulary.number([])[0], shards.cluster
    blank = Interactions(nobody, nobody, Histories.of([]), shards.choices, shards.name)
    share = min(interactions.SAMPLED_EVENTS / shards.events, 1)
    whole = ShardedLog(list(files), blank, sum(users), shards.events, sum(pairs), share)
    ids = set[str]().union(*cluster.map(items_of, whole.groups(cluster.width())))
    whole = replace(whole, blank=replace(blank, items=Vocabulary.number(list(ids))[0]))
    if not len(sample := whole.gathered(share)):
        raise InputError(f"{shards.name} has too few users to spread. Fit it without --cluster.")
    notes.info(f"Read {shards.name}: {size_in_words(whole.events, whole.users, len(ids))}.")
    for line in describe_choices(shards.choices, shards.events, shards.left_out):
        notes.info(line)
    # The sample speaks for the whole log, and is judged whole even if it came out a little large.
    sample = replace(sample, of_whole=sample.judged())
    blank = replace(sample, users=nobody, histories=sample.histories.take(np.empty(0, int)))
    return replace(whole, blank=blank), sample
