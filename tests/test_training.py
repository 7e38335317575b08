"""The training loop, through `fit`."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch
from threadpoolctl import threadpool_info

import matchstage as ms
from matchstage.models.training import loop, neural
from tests.logs import log_of, pairs_of


def ndcg(model, split):
    return ms.evaluate(model, split.histories, split.targets, k=100).metrics["ndcg@100"].mean


@pytest.fixture
def cycles(monkeypatch):
    """The label, the histories and the learning-rate scales of each cycle that runs."""
    seen, cycle = [], loop.Run.cycle

    def recorded(run, label, parts, *scales):
        seen.append((label, *parts, scales))
        cycle(run, label, parts, *scales)

    monkeypatch.setattr(loop.Run, "cycle", recorded)
    return seen


def test_it_stops_early_and_finishes_on_all_the_rows(log, cycles, monkeypatch):
    values = iter([0.1, 0.3, 0.2, 0.3001, 0.25, 0.05])
    monkeypatch.setattr(loop.Validation, "ndcg", lambda *_: next(values))
    model = ms.RecVAE(patience=3, finish=0.4).fit(log)

    assert model.record.validation == {
        "ndcg@100": 0.3001,
        "popular ndcg@100": 0.05,
        "cases": 80,
        "cycle": 4,
    }
    assert [len(histories) for _, histories, _ in cycles] == [720] * 5 + [800] * 2
    assert [scales for *_, scales in cycles[5:]] == [(1, 0.5), (0.5, 0)]
    assert len(cycles[-1][1].items) == len(log)


def test_a_model_that_overfits_gets_a_short_finish(log, cycles, monkeypatch):
    values = iter([0.3, 0.28, 0.27, 0.26, 0.05])
    monkeypatch.setattr(loop.Validation, "ndcg", lambda *_: next(values))
    ms.RecVAE().fit(log)
    assert [label for label, *_ in cycles[3:]] == ["Cycle 4", "Finish 1 of 1"]


@pytest.mark.parametrize("model", [ms.RecVAE, ms.GRU4Rec])
@pytest.mark.slow
def test_one_huge_user_is_no_divergence(model):
    histories = {n: [n % 7, n % 7 + 1] for n in range(150)} | {"bot": range(5_000)}
    assert len(model(cycles=2).fit(log_of(histories)).recommend([1])) == 20


def test_the_best_cycle_is_the_one_saved_and_served(split):
    overfitting = ms.MultDAE(cycles=10, patience=None, finish=0, output_rate=0.03, precision="fp32")
    model = overfitting.fit(split.train, validation=(split.histories, split.targets))
    assert model.record.validation["cycle"] < 10
    assert ndcg(model, split) == pytest.approx(model.record.validation["ndcg@100"], abs=1e-4)


def test_validation_targets_never_reach_the_weights(split):
    def scores(targets):
        model = ms.RecVAE(cycles=1).fit(split.train, validation=(split.histories, targets))
        return model.recommend(["K003"]).scores

    assert scores(split.targets) == scores(
        log_of({u: ["B700"] for u, _ in pairs_of(split.targets)})
    )


def test_items_of_held_out_users_alone_are_learned():
    """Each pair of items has one user, so a held-out user's pair is new at the finish."""
    model = ms.RecVAE().fit(log_of({f"u{n}": [f"a{n}", f"b{n}"] for n in range(200)}))
    assert model.record.validation["cases"] == 20
    assert all(model.similar(f"a{n}", k=1).items == [f"b{n}"] for n in range(200))


@pytest.mark.slow
def test_the_sampled_softmax_is_about_as_good_as_the_full_one(split):
    full = ndcg(ms.RecVAE().fit(split.train), split)
    assert (
        ndcg(ms.RecVAE(full_softmax_items=100, negatives=32).fit(split.train), split) > 0.93 * full
    )


def test_fp32_is_about_as_good_as_bf16(split):
    values = [
        ndcg(ms.RecVAE(precision=p, cycles=2).fit(split.train), split) for p in ("fp32", "bf16")
    ]
    assert values[0] == pytest.approx(values[1], rel=0.03)


def test_another_seed_gives_another_model_and_torch_is_left_as_it_was(split):
    before = torch.get_rng_state(), torch.get_num_threads()
    a, b = (ms.RecVAE(cycles=1).fit(split.train, seed=seed, threads=1) for seed in (1, 2))
    assert a.recommend(["K003"]).scores != b.recommend(["K003"]).scores
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == torch.get_num_threads()


@pytest.mark.parametrize(
    "change", [{"learning_rate": 1e6}, {"output_rate": 1e3}, {"input_rate": 1e38}]
)
def test_a_run_that_diverges_says_so(split, change):
    with pytest.raises(ms.InputError, match="diverged"):
        ms.RecVAE(**change).fit(split.train)


def test_a_model_worse_than_popular_says_so(caplog):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(
        {"user": rng.integers(1_000, size=9_000), "item": rng.zipf(1.3, 9_000) % 500}
    )
    with caplog.at_level(logging.WARNING):
        ms.RecVAE(cycles=1, start="random", input_rate=1e-6).fit(noise)
    assert "worse than popular" in caplog.text


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_a_tiny_log_is_learned_without_validation(preset):
    log = log_of({f"u{n}": ["ab", "cd"][n % 2] for n in range(20)})
    model = ms.RecVAE(preset=preset).fit(log)
    assert model.record.validation == {}
    assert [model.similar(item, k=1).items for item in "abcd"] == [["b"], ["a"], ["d"], ["c"]]


def test_the_callers_torch_state_and_other_threads_change_nothing(split, tmp_path):
    def scores(_):
        with torch.no_grad():
            model = ms.RecVAE(cycles=1).fit(split.train, seed=np.int64(1))
        model.save(tmp_path / "m")
        return model.recommend(["K003"]).scores

    alone, pools = scores(0), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(scores, range(3))) == [alone] * 3
    assert threadpool_info() == pools


def test_a_setting_that_has_no_effect_is_pointed_out(split, caplog):
    ms.RecVAE(cycles=1, clean_decoder=False).fit(split.train)
    assert "clean_decoder has no effect unless alternating is true" in caplog.text


def test_missing_torch_names_the_extra(log, monkeypatch):
    monkeypatch.setattr(neural, "find_spec", lambda name: None)
    with pytest.raises(ms.InputError, match=r"pip install '\.\[train\]'"):
        ms.RecVAE().fit(log)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gama": 1}, "no setting gama"),
        ({"dropout": 1}, "dropout=1"),
        ({"gamma": float("nan")}, "finite"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(ms.InputError, match=message):
        ms.RecVAE(**given)
