"""GRU4Rec and its heads: the paper's shapes, plain reference code, and what the models learn."""

from typing import ClassVar

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import matchstage as ms
from matchstage.data.histories import Histories
from matchstage.encoders import graph
from matchstage.models.sessions import batches
from matchstage.models.sessions.backbones import Backbone
from matchstage.models.sessions.settings import SessionModel, WithFCHead, WithMatrixHead
from matchstage.models.sessions.trainer import SessionTrainer
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.optimizers import RowAdam
from matchstage.models.training.softmax import Sampler
from tests.logs import log_of

ITEMS = 60
SESSIONS = Histories.of([[1, 2], [3, 4, 3, 5, 6, 7, 8, 9, 10, 11, 12], [2, 9, 9, 1], [20, 21, 1]])
HEADS = ["vector", "fc", "matrix"]
every_head = pytest.mark.parametrize("head", HEADS)
both_presets = pytest.mark.parametrize("preset", ["default", "paper"])


def trainer_of(items=ITEMS, sessions=SESSIONS, **settings):
    torch.manual_seed(0)
    model = ms.GRU4Rec(**settings)
    return model.trainer(sessions, items, Hardware.choose("cpu", "fp32"), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("head", "published", "width"),
    [("vector", 3_700_550, 64), ("fc", 3_342_199, 10), ("matrix", 3_317_936, 528)],
)
def test_the_paper_presets_have_the_published_parameter_counts(head, published, width):
    weights = trainer_of(37_958, head=head, preset="paper").weights().values()
    second_bias = 3 * width
    assert sum(weight.numel() for weight in weights) == published + second_bias


def test_the_papers_matrix_is_the_state_and_its_items_lie_in_a_half_space():
    trainer = trainer_of(head="matrix", preset="paper", dimension=3)
    channel = trainer.channel(export=True)
    query = channel.encoder.encode(Histories.of([[4, 7]]))
    z = trainer.network.backbone.gru(trainer.tables["inputs"][None, [4, 7]])[0][0, -1].tolist()
    expected = [[z[0], z[1], z[3]], [z[1], z[2], z[4]], [z[3], z[4], z[5]]]
    np.testing.assert_allclose(query.matrices[0], expected, atol=1e-6)
    assert not query.linear.any()
    assert not channel.index.bias.any()
    np.testing.assert_allclose(channel.index.vectors[:, -1], trainer.tables["items"][:, -1].exp())


def plain_scores(trainer, tables, history):
    """Every item's score after one history: the last step alone, and yᵀAy as written."""
    n, vectors = trainer.settings.dimension, trainer.network.item_vectors(tables["items"])
    query = trainer.network(tables.get("inputs", vectors)[None, history])[0]
    scores = vectors @ query[:n] + (tables["bias"][:, 0] if "bias" in tables else 0)
    if len(query) > n:
        lower = torch.zeros(n, n).index_put(tuple(torch.tril_indices(n, n)), query[n:])
        scores = scores + ((vectors @ (lower + lower.tril(-1).T)) * vectors).sum(1)
    return scores


@every_head
@both_presets
@pytest.mark.parametrize("loss", ["cross-entropy", "bpr", "bpr-max"])
def test_a_step_equals_a_loop_over_prefixes(head, preset, loss):
    quiet = {"dropout": 0, "item_dropout": 0, "dimension": 6, "layers": 2, "batch_size": 16}
    trainer = trainer_of(head=head, preset=preset, loss=loss, **quiet)
    counts = np.bincount(SESSIONS.items, minlength=ITEMS)
    drawn = Sampler(counts, 10, 0.5).draw(SESSIONS.items, np.random.default_rng(0))
    ours, dense, sparse = trainer.gradients(SESSIONS, drawn)

    tables = {name: table.clone().requires_grad_() for name, table in trainer.tables.items()}
    log_q = dict(zip(drawn.items[: drawn.size].tolist(), drawn.log_q, strict=False))
    losses = []
    for session in (SESSIONS[row].tolist() for row in range(len(SESSIONS))):
        others = [item for item in log_q if item not in session]
        for step in range(1, len(session)):
            scores = plain_scores(trainer, tables, session[:step])
            if loss != "cross-entropy" and preset == "default":
                others = [item for item in log_q if item != session[step]]
            target, negatives = scores[session[step]], scores[others]
            if loss == "cross-entropy":
                corrected = negatives - torch.tensor([log_q[item] for item in others])
                losses.append(
                    torch.cat([scores[list(set(session))], corrected]).logsumexp(0) - target
                )
            elif loss == "bpr":
                losses.append(-functional.logsigmoid(target - negatives).mean())
            else:
                shares = negatives.softmax(0)
                penalty = trainer.settings.score_penalty * shares @ negatives**2
                losses.append(penalty - (shares @ (target - negatives).sigmoid()).log())
    expected = torch.stack(losses).mean()
    expected.backward()

    def close(a, b):
        torch.testing.assert_close(a, b, rtol=1e-3, atol=1e-5)

    close(ours, expected)
    for weight, gradient in zip(trainer.network.parameters(), dense, strict=True):
        close(gradient, weight.grad)
    for name, (rows, gradient) in sparse.items():
        close(torch.zeros_like(tables[name]).index_copy(0, rows, gradient), tables[name].grad)


