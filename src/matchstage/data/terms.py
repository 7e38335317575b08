"""Describes each item by its terms: words, word pairs, categories, and ranges of numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.attributes import Column, ItemTable, Labels

MOST_WORDS = 200
"""Of a long description, only this many words are read."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = rf"[{UNSPACED}]|[\w--[{UNSPACED}]]+"
"""In scripts that have no spaces, each character is a word."""
DIGITS = 1, 2, 3, 4
"""A number is cut to each of these lengths. That gives ranges of prices, and levels of codes."""
NUMBERS_WEIGHT = 0.2
"""In tf-idf. A price or a date has several terms, and a rare one is a coincidence, not a kind."""


class Terms(NamedTuple):
    """The terms that two or more items share."""

    of_items: sparse.csr_array
    """(items, terms), of ones."""
    names: list[str]
    """Each is its group's name, a tab, and its own text."""
    groups: Ints
    group_names: list[str]
    """A group is one way of reading one column, such as the word pairs of titles."""
    numeric: Mask
    """Marks the groups that come from numbers or dates."""

    @property
    def idf(self) -> Floats:
        items = np.bincount(self.of_items.indices, minlength=len(self.names))
        return np.asarray(np.log((1 + self.of_items.shape[0]) / np.maximum(items, 1)))


def terms_of(table: ItemTable) -> Terms:
    parts, names, sizes = [sparse.csr_array((len(table.ids), 0), dtype=np.float32)], [], {}
    numeric = {}
    for column in table.columns:
        for reading, pairs, of_items in _readings(column):
            texts = pairs["term"].unique().sort()
            at = (
                pairs["value"].to_numpy(),
                pairs["term"].cast(pl.Enum(texts)).to_physical().to_numpy(),
            )
            shape = of_items.shape[1], len(texts)
            part = of_items @ sparse.csr_array((np.ones(len(pairs), np.float32), at), shape)
            shared = np.flatnonzero(np.bincount(part.indices, minlength=len(texts)) > 1)
            sizes[group := f"{column.name} {reading}"] = len(shared)
            numeric[group] = not isinstance(column, Labels)
            names += (f"{group}\t" + texts.gather(shared)).to_list()
            parts.append(part[:, shared])
    of_items = sparse.hstack(parts, "csr").sorted_indices()
    of_items.data[:] = 1
    groups = np.repeat(np.arange(len(sizes)), [*sizes.values()])
    return Terms(of_items, names, groups, [*sizes], np.array([*numeric.values()], bool))


def unit_rows(of_items: sparse.csr_array, weights: Floats) -> sparse.csr_array:
    """Weighs each term, and scales each item's row to unit length."""
    values = weights[of_items.indices].astype(np.float32)
    owners = np.repeat(np.arange(of_items.shape[0]), np.diff(of_items.indptr))
    values /= np.sqrt(np.bincount(owners, values**2) + 1e-12)[owners]
    return sparse.csr_array((values, of_items.indices, of_items.indptr), of_items.shape)


def tfidf(table: ItemTable) -> sparse.csr_array:
    """Returns (items, terms), with rows of unit length."""
    terms = terms_of(table)
    weights = np.where(terms.numeric, NUMBERS_WEIGHT, 1)[terms.groups]
    return unit_rows(terms.of_items, terms.idf * weights)


def _readings(column: Column) -> Iterator[tuple[str, pl.DataFrame, sparse.csr_array]]:
    """Yields each way's name, the terms of each distinct value, and the values of each item."""
    if isinstance(column, Labels):
        values = pl.Series(column.labels.tolist(), dtype=pl.String)
        at = column.of_items.owners, column.of_items.values
    elif column.type != "embedding":
        distinct, rows = np.unique(column.values[given := column.given], return_inverse=True)
        values, at = pl.Series(distinct), (np.flatnonzero(given), rows)
    else:
        return
    shape = len(column.given), len(values)
    of_items = sparse.csr_array((np.ones(len(at[0]), np.float32), at), shape)
    frame = pl.DataFrame({"term": values}).with_row_index("value")
    for reading, pairs in _terms(frame, column.type).items():
        yield reading, pairs.drop_nulls(), of_items


def _terms(frame: pl.DataFrame, type: str) -> dict[str, pl.DataFrame]:
    term = pl.col("term")
    if type == "date":
        dates = term.cast(pl.Int64).cast(pl.Datetime("us")).dt
        forms = {"year": "%Y", "month": "%Y-%m", "day": "%F"}
        return {name: frame.with_columns(dates.strftime(form)) for name, form in forms.items()}
    if type == "number":
        power = term.abs().log10().floor().clip(-300)
        cut = {f"{n} digits": (term / 10 ** (power + 1 - n) + 1e-9).floor() for n in DIGITS}
        forms = {name: pl.format("{}e{}", digits, power) for name, digits in cut.items()}  # type: ignore[misc]
        ranges = {name: frame.with_columns(term=form) for name, form in forms.items()}
        return ranges | {"value": frame.with_columns(term.cast(pl.String))}
    words = term.str.to_lowercase().str.extract_all(WORD).list.head(MOST_WORDS)
    split = frame.with_columns(words).filter(term.list.len() > (type != "text")).explode("term")
    if type != "text":
        # The words of "Makeup > Nails > Nail Polish" tie it to the categories beside it.
        return {"value": frame, "words": split}
    same_text = pl.col("value") == pl.col("value").shift(-1)
    pairs = split.with_columns(term=pl.when(same_text).then(term + " " + term.shift(-1)))
    return {"words": split, "word pairs": pairs}
