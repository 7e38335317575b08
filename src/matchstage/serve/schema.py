"""The types of requests and answers. Validation and the OpenAPI document both read this."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, NotRequired, TypedDict, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
    create_model,
)

from matchstage.recommender.entries import with_dashes
from matchstage.recommender.request import OPTIONS, Seen, SimilarKind
from matchstage.serve.rule_schema import checked_caps, checked_rules

LONGEST_LIST = OPTIONS["k"].metadata["most"]
LONGEST_HISTORY = 20_000
LONGEST_BATCH = 1_000
SECONDS: dict[str, Any] = {"type": "number", "minimum": 0, "maximum": 10**13}
"""A time since 1970. Pydantic takes the large ones as milliseconds."""
MOST_RESULTS = 250_000
"""The most items in all the lists of one batch."""


def _number(value: Any) -> Any:
    """Refuses true and "20". Pydantic's strict mode would also refuse 20.0, an integer in JSON."""
    if isinstance(value, bool | str):
        raise ValueError("it must be a number")
    return value


def _time(value: Any) -> Any:
    """Refuses what Pydantic would take for seconds and `SECONDS` does not allow."""
    value = with_dashes(value)
    if isinstance(value, int | float) and not SECONDS["minimum"] <= value <= SECONDS["maximum"]:
        raise ValueError("it must be a time since 1970")
    if isinstance(value, str) and not re.match(r"\d{4}-", value):
        raise ValueError("it must be a time like 2027-01-05T10:00:00Z, or a number of seconds")
    return value


Id = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
Count = Annotated[int, Field(ge=1, le=LONGEST_LIST)]
StrictCount = Annotated[Count, BeforeValidator(_number)]
RULE_OPTIONS = {
    "where": Annotated[Any, BeforeValidator(checked_rules)],
    "max_per": Annotated[Any, BeforeValidator(checked_caps)],
}
"""Their schemas depend on the model's columns, so `openapi` fills them in."""


class Request(BaseModel):
    # A misspelt `exclude` must not pass in silence.
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


def _options(names: Iterable[str], *, in_url: bool = False) -> Any:
    """Returns a base class with these options of a list, for a JSON body or for a URL's query."""
    fields: dict[str, Any] = {}
    for name in names:
        kind: Any = OPTIONS[name].type
        default, (meaning, ids, most) = OPTIONS[name].default, OPTIONS[name].metadata.values()
        if ids and in_url:
            kind, default, meaning = list[str], [], "One id each time. " + meaning.split(". ")[0]
        elif ids:
            kind = Annotated[list[Id], Field(max_length=most, fail_fast=True)] | None
        elif name in RULE_OPTIONS:
            kind, default = RULE_OPTIONS[name], None
        elif kind in (int, float):
            kind = Annotated[kind, Field(ge=1, le=most) if kind is int else Field(ge=0, le=1)]
            kind = kind if in_url else Annotated[kind, BeforeValidator(_number)]
        fields[name] = kind, Field(default, description=meaning)
    return create_model("Options", __base__=Request, **fields)


class Entry(Request):
    """An event of a history."""

    item: Id
    event: Id | None = None
    """Its kind. By default, the log's commonest."""
    time: Annotated[
        datetime | None,
        BeforeValidator(_time),
        WithJsonSchema(
            {"anyOf": [{"type": "string", "format": "date-time"}, SECONDS, {"type": "null"}]}
        ),
    ] = None
    """ISO 8601, or seconds since 1970. By default it counts as the newest."""


class Whose(Request):
    items: list[Annotated[Id | Entry, Field(union_mode="left_to_right")]] = Field(
        default_factory=list, max_length=LONGEST_HISTORY, fail_fast=True
    )
    """A history, oldest first. It follows the stored one of `user`."""
    user: Id | None = None

    @property
    def entries(self) -> list[Any]:
        """The history as Python callers give it."""
        return [one if isinstance(one, str) else dict(one) for one in self.items]


class Recommend(_options(OPTIONS), Whose):  # type: ignore[misc]
    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS}


class Batch(Request):
    requests: list[Recommend] = Field(max_length=LONGEST_BATCH, fail_fast=True)


class Explain(_options(["seen"]), Whose):  # type: ignore[misc]
    item: Id
    k: StrictCount = 10


class Interests(_options(["seen", "exclude", "only", "where"]), Whose):  # type: ignore[misc]
    k: StrictCount = 5
    count: Annotated[int, Field(ge=1, le=32), BeforeValidator(_number)] = 3


class Similar(_options((name for name in OPTIONS if name != "seen"), in_url=True)):  # type: ignore[misc]
    item: str
    kind: Annotated[
        SimilarKind | None, WithJsonSchema({"type": "string", "enum": [*get_args(SimilarKind)]})
    ] = None
    """Substitutes, or what goes in the same basket. By default, the model's own list."""

    def as_recommend(self) -> Recommend:
        """A URL cannot hold an empty list, so that stands for an option which was left out."""
        options = {name: value for name, value in self if name in OPTIONS and value != []}
        return Recommend(items=[self.item], seen="drop", **options)


class Search(Request):
    q: Annotated[str, StringConstraints(max_length=200)] = ""
    """Words that must all be in the name, or in the id. With none, the popular items."""
    k: Count = 20


class User(Request):
    k: Count = 100
    """The most events to give."""


class Named(TypedDict):
    item: str
    name: NotRequired[str]


class Scored(Named):
    score: float


class Hit(Scored):
    channel: str
    new: NotRequired[bool]


class Listed(TypedDict):
    items: list[Hit]
    unknown: list[str]
    fallback: bool
    unknown_user: bool
    warnings: NotRequired[list[str]]


class Results(TypedDict):
    results: list[Listed]


class Reason(Named):
    effect: float
    channel: str


class Explained(TypedDict):
    item: str
    score: float | None
    new: NotRequired[bool]
    reasons: list[Reason]
    unknown: list[str]
    unknown_user: bool


class Interest(TypedDict):
    weight: float
    share: float
    items: list[Scored]


class Tastes(TypedDict):
    interests: list[Interest]
    unknown: list[str]
    warnings: NotRequired[list[str]]


class Event(Named):
    event: NotRequired[str]
    time: NotRequired[str]


class Stored(TypedDict):
    user: str
    total: int
    events: list[Event]


class Found(TypedDict):
    items: list[Named]


class About(TypedDict):
    model: str
    sha256: str
    channels: list[str]
    items: int
    new_items: int
    users: int
    excluded: int
    seen: Seen
    kinds: dict[str, str]
    interests: bool
    columns: dict[str, str]
    rules: list[str]


class Status(TypedDict):
    status: str


class Problem(TypedDict):
    error: str
    field: str | None


class Refusal(Exception):
    """A request that gets no answer, with the status that says why."""

    def __init__(self, status: int, error: str, field: str | None = None) -> None:
        self.status, self.problem = status, Problem(error=error, field=field)

    @classmethod
    def of(cls, faults: list[Any]) -> Refusal:
        """Converts pydantic's errors. A wrong entry has one as an id, and one as an object."""
        fault = next((one for one in faults if "Entry" in one["loc"][:-1]), faults[0])
        parts = [part for part in fault["loc"] if part not in ("Entry", "str")]
        field = ".".join(str(part)[:60] for part in parts) or "body"
        status = 400 if fault["type"] == "json_invalid" else 422
        return cls(
            status, f"{field}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}.", field
        )
