"""Adds new events to a stored log, and erases users or old events from it."""

import time
from dataclasses import replace

import numpy as np
import polars as pl

from matchstage.arrays import Ints, Mask, digest
from matchstage.data.grouping import grouped
from matchstage.data.histories import DAY
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import PLAIN, Kinds, key_of
from matchstage.data.outliers import UsualTimes, strays
from matchstage.data.recency import newest
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError

MAX_GAP_DAYS = 7_300
MANY_EVENTS = 50
"""Fewer events than this can look like a mistake by chance, so they are not judged."""
EXPORT_SHARE = 0.8
MOST_EXPIRED_SHARE = 0.9
MIN_KNOWN_RATIO = 0.1
"""New events must name known items more than this share as often as the log's latest events did."""


def merged(old: Interactions, new: Interactions) -> Interactions:
    """Returns `old` with the events of `new` that it does not have yet.

    Without times, new events follow a user's stored ones. If users repeat items, a stored event
    that comes again is then a repeat, unless one log is largely a copy of the other.
    """
    if old.timed and not new.timed:
        raise InputError(
            f"The model's log has times, and {new.source} has none. Name them with --time-col."
        )
    if (before := old.histories.times) is not None and (after := new.histories.times) is not None:
        before = before[~strays(old.histories, UsualTimes.of(before))]
        gap = max(before.min() - after.max(), after.min() - before.max())
        if gap > MAX_GAP_DAYS * DAY:
            raise InputError(
                f"The times of {new.source} are {gap / DAY / 365:,.0f} years from the model's. "
                "If they are written another way, say how with --time-format."
            )
    users, user_rows = Vocabulary.number(old.users.tolist() + new.users.tolist())
    items, item_rows = Vocabulary.number(old.items.tolist() + new.items.tolist())
    kinds = _both_kinds(old, new)

    def events(log: Interactions, user_rows: Ints, item_rows: Ints) -> pl.DataFrame:
        columns = {"time": log.histories.times} if old.timed else {}
        if kinds is not None:
            columns["kind"] = kinds.adopt(log.kinds.filled(log.histories), log.kinds).kinds
        owners, touched = user_rows[log.histories.owners], item_rows[log.histories.items]
        return pl.DataFrame({"user": owners, **columns, "item": touched})

    earlier = events(old, user_rows, item_rows)
    later = events(new, user_rows[len(old.users) :], item_rows[len(old.items) :])
    if kinds is not None:
        earlier, later = _with_missing_kinds(old, new, kinds, earlier, later)
    keys, nth = later.columns, pl.int_range(pl.len()).over(later.columns).alias("nth")
    matching = earlier.join(later, keys, "semi").with_columns(nth)
    unseen = later.with_columns(nth).join(matching, [*keys, "nth"], "anti", maintain_order="left")
    is_export = _is_export(old, new, len(new) - len(unseen))
    later = unseen if old.timed or not old.keeps_seen or is_export else later
    both = pl.concat([earlier, later.select(earlier.columns)])
    times = both["time"].to_numpy() if old.timed else None
    placed = old.timed and (old.choices.position or old.choices.ordered)
    places = np.arange(len(both), dtype=float) if placed else None
    owners, touched = both["user"].to_numpy(), both["item"].to_numpy()
    numbers = None if kinds is None else both["kind"].to_numpy()
    in_order = old.ordered and not old.timed
    histories = grouped(users, items, owners, touched, times, places, in_order, numbers)
    choices = replace(
        old.choices,
        verbatim_users=old.choices.verbatim_users or new.choices.verbatim_users,
        verbatim_items=old.choices.verbatim_items or new.choices.verbatim_items,
    )
    return Interactions(users, items, histories, choices, old.source, kinds=kinds or old.kinds)


def _is_export(old: Interactions, new: Interactions, common: int) -> bool:
    """A full export holds nearly every stored event, and an earlier export is nearly all stored."""
    return common >= max(EXPORT_SHARE * min(len(old), len(new)), len(old) / 2, MANY_EVENTS)


