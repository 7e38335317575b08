"""Reads business rules, from data or from the command line's texts. None is ever run as code."""

import csv
import re
from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Number
from typing import Any, NamedTuple

from matchstage.errors import InputError, whole_number

type Where = Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""For each column: a value, a list of values, or a mapping of OPERATORS to values. A list of such
mappings puts several rules on one column."""

OPERATORS = {"not": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
EQUALITIES = ("=", "!=")
_RULE = re.compile(r'\s*("[^"]*"|[^<>=]*?)\s*(!=|[<>=]+)(.*)', re.DOTALL)
_EXAMPLE = '{"brand": ["Acme", "Zeta"], "price": {"lt": 20}}'


class Rule(NamedTuple):
    """One condition on a column. Its values stay text until the column's type is known."""

    column: str
    operator: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column}{self.operator}{','.join(map(_quoted, self.values))}"


type Rules = tuple[Rule, ...]


def rules_of(where: Any) -> Rules:
    """Returns the rules of a `Where`, or raises InputError if it has another shape."""
    rules: list[Rule] = []
    for part in where if type(where) in (list, tuple) else [where]:
        if isinstance(part, Rule):
            rules.append(part)
        elif isinstance(part, Mapping):
            for column, wanted in part.items():
                rules += _rules_on(str(column), wanted)
        else:
            raise InputError(f"where takes a mapping such as {_EXAMPLE}, not {part!r:.60}.")
    return tuple(rules)


def parse_rules(texts: Iterable[str]) -> Rules:
    """Reads texts such as `brand=Acme,Zeta` and `price<20`. Raises InputError for any other."""
    return tuple(map(_parse_rule, texts))


def _parse_rule(text: str) -> Rule:
    found = _RULE.fullmatch(text)
    column, operator, rest = found.groups() if found else ("", "", "")
    values = tuple(filter(None, (cell.strip() for cell in cells([rest]))))
    if not (column and values and operator in ("=", *OPERATORS.values())):
        raise InputError(
            f"{text!r:.60} is not a rule. Write COLUMN=A,B or COLUMN!=A,B, "
            "or for numbers and dates COLUMN<N, with <, <=, > or >=."
        )
    if operator not in EQUALITIES and values[1:]:
        raise InputError(f"{text!r:.60} has several values, and {operator} takes one.")
    return Rule(column.strip('"'), operator, values)


def saved_rules(rows: list[Any]) -> Rules:
    """Rebuilds the rules of a model file."""
    return tuple(Rule(column, operator, tuple(values)) for column, operator, values in rows)


def caps_of(max_per: Any) -> dict[str, int]:
    """Returns a checked copy of a mapping from columns to the most items for each value."""
    if not isinstance(max_per, Mapping):
        raise InputError(f'max_per takes a mapping such as {{"brand": 2}}, not {max_per!r:.60}.')
    return {str(name): whole_number(n, f"max_per of {name!s:.60}") for name, n in max_per.items()}


def parse_caps(texts: Iterable[str]) -> dict[str, int]:
    """Reads texts such as `brand=2`. Of two caps on one column, the lower holds."""
    caps: dict[str, int] = {}
    for text in texts:
        if not (found := re.fullmatch(r"(.+)=\s*(\d{1,18})\s*", text)):
            raise InputError(f"{text!r:.60} is not a cap. Write COLUMN=N, such as brand=2.")
        column, most = found[1].strip(), int(found[2])
        caps[column] = min(most, caps.get(column, most))
    return caps


def cells(texts: Iterable[str]) -> list[str]:
    """Splits texts at their commas. A cell that has a comma is in double quotes."""
    try:
        rows = csv.reader("\n".join(texts).splitlines(), skipinitialspace=True)
        return [cell for row in rows for cell in row]
    except csv.Error as error:
        raise InputError(f"Cannot split a list of values at its commas: {error}.") from None


def _rules_on(column: str, wanted: Any) -> list[Rule]:
    if not isinstance(wanted, Mapping):
        return [Rule(column, "=", _texts(column, wanted))]
    if not wanted or wanted.keys() - OPERATORS.keys():
        raise InputError(
            f"The rule on {column:.60} cannot take the operators {list(wanted)!r:.60}. "
            f"Choose from: {', '.join(OPERATORS)}. To ask for a value, give it or a list of them."
        )
    return [
        Rule(column, OPERATORS[name], _texts(column, v) if name == "not" else (_text(column, v),))
        for name, v in wanted.items()
    ]


def _texts(column: str, values: Any) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return (_text(column, values),)
    return tuple(_text(column, value) for value in values)


def _text(column: str, value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    numpy_kind = getattr(value, "dtype", None) is not None and not value.shape and value.dtype.kind
    if isinstance(value, bool) or numpy_kind == "b":
        return str(value).lower()
    if isinstance(value, date) or numpy_kind == "M":
        return str(value)
    if isinstance(value, Number):
        return re.sub(r"\.0+$", "", str(value))
    raise InputError(
        f"The rule on {column:.60} takes text, a number, a date, true or false, not {value!r:.60}."
    )


def _quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"' if {*value} & {*',"'} else value
