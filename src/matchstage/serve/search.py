"""Searches items by words of their names or ids, directly in the mapped model file."""

import numpy as np

from matchstage.arrays import Ints
from matchstage.kernels import inlined, kernel
from matchstage.recommender.recommender import Recommender


def matching(model: Recommender, query: str, k: int) -> Ints:
    """Returns the rows of up to k items that have every word: an exact id, then by popularity."""
    rows = np.arange(len(model.items))
    for word in query.split():
        # The kernel ignores case in ASCII only, so other letters are tried in the usual cases.
        forms = {form.encode().lower() for form in (word, word.lower(), word.upper(), word.title())}
        found = np.zeros(len(rows), bool)
        for texts in filter(None, (model.items, model.catalog.names)):
            for form in forms:
                _mark_matches(*texts.arrays, np.frombuffer(form, np.uint8), rows, found)
        rows = rows[found]
    priority = model.retriever.popularity[rows] + 2 * (
        rows == model.catalog.rows([query.strip()])[0]
    )
    if len(rows) > k:
        best = np.argpartition(-priority, k)[:k]
        rows, priority = rows[best], priority[best]
    return rows[np.lexsort((rows, -priority))]


@kernel
def _mark_matches(utf8: Ints, offsets: Ints, word: Ints, rows: Ints, found: Ints) -> None:
    for at, row in enumerate(rows):
        for start in range(offsets[row], offsets[row + 1] - len(word) + 1):
            same = 0
            while same < len(word) and _lower(utf8[start + same]) == word[same]:
                same += 1
            if same == len(word):
                found[at] = True
                break


@inlined
def _lower(byte: int) -> int:
    return byte + 32 * (65 <= byte <= 90)
