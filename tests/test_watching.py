"""What the server makes of changes to its files."""

import time

import pytest

import matchstage as ms
from matchstage.serve import watching
from matchstage.serve.board import Follower
from matchstage.serve.schema import Recommend
from tests.logs import log_of


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Call it for the items that a new worker would offer."""
    monkeypatch.chdir(tmp_path)
    ms.Popular().fit(log_of({"u": "abcd"})).save("m")
    (tmp_path / "banned").write_text("a\nb\n")
    (board := tmp_path / "board").mkdir()
    watcher = watching.Watcher(tmp_path / "m", [tmp_path / "banned"], board)

    def offered():
        for _ in range(3):
            time.sleep(0.03)
            watcher.poll()
        (worker := Follower(board)).catch_up()
        assert len(list(board.iterdir())) == 2
        return "".join(
            sorted(hit["item"] for hit in worker.answers.lists([Recommend()])[0]["items"])
        )

    yield offered
    watcher.close()


@pytest.mark.parametrize("half", ["", "a\n", "a", "\0\0"])
@pytest.mark.parametrize("removed", [False, True])
def test_only_a_whole_new_file_frees_an_item(watched, write, tmp_path, half, removed):
    if removed:
        (tmp_path / "banned").unlink()
    write(half, "banned").chmod(0o600)
    assert watched() == "cd"
    write("c\n", "banned")
    assert watched() == "d"
    write("b", "next").replace("banned")
    assert watched() == "acd"


def test_a_file_that_was_missing_can_come_back(watched, write, tmp_path):
    (tmp_path / "banned").unlink()
    assert watched() == "cd"
    write("", "next")
    (tmp_path / "next").replace("banned")
    assert watched() == "abcd"


def test_a_bad_line_frees_nothing_and_hides_no_other_ban(watched, write):
    write("b,a name\nc\n", "next").replace("banned")
    assert watched() == "d"


def test_a_ban_waits_for_a_model_that_has_the_item(watched, write):
    write("a\nb\ne\n", "banned")
    assert watched() == "cd"
    ms.Popular().fit(log_of({"u": "abcef"})).save("next")
    write(write(b"", "m").with_name("next").read_bytes(), "m")
    assert watched() == "cf"
