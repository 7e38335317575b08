"""Ids as Python callers give them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import matchstage as ms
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
