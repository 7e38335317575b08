"""Reading a log only until, or only since, a time."""

import datetime as dt

import numpy as np
import pytest

import matchstage as ms

DAYS = {"user": ["u"] * 4, "item": list("abcd"), "time": [f"2024-03-0{n}" for n in (1, 2, 3, 4)]}
SECOND_DAY = 1_709_337_600


def items(log):
    return "".join(log.table()["item"])


@pytest.mark.parametrize(
    "moment",
    [
        "2024-03-02", "20240302", "2024-03-02T01:00:00+01:00", "2 March 2024", SECOND_DAY,
        dt.date(2024, 3, 2), dt.datetime(2024, 3, 2, tzinfo=dt.UTC), np.datetime64("2024-03-02"),
    ],
)  # fmt: skip
def test_until_and_since_cut_a_log_in_two(moment):
    past = ms.read(DAYS, until=moment)
    assert (items(past), past.left_out) == ("a", {"at or after --until": 3})
    assert items(ms.read(DAYS, since=moment)) == "bcd"


@pytest.mark.parametrize(
    ("times", "moment"),
    [
        (["01/03/2024", "02/03/2024", "03/03/2024", "25/03/2024"], "02/03/2024"),
        (["01/03/2024", "02/03/2024", "03/03/2024", "25/03/2024"], "2024-03-02"),
        ([1000 * (SECOND_DAY + n) for n in (-1, 0, 1, 2)], "20240302"),
        ([1, 2, 3, 4], 2),
    ],
)
def test_the_time_may_be_written_as_the_log_writes_it(times, moment):
    assert items(ms.read(DAYS | {"time": times}, until=moment)) == "a"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"until": bad}, "takes a time") for bad in ("soon", "2024", "02/03/2024", "", "30d")),
        ({"until": "2020-01-01"}, "4 at or after --until.*another time"),
        ({"until": "2024-03-02", "time": "none"}, "needs times"),
    ],
)
def test_a_useless_time_is_refused(options, message):
    with pytest.raises(ms.InputError, match=message):
        ms.read(DAYS, **options)


def test_a_log_that_was_read_cannot_be_cut_silently():
    with pytest.raises(ms.InputError, match="read already"):
        ms.read(ms.read(DAYS), until="2024-03-02")


def test_a_model_does_not_remember_until(cli, write, tmp_path):
    rows = "".join(f"{','.join(row)}\n" for row in zip(*DAYS.values(), strict=True))
    log, path = write(f"user,item,time\n{rows}"), tmp_path / "m"
    assert cli("fit", log, "--until", "2024-03-03", "--model", "popular", "-o", path).code == 0
    in_memory = ms.Popular().fit(ms.read(log, until="2024-03-03"))
    for model in (ms.load(path), in_memory):
        assert sorted(model.items.tolist()) == ["a", "b"]
        assert sorted(ms.update(model, log).items.tolist()) == list("abcd")


def test_a_split_takes_a_duration_as_text():
    assert items(ms.splits.by_time(DAYS, "2d").targets) == "cd"
    assert items(ms.splits.by_time(DAYS, dt.timedelta(days=2)).targets) == "cd"
    with pytest.raises(ms.InputError, match="such as 90s"):
        ms.splits.by_time(DAYS, "a month")
