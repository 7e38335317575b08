"""Exact search, the reference for the other indexes, against a full sort of every score."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from matchstage.index import exact
from matchstage.index.base import NO_ITEM, Queries
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Allowed, Filter
from matchstage.index.kernels import topk
from matchstage.index.kernels.ordering import write_best
from matchstage.ragged import Ragged

ordered = njit(write_best)


@given(
    seed=st.integers(0, 2**32),
    items=st.sampled_from([1, 7, 600, 5_000]),
    width=st.integers(0, 5),
    k=st.sampled_from([1, 3, 100, 700]),
    allowed_share=st.sampled_from([0, 0.01, 0.6, 1]),
    block=st.sampled_from([300, 2**22]),
    batch=st.sampled_from([1, 6]),
    quadratic=st.booleans(),
    excluding=st.booleans(),
)
def test_search_equals_a_full_sort(
    monkeypatch, seed, items, width, k, allowed_share, block, batch, quadratic, excluding
):
    monkeypatch.setattr(exact, "SCORES_AT_ONCE", block)
    monkeypatch.setattr(topk, "FEW_SCORES", 2**15 * (seed % 2))
    rng = np.random.default_rng(seed)
    # Small whole numbers make the arithmetic exact, and ties common.
    vectors, bias = rng.integers(-3, 4, (items, width)), rng.integers(-3, 4, items)
    queries = rng.integers(-3, 4, (batch, width)).astype(np.float32)
    matrices = quadratic * rng.integers(-3, 4, (batch, width, width)).astype(np.float32)
    allowed = rng.random(items) < allowed_share
    barred = [rng.integers(items, size=rng.integers(20)) for _ in queries]
    lists = (None, np.flatnonzero(~allowed)) if excluding else (np.flatnonzero(allowed), None)
    where = Filter(Allowed.of(items, *lists), Ragged.of(barred))

    index, asked = (
        ExactIndex.build(vectors, bias),
        Queries(queries, matrices if quadratic else None),
    )
    top = index.search(asked, k, where)
    wide = Filter(None, Ragged.of([seen[:3] for seen in barred]))
    both = index.search_both(asked, k, wide, where)
    np.testing.assert_equal(both, (index.search(asked, k, wide), top))

    for query, matrix, seen, rows, scores in zip(queries, matrices, barred, *top, strict=True):
        truth = np.einsum("ci,ij,cj->c", vectors, matrix, vectors) + vectors @ query + bias
        best = [r for r in np.argsort(-truth, kind="stable") if allowed[r] and r not in seen][:k]
        assert rows.tolist() == best + [NO_ITEM] * (k - len(best))
        assert scores[: len(best)].tolist() == truth[best].tolist()


def test_each_rule_has_its_own_copy_of_the_items_that_it_allows():
    index = ExactIndex.build(np.arange(600)[:, None], np.zeros(600))
    rules = {last: Allowed.of_mask(np.arange(600) % 100 == last) for last in (3, 7)}
    for last in (3, 7, 3):
        top = index.search(Queries(np.ones((1, 1), np.float32)), 2, Filter(rules[last]))
        assert top.rows.tolist() == [[500 + last, 400 + last]]


@pytest.mark.parametrize("quadratic", [False, True])
def test_score_agrees_with_search(quadratic):
    rng = np.random.default_rng(0)
    index = ExactIndex.build(rng.normal(size=(3_000, 16)), rng.normal(size=3_000))
    queries = Queries(
        *(rng.normal(size=(5, *[16] * n)).astype(np.float32) for n in range(1, 2 + quadratic))
    )
    top = index.search(queries, 50, Filter())
    np.testing.assert_allclose(index.score(queries, top.rows), top.scores, rtol=1e-5)


def test_matrix_search_never_holds_the_flattened_catalogue():
    rng = np.random.default_rng(0)
    index = ExactIndex.build(rng.normal(size=(100_000, 32)), np.zeros(100_000))
    queries = Queries(
        np.zeros((8, 32), np.float32), rng.normal(size=(8, 32, 32)).astype(np.float32)
    )
    index.search(queries, 10, Filter())
    tracemalloc.start()
    index.search(queries, 10, Filter())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000 * 528 * 4 / 20


def test_a_nan_score_is_never_listed():
    index = ExactIndex.build(np.array([[1.0], [np.nan], [2.0]]), np.zeros(3))
    top = index.search(Queries(np.ones((1, 1), np.float32)), 3, Filter())
    assert top.rows.tolist() == [[2, 0, NO_ITEM]]


@pytest.mark.parametrize("count", [0, 5, 2_048, 2_049, 70_000])
@pytest.mark.parametrize("distinct", [3, 10**6])
def test_a_list_is_ordered_by_score_and_then_by_row(count, distinct):
    rng = np.random.default_rng(count)
    found = rng.choice(2**31 - 1, count, replace=False).astype(np.int32)
    exact = (rng.integers(-distinct, distinct, count) / -7).astype(np.float32)
    rows, scores = np.empty(count, np.int32), np.empty(count, np.float32)
    ordered(found, exact, rows, scores)
    order = np.lexsort((found, -exact))
    assert (rows.tolist(), scores.tolist()) == (found[order].tolist(), exact[order].tolist())
