"""A recommender accepts ids in any usual Python form, and refuses anything else."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import matchstage as ms
from matchstage.data.reading.lists import read_id_list
from tests.logs import log_of


@pytest.fixture(scope="module")
def model():
    return ms.Popular().fit(log_of({"17850": "123", "v": "12", "w": "1"}))


@pytest.mark.parametrize(
    "ones",
    [
        [1],
        {" 1 "},
        ["1.0"],
        [Decimal("1.0")],
        np.ones(1),
        torch.tensor([1]),
        pd.Series([1]),
        pl.Series([1]),
    ],
)
def test_any_list_of_ids_bans_them(model, ones):
    assert model.recommend(exclude=ones).items == ["2", "3"]


@pytest.mark.parametrize(
    "wrong",
    [
        "1",
        1,
        [(1,)],
        [b"1"],
        {"17850": ["1"]},
        [2.0**53],
        np.ones((1, 1)),
        pd.DataFrame({"item": [1]}),
        pl.DataFrame({"item": [1]}),
    ],
)
def test_anything_else_is_refused_and_not_ignored(model, wrong):
    with pytest.raises(ms.InputError, match="exclude takes"):
        model.recommend(exclude=wrong)


def test_items_follow_a_stored_history(model):
    assert model.recommend(["2"], user="w").items == ["3"]
    assert model.recommend(user=17850.0).items == []


@pytest.mark.parametrize("wrong", [{"k": 0}, {"k": 2.5}, {"seen": "both"}])
def test_a_wrong_option_is_named(model, wrong):
    with pytest.raises(ms.InputError, match=next(iter(wrong))):
        model.recommend(**wrong)


def test_exclusions_by_user_are_refused_with_no_user(model):
    with pytest.raises(ms.InputError, match="not a mapping"):
        model.recommend(["1"], exclude={"w": ["2"]})


COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.fixture(params=[COMPOSED, DECOMPOSED], ids=["this release", "a release that kept NFD"])
def accented(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("matchstage.data.vocabulary.normalize", lambda form, text: text)
        id_ = request.param
        return ms.Popular().fit(log_of({id_: [id_, "tea"], "v": [id_, "milk"], "w": ["tea"]}))


@pytest.mark.parametrize("id_", [COMPOSED, DECOMPOSED])
def test_either_unicode_composition_finds_an_id(accented, write, id_):
    assert accented.recommend(user=id_).items == ["milk"]
    banned = read_id_list(write(id_), accented.items)
    assert sorted(accented.recommend(exclude=banned).items) == ["milk", "tea"]
    named = accented.with_catalog({"item": [id_], "name": ["Coffee"]})
    assert named.recommend(only=[id_]).names == ["Coffee"]
    updated = ms.update(named, {"user": [id_, "w"], "item": ["milk", id_]})
    assert (len(updated.users), len(updated.items)) == (3, 3)
    assert updated.recommend(only=[id_]).names == ["Coffee"]
    assert sorted(ms.update(accented, forget=[id_]).users.tolist()) == ["v", "w"]
