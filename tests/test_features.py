"""The combiner's named features, against plain Python, and how a new one joins."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage.data.histories import DAY, Histories
from matchstage.models.auto.choice import unfitted_blend
from matchstage.ragged import Ragged
from matchstage.recommender import features
from tests.logs import repeat_shop

rows = st.lists(st.integers(0, 9), min_size=1, max_size=8)


@given(st.lists(st.tuples(rows, rows.map(set).map(sorted)), min_size=1, max_size=4))
def test_history_features(queries):
    histories, candidates = (
        Histories.of([q[0] for q in queries]),
        Ragged.of([q[1] for q in queries]),
    )
    histories = replace(histories, times=histories.positions * DAY)
    batch = features.Batch.of(histories, True, candidates.offsets, candidates.values)
    ago = [h[::-1].index(item) if item in h else None for h, items in queries for item in items]
    counts = [h.count(item) for h, items in queries for item in items]
    expected = {
        "seen_count": [n and 1 + np.log(n) for n in counts],
        "seen_recency": [0 if n is None else (n + 1) ** -0.5 for n in ago],
        "seen_days_ago": [np.log1p(n or 0) for n in ago],
        "history_length": [np.log(len(h)) for h, _ in queries],
        "history_variety": [len(set(h)) / len(h) for h, _ in queries],
        "history_days": [np.log(len(h)) for h, _ in queries],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(features, name)(batch), values, rtol=1e-6)


def test_a_new_feature_is_one_function_and_earlier_models_ignore_it(monkeypatch, tmp_path):
    orders, auto = repeat_shop(customers=150), ms.Auto(networks=False)
    before = auto.fit(orders)
    hits = before.recommend(user="u1")
    with monkeypatch.context() as patch:
        patch.setitem(features.OF_CANDIDATE, "is_even", lambda batch: batch.items % 2 == 0)
        auto.fit(orders).save(tmp_path / "m")
        assert "is_even" in ms.load(tmp_path / "m").retriever.blend.features
        assert ms.load(tmp_path / "m").recommend(user="u1") != hits == before.recommend(user="u1")
    with pytest.raises(ms.InputError, match="no feature 'is_even'"):
        ms.load(tmp_path / "m")


def test_many_channels_are_told_apart(log):
    model = ms.Cooccurrence().fit(log)
    channels = [replace(model.retriever.channels[0], name=f"c{at}") for at in range(12)]
    retriever = replace(model.retriever, channels=channels, blend=unfitted_blend(channels, log))
    hits = replace(model, retriever=retriever).recommend(["K003"], k=len(log.items))
    assert hits.found_by[0] == [channel.name for channel in channels]
    assert hits.found_by[-1] == ["fallback"]
