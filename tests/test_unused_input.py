"""Commands that could use none of their input must not exit 0."""

import polars as pl
import pytest

import matchstage as ms
from tests.logs import repeat_shop

ORDERS = repeat_shop(customers=60)


def test_a_full_untimed_export_with_a_row_missing_is_not_counted_twice():
    rows = ORDERS.drop("time")
    day = pl.DataFrame({"user": ["new"] * 3, "item": ["i1", "i2", "i3"]})
    updated = ms.update(ms.Repeat().fit(rows), pl.concat([rows[1:], day]))
    assert len(updated.histories.items) == len(rows) + 3


def test_a_user_to_erase_in_another_spelling_is_refused():
    model = ms.Popular().fit(ORDERS)
    with pytest.raises(ms.InputError, match="no user 'U2' to erase"):
        ms.update(model, forget=["U2"])
    assert ms.update(model, forget=["U2"], force=True) is model
    assert not ms.update(model, forget=["u2", "U2"]).knows("u2")


@pytest.mark.parametrize(
    "command", ["recommend m --histories h.csv", "evaluate m --sessions h.csv"]
)
def test_histories_with_no_known_item_are_refused(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ms.Popular().fit(ORDERS).save("m")
    ORDERS.with_columns(item="SKU-" + pl.col("item")).write_csv("h.csv")
    refused = cli(*command.split())
    assert (refused.code, "knows no item" in refused.err) == (2, True)
    assert cli(*command.split(), "--force").code == 0


def test_explain_reports_an_unknown_user():
    model = ms.EASE().fit(ORDERS)
    assert [model.explain("i2", ["i1"], user=u).unknown_user for u in ("u1", "x")] == [False, True]