def _with_missing_kinds(
    old: Interactions, new: Interactions, kinds: Kinds, earlier: pl.DataFrame, later: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Gives an event that has no kind the kind of the same event in the other log, if any."""
    keys = [name for name in later.columns if name != "kind"]
    nth = pl.int_range(pl.len()).over(keys).alias("nth")

    def filled(log: Interactions, events: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
        if PLAIN not in log.kinds.positive:
            return events
        both = events.with_columns(nth).join(
            other.with_columns(nth), [*keys, "nth"], "left", maintain_order="left"
        )
        if not (old.timed or _is_export(old, new, both["kind_right"].count())):
            return events
        is_plain = np.asarray(log.kinds.filled(log.histories).kinds == log.kinds.numbers([PLAIN]))
        found = pl.when(pl.Series(is_plain)).then("kind_right")
        return both.with_columns(kind=pl.coalesce(found, "kind")).select(events.columns)

    return (
        earlier if new.kinds.positive == (PLAIN,) else filled(old, earlier, later),
        later if old.kinds.positive == (PLAIN,) else filled(new, later, earlier),
    )


def _both_kinds(old: Interactions, new: Interactions) -> Kinds | None:
    """Returns the model's kinds with any that only `new` has, or None if neither log has kinds."""
    if old.histories.kinds is None and new.histories.kinds is None:
        return None
    own = {key_of(name) for name in (*old.kinds.names.values(), PLAIN)}
    added = [name for name in new.kinds.names.values() if key_of(name) not in own]
    both = Kinds.number([*old.kinds.names.values(), *added])[0]
    # Lists led to the events of a log with no kinds, and go on doing so.
    targets = (PLAIN,) if old.kinds.positive == (PLAIN,) != both.positive else old.kinds.targets
    return replace(old.kinds, positive=both.positive, negative=both.negative, targets=targets)


def unordered_digest(log: Interactions) -> str:
    """Returns a digest of who touched what and how often, in whatever order."""
    events = log.histories
    pairs = np.sort(events.owners.astype(np.int64) * len(log.items) + events.items)
    by_kind = None if events.kinds is None else np.sort(events.pairs() * 256 + events.kinds)
    return digest(log.users.keys, log.items.keys, pairs, by_kind)


def check_ids(old: Interactions, new: Interactions, items: Vocabulary) -> None:
    """Raises InputError if the ids of `new` seem to be in another format than the model's.

    `items` are those of its catalogue, with or without events.
    """
    if len(new) < MANY_EVENTS:
        return
    fix = "Correct the ids, or pass --force if they really are new."
    roles = (
        ("item", items, new.items.tolist(), new.histories.items),
        ("user", old.users, new.users.tolist(), new.histories.owners),
    )
    for role, known, ids, rows in roles:
        unknown = (known.rows(ids) < 0)[rows]
        # Days of nothing but new users are normal: sessions, or a new market.
        if role == "item" and _too_few_known(old, len(new), 1 - unknown.mean()):
            raise InputError(
                f"{unknown.sum():,} of the {len(new):,} events of {new.source} have an item that "
                f"the model does not know, such as {ids[rows[unknown][0]][:40]!r}. Its own look "
                f"like {known.take(np.zeros(1, int))[0][:40]!r}. {fix}"
            )
        if unknown.mean() > 0.5:
            similar = nearly_in(ids, known)
            if (respelled := unknown & similar[rows]).mean() > 0.5:
                raise InputError(
                    f"Most {role} ids of {new.source}, such as {ids[rows[respelled][0]][:40]!r}, "
                    f"differ from the model's only in case, punctuation or leading zeros. {fix}"
                )


def check_erased(log: Interactions, unmatched: list[str]) -> None:
    """Raises InputError if an id to erase is not in `log`, but a user is spelled nearly so."""
    if unmatched and len(log.users) and (similar := nearly_in(unmatched, log.users)).any():
        raise InputError(
            f"There is no user {unmatched[similar.argmax()][:40]!r} to erase, but one "
            "differs only in case, punctuation or leading zeros. Correct the id, or pass "
            "--force if that is another person."
        )


def nearly_in(ids: list[str], known: Vocabulary) -> Mask:
    """Marks the ids that match a known one, apart from case, punctuation and leading zeros."""
    return _simplified(ids).is_in(_simplified(known.tolist()).implode()).to_numpy()


def _simplified(ids: list[str]) -> pl.Series:
    return (
        pl.Series(ids).str.to_lowercase().str.replace_all(r"[\W_]", "").str.strip_chars_start("0")
    )


def _too_few_known(old: Interactions, events: int, known_share: float) -> bool:
    """Compares with the log's own latest events, since items such as news are mostly new."""
    if known_share > MIN_KNOWN_RATIO:
        return False
    items, times = old.histories.items, old.histories.times
    usual = 1 - len(old.items) / len(old)
    if times is not None:
        order = np.argpartition(times, cut := max(len(old) - events, len(old) // 2))
        usual = float(np.isin(items[order[cut:]], items[order[:cut]]).mean())
    return known_share <= MIN_KNOWN_RATIO * usual


def without(log: Interactions, users: Ints) -> Interactions:
    """Returns the log without these users, and without the items that only they touched."""
    kept = log.where(~np.isin(log.histories.owners, users))
    if not len(kept):
        raise InputError("That would forget every user. Delete the model instead.")
    return kept


def within(
    log: Interactions, stored: Interactions, seconds: float, force: bool
) -> tuple[Interactions, int]:
    """Returns the log's last `seconds`, and how many of the `stored` events that leaves out."""
    if log.histories.times is None or stored.histories.times is None:
        raise InputError("This model's log has no times, so --keep cannot tell which are old.")
    start = newest(log.histories.times) - round(seconds * 1e6)
    expired = int(np.sum(stored.histories.times < start))
    if seconds * 1e6 < DAY and expired > MOST_EXPIRED_SHARE * len(stored) and not force:
        raise InputError(
            f"--keep is under a day, and would erase {expired / len(stored):.0%} of the events. "
            "m means minutes: for months, write days, as in 90d. Or pass --force."
        )
    is_ahead = (
        start > newest(stored.histories.times) and start + seconds * 1e6 > time.time() * 1e6 + DAY
    )
    if is_ahead and not force:
        raise InputError(
            "The new events are dated in the future, so --keep would erase all of the model's own. "
            "Correct their times, or pass --force."
        )
    recent = log.histories.times >= start
    return log if recent.all() else log.where(recent), expired
