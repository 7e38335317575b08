"""The papers' commands, on small generated files in the formats of the original data sets."""

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from benchmarks import matrix_paper, originals, recvae_paper
from tests.logs import histories_of

RATINGS = [(1, item, 5) for item in range(1, 6)] + [(1, 6, 3), (2, 1, 4), (2, 2, 5)]
LIKES = [(1, item) for item in range(1, 6)]


def test_ratings_keep_likes_of_users_with_five(write, tmp_path):
    rows = "".join(f"{user},{item},{stars}.0,1112486027\n" for user, item, stars in RATINGS)
    write(f"userId,movieId,rating,timestamp\n{rows}", "ratings.csv")
    for part, films in enumerate([(1, 2, 3), (4, 5, 6)], 1):
        lines = (
            f"{film}:\n" + "".join(f"{u},{r},2005-09-06\n" for u, i, r in RATINGS if i == film)
            for film in films
        )
        write("".join(lines), f"combined_data_{part}.txt")
    assert originals.movielens(tmp_path).rows() == originals.netflix(tmp_path).rows() == LIKES


def test_songs_need_200_listeners_and_then_users_20_songs(write, tmp_path):
    plays = [(f"u{user}", f"S{song}") for user in range(200) for song in range(20)]
    others = [("u0", "rare"), ("few", "rare"), *(("few", f"S{song}") for song in range(19))]
    write("".join(f"{user}\t{song}\t3\n" for user, song in plays + others), "train_triplets.txt")
    assert originals.million_song(tmp_path).rows() == plays


def test_held_out_users_are_apart_with_a_fifth_hidden(shop):
    events = shop.orders.select(user="customer", item="product")
    train, *parts = originals.held_out(events, 100)
    users = [set(part["user"]) for part in (train, parts[0], parts[2])]
    assert list(map(len, users)) == [600, 100, 100]
    assert len(set().union(*users)) == 800
    for history, targets in (parts[:2], parts[2:]):
        both = pl.concat([history, targets])
        assert set(both["item"]) <= set(train["item"])
        hidden = dict(targets["user"].value_counts().rows())
        assert all(hidden.get(user, 0) == n // 5 for user, n in both["user"].value_counts().rows())


def clicks(write, folder, sessions):
    folder.mkdir()
    lines = (
        f"{session},2014-04-{day:02}T10:{minute:02}:09.277Z,{item},0\n"
        for session, (day, items) in enumerate(sessions)
        for minute, item in enumerate(items)
    )
    write("".join(lines), f"{folder.name}/yoochoose-clicks.dat")
    return folder


def test_rsc15_drops_lone_clicks_and_rare_items_and_tests_on_the_last_day(write, tmp_path):
    sessions = [*[(1, "12")] * 4, (1, "1"), (2, "19"), (7, "231"), (7, "13333")]
    train, test = originals.rsc15(clicks(write, tmp_path / "rsc15", sessions))
    assert histories_of(train) == {str(session): ["1", "2"] for session in range(4)}
    assert histories_of(test) == {"6": ["2", "1"]}


def test_differences_are_paired_by_seed(tmp_path, capsys):
    for label, seeds, gain in (("multvae", (0, 1, 2), 0), ("ract", (0, 2), 0.005)):
        for seed in seeds:
            np.save(tmp_path / f"ml-1m.{label}.{seed}.npy", np.full((50, 3), seed**2 / 9 + gain))
    recvae_paper.main(["", str(tmp_path), "--models"])
    assert "ract - multvae: +0.0050 ± 0.0000" in capsys.readouterr().out


@pytest.mark.slow
def test_both_commands_run_and_keep_their_runs(shop, write, tmp_path, monkeypatch, capsys):
    (tmp_path / "ml-20m").mkdir()
    ratings = shop.orders.select(userId="customer", movieId="product", rating=4)
    ratings.write_csv(tmp_path / "ml-20m" / "ratings.csv")
    monkeypatch.setitem(originals.SETS, "ml-20m", (originals.movielens, 100))
    monkeypatch.setattr(ms.RecVAE, "paper", ms.RecVAE.paper | {"cycles": 1, "hidden": 16})
    options = ["--sets", "ml-20m", "--seeds", "0", "1", "--models", "ease", "recvae"]
    options += ["two-part prior"]
    recvae_paper.main([str(tmp_path), str(tmp_path / "runs"), *options])
    assert "| two-part prior | 2 | 0." in (first := capsys.readouterr().out)
    assert "recvae - ease: -0." in first
    monkeypatch.setattr(recvae_paper, "run", pytest.fail)
    recvae_paper.main([str(tmp_path), str(tmp_path / "runs"), *options])
    assert first.endswith(capsys.readouterr().out)

    clicks(write, tmp_path / "rsc15", [(day, "1234") for day in range(1, 20, 2)])
    matrix_paper.main([str(tmp_path), str(tmp_path / "runs"), "--sets", "rsc15", "--models", "fc"])
    assert "| fc | 100.0 / " in capsys.readouterr().out
