"""Items by words of their names or ids, read in place from the model file."""

import numpy as np

from matchstage.arrays import Ints
from matchstage.kernels import inlined, kernel
from matchstage.recommender.recommender import Recommender


def matching(model: Recommender, query: str, k: int) -> Ints:
    """The item with that very id first, and then the most popular."""
    rows = np.arange(len(model.items))
    for word in query.split():
        # The kernel folds ASCII alone, so other letters are tried as people write them.
        forms = {form.encode().lower() for form in (word, word.lower(), word.upper(), word.title())}
        found = np.zeros(len(rows), bool)
        for texts in filter(None, (model.items, model.names)):
            for form in forms:
                _mark(*texts.arrays, np.frombuffer(form, np.uint8), rows, found)
        rows = rows[found]
    shares = model.retriever.popularity[rows] + 2 * (rows == model.item_rows([query.strip()])[0])
    if len(rows) > k:
        best = np.argpartition(-shares, k)[:k]
        rows, shares = rows[best], shares[best]
    return rows[np.lexsort((rows, -shares))]


@kernel
def _mark(utf8: Ints, offsets: Ints, word: Ints, rows: Ints, found: Ints) -> None:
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
