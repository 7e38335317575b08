"""Finds the user, item, time and other columns, from a flag or by their usual names."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from matchstage.data.choices import NO_COLUMN
from matchstage.errors import InputError

RATINGS = "rating ratings stars score"
VAGUE_EVENTS = "type kind"
# A later group counts only where no column is in an earlier one: an invoice stands in for the
# user only in a log that has no customer.
USUAL_NAMES: dict[str, list[str]] = {
    "user": [
        "user uid username customer cust client visitor member reviewer shopper buyer session sid",
        "account basket cart order invoice transaction playlist",
    ],
    "item": [
        "item iid product stock sku article movie asin isbn track song video book business anime",
        "game artist content page",
    ],
    "time": [
        "timestamp datetime ts eventtime eventtimestamp unixtime epoch invoicedate",
        "time date eventdate orderdate purchasedate transactiondate createdat",
    ],
    "position": ["position pos seq sequence step"],
    "value": [RATINGS, "quantity qty count playcount plays weight value"],
    "event": [
        "eventtype eventname event eventkind eventaction actiontype actionname action useraction"
        " behaviortype behaviourtype behavior behaviour btag interactiontype interaction"
        " feedbacktype feedback activitytype activity " + VAGUE_EVENTS
    ],
    "name": ["name title itemname productname producttitle", "description label"],
}
ID_ENDINGS = ("id", "code", "no", "number", "key")


def normalised(name: str) -> str:
    """Returns a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFC", name).casefold())


def is_rating(name: str) -> bool:
    """Says whether a column has one of the usual names for ratings."""
    return normalised(name) in RATINGS.split()


def is_vague(name: str) -> bool:
    """Says whether a usual name for the event column is just as usual for other things."""
    return normalised(name) in VAGUE_EVENTS.split()


def candidates(role: str, columns: Sequence[str], given: str | None = None) -> list[str]:
    """Returns the columns that best match a role's usual names, or the name `given`."""
    by_name: dict[str, list[str]] = {}
    for column in columns:
        by_name.setdefault(normalised(column), []).append(column)
    if given is not None:
        return [c for c in columns if c == given] or by_name.get(normalised(given), [])
    endings = ID_ENDINGS if role in ("user", "item") else ()
    for group in USUAL_NAMES[role]:
        found: list[str] = []
        for stem in group.split():
            # Where there are both product_id and product, the second holds names.
            ids = [column for ending in endings for column in by_name.get(stem + ending, [])]
            found += ids or by_name.get(stem, [])
        if found:
            return found
    return []


def choose(
    source: str, columns: Sequence[str], given: Mapping[str, str | None], required: Sequence[str]
) -> dict[str, str]:
    """Returns the column for each role in `given` that has one.

    Raises InputError if a role has several candidates, or if a required or named column is missing.
    """
    chosen: dict[str, str] = {}
    # Named columns are assigned first, so that no other role guesses them.
    for role in sorted(given, key=lambda role: given[role] is None):
        name = given[role]
        if name == NO_COLUMN and role not in required:
            continue
        free = [column for column in columns if column not in chosen.values()]
        found = candidates(role, free, name)
        if len(found) > 1:
            raise InputError(
                f"{source} has more than one column that could be the {role}: "
                f"{', '.join(found)}. Choose one with --{role}-col."
            )
        if found:
            chosen[role] = found[0]
        elif name is not None and candidates(role, columns, name):
            raise InputError(f"The column {name} of {source} cannot play two roles.")
        elif name is not None or role in required:
            called = "" if name is None else f" called {name}"
            raise InputError(
                f"{source} has no {role} column{called}. Its columns are: "
                f"{', '.join(column[:40] for column in columns[:30])}. "
                f"Choose one with --{role}-col."
            )
    return chosen
