"""Kinds of event, such as view, cart, purchase and return, and the role of each."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data import kind_words
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.histories import FIRST_NEGATIVE, Histories
from matchstage.errors import InputError
from matchstage.ragged import Ragged
from matchstage.storage.parts import saved

PLAIN, LOW_RATING, RETURN = "event", "low_rating", "return"
"""The kinds of a log that has no column of them: any row, a low rating, a negative quantity."""
OTHER_REMOVAL, OTHER_NEGATIVE = 255, 254
"""Negative kinds that a later log has and the model does not."""
MOST_KINDS = 126
ENOUGH_EVENTS = 200
"""A default target needs this many events, or this share of a small log's."""
ENOUGH_SHARE = 0.02


def _words(name: str) -> list[str]:
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    # The sign and the point of a numeric code are no separators.
    if re.fullmatch(r"[-+]?[\d.]+", folded):
        return [re.sub(ZERO_DECIMALS, r"\1", folded)]
    return re.findall(r"[^\s_\-.:/]+", folded) or [folded]


@lru_cache(maxsize=1_024)
def key_of(name: str) -> str:
    """Returns what the spellings of one kind have in common: `Add to Cart` is `addtocart`."""
    return "".join(_words(name))


def name_of(spelling: str) -> str:
    """Returns the name that a kind is shown under, such as `add_to_cart`."""
    return kind_words.spelling(key_of(spelling)) or "_".join(_words(spelling))


