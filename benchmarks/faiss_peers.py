"""faiss's indexes on their own, and the settings to try on each."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from matchstage.index.base import Queries
from matchstage.index.kernels.quadratic import flat_items, flat_queries

FLATTENED = [
    "IVF1024,SQ8",
    "IVF4096_HNSW32,SQ8",
    "IVF4096_HNSW32,PQ144x4fsr,Refine(SQ8)",
    "HNSW16,SQ8",
]
PLAIN = ["IVF2048,Flat", "IVF2048,SQ8", "IVF2048,SQ8,Refine(Flat)"]
POINTS_A_LIST = 48
"""faiss would train on 256, for five times as long."""
PROBES = [1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256]
BEAMS = [16, 24, 32, 40, 48, 56, 64, 80, 100, 128, 160, 200, 256, 384, 512, 768, 1024]


def _padded(*parts: np.ndarray) -> np.ndarray:
    """faiss's fast kernels need a multiple of 16 columns."""
    whole = np.column_stack(parts).astype(np.float32)
    return np.pad(whole, [(0, 0), (0, -whole.shape[1] % 16)])


def faiss_items(vectors: np.ndarray, bias: np.ndarray, matrices: bool) -> np.ndarray:
    if matrices:
        n = vectors.shape[1]
        vectors = flat_items(vectors, np.empty((n * (n + 3) // 2, len(bias)), np.float32)).T
    return np.ascontiguousarray(_padded(vectors, bias))


def faiss_queries(queries: Queries) -> np.ndarray:
    flat = queries.linear
    if queries.matrices is not None:
        flat = flat_queries(queries.linear, queries.matrices)
    return np.ascontiguousarray(_padded(flat, np.ones(len(flat))))


def build(
    name: str, vectors: np.ndarray, bias: np.ndarray, matrices: bool
) -> tuple[faiss.Index, float]:
    """The index, and the seconds that training and adding took. Flattening is not counted."""
    parts = np.array_split(np.arange(len(bias)), len(bias) // 10_000)
    items = np.concatenate([faiss_items(vectors[at], bias[at], matrices) for at in parts])
    index = faiss.index_factory(items.shape[1], name, faiss.METRIC_INNER_PRODUCT)
    lists = faiss.try_extract_index_ivf(index)
    if lists is not None and "_HNSW" in name:
        faiss.downcast_index(lists.quantizer).hnsw.efSearch = 32
    started = time.perf_counter()
    index.train(items[: POINTS_A_LIST * (2_048 if lists is None else lists.nlist)])
    index.add(items)
    return index, time.perf_counter() - started


def cached(
    name: str, vectors: np.ndarray, bias: np.ndarray, matrices: bool, folder: Path
) -> faiss.Index:
    path = folder / f"{name}.faiss"
    if not path.exists():
        index, seconds = build(name, vectors, bias, matrices)
        path.with_suffix(".seconds").write_text(str(seconds))
        faiss.write_index(index, str(path))
    return faiss.read_index(str(path))


def build_seconds(name: str, folder: Path) -> float:
    return float((folder / f"{name}.seconds").read_text())


def setting_series(name: str) -> Iterator[list[str]]:
    """Yields series of search settings, each from the fastest to the most thorough."""
    if name.startswith("HNSW"):
        yield [f"efSearch={beam}" for beam in BEAMS]
        return
    for refine in [f",k_factor_rf={x}" for x in (1.2, 1.5, 2, 3, 5)] if "Refine" in name else [""]:
        for beam in (16, 32) if "_HNSW" in name else [0]:
            coarse = partial(",quantizer_efSearch={}".format) if beam else lambda _: ""
            yield [f"nprobe={p}{coarse(max(beam, 2 * p))}{refine}" for p in PROBES]
