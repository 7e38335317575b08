"""Tests how the server reloads its model and exclude files."""

import os
import shutil
import time
from contextlib import closing, contextmanager

import psutil
import pytest

import matchstage as ms
from matchstage.serve import watching
from matchstage.serve.schema import Recommend
from tests.logs import log_of


@contextmanager
def watching_files(folder):
    """Yields a function that polls the files, and returns the items that a new worker offers."""

    def offered():
        for _ in range(3):
            time.sleep(0.03)
            watcher.poll()
        worker = watcher.publisher.subscribe()
        with worker.connection:
            worker.receive()
        hits = worker.answers.lists([Recommend()])[0]["items"]
        return "".join(sorted(hit["item"] for hit in hits))

    with closing(watching.Watcher(folder / "m", [folder / "excluded"])) as watcher:
        yield offered


def write_files(folder, items, excluded):
    folder.mkdir(exist_ok=True)
    ms.Popular().fit(log_of({"u": items})).save(folder / "m")
    (folder / "excluded").write_text("\n".join(excluded))


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, "abcd", "ab")
    with watching_files(tmp_path) as offered:
        yield offered


@pytest.mark.parametrize("half", ["", "a\n", "a", "\0\0"])
@pytest.mark.parametrize("removed", [False, True])
def test_only_a_whole_new_file_frees_an_item(watched, write, tmp_path, half, removed):
    if removed:
        (tmp_path / "excluded").unlink()
    write(half, "excluded").chmod(0o600)
    assert watched() == "cd"
    write("c\n", "excluded")
    assert watched() == "d"
    write("b", "next").replace("excluded")
    assert watched() == "acd"


def test_a_file_that_was_missing_can_come_back(watched, write, tmp_path):
    (tmp_path / "excluded").unlink()
    assert watched() == "cd"
    write("", "next")
    (tmp_path / "next").replace("excluded")
    assert watched() == "abcd"


def test_a_bad_line_frees_nothing_and_hides_no_other_id(watched, write):
    write("b,a name\nc\n", "next").replace("excluded")
    assert watched() == "d"


def test_an_excluded_id_waits_for_a_model_that_has_the_item(watched, write):
    write("a\nb\ne\n", "excluded")
    assert watched() == "cd"
    ms.Popular().fit(log_of({"u": "abcef"})).save("next")
    write(write(b"", "m").with_name("next").read_bytes(), "m")
    assert watched() == "cf"


@pytest.mark.parametrize("content", [b"", b"half a model"])
def test_a_damaged_model_is_named_in_the_log_and_not_served(watched, write, caplog, content):
    path = write(content, "m")
    assert watched() == "cd"
    assert f"{path} is damaged" in caplog.text


def test_a_kubernetes_volume_is_swapped_by_its_link(tmp_path):
    write_files(tmp_path / "..1", "abcd", "ab")
    (tmp_path / "..data").symlink_to("..1")
    for name in ("m", "excluded"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    with watching_files(tmp_path) as offered:
        for old, new, excluded, expected in (
            ("..1", "..2", "c", "abde"),
            ("..2", "..3", "", "abcde"),
        ):
            write_files(tmp_path / new, "abcde", excluded)
            (tmp_path / "..data_tmp").symlink_to(new)
            (tmp_path / "..data_tmp").replace(tmp_path / "..data")
            assert offered() == expected
            shutil.rmtree(tmp_path / old)
        for text in ("a", ""):
            (tmp_path / "excluded").write_text(text)
            assert offered() == "bcde"


def test_files_are_swapped_where_an_open_or_mapped_one_cannot_be_replaced(tmp_path, monkeypatch):
    """A stand-in for Windows."""

    def replace(source, target, real=os.replace):
        process = psutil.Process()
        mapped = getattr(process, "memory_maps", list)()
        if os.path.realpath(target) in {file.path for file in (*process.open_files(), *mapped)}:
            raise PermissionError(f"{target} is in use.")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(watching, "CAN_REPLACE_OPEN_FILES", False)
    write_files(tmp_path, "abcd", "ab")
    with watching_files(tmp_path) as offered:
        ms.Popular().fit(log_of({"u": "abce"})).save(tmp_path / "m")
        (tmp_path / "next").write_text("b")
        (tmp_path / "next").replace(tmp_path / "excluded")
        assert offered() == "ace"
