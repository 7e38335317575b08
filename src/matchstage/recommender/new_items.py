"""Gives a fitted model a changed catalogue, with no training."""

from dataclasses import replace
from typing import Any

from matchstage.recommender.catalog import Catalog


def with_catalog[R](model: R, catalog: Catalog) -> R:
    """Returns the recommender with this catalogue, which starts with the same logged items."""
    old: Any = model
    retriever = old.retriever.with_items(len(catalog.ids.logged), len(catalog))
    fresh: R = replace(old, catalog=catalog, retriever=retriever)
    return fresh
