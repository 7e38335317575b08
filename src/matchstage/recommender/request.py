"""The options of a list. Python, the command line, HTTP and the cluster all read them here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from matchstage.errors import InputError, whole_number
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.rules import Rules, Where, caps_of, rules_of

if TYPE_CHECKING:
    from matchstage.recommender.exclusions import Exclusions

Seen = Literal["keep", "drop"]
SimilarKind = Literal["alike", "together"]
type Ids = Iterable[Any]


def option(default: Any, meaning: str, *, ids: bool = False, most: int | None = None) -> Any:
    """Declares an option.

    `ids` marks a list of item ids, which the command line reads from files. `most` is the largest
    value, or the longest list, that the server takes.
    """
    return field(default=default, metadata={"meaning": meaning, "ids": ids, "most": most})


@dataclass(frozen=True)
class Request:
    """What a list must satisfy, apart from whose list it is. Making one checks it."""

    k: int = option(20, "The length of a list.", most=10_000)
    seen: Seen | None = option(
        None,
        "Whether a history's own items may be listed: keep or drop. By default, items given in the "
        "request are dropped, and other histories follow the rule that `fit` learned.",
    )
    exclude: list[str] | None = option(None, "Never list these items.", ids=True, most=250_000)
    only: list[str] | None = option(
        None, "List only these items. An empty list allows nothing.", ids=True, most=250_000
    )
    where: Rules = option(
        (),
        'List only items that pass these rules, such as {"brand": ["Acme"], "price": {"lt": 20}}. '
        "The other operators are le, gt, ge and not.",
    )
    max_per: dict[str, int] | None = option(
        None, 'The most items of a list that may share a value of a column, such as {"brand": 2}.'
    )
    variety: float = option(
        0.0, "From 0 to 1: how far to move down an item that is like one above it. Try 0.5."
    )
    per_user: Exclusions | None = None
    """An `exclude` that has a list for each user."""

    def __post_init__(self) -> None:
        vars(self)["k"] = whole_number(self.k, "k")
        check_seen(self.seen)
        for name in ID_OPTIONS:
            if (ids := getattr(self, name)) is not None:
                vars(self)[name] = as_ids(ids, name)
        vars(self)["where"] = () if self.where is None else rules_of(self.where)
        if self.max_per is not None:
            vars(self)["max_per"] = caps_of(self.max_per)
        if type(variety := self.variety) is not float or not 0 <= variety <= 1:
            vars(self)["variety"] = _share(variety)


class Options(TypedDict, total=False):
    """The fields of `Request` after `k`, as keyword arguments, for editors and type checkers."""

    seen: Seen | None
    exclude: Any
    only: Ids | None
    where: Where | None
    max_per: Mapping[str, int] | None
    variety: float | None


OPTIONS = {entry.name: entry for entry in fields(Request) if entry.metadata}
ID_OPTIONS = [name for name, entry in OPTIONS.items() if entry.metadata["ids"]]


def request_of(k: int, options: Any) -> Request:
    """Returns the request for a call's keyword arguments."""
    if unknown := options.keys() - OPTIONS.keys():
        raise TypeError(f"There is no option {min(unknown)}. Choose from: {', '.join(OPTIONS)}.")
    return Request(k, **options)


def documents_options[F](function: F) -> F:
    """Fills `{options}` in a docstring with each option's meaning."""
    lines = [f"{name}: {entry.metadata['meaning']}" for name, entry in OPTIONS.items()]
    function.__doc__ = (function.__doc__ or "").replace("{options}", "\n    ".join(lines))
    return function


def _share(variety: Any) -> float:
    if variety is None:
        return 0.0
    if isinstance(variety, bool) or not (isinstance(variety, Real) and 0 <= float(variety) <= 1):
        raise InputError(f"variety must be a number from 0 to 1, not {variety!r:.60}.")
    return float(variety)


def check_seen(seen: Any) -> None:
    if seen not in (None, "keep", "drop"):
        raise InputError(f"seen must be 'keep' or 'drop', not {seen!r}.")


def drops(seen: Seen | None, learned: Seen) -> bool:
    """Returns whether all of a history's own items are left out of its list."""
    check_seen(seen)
    return (seen or learned) == "drop"