@every_head
@both_presets
def test_served_scores_equal_the_networks_at_any_length(head, preset):
    trainer = trainer_of(head=head, preset=preset, dimension=6, layers=2, window=20)
    channel = trainer.channel(export=True)
    histories = [np.arange(length) * 7 % ITEMS for length in (1, 30, 2, 9, 1, 20, 8)]
    queries = channel.encoder.encode(Histories.of(histories))
    served = channel.index.score(queries, np.tile(np.arange(ITEMS), (len(histories), 1)))
    for history, scores in zip(histories, served, strict=True):
        expected = plain_scores(trainer, trainer.tables, history[-20:].tolist())
        np.testing.assert_allclose(scores, expected.detach(), atol=1e-4)


def test_lazy_adam_is_adam_on_the_rows_it_touches():
    torch.manual_seed(0)
    table, rows = torch.randn(5, 3), torch.tensor([1, 3])
    expected, plain = table.clone(), table[rows].requires_grad_()
    ours, theirs = RowAdam(table, 0.1), torch.optim.Adam([plain], 0.1)
    for _ in range(3):
        plain.grad = torch.randn(2, 3)
        ours.step(rows, plain.grad, 1.0)
        theirs.step()
    torch.testing.assert_close(table, expected.index_copy(0, rows, plain.detach()))


@given(st.lists(st.integers(2, 40), min_size=1), st.integers(1, 12), st.integers(1, 30))
def test_each_target_is_in_one_batch_with_its_own_session(lengths, window, size):
    sessions, rng = Histories.of([range(n) for n in lengths]), np.random.default_rng(0)
    targets = []
    for batch in batches.group(batches.cut(sessions, window, rng), size, rng):
        assert (batch.lengths - 1).sum() < size + window
        for start, length in zip(*batch, strict=True):
            assert 2 <= length <= window + 1
            assert sessions.owners[start] == sessions.owners[start + length - 1]
            targets += range(start + 1, start + length)
    assert sorted(targets) == np.flatnonzero(sessions.positions).tolist()


def test_odd_shapes_of_log_make_full_batches_with_little_padding():
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 5_000, *[2] * 1_000_000])
    sessions = Histories(offsets, np.zeros(offsets[-1], np.int32))
    groups = batches.group(batches.cut(sessions, 50, rng), 1_024, rng)
    assert len(groups) < 1.02 * 1_005_000 / 1_024
    assert max(len(batch.lengths) * batch.lengths.max() for batch in groups) < 4 * 1_024


@both_presets
def test_a_step_touches_no_more_of_a_larger_catalogue(preset):
    trainer = trainer_of(200_000, preset=preset, start="random", dimension=4)
    before = trainer.tables["items"].clone()
    trainer.cycle(SESSIONS)[0](1.0)
    moved = (trainer.tables["items"] != before).any(1).sum()
    assert 0 < moved <= len(SESSIONS.items) + trainer.settings.negatives


def test_a_long_history_is_read_from_its_end(monkeypatch):
    model = ms.GRU4Rec(cycles=1, window=5).fit(log_of({"u": "abc" * 50, "v": "cba"}))
    shapes, run = [], graph.run
    monkeypatch.setattr(
        "matchstage.encoders.sequence.run", lambda g, x: shapes.append(x.shape) or run(g, x)
    )
    assert model.recommend(list("c" * 5_000 + "abcab")) == model.recommend(list("abcab"))
    assert {shape[1] for shape in shapes} == {5}


