"""What requests and answers look like. Validation and the OpenAPI document both read this."""

from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
)

from matchstage.recommender.record import Seen

LONGEST_LIST = 10_000
LONGEST_HISTORY = 20_000
LONGEST_FILTER = 250_000
LONGEST_BATCH = 1_000
MOST_RESULTS = 250_000
"""In all the lists of one batch."""


def _number(value: Any) -> Any:
    """To JSON, 20.0 is an integer, and true and "20" are not."""
    if isinstance(value, bool | str):
        raise ValueError("it must be a number")
    return value


Id = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
Count = Annotated[int, Field(ge=1, le=LONGEST_LIST)]
StrictCount = Annotated[Count, BeforeValidator(_number)]
Ids = Annotated[list[Id], Field(max_length=LONGEST_FILTER, fail_fast=True)]


class Request(BaseModel):
    # A misspelt `exclude` must not pass in silence.
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class Whose(Request):
    items: list[Id] = Field(default_factory=list, max_length=LONGEST_HISTORY, fail_fast=True)
    """A history, oldest first. It follows the stored one of `user`."""
    user: Id | None = None
    seen: Seen | None = None
    """Whether the history's own items may return. By default, as learned by `fit`."""


class Recommend(Whose):
    k: StrictCount = 20
    exclude: Ids | None = None
    only: Ids | None = None
    """An empty list allows nothing."""


class Batch(Request):
    requests: list[Recommend] = Field(max_length=LONGEST_BATCH, fail_fast=True)


class Explain(Whose):
    item: Id
    k: StrictCount = 10


class Interests(Recommend):
    k: StrictCount = 5
    count: Annotated[int, Field(ge=1, le=32), BeforeValidator(_number)] = 3


class Similar(Request):
    item: str
    k: Count = 20
    exclude: list[str] = Field(default_factory=list)
    only: list[str] = Field(default_factory=list)
    """Left out, every item is allowed."""


class Search(Request):
    q: Annotated[str, StringConstraints(max_length=200)] = ""
    """Words that must all be in the name, or in the id. With none, the popular items."""
    k: Count = 20


class Named(TypedDict):
    item: str
    name: NotRequired[str]


class Scored(Named):
    score: float


class Hit(Scored):
    channel: str


class Listed(TypedDict):
    items: list[Hit]
    unknown: list[str]
    fallback: bool


class Results(TypedDict):
    results: list[Listed]


class Reason(Named):
    effect: float
    channel: str


class Explained(TypedDict):
    item: str
    score: float | None
    reasons: list[Reason]
    unknown: list[str]


class Interest(TypedDict):
    weight: float
    share: float
    items: list[Scored]


class Tastes(TypedDict):
    interests: list[Interest]
    unknown: list[str]


class Found(TypedDict):
    items: list[Named]


class About(TypedDict):
    model: str
    sha256: str
    channels: list[str]
    items: int
    users: int
    excluded: int
    seen: Seen
    interests: bool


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
    def of(cls, fault: Any) -> Refusal:
        """From one of pydantic's errors."""
        field = ".".join(str(part)[:60] for part in fault["loc"]) or "body"
        status = 400 if fault["type"] == "json_invalid" else 422
        return cls(status, f"{field}: {fault['msg']}.", field)
