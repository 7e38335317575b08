"""Parses a catalogue's cells that hold several values: lists of labels, and embeddings."""

import ast
import json
import re
from contextlib import suppress

import numpy as np
import polars as pl

from matchstage.data.attributes import Column, Labels, Numbers
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.reading.cells import as_text
from matchstage.data.reading.factorize import factorize
from matchstage.errors import InputError

BRACKETED = r"(?s)^(\[[^{]*\]|\{[^:]*\})$"
"""A list as JSON, Python, NumPy or PostgreSQL writes it."""
ENTRY = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,\[\]{}][^,\[\]{}]*"""
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
BARE_VECTOR = rf"^{NUMBER}([\s,;|]+{NUMBER}){{3,}}$"
GROUPED = r"^-?\d{1,3}([,\s]\d{3})+(\.\d+)?$"
"""One number, such as 1,234,567,890.12."""
LIST_NAMES = re.compile(r"(tags|genres|keywords|categories|labels|sizes|colou?rs|_ids)$", re.I)
VECTOR_NAMES = re.compile(r"embedding|vector|(\b|_)(emb|vec)(\b|_)", re.I)
LONGEST_LABEL = 40
FEWEST_LENGTHS = 3
"""Lists of numbers in only two lengths are more likely embeddings of which some are broken."""
SAMPLE = 1_000


def as_list_or_embedding(
    name: str, cells: pl.Series, known: Column | None, may_split: bool
) -> Column | None:
    """Returns the column if it holds lists or vectors, or if `known`, the model's column, does.

    `cells` are text or lists. `may_split` allows text such as `Drama|War` to be a list.
    """
    if known and known.type not in ("list", "embedding"):
        return None
    is_vector = known.type == "embedding" if known else _holds_vectors(name, cells)
    if is_vector:
        cells = _entries(cells)
        if not known and _are_measures(name, cells):
            return _list(name, cells, quoted=False)
        return _embedding(name, cells, known.values.shape[1] if isinstance(known, Numbers) else 0)
    if cells.dtype == pl.String:
        bracketed, separator = cells.str.contains(BRACKETED), None
        if may_split or known:
            separator = _separator(name, cells.filter(~bracketed), known)
        if not (known or separator or 2 * bracketed.sum() > cells.count()):
            return None
        bare = cells.str.split(separator or "\0")
        quoted = cells.set(~bracketed.fill_null(False), None).str.extract_all(ENTRY)
        return _list(
            name, quoted.zip_with(bracketed.fill_null(False), bare), quoted=bracketed.any()
        )
    return _list(name, cells, quoted=False)


def only_entries(cells: pl.Series) -> pl.Series:
    """Returns lists of one entry as plain cells. Raises InputError if a list is longer."""
    if (cells.list.len() > 1).any():
        raise InputError(
            "it has one value for an item in the model, and lists here. "
            "Give one value, or fit a new model to change the type."
        )
    return cells.list.first()


def _holds_vectors(name: str, cells: pl.Series) -> bool:
    """Whole numbers are codes, such as those of tags, unless the name says otherwise."""
    if LIST_NAMES.search(name):
        return False
    if isinstance(cells.dtype, pl.List):
        inner = cells.dtype.inner
        return inner.is_float() or (inner.is_numeric() and bool(VECTOR_NAMES.search(name)))
    sample = cells.drop_nulls().head(SAMPLE)
    sample = sample.filter(sample.str.contains(r"\d"))
    numeric = sample.str.contains(
        rf"^[\[{{]([\s,]*({NUMBER}|nan|NaN|null))+\s*[\]}}]$|{BARE_VECTOR}"
    )
    fractions = sample.str.contains(r"\.").any() and not sample.str.contains(GROUPED).all()
    return 2 * numeric.sum() > len(sample) and bool(fractions or VECTOR_NAMES.search(name))


def _entries(cells: pl.Series) -> pl.Series:
    """Returns each cell's numbers as a list. Those of a text stay text."""
    if cells.dtype != pl.String:
        return cells
    return cells.replace(["NA", "None"], None).str.extract_all(r"[^\s,;|\[\]{}]+")


