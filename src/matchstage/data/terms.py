"""Describes each item by weighted terms: its words, word pairs, categories and number ranges."""

import numpy as np
import polars as pl
from scipy import sparse

from matchstage.data.attributes import Column, ItemTable, Labels

MOST_WORDS = 200
"""Of a long description, only this many words are read."""


def terms_of(table: ItemTable) -> pl.DataFrame:
    """Returns each distinct `item` (a row number) and `term` (text)."""
    empty = pl.DataFrame(schema={"item": pl.Int64, "term": pl.String})
    return pl.concat([empty, *map(_of_column, table.columns)]).unique(maintain_order=True)


def tfidf(table: ItemTable) -> sparse.csr_array:
    """Returns (items, terms), with rows of unit length. A term of one item alone is left out."""
    pairs = terms_of(table).with_columns(items=pl.len().over("term")).filter(pl.col("items") > 1)
    terms = pairs["term"].rank("dense").to_numpy() - 1
    items = pairs["item"].to_numpy()
    weights = np.log((1 + len(table.ids)) / pairs["items"].to_numpy())
    weights /= np.sqrt(np.bincount(items, weights**2))[items]
    shape = len(table.ids), int(terms.max(initial=0)) + 1
    return sparse.csr_array((weights.astype(np.float32), (items, terms)), shape)


def _of_column(column: Column) -> pl.DataFrame:
    if isinstance(column, Labels):
        labels = pl.Series(column.labels.tolist(), dtype=pl.String)
        items = column.of_items.owners
        texts = pl.DataFrame({"item": items, "term": labels.gather(column.of_items.values)})
        if column.type == "text":
            return _words(texts)
    else:
        items = np.flatnonzero(column.given & (column.type == "number"))
        values = pl.Series(column.values[items].ravel()).cast(pl.String)
        texts = pl.DataFrame({"item": items, "term": values})
    return texts.with_columns(term=f"{column.name}=" + pl.col("term"))


def _words(texts: pl.DataFrame) -> pl.DataFrame:
    term = pl.col("term")
    words = texts.with_columns(
        term.str.to_lowercase().str.extract_all(r"\w+").list.head(MOST_WORDS)
    )
    words = words.filter(term.list.len() > 0).explode("term")
    same_item = pl.col("item") == pl.col("item").shift(-1)
    pairs = words.select("item", pl.when(same_item).then(term + " " + term.shift(-1)).alias("term"))
    return pl.concat([words, pairs.drop_nulls()])
