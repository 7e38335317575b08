"""The commands, as a user runs them."""

import json
import os
import pty
import subprocess
import sys

import polars as pl
import pytest

import matchstage as ms

COMMAND = [sys.executable, "-m", "matchstage"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shop):
    folder = tmp_path_factory.mktemp("cli")
    shop.orders.write_csv(folder / "orders.csv")
    names = shop.products.with_columns(name="[red]\x1b[2J" + pl.col("name"))
    ms.RecVAE(cycles=1).fit(shop.orders).with_catalog(names).save(folder / "shop.model")
    (folder / "half.model").write_bytes((folder / "shop.model").read_bytes()[:500_000])
    (folder / "one-user.csv").write_text("user,item\nu,a\nu,b\n")
    (folder / "ids.csv").write_text("K001\nK002\nK003\nnew\n")
    return folder


@pytest.fixture(autouse=True)
def _inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as screen:
            try:
                while piece := screen.read(4096):
                    shown += piece
            except OSError:
                pass  # how Linux ends a terminal
    return shown.decode()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("fit missing.csv -o shop.model", "Cannot read missing.csv"),
        ("fit orders.csv -o shop.model --item-col sku", "no item column called sku"),
        ("fit one-user.csv -o shop.model --model recvae", "--model popular"),
        ("fit orders.csv -o shop.model --preset paper", "Name a --model"),
        ("fit orders.csv -o shop.model --model ease --index ann", "auto, or exact"),
        ("fit orders.csv -o shop.model --model vae", "recvae"),
        ("fit orders.csv -o shop.model --model recvae --set gama=1", "no setting gama"),
        ("fit orders.csv -o shop.model --set gamma", "KEY=VALUE"),
        ("fit orders.csv -o shop.model --model recvae --set learning_rate=1e6", "diverged"),
        ("fit orders.csv -o shop.model --model recvae --set hidden=10000000", "GiB of memory"),
        ("fit orders.csv -o shop.model --device cuda:99", "--device cpu"),
        ("fit orders.csv -o shop.model --valid-targets orders.csv", "together"),
        ("fit orders.csv -o shop.model --catalog one-user.csv", "one-user.csv"),
        ("fit orders.csv -o shop.model --min-value -inf", "finite"),
        ("fit orders.csv -o ./orders.csv", "overwrite an input"),
        ("fit orders.csv -o nowhere/shop.model", "does not exist"),
        ("recommend half.model --items K001", "half.model is damaged"),
        ("recommend orders.csv --items K001", "not a matchstage model"),
        ("recommend shop.model", "one of --items"),
        ("recommend shop.model --all --items K001", "one of --items"),
        ("recommend shop.model --all -k 0", "-k"),
        ("recommend shop.model --all -o lists.xlsx", ".parquet"),
        ("recommend shop.model --all --exclude ids.csv -o ids.csv", "overwrite an input"),
        ("recommend shop.model --all --exclude missing.txt", "Cannot read missing.txt"),
        ("similar shop.model", "ITEM or --all"),
        ("evaluate shop.model --histories orders.csv", "--targets"),
        ("evaluate shop.model --sessions orders.csv -k ten", "whole numbers"),
        ("evaluate shop.model --histories orders.csv --targets orders.csv", "already in"),
    ],
)
def test_a_mistake_exits_2_and_changes_nothing(cli, folder, call, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    outcome = cli(*call.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_fit_takes_a_preset_and_settings(cli, tmp_path):
    changes = [
        "cycles=1",
        "hidden=16",
        "prior_weights=0.3,0.7,0",
        "patience=none",
        "alternating=false",
    ]
    options = [part for change in changes for part in ("--set", change)]
    outcome = cli(
        "fit",
        "orders.csv",
        "-o",
        tmp_path / "m",
        "--preset",
        "paper",
        "--seed",
        3,
        *options,
        "--model",
        "recvae",
    )
    assert (outcome.code, outcome.out) == (0, "")
    assert "user = customer, item = product, time = date" in outcome.err
    assert "validation NDCG@100" in outcome.err
    record = ms.load(tmp_path / "m").record
    expected = ms.RecVAE(
        preset="paper", cycles=1, hidden=16, prior_weights=(0.3, 0.7, 0), alternating=False
    )
    assert (ms.RecVAE(**record.settings), record.seed) == (expected, 3)


def test_no_histories_keeps_users_out_of_the_file(cli, write, tmp_path):
    log = write("user,item\nalice,a\nalice,b\n")
    cli("fit", log, "--model", "popular", "--no-histories", "-o", tmp_path / "m")
    assert b"alice" not in (tmp_path / "m").read_bytes()
    assert "without histories" in cli("recommend", tmp_path / "m", "--user", "alice").err
    assert cli("recommend", tmp_path / "m", "--histories", log, "--seen", "keep").table.height == 2


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet), ("a.jsonl", pl.read_ndjson)],
)
def test_files_hold_what_a_pipe_gets(cli, tmp_path, monkeypatch, name, read):
    piped = cli("recommend", "shop.model", "--all", "-k", 3).table
    # The catalogue has a product that nobody bought.
    assert piped.columns == ["user", "rank", "item", "score", "channel", "name", "new"]
    assert piped["user"].to_list() == [
        str(user) for user in range(10_000, 10_800) for _ in range(3)
    ]
    monkeypatch.setattr("matchstage.recommender.retriever.RESULTS_AT_ONCE", 500)
    assert cli("recommend", "shop.model", "--all", "-k", 3, "-o", tmp_path / name).out == ""
    assert read(tmp_path / name).cast(piped.schema).drop("score").equals(piped.drop("score"))
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_filters_and_unknown_ids(cli, write):
    outcome = cli(
        "recommend", "shop.model", "--items", "K001, nothing", "-k", 9999,
        "--only", "ids.csv", "--exclude", write("K002"),
    )  # fmt: skip
    assert outcome.table["item"].to_list() == ["K003"]
    assert "does not know: nothing" in outcome.err
    assert "1 of the 4 ids in ids.csv" in outcome.err


