"""Every index against a full sort of every score, through `ms.index`."""

import copy
import json
import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage import machine
from matchstage.index.approximate import inverted
from matchstage.index.approximate.clustered import tree
from matchstage.index.base import Queries, Top
from matchstage.index.calibration import choosing
from matchstage.index.calibration.effort import recalls
from matchstage.index.filters import Allowed, Filter
from matchstage.index.kernels import simd
from matchstage.index.registry import INDEXES
from matchstage.storage import large

CASES = [(kind, form) for kind, index in INDEXES.items() for form in index.query_forms]
every_index = pytest.mark.parametrize(("kind", "form"), CASES)
ITEMS, N, K = 20_000, 10, 20


@cache
def catalogue():
    """Items around 60 topics, with a bias that matters."""
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(60, N))
    vectors = topics[rng.integers(60, size=ITEMS)] + 0.4 * rng.normal(size=(ITEMS, N))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors.astype(np.float32), (0.05 * rng.normal(size=ITEMS)).astype(np.float32)


def queries_of(form, count, seed):
    """Arguments for `search`. A matrix has two interests, and is not symmetric."""
    rng = np.random.default_rng(seed)
    items = catalogue()[0][rng.integers(ITEMS, size=(count, 3))]
    if form == "vector":
        return {"queries": items[:, 0] + 0.3 * items[:, 1]}
    matrices = np.einsum("bki,bkj,k->bij", items[:, :2], items[:, :2], [1, 0.7])
    skew = rng.normal(size=matrices.shape)
    return {"queries": matrices + skew - skew.swapaxes(1, 2), "linear": 0.2 * items[:, 2]}


@cache
def built(kind, form):
    vectors, bias = catalogue()
    return ms.index.build(vectors, kind, bias=bias, k=K, **queries_of(form, 300, 1))


def all_scores(vectors, bias, queries, linear=None):
    vectors = np.asarray(vectors, float)
    if queries.ndim == 2:
        return queries @ vectors.T + bias
    scores = ((vectors @ queries) * vectors).sum(2) + bias
    return scores if linear is None else scores + linear @ vectors.T


def checked_recall(top, truth):
    """Lists are full, distinct, ordered and truly scored. `truth` has barred items at -inf."""
    found = []
    for rows, scores, every in zip(*top, truth, strict=True):
        count = min(len(rows), np.isfinite(every).sum())
        assert (rows[count:] == -1).all()
        rows, scores = rows[:count], scores[:count]
        assert len(set(rows)) == count
        assert (rows >= 0).all()
        assert (np.diff(scores) <= 0).all()
        np.testing.assert_allclose(scores, every[rows], rtol=1e-4, atol=1e-4)
        found.append(np.mean(every[rows] >= np.sort(every)[-count] - 1e-5) if count else 1)
    return np.mean(found)


def test_a_query_far_from_the_allowed_items_skips_the_clusters_in_between(monkeypatch):
    vectors, bias = catalogue()
    queries = Queries(vectors[np.argsort(vectors[:, 0])[:20]])
    index = INDEXES["clustered"].uncalibrated(vectors, bias, queries)
    far_side = Allowed.of_mask(vectors[:, 0] > 0.4)
    top, work = index.probe(queries, K, Filter(far_side))
    assert far_side.has(top.rows).all()
    monkeypatch.setattr("matchstage.index.approximate.clustered.index.MOST_SHARE_CLOSING", 0)
    assert work < index.probe(queries, K, Filter(far_side))[1] / 2


