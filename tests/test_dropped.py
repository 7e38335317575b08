"""A log that would lose most of its rows stops, and the message names the cause and the flag."""

import polars as pl
import pytest

import matchstage as ms
from matchstage.data.reading.dropped import NoEventsError, why_most_is_dropped
from tests.events import liked


def scored(values, column="score"):
    return pl.DataFrame({"user": range(len(values)), "item": "a", column: values})


WEIGHTS = scored([1] * 87 + [3] * 10 + [5] * 3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (WEIGHTS, r"97 of 100 have score below 3.5.*taken for a rating.*--min-value"),
        (scored([0, 0, 1], "quantity"), "2 quantity not above 0.*--value-col none"),
        (scored([None, None, 1], "quantity"), "2 no quantity.*--value-col none"),
        (scored([None, None, 1], "time"), "2 no time.*--time-col none"),
        ({"user": [None, None, 1], "item": [1, 2, 3]}, "2 no user.*--user-col"),
    ],
)
def test_it_stops_unless_forced(table, message):
    with pytest.raises(ms.InputError, match=message) as stop:
        ms.read(table)
    assert why_most_is_dropped(ms.read(table, force=True)) == str(stop.value)


def test_weights_are_not_taken_for_ratings_even_if_few_would_go():
    table = scored([1] * 20 + [3] * 20 + [5] * 60)
    with pytest.raises(ms.InputError, match=r"only 1, 3, 5.*--min-value 1 .*--min-value 3.5"):
        ms.read(table)
    assert len(ms.read(table, min_value=1)) == 100
    assert len(liked(ms.read(scored([1, 2, 3, 4, 4, 5, 5] * 20)))) == 80


def test_empty_rows_headers_and_duplicates_are_no_loss(write):
    log = ms.read(write("user,item,time\nu,a,1\n,,\n" * 9 + ",b,2\n" * 2))
    assert (len(log), why_most_is_dropped(log)) == (1, None)


def test_rows_below_a_given_limit_are_no_loss_in_later_files_either(tmp_path):
    plays = WEIGHTS.rename({"score": "plays"})
    ms.Popular().fit(ms.read(plays, min_value=4)).save(tmp_path / "model")
    assert len(ms.load(tmp_path / "model").read(plays)) == 3


def test_the_command_line_stops_and_writes_nothing(tmp_path, cli):
    WEIGHTS.write_csv(log := tmp_path / "log.csv")
    command = "fit", log, "-o", tmp_path / "model", "--model", "popular"
    stopped = cli(*command)
    assert (stopped.code, (tmp_path / "model").exists()) == (2, False)
    assert "--min-value" in stopped.err
    assert cli(*command, "--force").code == 0


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        *[(text, {}) for text in ("", "\ufeff\r\n", "[]", "user,item\n", "user,item\n,\n")],
        ("user,item\n,a\n", {"no user": 1}),
    ],
)
def test_a_log_with_no_events_says_whether_it_had_rows(write, text, left_out):
    with pytest.raises(NoEventsError) as error:
        ms.read(write(text), force=True)
    assert error.value.left_out == left_out
