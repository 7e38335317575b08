"""Spreads a batch of queries over threads."""

from collections.abc import Callable

import numpy as np

from matchstage.arrays import Ints
from matchstage.index.base import Queries, Top
from matchstage.index.filters import Filter
from matchstage.machine import in_parallel, thread_count

QUERIES_A_THREAD = 512
LEAST_QUERIES_A_THREAD = 16


def split_for_threads(count: int) -> list[Ints]:
    """Splits the query numbers into consecutive runs that keep every thread equally busy."""
    if count < 2 * LEAST_QUERIES_A_THREAD:
        return [np.arange(count)]
    threads = thread_count()
    rounds = -(-count // (QUERIES_A_THREAD * threads))
    parts = max(min(rounds * threads, count // LEAST_QUERIES_A_THREAD), 1)
    return np.array_split(np.arange(count), parts)


def in_batches(
    search: Callable[[Queries, int, Filter], Top], queries: Queries, k: int, where: Filter
) -> Top:
    """Calls `search` on runs of the queries in parallel, and joins the lists."""
    if len(queries.linear) < 2 * LEAST_QUERIES_A_THREAD:
        return search(queries, k, where)
    top = Top.unfilled(len(queries), k)

    def search_part(part: Ints) -> None:
        run = slice(part[0], part[-1] + 1)
        top.rows[run], top.scores[run] = search(queries.take(run), k, where.take(part))

    in_parallel(search_part, split_for_threads(len(queries)))
    return top
