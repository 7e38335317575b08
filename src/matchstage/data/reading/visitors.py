"""Gives rows with no user a stand-in: their session, or a guest's order."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from matchstage.data.choices import Choices
from matchstage.data.reading.ids import GUESTS, Ids, read_ids
from matchstage.data.reading.sources import Source
from matchstage.data.vocabulary import UNKNOWN, Vocabulary
from matchstage.errors import InputError

SESSION_PREFIX, ORDER_PREFIX = "session:", "order:"
"""A stand-in's id starts with one of these, so session 7 is not user 7."""
FEWEST_GUESTS = 5

notes = logging.getLogger(__name__)


def with_stand_ins(
    source: Source,
    users: Ids,
    session: str | None,
    order: str | None,
    choices: Choices,
    later: bool,
) -> tuple[Ids, Choices]:
    """Returns the users with stand-ins among them, and the choices with `zero_is_guest` decided.

    A session stands in for every missing user. An order stands in only for a guest id such as 0,
    since a ledger also has rows with no customer that are not purchases.
    """
    column = session or order
    if choices.zero_is_guest is None and not later:
        zero_is_guest = column is not None and _is_zero_shared(source, users, column)
        choices = replace(choices, zero_is_guest=zero_is_guest)
    guests = users.vocabulary.rows(
        [*(GUESTS if column else []), *(["0"] if choices.zero_is_guest else [])]
    )
    if not len(guests := guests[guests >= 0]) and session is None:
        return users, choices
    is_guest = np.isin(users.rows, guests)
    lacking = is_guest | (users.rows < 0) if session else is_guest
    if not lacking.any():
        return users, choices
    known = users.filter(has_user := ~is_guest & (users.rows >= 0))
    ids, rows = known.vocabulary.tolist(), np.full(len(lacking), UNKNOWN, np.int32)
    rows[has_user] = known.rows
    if column is not None:
        part = replace(source, table=source.table.filter(pl.Series(lacking)))
        others = read_ids(part, column, anonymous=True, verbatim=False, later=True)
        rows[lacking] = np.where(others.rows < 0, UNKNOWN, others.rows + len(ids))
        prefix = SESSION_PREFIX if session else ORDER_PREFIX
        ids += [prefix + id_ for id_ in others.vocabulary.tolist()]
    vocabulary, numbers = Vocabulary.number(ids)
    if len(vocabulary) < len(ids):
        raise InputError(
            f"{source.name} has users whose ids start with {prefix}, as those of visitors with no "
            "user do. Rename them, or pass --session-col none."
        )
    return Ids(vocabulary, np.append(numbers, np.int32(UNKNOWN))[rows], users.verbatim), choices


def _is_zero_shared(source: Source, users: Ids, column: str) -> bool:
    """Says whether user 0 has far more sessions or orders than a person has."""
    if (zero := int(users.vocabulary.rows(["0"])[0])) < 0:
        return False
    pairs = pl.DataFrame({"user": users.rows, "visit": source.table[column]})
    visits = pairs.filter(pl.col("user") >= 0).group_by("user").agg(pl.col("visit").n_unique())
    own, others = (visits["visit"].filter(f(zero)) for f in (visits["user"].eq, visits["user"].ne))
    usual = others.quantile(0.95, "higher") or 0
    if shared := bool(own.item() >= max(FEWEST_GUESTS, 2 * usual) and (others < own.item()).all()):
        notes.info(
            f"User 0 has {own.item():,} values of {column}, so it is taken to mean a guest, and "
            "each counts apart. If it is a person, pass --session-col none."
        )
    return shared
