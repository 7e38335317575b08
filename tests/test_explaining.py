"""A reason is the fall in the score that `recommend` gives."""

import pytest

import matchstage as ms
from tests.logs import log_of, repeat_shop

HISTORY = ["i1", "i200", "i5", "i1", "i9"]


@pytest.mark.parametrize(
    "model", [ms.Auto(networks=False), ms.EASE(), ms.RecVAE(cycles=2), ms.GRU4RecMatrix(cycles=1)]
)
@pytest.mark.parametrize("seen", ["keep", "drop"])
@pytest.mark.slow
def test_against_recommending_without_each_item(model, seen):
    fitted = model.fit(repeat_shop(customers=200))

    def score(history):
        return fitted.recommend(history, only=["i7"], seen=seen).scores[0]

    found = fitted.explain("i7", [*HISTORY, "new"], seen=seen)
    falls = {item: score(HISTORY) - score([i for i in HISTORY if i != item]) for item in HISTORY}
    assert (found.score, found.unknown) == (pytest.approx(score(HISTORY), abs=1e-4), ["new"])
    assert {one.item: one.effect for one in found.reasons} == pytest.approx(falls, abs=1e-4)
    assert [one.item for one in found.reasons] == sorted(falls, key=falls.get, reverse=True)
    assert {one.channel for one in found.reasons} <= {*fitted.retriever.sources[:-1], "history"}
    assert len(fitted.explain("i7", ["i1"], seen=seen).reasons) == 1


def test_on_the_command_line(cli, tmp_path):
    model = ms.Cooccurrence(preset="paper").fit(log_of({"1": "ab", "2": "ac", "3": "a", "4": "a"}))
    model.with_catalog({"item": ["a"], "name": ["=apple"]}).save(path := tmp_path / "m")
    lines = cli("explain", path, "b", "--user", "2", "-k", 1).out.splitlines()
    assert lines == ["rank,item,effect,channel,name", "1,a,0.25,cooccurrence,'=apple"]
    assert "fallback" in cli("explain", path, "b", "--user", "nobody").err
    for item, message in (("a", "--seen keep"), ("z", "does not know")):
        outcome = cli("explain", path, item, "--user", "2")
        assert (outcome.code, message in outcome.err) == (2, True)


def test_a_very_long_history_is_explained_by_its_latest_items(log):
    model, ids = ms.Cooccurrence().fit(log), log.items.tolist()
    found = model.explain("K001", ids * (200_000 // len(ids)), k=1_000, seen="keep")
    assert {reason.item for reason in found.reasons} == set(ids[-100:])
