"""Finds a session's interests, which are the leading positive eigenvectors of its matrix."""

from collections.abc import Iterator

import numpy as np

from matchstage.arrays import Floats, Ints
from matchstage.data.histories import Histories
from matchstage.errors import InputError
from matchstage.index.base import NO_ITEM, Queries
from matchstage.index.filters import Filter
from matchstage.recommender.channel import Channel

SIGN_ITEMS = 5
ROUNDING = 1e-5
"""Eigenvalues below this share of the largest are zeros that float32 has blurred."""


def leading_interests(
    channels: list[Channel], history: Histories, count: int, k: int, where: Filter
) -> Iterator[tuple[float, float, Floats, Ints, Floats]]:
    """Yields, for one history, each interest's eigenvalue, share, direction, items and scores."""
    if (channel := next((one for one in channels if one.form == "matrix"), None)) is None:
        names = " + ".join(one.name for one in channels)
        raise InputError(
            f"{names} makes no matrix, so it has no interests. Fit --model gru4rec-matrix."
        )
    if (query := channel.encode(history)[1]) is None:
        return
    assert query.matrices is not None
    # An approximate index was not calibrated on such queries.
    index = channel.index.exact
    values, vectors = np.linalg.eigh(query.matrices[0])
    positive = np.flatnonzero(values > ROUNDING * np.abs(values).max())[::-1]
    for at in positive[:count]:
        # λ(α·y)² is even in α, so both signs are searched, each by its gradient at y = α.
        sides = np.stack([vectors[:, at], -vectors[:, at]])
        gradients = 2 * values[at] * sides
        # The side with the closer items counts, whatever the filter. The whole query would favour
        # the stronger taste, which the far side of a weaker one leans towards.
        closest = index.search(Queries(gradients), min(SIGN_ITEMS, len(index)), Filter())
        side = closest.scores.sum(1).argmax()
        top = index.search(
            Queries(gradients[side, None]), min(k, len(index)), where.first(len(index))
        )
        rows, scores = (part[top.rows != NO_ITEM] for part in top)
        yield (
            float(values[at]),
            float(values[at] / values[positive].sum()),
            sides[side],
            rows,
            scores,
        )