@every_index
class TestAgainstExactSearch:
    @pytest.mark.parametrize("k", [5, K, 300])
    def test_the_recall_holds_on_new_queries(self, kind, form, k):
        index, new = built(kind, form), queries_of(form, 100, 2)
        assert index.kind == kind
        assert index.recall >= 0.95
        assert checked_recall(index.search(k=k, **new), all_scores(*catalogue(), **new)) >= 0.95

    @pytest.mark.parametrize("argument", ["only", "exclude"])
    @pytest.mark.parametrize("allowed", ["a tenth", "fifty", "five", "none", "far side", "most"])
    def test_filters_leave_full_right_lists(self, kind, form, argument, allowed):
        place = np.random.default_rng(3).permutation(ITEMS)
        counts = {"a tenth": ITEMS // 10, "fifty": 50, "five": 5, "none": 0, "most": ITEMS - 999}
        mask = place < counts[allowed] if allowed in counts else catalogue()[0][:, 0] > 0.4
        new, rows = queries_of(form, 60, 4), np.flatnonzero(mask == (argument == "only"))
        top = built(kind, form).search(k=K, **new, **{argument: rows})
        assert top.rows.shape == (60, min(K, mask.sum()))
        recall = checked_recall(top, np.where(mask, all_scores(*catalogue(), **new), -np.inf))
        assert recall >= (1 if mask.sum() <= 50 else 0.93)

    def test_each_query_can_exclude_its_own_best(self, kind, form):
        new = queries_of(form, 40, 5)
        truth = all_scores(*catalogue(), **new)
        lists = [np.argsort(-row)[: count**2 // 4] for count, row in enumerate(truth)]
        lists[-1] = np.arange(3, ITEMS)
        for row, barred in zip(truth, lists, strict=True):
            row[barred] = -np.inf
        assert checked_recall(built(kind, form).search(k=K, exclude=lists, **new), truth) >= 0.9

    def test_alone_in_a_batch_and_after_saving(self, kind, form, tmp_path):
        index, new = built(kind, form), queries_of(form, 70, 6)
        index.save(tmp_path / "i")
        again, top = ms.index.load(tmp_path / "i"), index.search(k=K, **new)
        assert (again.kind, again.recall, len(again)) == (kind, index.recall, ITEMS)
        np.testing.assert_array_equal(again.search(k=K, **new).rows, top.rows)
        for at in range(70):
            alone = again.search(k=5, **{name: part[at, None] for name, part in new.items()})
            np.testing.assert_allclose(alone.scores[0], top.scores[at, :5], atol=1e-5)

    def test_an_index_that_has_searched_can_be_pickled_and_copied(self, kind, form):
        index, new = built(kind, form), queries_of(form, 5, 6)
        top = index.search(k=K, **new)
        for again in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index)):
            np.testing.assert_array_equal(again.search(k=K, **new), top)

    @given(
        seed=st.integers(0, 2**32),
        items=st.sampled_from([1, 2, 7, 70, 900]),
        n=st.sampled_from([1, 3, 4, 17]),
        k=st.sampled_from([2, 10, 100]),
        distinct=st.sampled_from([1, 5, 1_000]),
        query=st.sampled_from(["any", "zero", "negative"]),
        biased=st.booleans(),
    )
    def test_odd_catalogues_and_queries(
        self, kind, form, seed, items, n, k, distinct, query, biased
    ):
        rng = np.random.default_rng(seed)
        copies = rng.integers(distinct, size=items)
        vectors, bias = rng.normal(size=(distinct, n))[copies], rng.normal(size=distinct)[copies]
        queries = rng.normal(size=(8, n, n)) * (query != "zero")
        if query == "negative":
            queries = -queries @ queries.swapaxes(1, 2)
        queries = queries[:, 0] if form == "vector" else queries
        index = ms.index.build(vectors, kind, queries=queries, k=k, bias=bias * biased, recall=0.99)
        top = index.search(queries, k)
        assert top.rows.shape == (8, min(k, items))
        assert checked_recall(top, all_scores(vectors, bias * biased, queries)) >= 0.99

    @pytest.mark.parametrize("scale", [1e-4, 1e6])
    def test_the_scale_of_the_numbers_does_not_matter(self, kind, form, scale):
        (vectors, bias), new = catalogue(), queries_of(form, 100, 7)
        scaled = {name: part / scale ** (part.ndim - 1) for name, part in new.items()}
        index = ms.index.build(vectors * scale, kind, k=K, bias=bias, **scaled)
        assert checked_recall(index.search(k=K, **scaled), all_scores(vectors, bias, **new)) >= 0.95

    def test_released_files_give_the_lists_that_they_gave(self, kind, form):
        """These files are never made again."""
        path = Path(__file__).parent / "released" / f"{kind}-{form}.index.format1"
        expected = json.loads(path.with_name("indexes.json").read_text())[f"{kind}-{form}"]
        top = ms.index.load(path).search(expected["queries"], 5)
        assert top.rows.tolist() == expected["rows"]


class TestUnlikeTheSample:
    @pytest.mark.parametrize(("form", "sign"), [("vector", 1), ("matrix", -1)])
    def test_other_kinds_of_matrix(self, form, sign):
        matrices = sign * queries_of("matrix", 20, 5)["queries"]
        top = built("clustered", form).search(matrices, K)
        assert checked_recall(top, all_scores(*catalogue(), matrices)) >= 0.95

    def test_excluding_the_querys_best_items(self):
        found = []
        for seed in range(30):
            truth = all_scores(*catalogue(), **(query := queries_of("matrix", 1, seed)))
            truth[0, (shown := np.argsort(-truth[0])[: 20 * K])] = -np.inf
            top = built("clustered", "matrix").search(k=K, exclude=shown, **query)
            found.append(checked_recall(top, truth))
        assert np.mean(found) >= 0.95


class TestCalibration:
    def test_one_huge_score_does_not_make_the_rest_ties(self):
        truth = Top(np.array([[0, 1, 2, 3]]), np.array([[1e7, 3, 2, 1]]))
        assert recalls(np.array([[1e7, 0, 0, 0]]), truth).tolist() == [0.25]

    def test_equal_scores_count_but_never_replace_a_better_item(self):
        truth = Top(
            np.array([[0, 1, 2, 3]] * 2 + [[0, -1, -1, -1]]), np.array([[3.0, 2, 1, 1]] * 3)
        )
        found = np.array([[3.0, 2, 1, 1], [2, 1, 1, 1], [3, -np.inf, -np.inf, -np.inf]])
        assert recalls(found, truth).tolist() == [1, 0.75, 1]

    def test_a_lower_recall_takes_less_effort_and_is_truly_reported(self):
        (vectors, bias), sample = catalogue(), queries_of("matrix", 300, 1)
        loose = ms.index.build(vectors, "clustered", bias=bias, k=K, recall=0.6, **sample)
        measured = checked_recall(loose.search(k=K, **sample), all_scores(vectors, bias, **sample))
        assert 0.6 <= loose.recall == pytest.approx(measured, abs=0.002)
        assert loose.recall < 0.9

    @pytest.mark.slow
    def test_auto_is_exact_while_small_and_where_no_index_helps(self, monkeypatch):
        (vectors, bias), sample = catalogue(), queries_of("matrix", 100, 1)
        assert ms.index.build(vectors, bias=bias, k=K, **sample).kind == "exact"
        monkeypatch.setattr(choosing, "EXACT_ITEMS", 0)
        monkeypatch.setattr(choosing, "EXACT_NUMBERS", 0)
        assert ms.index.build(vectors, bias=bias, k=K, **sample).kind == "clustered"
        assert ms.index.build(vectors, bias=bias, k=K, recall=1, **sample).kind == "exact"
        noise = np.random.default_rng(0).normal(size=(5_100, 64))
        assert ms.index.build(noise[100:], queries=noise[:100]).kind == "exact"

    def test_the_caller_can_take_over_the_note(self, caplog):
        caplog.set_level("INFO", "matchstage")
        said, exact = [], built("exact", "vector").inner
        caplog.clear()
        choosing.choose(exact, "auto", "vector", None, K, 0.95, said.append)
        assert (said, caplog.text) == (["Index: exact search of 20,000 items, recall 1."], "")

    def test_a_named_index_says_what_it_reached(self):
        noise = np.random.default_rng(0).normal(size=(20_000, 24))
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)
        # The best items avoid one direction, and no eigenvector leads to them.
        matrices = 0.001 * np.eye(24) - np.einsum("bi,bj->bij", noise[:30], noise[:30])
        with pytest.raises(ms.InputError, match=r"decomposition index reached only recall 0\.\d+"):
            ms.index.build(noise, "decomposition", queries=matrices, k=5)

    def test_building_without_queries_warns(self, caplog):
        assert ms.index.build(catalogue()[0][:3_000], "flatten", k=K).recall >= 0.95
        assert "No queries were given" in caplog.text