def test_items_may_come_in_lines_and_in_several_options(cli):
    whole = cli("recommend", "shop.model", "--items", "K001,K002,K003").out
    assert cli("recommend", "shop.model", "--items", "K001\nK002", "--items", "K003").out == whole


def test_the_logs_encoding_is_not_forced_on_a_filter(cli, write, tmp_path):
    log = write("user,item\nu,café\nu,b\n".encode("utf-16-le"))
    cli("fit", log, "--encoding", "utf-16-le", "--model", "popular", "-o", tmp_path / "m")
    outcome = cli("recommend", tmp_path / "m", "--items", "", "--exclude", write("café", "ids"))
    assert outcome.table["item"].to_list() == ["b"]


def test_it_works_with_nowhere_to_cache_kernels():
    # This locator never applies to a file, as if no folder could be written.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    command = [*COMMAND, "recommend", "shop.model", "--items", "K001"]
    assert len(subprocess.check_output(command, env=environment).splitlines()) == 21


def test_a_stranger_gets_a_marked_fallback(cli):
    outcome = cli("recommend", "shop.model", "--user", "stranger")
    assert set(outcome.table["channel"]) == {"fallback"}
    assert "fallback" in outcome.err


def test_similar_for_one_and_for_all(cli):
    one = cli("similar", "shop.model", "K003", "-k", 5).table
    every = cli("similar", "shop.model", "--all", "-k", 5).table
    assert every.filter(user="K003").drop("score").equals(one.drop("score"))


def test_evaluate_prints_json(cli, shop):
    result = json.loads(cli("evaluate", "shop.model", "--sessions", "orders.csv", "--json").out)
    assert result["cases"] == shop.orders.height - 800
    names = ("recall", "ndcg", "mrr", "hit_rate", "coverage")
    assert set(result["metrics"]) == {f"{name}@{k}" for name in names for k in (20, 50, 100)}
    assert all(0 <= f["low"] <= f["mean"] <= f["high"] <= 1 for f in result["metrics"].values())


def test_inspect(cli, write):
    out = cli(
        "inspect", write("user,item,time\nu,a,2024-01-03\nu,A,2024-01-05\n,a,2024-01-04\n")
    ).out
    for fact in (
        "2 events of 1 users",
        "1 no user",
        "2024-01-03 00:00:00 to 2024-01-05",
        "A and a",
    ):
        assert fact in out


def test_settings_lists_both_presets(cli):
    assert "multdae" in cli("settings").out
    (line,) = [
        line for line in cli("settings", "recvae").out.splitlines() if line.startswith("  hidden ")
    ]
    assert line.split()[:3] == ["hidden", "256", "600"]


@pytest.mark.slow
def test_the_demo_shows_recvae_ahead(cli):
    outcome = cli("demo")
    recall = {
        line.split()[0]: float(line.split()[1])
        for line in outcome.out.splitlines()
        if " to 0." in line and line.startswith(" ")
    }
    assert recall["recvae"] > 1.5 * recall["popular"]


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_table_with_names_as_text(tmp_path):
    shown = on_a_terminal(
        "fit", "orders.csv", "-o", str(tmp_path / "m"), "--model", "recvae", "--set", "cycles=2"
    )
    assert "━" in shown
    assert ", best 0." in shown
    shown = on_a_terminal("recommend", "shop.model", "--items", "K001")
    assert "─" in shown
    assert r"[red]\x1b[2J" in shown


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "recommend" in run.stdout
    assert not any(library in run.stderr for library in ("numpy", "polars", "torch"))


def test_a_closed_pipe_is_no_error_message():
    with subprocess.Popen(
        [*COMMAND, "recommend", "shop.model", "--all"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_an_unknown_user_is_named_even_if_items_give_a_list(cli):
    def said(user):
        return cli("recommend", "shop.model", "--user", user, "--items", "K001").err

    assert "does not know the user 'stranger'" in said("stranger")
    assert "does not know" not in said("10007")
