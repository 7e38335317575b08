"""Tests of locks, temporary files and permissions, with several processes and users."""

import os
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import matchstage as ms
from matchstage.storage.atomic import locked, replacing
from tests.test_shards import InTurn

PAUSED = """
import os, select, sys
from matchstage.cli.main import main
def pause(descriptor):
    print("paused", flush=True)
    # Python handles a signal that comes just before a blocking call only once that call returns.
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
os.fsync = pause
main()
"""
"""Runs a command, which stops with its first draft written until its input is closed."""

AS_USER = """
import os, pathlib, sys, filelock
from matchstage.storage.atomic import locked, replacing
with locked(sys.argv[1] + ".imports"):
    os.setgroups([int(sys.argv[3])]), os.setgid(int(sys.argv[2])), os.setuid(int(sys.argv[2]))
os.umask(0o077)
with locked(path := pathlib.Path(sys.argv[1])), replacing(path, private=True) as file:
    file.write(sys.argv[2].encode())
    print("paused", flush=True)
    sys.stdin.read()
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as other users.")


@contextmanager
def running(script, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def hidden(folder):
    return set(folder.rglob(".*"))


def permissions(path):
    return stat.S_IMODE((found := path.stat()).st_mode), found.st_uid, found.st_gid


@pytest.fixture
def model(write, tmp_path):
    ms.Popular().fit(write("user,item\nu,a\nleaver,a\n")).save(tmp_path / "m")
    return tmp_path / "m"


@pytest.mark.slow
def test_a_second_update_waits_and_builds_on_the_first(model, write, tmp_path):
    (link := tmp_path / "link").symlink_to(model)
    day, leavers = write("user,item\nv,a\n"), write("leaver\n", "leavers.txt")
    with running(PAUSED, "update", model, "--forget", leavers, "-o", model) as first:
        assert first.stdout.readline() == "paused\n"
        with running(PAUSED, "update", link, day, "-o", link) as second:
            assert second.stderr.readline().startswith("Waiting for another job")
            first.communicate(), second.communicate()
    assert (first.returncode, second.returncode) == (0, 0)
    assert sorted(ms.load(model).users.tolist()) == ["u", "v"]
    assert link.is_symlink()
    assert not hidden(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["fit log.csv", "tune log.csv --model ease", "index m", "update m log.csv"]
)
def test_every_command_that_writes_a_model_waits_before_it_reads(model, command, monkeypatch):
    monkeypatch.chdir(model.parent)
    with locked(model):
        # Saving takes the lock again, and must not give it up.
        ms.load(model).save(model)
        with running(PAUSED, *command.split(), "-o", "m") as process:
            assert process.stderr.readline() == "Waiting for another job to finish writing m.\n"


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_draft(model, write, stop):
    earlier, script = (
        model.read_bytes(),
        f"import signal; signal.signal({stop}, signal.SIG_DFL){PAUSED}",
    )
    with running(script, "update", model, write("user,item\nv,a\n"), "-o", model) as process:
        assert process.stdout.readline() == "paused\n"
        process.send_signal(stop)
        assert process.wait(60) == 128 + stop
    assert (model.read_bytes(), hidden(model.parent)) == (earlier, set())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["index m -o m", "recommend m --all -o far/lists.parquet"])
def test_the_next_command_removes_a_dead_jobs_files_but_not_a_live_ones(
    cli, model, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("far").mkdir()
    with running(PAUSED, *command.split()) as process:
        assert process.stdout.readline() == "paused\n"
        live = hidden(tmp_path)
        assert any(path.suffix == ".tmp" for path in live)
        assert cli("similar", model, "a").code == 0
        assert hidden(tmp_path) == live
    assert cli("similar", model, "a").code == 0
    assert {path.name for path in hidden(tmp_path)} <= {".m.lock"}
    assert cli("index", model, "-o", model).code == 0
    assert not hidden(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "recommend(Dying(), 'm', 'log.csv', 'far/lists')",
        "fit(Dying(), ms.Cooccurrence(), 'log.csv', 'm.checkpoint')",
    ],
)
def test_a_killed_cluster_jobs_work_folder_is_removed(cli, model, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("far").mkdir()
    dying = "class Dying:\n    map = width = lambda *_: os.kill(os.getpid(), 9)"
    with running(f"import os, matchstage as ms\n{dying}\nms.cluster.{call}") as process:
        assert process.wait() == -signal.SIGKILL
    assert any(path.is_dir() and any(path.iterdir()) for path in hidden(tmp_path))
    assert cli("similar", model, "a").code == 0
    assert not hidden(tmp_path)


def test_a_released_versions_draft_is_removed_and_other_files_are_not(cli, model, write):
    kept = {write("", name) for name in (".m.tmp", ".m.backup0123abcd.tmp", ".m.0123abcd.bak")}
    write("leaver", ".m.0123abcd.tmp")
    assert cli("similar", model, "a").code == 0
    assert hidden(model.parent) == kept


def test_a_replaced_folder_of_lists_keeps_its_mode(model, tmp_path):
    (lists := tmp_path / "lists").mkdir()
    lists.chmod(0o770)
    ms.cluster.recommend(InTurn(), model, None, lists)
    assert permissions(lists)[0] == 0o770
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "m", "lists"}


def test_an_update_keeps_the_mode_owner_and_group(cli, model, write):
    model.chmod(0o664)
    os.utime(model, (0, 0))
    if os.geteuid() == 0:
        os.chown(model, 2001, 2000)
    before = permissions(model)
    assert cli("update", model, write("user,item\nv,a\n"), "-o", model).code == 0
    assert (permissions(model), ms.load(model).knows("v")) == (before, True)
    assert model.stat().st_mtime > 0


@needs_root
@pytest.mark.slow
def test_users_share_a_lock_and_clear_up_after_each_other():
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name) / "m").touch()
        for each, mode in ((path.parent, 0o777), (path, 0o660)):
            os.chown(each, 2001, 2000)
            each.chmod(mode)
        with running(AS_USER, path, 2001, 2000) as first:
            assert first.stdout.readline() == "paused\n"
            with running(AS_USER, path, 2002, 2000) as second:
                assert second.stderr.readline().startswith("Waiting for another job")
                first.kill(), first.wait(), second.communicate()
        assert (path.read_bytes(), permissions(path)) == (b"2002", (0o660, 2002, 2000))
        assert not hidden(path.parent)
        with running(AS_USER, path, 2003, 2003) as outsider:
            assert "loses its group" in outsider.communicate()[1]
        assert permissions(path) == (0o600, 2003, 2003)


def test_the_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "m", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with replacing(path, private=True) as file:
        file.write(b"new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_file_that_ends_early_is_an_error_with_its_cause(cli, model, monkeypatch):
    def fail(*_, **__):
        raise EOFError("Ran out of input")

    monkeypatch.setattr("matchstage.storage.archive.read", fail)
    outcome = cli("similar", model, "a")
    assert (outcome.code, outcome.err) == (2, "Error: A file ended too early: Ran out of input\n")