@every_head
@pytest.mark.parametrize("loss", ["cross-entropy", "bpr", "bpr-max"])
@pytest.mark.slow
def test_it_learns_order(head, loss):
    """Sessions walk round a ring, either way, so only the last two items in order tell the next."""
    rng = np.random.default_rng(0)
    walks = [
        (rng.integers(40) + rng.choice([-1, 1]) * np.arange(rng.integers(3, 7))) % 40
        for _ in range(700)
    ]
    model = ms.GRU4Rec(head=head, loss=loss, cycles=5).fit(log_of(dict(enumerate(walks))))
    best = [
        model.recommend([i, (i + d) % 40], k=1).items == [str((i + 2 * d) % 40)]
        for i in range(40)
        for d in (1, -1)
    ]
    assert np.mean(best) > 0.9


@pytest.mark.parametrize(
    "settings", [{"loss": "bpr"}, {"loss": "bpr-max"}, {"preset": "paper", "cycles": 30}]
)
@pytest.mark.slow
def test_pairwise_losses_rank_a_sessions_own_items(settings):
    log = log_of({n: (n + np.arange(15)) % 12 for n in range(60)}, ordered=True)
    model = ms.GRU4Rec(**settings).fit(log)
    assert ms.evaluate(model, sessions=log, k=1).metrics["recall@1"].mean > 0.8


