"""Large catalogues grown from a trained model, with that model's own queries."""

from pathlib import Path

import numpy as np

import matchstage as ms
from matchstage.index.base import Queries
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter

NEIGHBOURS = 10
NOISE = 0.5
"""The length of the noise, as a share of the distance between the two parents."""
AT_ONCE = 2**18


def grow(model: ms.Recommender, count: int, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Vectors and biases, memory-mapped. Each item is a noisy mix of a trained one and a neighbour.

    It keeps its parents' length, and its bias is mixed and blurred in the same way.
    """
    paths = folder / "vectors.npy", folder / "bias.npy"
    if not paths[1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(paths[1], _fill(model.retriever.channels[0].index, count, paths[0]))
    return np.load(paths[0], mmap_mode="r"), np.load(paths[1], mmap_mode="r")


def _fill(index: ExactIndex, count: int, path: Path) -> np.ndarray:
    items, biases, rng = index.vectors, index.bias, np.random.default_rng(0)
    lengths, n = np.linalg.norm(items, axis=1), items.shape[1]
    by_distance = ExactIndex(items, -(lengths**2) / 2)
    near = np.concatenate(
        [
            by_distance.search(Queries(some), NEIGHBOURS + 1, Filter()).rows[:, 1:]
            for some in np.array_split(items, len(items) // 500)
        ]
    )
    bias = np.empty(count, np.float32)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, n)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, count, AT_ONCE):
            size = min(AT_ONCE, count - first)
            a = rng.integers(len(items), size=size)
            b, share = near[a, rng.integers(NEIGHBOURS, size=size)], rng.random(size, np.float32)
            step = items[b] - items[a]
            noise = rng.standard_normal((size, n), np.float32)
            noise *= (NOISE * n**-0.5 * np.linalg.norm(step, axis=1))[:, None]
            mixed = items[a] + share[:, None] * step + noise
            length = lengths[a] + share * (lengths[b] - lengths[a])
            (mixed * (length / np.linalg.norm(mixed, axis=1))[:, None]).tofile(file)
            blurred = share + NOISE * rng.standard_normal(size, np.float32)
            bias[first : first + size] = biases[a] + blurred * (biases[b] - biases[a])
    return bias


def real_queries(model: ms.Recommender, test: Path, count: int) -> Queries:
    """The queries of different test sessions, each cut at a random event."""
    log, rng = model.read(test), np.random.default_rng(0)
    sessions = log.histories.renumbered(model.catalog.rows(log.items.tolist()))
    sessions = sessions.take(rng.permutation(np.flatnonzero(sessions.lengths > 1))[:count])
    prefixes = sessions.spans(sessions.offsets[:-1], rng.integers(1, sessions.lengths))
    return model.retriever.channels[0].encoder.encode(prefixes)