class TestLargeInputs:
    def test_a_build_in_several_passes_from_a_mapped_file_is_the_same(self, monkeypatch, tmp_path):
        (vectors, bias), whole = catalogue(), built("clustered", "matrix")
        np.save(tmp_path / "v.npy", vectors.astype(float))
        monkeypatch.setattr(tree, "BYTES_A_PASS", 100_000)
        monkeypatch.setattr(large, "BYTES_A_RUN", 50_000)
        monkeypatch.setattr(large, "RESIDENT_BYTES", 200_000)
        monkeypatch.setattr(large, "available_memory", lambda: 100_000)
        mapped = np.load(tmp_path / "v.npy", mmap_mode="r")
        index = ms.index.build(mapped, "clustered", bias=bias, k=K, **queries_of("matrix", 300, 1))
        assert isinstance(index.inner.vectors.base, np.memmap)
        whole.save(tmp_path / "a")
        index.save(tmp_path / "b")
        assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()

    @pytest.mark.parametrize("kind", ["clustered", "flatten"])
    def test_a_build_that_cannot_fit_is_refused(self, kind, monkeypatch):
        monkeypatch.setattr(machine, "available_memory", lambda: 100_000)
        with pytest.raises(ms.InputError, match="GiB of memory"):
            ms.index.build(catalogue()[0], kind)

    def test_a_long_list_is_sorted_like_a_short_one(self):
        new = queries_of("matrix", 3, 8)
        top = built("clustered", "matrix").search(k=5_000, **new)
        assert checked_recall(top, all_scores(*catalogue(), **new)) >= 0.95

    def test_later_changes_to_the_callers_array_do_not_reach_the_index(self):
        vectors = np.eye(3, dtype=np.float32)
        index = ms.index.build(vectors)
        vectors[:] = 0
        assert index.search([[0, 0, 1]], 1).rows.tolist() == [[2]]