@pytest.mark.slow
def test_tied_times_give_no_order_to_learn(caplog):
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(40, 10, replace=False) for _ in range(600)])
    log = ms.read({"session": np.arange(6_000) // 10, "item": items, "time": [10**9] * 6_000})
    split = ms.splits.by_bucket(log, 3)
    result = ms.evaluate(ms.GRU4Rec().fit(split.train), sessions=split.sessions, k=5)
    assert result.metrics["recall@5"].mean == pytest.approx(5 / 35, abs=0.035)
    assert caplog.text.count("100% of next events") == 2


@pytest.mark.parametrize("model", [ms.GRU4Rec, ms.RecVAE])
def test_an_item_that_only_occurred_alone_gets_the_fallback(model, tmp_path):
    model(cycles=1).fit(log_of({"s": "abc", "t": "cab", "u": "z"})).save(tmp_path / "m")
    fitted = ms.load(tmp_path / "m")
    alone = fitted.recommend(["z"])
    assert (alone.fallback, set(alone.channels), sorted(alone.items)) == (
        True,
        {"fallback"},
        list("abc"),
    )
    assert fitted.recommend(["a", "z"]).scores == fitted.recommend(["a"], exclude=["z"]).scores


def test_a_named_session_model_takes_the_order_of_the_rows(cli, write, tmp_path):
    rows = "".join(f"{session},{item}\n" for session in range(50) for item in "zqaxb")
    log = write("session,item\n" + rows)
    assert (
        "its rows give the order" in cli("fit", log, "--model", "gru4rec", "-o", tmp_path / "m").err
    )
    assert ms.evaluate(ms.load(tmp_path / "m"), sessions=log, k=1).metrics["recall@1"].mean == 1


def test_a_head_is_a_model_of_its_own():
    assert [ms.GRU4Rec(head=head).name for head in HEADS] == [
        "gru4rec",
        "gru4rec-fc",
        "gru4rec-matrix",
    ]
    assert ms.GRU4Rec(head="matrix").dimension == 32
    with pytest.raises(ms.InputError, match="needs hidden=128"):
        ms.GRU4Rec(hidden=64)
    with pytest.raises(ms.InputError, match="'vector', 'fc' or 'matrix'"):
        ms.GRU4Rec(head="cube")
    with pytest.raises(ms.InputError, match="its head is matrix"):
        ms.GRU4RecMatrix(head="fc")


class LatestItemBackbone(Backbone):
    def __init__(self, settings):
        super().__init__(settings)
        self.layer = torch.nn.Linear(self.input_width, settings.state_width)

    @staticmethod
    def floats_needed(settings, events):
        return 0

    def forward(self, inputs):
        return self.layer(inputs)


class LatestItem(SessionModel):
    name: ClassVar[str] = "latest"

    def trainer(self, *arguments):
        return SessionTrainer(self, *arguments, LatestItemBackbone)


class LatestItemFC(WithFCHead, LatestItem):
    name: ClassVar[str] = "latest-fc"


class LatestItemMatrix(WithMatrixHead, LatestItem):
    name: ClassVar[str] = "latest-matrix"


@every_head
def test_another_backbone_trains_and_exports_with_every_head(head):
    log = log_of({n: (n + np.arange(6)) % 12 for n in range(120)}, ordered=True)
    model = LatestItem(head=head, dimension=8, cycles=8).fit(log)
    assert "layer.weight" in model.retriever.channels[0].weights
    assert ms.evaluate(model, sessions=log, k=1).metrics["recall@1"].mean > 0.9


TASTES, EACH = 12, 25


def taste_of(items):
    return [int(item) // EACH for item in items]


def mixed(rng, major, minor, length):
    tastes = np.where(rng.random(length) < 2 / 3, major, minor)
    return tastes * EACH + rng.integers(EACH, size=length)


@pytest.fixture(scope="module")
def two_tastes():
    """Each session mixes two unrelated tastes, two to one. Four dimensions are few for twelve."""
    rng = np.random.default_rng(0)
    log = log_of({n: mixed(rng, *rng.choice(TASTES, 2, replace=False), 12) for n in range(3_000)})
    sizes = {"dimension": 4, "hidden": 64}
    return [ms.GRU4Rec(head=head, **sizes).fit(log) for head in ("fc", "matrix")]


def visits():
    for major in range(TASTES):
        for minor in set(range(TASTES)) - {major}:
            yield major, minor, [EACH * t + n for n, t in enumerate([major, minor, major] * 3)]


@pytest.mark.slow
def test_a_small_vector_falls_between_two_tastes_and_a_matrix_does_not(two_tastes):
    def on_taste(model):
        shares = [
            np.isin(
                taste_of(model.recommend(visit, k=2 * EACH, seen="keep").items), (major, minor)
            ).mean()
            for major, minor, visit in visits()
        ]
        return np.mean(shares)

    vector, matrix = map(on_taste, two_tastes)
    assert matrix > 0.8
    assert matrix > vector + 0.15


@pytest.mark.slow
def test_the_interests_are_the_two_tastes():
    rng = np.random.default_rng(0)
    log = log_of({n: mixed(rng, *rng.choice(TASTES, 2, replace=False), 12) for n in range(1_500)})
    model, right = ms.GRU4Rec(head="matrix").fit(log), []
    for major, minor, visit in visits():
        first, second = model.interests(visit, k=5, count=2)
        assert first.weight >= second.weight > 0
        assert first.share + second.share <= 1
        right.append(taste_of(first.items + second.items) == [major] * 5 + [minor] * 5)
    assert np.mean(right) > 0.9


@pytest.mark.slow
def test_interests_on_the_command_line(two_tastes, cli, write, tmp_path):
    vector, matrix = two_tastes
    matrix.save(tmp_path / "m")
    (banned, *_) = matrix.interests([1, 30, 2], k=3)[0].items
    table = cli(
        "interests", tmp_path / "m", "--items", "1,30,2", "-k", 3, "--exclude", write(banned)
    ).table
    found = matrix.interests([1, 30, 2], k=3, exclude=[banned])
    assert table.columns == ["interest", "weight", "share", "rank", "item", "score"]
    assert table["item"].to_list() == [item for interest in found for item in interest.items]
    own = range(2 * EACH)
    assert matrix.interests([1, 30, 2], exclude=own)[0].direction == found[0].direction
    assert banned not in table["item"]
    assert table["weight"].cast(pl.Float32)[0] == pytest.approx(found[0].weight)

    assert cli("interests", tmp_path / "m", "--user", "stranger").table.is_empty()
    vector.save(tmp_path / "m")
    outcome = cli("interests", tmp_path / "m", "--items", "1")
    assert (outcome.code, "gru4rec-matrix" in outcome.err) == (2, True)


def test_unit_item_vectors_have_autograds_gradient():
    trainer = trainer_of()
    rows, gradient = torch.randn(5, 128, requires_grad=True), torch.randn(5, 128)
    ours, plain = trainer.network.item_vectors(rows), functional.normalize(rows)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, rows, gradient) for out in (ours, plain)))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = trainer_of().network._dropout(torch.ones(301, 333), 0.3)
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


def test_one_crawler_does_not_decide_when_training_stops():
    sessions = Histories.of([np.arange(9_000) % 50, *[[1, 2, 3]] * 1_000])
    _, cases = ms.GRU4Rec().hold_out(sessions, len(sessions), np.random.default_rng(0))
    assert np.mean(cases.users == 0) < 0.25
