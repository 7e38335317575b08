"""The limits on `where` and `max_per` over HTTP, and their JSON schemas for one model's columns."""

import json
from typing import Any

from matchstage.data.attributes import YES_NO
from matchstage.errors import InputError
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.matching import can_be_ordered
from matchstage.recommender.rules import (
    OPERATORS,
    Rules,
    caps_of,
    parse_caps,
    parse_rules,
    rules_of,
)

MOST_COLUMNS, MOST_VALUES, LONGEST_VALUE = 16, 1_000, 1_000
MOST_RULES = MOST_COLUMNS * len(OPERATORS)
LARGEST_CAP = 10_000
_TEXT: dict[str, Any] = {"type": "string", "maxLength": LONGEST_VALUE}
_ANY_VALUE = {"anyOf": [_TEXT, {"type": "number"}, {"type": "boolean"}]}
_NUMBER = {"anyOf": [{"type": "number"}, _TEXT | {"pattern": r"^-?[0-9]+(\.[0-9]+)?$"}]}
_VALUES: dict[str, dict[str, Any]] = {
    "number": _NUMBER,
    "date": {"anyOf": [_TEXT | {"format": "date"}, _TEXT | {"format": "date-time"}]},
    "yes/no": {"enum": [True, False, 1, 0, *YES_NO]},
}


def checked_rules(where: Any) -> Rules:
    """Reads a request's `where`. Raises InputError if it is malformed or past a limit."""
    if not isinstance(where, dict | tuple | None):
        raise InputError('it must be an object such as {"price": {"lt": 20}}')
    rules = rules_of(where or {})
    if len(rules) > MOST_RULES or len({rule.column for rule in rules}) > MOST_COLUMNS:
        raise InputError(f"it may have at most {MOST_RULES} rules on {MOST_COLUMNS} columns")
    for rule in rules:
        if len(rule.values) > MOST_VALUES or any(len(v) > LONGEST_VALUE for v in rule.values):
            raise InputError(f"a rule may have {MOST_VALUES} values of {LONGEST_VALUE} characters")
    return rules


def checked_caps(max_per: Any) -> dict[str, int] | None:
    """Reads a request's `max_per`. Raises InputError if it is malformed or past a limit."""
    if max_per is None:
        return None
    if isinstance(max_per, dict):
        # In JSON, 2.0 is an integer.
        max_per = {c: int(n) if type(n) is float and n % 1 == 0 else n for c, n in max_per.items()}
    caps = caps_of(max_per)
    if len(caps) > MOST_COLUMNS or max(caps.values(), default=0) > LARGEST_CAP:
        raise InputError(f"it may have {MOST_COLUMNS} columns, with caps up to {LARGEST_CAP}")
    return caps


def from_url(name: str, texts: list[str]) -> Any:
    """Reads `where` or `max_per` from a URL: one JSON object, or texts as on the command line."""
    if len(texts) == 1 and (texts[0].startswith("{") or texts[0] == "null"):
        try:
            return json.loads(texts[0])
        except ValueError, RecursionError:
            raise InputError("it is not valid JSON") from None
    return parse_rules(texts) if name == "where" else parse_caps(texts)


def schemas(catalog: Catalog | None) -> dict[str, Any]:
    """Returns the schemas `Where` and `MaxPer`. With no catalogue, they allow any column."""
    cap = {"type": "integer", "minimum": 1, "maximum": LARGEST_CAP}
    base = {"type": ["object", "null"], "maxProperties": MOST_COLUMNS}
    if catalog is None:
        rule = _rule(_ANY_VALUE, _ANY_VALUE)
        return {
            "Where": base | {"additionalProperties": rule},
            "MaxPer": base | {"additionalProperties": cap},
        }
    rules = {}
    for name, kind in catalog.column_types.items():
        bound = _VALUES.get(kind, _NUMBER) if can_be_ordered(catalog.column(name)) else None
        rules[name] = _rule(_VALUES.get(kind, _ANY_VALUE), bound)
    base["additionalProperties"] = False
    return {
        "Where": base | {"properties": rules},
        "MaxPer": base | {"properties": dict.fromkeys(rules, cap)},
    }


def _rule(value: dict[str, Any], bound: dict[str, Any] | None) -> dict[str, Any]:
    values = [value, {"type": "array", "items": value, "maxItems": MOST_VALUES}]
    operators = (dict.fromkeys(OPERATORS, bound) if bound else {}) | {"not": {"anyOf": values}}
    mapping = {"type": "object", "minProperties": 1, "additionalProperties": False}
    return {"anyOf": [*values, mapping | {"properties": operators}]}
