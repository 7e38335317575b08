"""Catalogues with a column of every type, and the plain rule for caps, for tests of lists."""

from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import polars as pl


def attributes_for(ids, new=0):
    """Returns a catalogue of these items and `new` more. A tenth of each column is missing."""
    ids, rng = [*sorted(ids), *(f"new{n}" for n in range(new))], np.random.default_rng(0)

    def some(values):
        return [None if rng.random() < 0.1 else values[rng.integers(len(values))] for _ in ids]

    return pl.DataFrame(
        {
            "item": ids,
            "name": [f"Thing {n % 40} of line{n // 5}" for n in range(len(ids))],
            "Brand": some(["Acme", "Zeta", "Smith, Jones", "Über"]),
            "tags": some([["eco"], ["eco", "gift"], ["sale", "gift"], ["sale"]]),
            "price": some([0.5, 5.0, 19.99, 20.0, 35.5]),
            "in_stock": some([True, True, False]),
            "added": some([datetime(2027, 1, 4) + timedelta(hours=h) for h in (0, 24, 34, 48)]),
        }
    )


def values_of(row, column):
    value = row[column]
    return [] if value is None else value if isinstance(value, list) else [value]


def capped(ranked, rows, max_per, k):
    """Walks down a whole ranking, and takes each item that breaks no cap."""
    listed, counts = [], Counter()
    for item in ranked:
        groups = [(column, value) for column in max_per for value in values_of(rows[item], column)]
        if len(listed) < k and all(counts[group] < max_per[group[0]] for group in groups):
            listed.append(item)
            counts.update(groups)
    return listed
