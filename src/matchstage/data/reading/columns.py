"""Finds the user, item, time and other columns, from a flag or by their usual names."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from matchstage.data.choices import NO_COLUMN
from matchstage.errors import InputError

RATINGS = "rating ratings stars score"
VAGUE_EVENTS = "type kind"
VISITORS = "anonymousid userpseudoid fullvisitorid domainuserid distinctid cookieid"
OTHER_SESSIONS = "usersession gasession visitid"
ORDERS = "order invoice transaction receipt basket cart"
# A later group counts only where no column is in an earlier one: an invoice stands in for the
# user only in a log that has no customer.
USUAL_NAMES: dict[str, list[str]] = {
    "user": [
        "user uid username customer cust member reviewer shopper buyer",
        "client visitor",
        "email customeremail useremail buyeremail billingemail emailaddress emailbilling",
        "session sid",
        "account",
        *VISITORS.split(),
        *OTHER_SESSIONS.split(),
        "basket cart order invoice transaction playlist",
        "deviceid",
    ],
    "item": [
        "item iid product stock sku article movie asin isbn track song video book business anime",
        "game artist content page",
        "aid lineitemsku variant",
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
    # A visitor's id outlasts a session, so it makes the longer history.
    "session": [f"visitor clientid {VISITORS} session sid {OTHER_SESSIONS} deviceid"],
    # In an export of orders, a bare `Name` is the order's or the customer's.
    "name": [
        "itemname itemtitle productname producttitle prodname lineitemname articlename",
        "name title",
        "movietitle moviename booktitle bookname tracktitle trackname songtitle songname"
        " videotitle gametitle gamename businessname displayname",
        "description label productdescription itemdescription",
    ],
}
ID_ENDINGS = ("id", "code", "no", "number", "key")
LONGER_NAMES = {
    "user": re.compile(r".+(user|customer|reviewer|visitor)id|(user|customer|cust|member)nb?r"),
    "item": re.compile(r".+((item|product|article)id|sku)|(item|product|article|sku)nb?r"),
}
"""The last resort for a column that a log must have, such as `review/userId` or `Variant SKU`."""
TELLING_NAMES = {
    "time": "tdat unixreviewtime reviewtimestamp reviewdate reviewtime reviewedat ratedat"
    " ratingdate occurredat eventts eventdatetime ordertime orderdatetime orderedat purchasedat",
    "value": "overall starrating myrating reviewrating reviewscore reviewstars reviewoverall"
    " lineitemquantity itemquantity linequantity orderquantity orderqty quantityordered qtyordered"
    " quantitypurchased productqty",
}
"""Less usual names that belong to an event, and not to its user or item."""
TIME_WORDS = {
    "time", "timestamp", "datetime", "date", "dat", "dt", "ts", "at", "on", "day", "when",
    "created", "posted", "submitted", "reviewed",
}  # fmt: skip
RATING_NAME = re.compile(r".*(rating|stars)(given|value|score)?|(review)?(score|overall)|ratings")
PERSONAL_NAME = re.compile(r".*email(address)?|(user|customer|buyer|visitor)(id|no|name)?")
NOT_OF_AN_EVENT = re.compile(
    r"avg|average|mean|total|num|count|birth|release|signup|regist|expir|ship|deliver|due|modif"
)


def normalised(name: str) -> str:
    """Returns a column's name without case, spaces, punctuation or RecBole's `:type`."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", normalize("NFC", name).casefold())


def is_rating(name: str) -> bool:
    """Says whether a column's name is one for ratings, such as `stars` or `Book-Rating`."""
    return bool(RATING_NAME.fullmatch(normalised(name)))


def is_personal(name: str) -> bool:
    """Says whether a column's name is one for a person's id or address, in any table."""
    return bool(PERSONAL_NAME.fullmatch(normalised(name)))


def is_telling(name: str) -> bool:
    """Says whether a column has one of the TELLING_NAMES."""
    return any(normalised(name) in names.split() for names in TELLING_NAMES.values())


def is_vague(name: str) -> bool:
    """Says whether a usual name for the event column is just as usual for other things."""
    return normalised(name) in VAGUE_EVENTS.split()


def candidates(
    role: str, columns: Sequence[str], given: str | None = None, loosely: bool = True
) -> list[str]:
    """Returns the columns that best match a role's usual names, or the name `given`.

    `loosely` also allows the LONGER_NAMES.
    """
    by_name: dict[str, list[str]] = {}
    for column in columns:
        by_name.setdefault(normalised(column), []).append(column)
    if given is not None:
        return [c for c in columns if c == given] or by_name.get(normalised(given), [])
    endings = ID_ENDINGS if role in ("user", "item", "session") else ()
    for group in USUAL_NAMES[role]:
        found: list[str] = []
        for stem in group.split():
            # Where there are both product_id and product, the second holds names.
            ids = [column for ending in endings for column in by_name.get(stem + ending, [])]
            found += ids or by_name.get(stem, [])
        if found:
            return found
    longer = LONGER_NAMES.get(role) if loosely else None
    return [column for column in columns if longer and longer.fullmatch(normalised(column))]


def possible(role: str, columns: Sequence[str]) -> list[str]:
    """Returns the columns that may play a role if their values fit, the likeliest first."""
    if role == "event":
        return candidates(role, columns)
    telling = [c for name in TELLING_NAMES[role].split() for c in candidates(role, columns, name)]
    others = [
        column
        for column in sorted(columns, key=normalised)
        if (is_rating(column) if role == "value" else TIME_WORDS.intersection(words_of(column)))
        and not NOT_OF_AN_EVENT.search(normalised(column))
    ]
    return list(dict.fromkeys([*telling, *others]))


def words_of(name: str) -> list[str]:
    """Returns the words of a name such as `createdAt` or `unit_price`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def order_column(columns: Sequence[str]) -> str | None:
    """Returns the column of order numbers, or None."""
    names = [stem + ending for stem in ORDERS.split() for ending in (*ID_ENDINGS, "")]
    if any(normalised(column).startswith("lineitem") for column in columns):
        # Shopify calls an order's number its name.
        names.append("name")
    by_name = {normalised(column): column for column in columns}
    return next((by_name[name] for name in names if name in by_name), None)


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
        if len(found) > 1 and role != "session":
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
                f"Choose one with --{role}-col, or if it has no header, pass --columns."
            )
    return chosen
