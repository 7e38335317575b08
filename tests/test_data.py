"""The vocabulary, histories and splits against plain Python."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import matchstage as ms
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Vocabulary
from tests.logs import histories_of, log_of, pairs_of

ragged = st.lists(st.lists(st.integers(0, 9), max_size=6), min_size=1, max_size=6)


def as_lists(histories):
    return [histories[row].tolist() for row in range(len(histories))]


@given(st.lists(st.text()), st.lists(st.text()))
def test_a_vocabulary_finds_its_ids_and_no_others(ids, others):
    vocabulary, rows = Vocabulary.number(ids)
    assert vocabulary.take(rows) == ids
    assert vocabulary.rows(ids).tolist() == rows.tolist()
    assert (vocabulary.rows(others) >= 0).tolist() == [other in ids for other in others]


def test_ids_with_one_checksum_stay_apart():
    twins = ["plumless", "buckeroo"]
    vocabulary, rows = Vocabulary.number(twins)
    assert vocabulary.keys[0] == vocabulary.keys[1]
    assert vocabulary.take(vocabulary.rows(twins)) == vocabulary.take(rows) == twins
    assert Vocabulary.number(twins[:1])[0].rows(twins).tolist() == [0, -1]


def test_row_order_says_nothing_of_id_order():
    _, rows = Vocabulary.number([str(number) for number in range(5_000)])
    assert abs(np.corrcoef(rows, np.arange(5_000))[0, 1]) < 0.05


@given(ragged)
def test_histories_behave_like_lists(rows):
    histories, backwards = Histories.of(rows), Histories.of(rows[::-1])
    pairs = list(zip(rows, rows[::-1], strict=True))
    assert as_lists(histories.sets()) == [sorted(set(row)) for row in rows]
    assert as_lists(histories.take(np.array([len(rows) - 1, -1, 0]))) == [rows[-1], [], rows[0]]
    assert as_lists(histories.renumbered(np.arange(10) - 5)) == [
        [i - 5 for i in r if i > 4] for r in rows
    ]
    assert as_lists(histories.followed_by(backwards)) == [a + b for a, b in pairs]
    assert histories.holds(backwards).tolist() == [item in a for a, b in pairs for item in b]


def test_held_out_users_are_absent_from_training(log, split):
    train, shown, hidden = (histories_of(part) for part in vars(split).values())
    assert shown.keys() == hidden.keys()
    assert len(hidden) == 200
    assert not train.keys() & hidden.keys()
    assert all(len(hidden[user]) == max(len(hidden[user] + shown[user]) // 5, 1) for user in hidden)
    assert pairs_of(split.train) | pairs_of(split.histories) | pairs_of(split.targets) == pairs_of(
        log
    )
    assert set(split.train.items.tolist()) == {item for _, item in pairs_of(split.train)}


def test_a_target_is_hidden_with_its_repeats():
    split = ms.splits.by_users(log_of(dict.fromkeys(range(10), "abcabc")), share=0.5)
    assert len(split.targets) == 10
    assert not pairs_of(split.histories) & pairs_of(split.targets)


def test_the_time_split_keeps_the_future_out():
    days = [datetime(2024, 1, day) for day in (1, 8, 9, 10, 10)]
    log = ms.read({"user": list("uuuuv"), "item": list("abcad"), "time": days})
    split = ms.splits.by_time(log, timedelta(days=2))
    assert histories_of(split.train) == histories_of(split.histories) == {"u": ["a", "b"]}
    assert sorted(split.train.items.tolist()) == ["a", "b"]
    assert histories_of(split.targets) == {"u": ["c", "a"]}


def test_the_last_day_holds_out_whole_sessions():
    hours = [0, 1, 20, 30, 47, 48]
    log = ms.read(
        {
            "session": list("sstuut"),
            "item": list("abcdef"),
            "time": [10**9 + 3_600 * h for h in hours],
        }
    )
    split = ms.splits.by_last_day(log)
    assert histories_of(split.train) == {"s": ["a", "b"]}
    assert histories_of(split.sessions) == {"t": ["c", "f"], "u": ["d", "e"]}


def test_a_bucket_is_a_31st_of_the_sessions():
    log = log_of(dict.fromkeys(range(6_200), "ab"), ordered=True)
    train, test = (histories_of(part) for part in vars(ms.splits.by_bucket(log)).values())
    assert len(test) == pytest.approx(200, abs=40)
    assert len(train) + len(test) == len(train | test) == 6_200
    assert test.keys() != histories_of(ms.splits.by_bucket(log, seed=1).sessions).keys()


def test_a_part_can_be_written_out_and_read_again(log):
    for part in (ms.splits.by_bucket(log).sessions, log_of({"u": "bacb"}, ordered=True)):
        assert histories_of(ms.read(part.table())) == histories_of(part)


def test_the_last_item_split():
    split = ms.splits.by_last_item(log_of({"u": "cab", "v": "d"}, ordered=True))
    assert histories_of(split.train) == {"u": ["c", "a"], "v": ["d"]}
    assert histories_of(split.targets) == {"u": ["b"]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (ms.splits.by_last_item, "no order"),
        (ms.splits.by_last_day, "no times"),
        (ms.splits.by_bucket, "no session"),
        (ms.splits.by_users, "nobody to test on"),
        (lambda log: ms.splits.by_time(log, timedelta(1)), "no times"),
    ],
)
def test_a_split_that_the_log_cannot_give_is_refused(make, message):
    with pytest.raises(ms.InputError, match=message):
        make(log_of({"u": "ab"}))