@dataclass(frozen=True)
class Kinds:
    """The kinds of a log's events. `Histories.kinds` holds their numbers."""

    positive: tuple[str, ...] = saved("positive", tuple, default=(PLAIN,))
    """Kinds that show interest, numbered from 0, in the order of the funnel."""
    negative: tuple[str, ...] = saved("negative", tuple, default=())
    """Kinds whose item counts as seen and not as liked, numbered from FIRST_NEGATIVE."""
    targets: tuple[str, ...] = saved("targets", tuple, default=())
    """The kinds that lists should lead to. If there are none, every positive kind counts."""
    asked: bool = saved("asked", default=False)
    """Whether the user named the targets. If not, an update may choose others."""
    commonest: str = saved("commonest", default=PLAIN)
    """The kind of an event that is given without one."""
    drops_targets: bool = saved("drops_targets", default=False)
    """Whether items with a target or negative event are left out of their user's list."""

    @classmethod
    def number(cls, spellings: Sequence[str]) -> tuple[Kinds, Ints]:
        """Returns the kinds that these spellings name, and the number of each spelling."""
        names = {key_of(name): name for name in sorted(map(name_of, spellings))}
        if len(names) > MOST_KINDS:
            raise InputError(
                f"There are {len(names):,} kinds of event, and the limit is {MOST_KINDS}. "
                "Choose another column with --event-col, or ignore it with --event-col none."
            )
        keys = sorted(names, key=lambda key: (kind_words.depth(key), key))
        negative = tuple(names[key] for key in keys if kind_words.is_negative(key))
        positive = tuple(names[key] for key in keys if names[key] not in negative) or (PLAIN,)
        kinds = cls(positive, negative, commonest=positive[0])
        return kinds, kinds.numbers(spellings)

    @property
    def names(self) -> dict[int, str]:
        """Each kind's name, by its number."""
        return dict(enumerate(self.positive)) | dict(enumerate(self.negative, FIRST_NEGATIVE))

    @property
    def has_signals(self) -> bool:
        """Whether some positive kinds are not targets."""
        return 0 < len(self.targets) < len(self.positive)

    def numbers(self, spellings: Iterable[str | None]) -> Ints:
        """Returns each kind's number, and the commonest kind's for None.

        Raises InputError for a kind that is not among these.
        """
        known, numbers = self._numbers, []
        for spelling in spellings:
            if (key := key_of(self.commonest if spelling is None else spelling)) not in known:
                raise InputError(
                    f"There is no kind of event {str(spelling)[:60]!r}. "
                    f"The known kinds are: {', '.join(self.names.values())}."
                )
            numbers.append(known[key])
        return np.array(numbers, np.uint8)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {key_of(name): number for number, name in self.names.items()}

    def role(self, name: str) -> str:
        if name in self.negative:
            return "negative"
        return "signal" if self.targets and name not in self.targets else "target"

    @cached_property
    def is_target(self) -> Mask:
        """A mask by kind number."""
        mask = np.zeros(256, bool)
        mask[self.numbers(self.targets or self.positive)] = True
        return mask

    def with_targets(self, asked: str | Iterable[str] | None, counts: Ints) -> Kinds:
        """Sets the targets and the commonest kind. `counts` has the events of each kind number.

        With none `asked` for, the target is the deepest step of a known funnel with enough events.
        """
        counts = counts[: len(self.positive)]
        kinds = replace(self, commonest=self.positive[int(counts.argmax())])
        if asked is not None:
            asked = asked.split(",") if isinstance(asked, str) else list(map(str, asked))
            names = [self.names[number] for number in sorted({*self.numbers(asked).tolist()})]
            if wrong := [name for name in names if name in self.negative]:
                raise InputError(
                    f"{wrong[0]} is a negative kind, so lists cannot lead to it. "
                    f"Choose from: {', '.join(self.positive)}."
                )
            return replace(kinds, targets=tuple(names), asked=True)
        depths = np.array([kind_words.depth(key_of(name)) for name in self.positive])
        enough = min(ENOUGH_EVENTS, ENOUGH_SHARE * int(counts.sum()))
        steps = [step for step in set(depths.tolist()) if counts[depths == step].sum() >= enough]
        if (deepest := max(steps, default=0)) <= kind_words.VIEW:
            return replace(kinds, targets=())
        chosen = depths == deepest
        if PLAIN in self.targets:
            plain = self.positive.index(PLAIN)
            chosen[plain] = counts[plain] > 0
        return replace(kinds, targets=tuple(compress(self.positive, chosen)))

    def adopt(self, events: Histories, theirs: Kinds, unknown: str | None = None) -> Histories:
        """Converts another log's kind numbers to these. Any negative kind stays negative.

        PLAIN becomes `unknown`, or the commonest kind. So does a positive kind that these lack, if
        `unknown` is given or there is nothing to confuse it with. Otherwise it raises InputError.
        """
        if events.kinds is None:
            return events
        known, table = self._numbers, np.zeros(256, np.uint8)
        for number in np.flatnonzero(np.bincount(events.kinds)).tolist():
            name = theirs.names[number]
            if key_of(name) not in known and number >= FIRST_NEGATIVE:
                is_removal = kind_words.is_removal(key_of(name))
                table[number] = OTHER_REMOVAL if is_removal else OTHER_NEGATIVE
                continue
            vague = unknown or name == PLAIN or self.positive == (PLAIN,)
            table[number] = self.numbers(
                [unknown if vague and key_of(name) not in known else name]
            )[0]
        return replace(events, kinds=table[events.kinds])

    def adopt_targets(self, events: Histories, theirs: Kinds) -> Histories:
        """Works as `adopt` for a log of targets, in which an event with no kind is a target."""
        plain = theirs.positive == (PLAIN,) and self.targets
        return self.adopt(events, theirs, self.targets[0] if plain else None)

    def filled(self, events: Histories) -> Histories:
        """Gives the commonest kind to events that have none."""
        if events.kinds is not None:
            return events
        return replace(events, kinds=self.numbers([None]).repeat(len(events.items)))

    def undone(self, events: Histories) -> Mask:
        """Marks each negative event, and the events of its item that came before it.

        A removal undoes no purchase: shops empty the cart on checkout, and times may be tied.
        """
        if events.kinds is None:
            return np.zeros(len(events.items), bool)
        undone = events.up_to_last(negative := events.kinds >= FIRST_NEGATIVE)
        if not undone.any():
            return undone
        is_purchase, is_removal = (mask[events.kinds] for mask in self._purchases_and_removals)
        if not is_removal.any():
            return undone
        return np.where(is_purchase, events.up_to_last(negative & ~is_removal), undone)

    @cached_property
    def _purchases_and_removals(self) -> Mask:
        masks = np.zeros((2, 256), bool)
        masks[1, OTHER_REMOVAL] = True
        for key, number in self._numbers.items():
            masks[0, number] = kind_words.depth(key) == kind_words.PURCHASE
            masks[1, number] = number >= FIRST_NEGATIVE and kind_words.is_removal(key)
        return masks

    def liked(self, events: Histories) -> Histories:
        """Leaves out the `undone` events. Returns `events` itself if there are none."""
        if events.kinds is None or not (undone := self.undone(events)).any():
            return events
        return events.where(~undone)

    def targets_among(self, events: Histories) -> Mask:
        """Marks the events that a list should lead to. With no kinds, that is all of them."""
        if events.kinds is None:
            return np.ones(len(events.items), bool)
        return np.asarray(self.is_target[events.kinds] & ~self.undone(events))

    def finished(self, events: Histories, liked: Histories) -> Ragged:
        """Returns the items that each user is done with: the targets, and those no longer liked."""
        assert events.kinds is not None
        done = self.is_target[events.kinds]
        return events.bare.where(done if liked is events else done | ~liked.holds(events))