def test_on_macos_faiss_keeps_to_one_thread_and_accepts_a_second_openmp(monkeypatch):
    """Linux stands in for macOS here, so this shows the settings and not that they are enough."""
    faiss, counts = inverted._faiss(), []
    inverted._faiss.cache_clear()
    monkeypatch.setattr(inverted, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(inverted, "os", SimpleNamespace(environ={}))
    train = faiss.IndexIVFScalarQuantizer.train

    def counted_train(index, vectors):
        counts.append(faiss.omp_get_max_threads())
        train(index, vectors)

    monkeypatch.setattr(faiss.IndexIVFScalarQuantizer, "train", counted_train)
    with machine.threads(2):
        ms.index.build(catalogue()[0][:500], "ann", k=5, **queries_of("vector", 20, 1))
    assert (counts, inverted.os.environ) == ([1], {"KMP_DUPLICATE_LIB_OK": "TRUE"})


@pytest.mark.slow
def test_a_cpu_without_wide_vectors_gives_the_same_lists(tmp_path):
    index, new = built("clustered", "matrix"), queries_of("matrix", 20, 9)
    index.save(tmp_path / "i")
    np.savez(tmp_path / "new.npz", **new)
    script = (
        "import numpy as np, matchstage as ms; from matchstage.index.kernels.simd import WIDTH;"
        "assert WIDTH == 8;"
        "np.save('out', ms.index.load('i').search(k=20, **np.load('new.npz'))[1])"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    same = np.isclose(np.load(tmp_path / "out.npy"), index.search(k=K, **new).scores, atol=1e-5)
    assert same.mean() > 0.97


PACKING = """
import numba, numpy as np
from matchstage.index.kernels.simd import WIDTH, load, store_masked
pack = numba.njit(lambda out, values, mask: store_masked(out, 0, load(values, 0), mask))
out, values = np.zeros(WIDTH, np.float32), np.arange(WIDTH, dtype=np.float32)
for mask in range(2**WIDTH):
    pack(out, values, mask)
    assert out[: mask.bit_count()].tolist() == [at for at in range(WIDTH) if mask >> at & 1]
print(WIDTH)
"""


@pytest.mark.skipif("+avx2" not in simd._FEATURES, reason="This CPU cannot run AVX2.")
def test_packing_lanes_with_avx2_alone():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx2"}
    assert int(subprocess.check_output([sys.executable, "-c", PACKING], env=environment)) == 8


class TestMistakesAreNamed:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"vectors": [[1, 2], [np.nan, 0]]}, "Row 1 of vectors is not finite"),
            ({"vectors": [[1e300, 2]]}, "Row 0 of vectors"),
            ({"vectors": [1, 2]}, r"vectors must have the shape \(items, n\)"),
            ({"vectors": np.empty((0, 2))}, "vectors must have the shape"),
            ({"vectors": [[1, 2], [3]]}, "vectors is not an array"),
            ({"vectors": [["a", "b"]]}, "vectors must hold real numbers"),
            ({"bias": [1, 2]}, r"bias must have the shape \(3,\)"),
            ({"bias": [1, 2, np.inf]}, "Row 2 of bias"),
            ({"queries": np.ones((4, 3))}, r"queries must have the shape \(batch, 2\)"),
            ({"queries": np.empty((0, 2))}, "queries is empty"),
            ({"kind": "hnsw"}, "no index 'hnsw'"),
            ({"kind": "ann", "queries": np.ones((4, 2, 2))}, "does not take matrix queries"),
            ({"kind": "flatten", "queries": np.ones((4, 2))}, "does not take vector queries"),
            ({"recall": 95}, "recall must be"),
            ({"k": 0}, "k must be"),
        ],
    )
    def test_building(self, arguments, message):
        with pytest.raises(ms.InputError, match=message):
            ms.index.build(**{"vectors": np.ones((3, 2))} | arguments)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"queries": np.ones(N)}, r"query\[None\]"),
            ({"queries": np.full((2, N), np.nan)}, "Row 0 of queries"),
            ({"queries": np.ones((2, N, N))}, "does not take matrix queries"),
            ({"queries": np.ones((2, N, N)), "linear": np.ones((3, N))}, "linear must have"),
            ({"linear": np.ones((2, N))}, "linear goes with matrices"),
            ({"exclude": [-1]}, "exclude names the row -1"),
            ({"only": [ITEMS]}, f"only names the row {ITEMS}"),
            ({"only": [0.5]}, "only takes a list of row numbers"),
            ({"only": [True, False]}, "only takes a list of row numbers"),
            ({"exclude": [[1], [2], [3]]}, "3 lists for 2 queries"),
        ],
    )
    def test_searching(self, arguments, message):
        with pytest.raises(ms.InputError, match=message):
            built("ann", "vector").search(**{"queries": np.ones((2, N))} | arguments)

    def test_a_model_and_an_index_are_told_apart(self, log, tmp_path):
        ms.Popular().fit(log).save(tmp_path / "model")
        built("exact", "vector").save(tmp_path / "index")
        with pytest.raises(ms.InputError, match=r"Open it with ms\.load"):
            ms.index.load(tmp_path / "model")
        with pytest.raises(ms.InputError, match=r"Open it with ms\.index\.load"):
            ms.load(tmp_path / "index")