def _are_measures(name: str, entries: pl.Series) -> bool:
    """Says whether these are lists of any length of short numbers, as a shoe's sizes are."""
    lengths = entries.list.len()
    if VECTOR_NAMES.search(name) or lengths.filter(lengths > 0).n_unique() < FEWEST_LENGTHS:
        return False
    numbers = entries.drop_nulls().head(SAMPLE).explode(empty_as_null=False)
    return not as_text(numbers).str.contains(r"\.\d{3}").any()


def _embedding(name: str, cells: pl.Series, width: int) -> Numbers:
    """`width` is the length that the model's vectors have, or 0."""
    lengths = cells.list.len().fill_null(0).to_numpy()
    if len(widths := np.unique(lengths[lengths > 0])) > 1:
        raise InputError(
            f"it holds vectors of different lengths, such as {widths[0]} and {widths[-1]}. "
            "An embedding needs the same length for every item. For a list of labels, use text."
        )
    if width and len(widths) and widths[0] != width:
        raise InputError(
            f"its vectors have {widths[0]} numbers, and the model's have {width}. "
            "Make them in the same way as before, or fit a new model."
        )
    width = width or int(widths.max(initial=1))
    entries = cells.filter(pl.Series(lengths > 0)).explode(empty_as_null=False)
    vectors = entries.cast(pl.Float32, strict=False).to_numpy().reshape(-1, width)
    if (broken := ~np.isfinite(vectors).all(1) & ~np.isnan(vectors).all(1)).any() or (
        entries.dtype == pl.String and len(vectors) and np.isnan(vectors).all()
    ):
        example = entries.slice(int(broken.argmax()) * width, width).to_list()
        raise InputError(
            f"the vector {str(example)[:60]} is not all finite numbers. Correct or remove it."
        )
    values = np.full((len(cells), width), np.nan, np.float32)
    values[lengths > 0] = vectors
    return Numbers(name, "embedding", values)


def _separator(name: str, cells: pl.Series, known: Column | None) -> str | None:
    """Returns what separates the labels of a cell, or None if each cell is one value."""
    if not (cells.str.contains(r"[|;,]").any()):
        return None
    distinct = cells.unique(maintain_order=True).head(100 * SAMPLE)
    for separator in "|;,":
        if not len(several := distinct.filter(distinct.str.contains(separator, literal=True))):
            continue
        labels = distinct.str.split(separator).explode().str.strip_chars()
        if isinstance(known, Labels):
            whole = (known.labels.rows(several.to_list()) >= 0).any()
            if not whole and (known.labels.rows(labels.to_list()) >= 0).any():
                return separator
        if 2 * (labels.str.len_chars() > LONGEST_LABEL).sum() > len(labels):
            continue
        # A comma is also part of names, numbers and dates. In a list, few labels make many cells.
        worded = not several.str.contains(r"\d").all()
        recur = worded and labels.n_unique() < len(distinct) and 10 * len(several) > len(distinct)
        if separator == "|" or recur or LIST_NAMES.search(name):
            return separator
    return None


def _list(name: str, cells: pl.Series, quoted: bool) -> Labels:
    """`quoted` says that entries were cut out of text, and still have their quotes."""
    pairs = cells.to_frame("label").with_row_index("item")
    while pairs["label"].dtype.is_nested():
        pairs = pairs.explode("label")
    texts = as_text(pairs["label"])
    if pairs["label"].dtype.is_float():
        texts = texts.str.replace(ZERO_DECIMALS, "$1")
    distinct, codes = factorize(texts.str.strip_chars().fill_null(""))
    labels = [_unquoted(text).strip() for text in distinct] if quoted else distinct.to_list()
    labelled = pl.Series(labels, dtype=pl.String).gather(codes)
    pairs = pairs.with_columns(label=labelled).filter(pl.col("label") != "")
    pairs = pairs.unique(maintain_order=True)
    distinct, codes = factorize(pairs["label"])
    lengths = np.bincount(pairs["item"].to_numpy(), minlength=len(cells))
    return Labels.of(name, "list", lengths, distinct.to_list(), codes)


def _unquoted(entry: str) -> str:
    if len(entry) < 2 or entry[0] not in "'\"" or entry[-1] != entry[0]:
        return "" if entry in ("null", "NULL", "None", "nan") else entry
    if "\\" in entry:
        with suppress(ValueError, SyntaxError):
            return str(json.loads(entry) if entry[0] == '"' else ast.literal_eval(entry))
    return entry[1:-1]
