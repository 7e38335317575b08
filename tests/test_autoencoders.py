"""The fast path against plain dense autograd."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

import matchstage as ms
from benchmarks.plain import PlainRecVAE
from matchstage.data.histories import Histories
from matchstage.evaluation import metrics
from matchstage.models.autoencoders.settings import Phase
from matchstage.models.autoencoders.tables import spectral_tables
from matchstage.models.base import Job
from matchstage.models.training import loop
from matchstage.models.training.hardware import Hardware
from matchstage.models.training.optimizers import RowAdagrad
from matchstage.models.training.process_group import SINGLE_PROCESS
from matchstage.models.training.softmax import Candidates, Sampler
from tests.logs import log_of

ITEMS, USERS = 90, 40
SMALL = {"hidden": 24, "latent": 8}
ENCODER, DECODER, BOTH = Phase(True, False, 0.5), Phase(False, True, 0.0), Phase(True, True, 0.5)
EVERYONE = np.arange(USERS)


@pytest.fixture
def sets():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    return Histories.of([rng.integers(ITEMS, size=rng.integers(1, 25)) for _ in EVERYONE]).sets()


def trainer_of(settings, sets, precision="fp32"):
    trainer = settings.trainer(
        sets, ITEMS, Hardware.choose("cpu", precision), np.random.default_rng(0)
    )
    trainer.cycle(sets)
    if isinstance(settings, ms.RecVAE) and settings.composite_prior:
        trainer.update_prior(sets)
    return trainer


def dense(sets, values=1.0):
    matrix = np.zeros((len(sets), ITEMS), np.float32)
    matrix[sets.owners, sets.items] = values
    return torch.from_numpy(matrix)


def matched(trainer, plain):
    """Each fast weight beside a plain one, and whether one is the other's transpose."""
    network, encoder = trainer.network, plain.encoder
    modules = zip(
        [
            *network.layers.linears,
            network.layers.first_norm,
            *network.layers.norms,
            network.mean,
            network.log_variance,
        ],
        [*encoder.linears[1:], *encoder.norms, encoder.mean, encoder.log_variance],
        strict=True,
    )
    pairs = [pair for a, b in modules for pair in zip(a.parameters(), b.parameters(), strict=True)]
    return [
        *pairs,
        (network.bias, encoder.linears[0].bias),
        (trainer.tables.inputs.T, encoder.linears[0].weight),
        (trainer.tables.outputs, plain.decoder.weight),
        (trainer.tables.bias[:, 0], plain.decoder.bias),
    ]


@torch.no_grad()
def plain_copy(trainer, sets):
    """The plain model with the same weights, and a prior that differs from its encoder."""
    plain = PlainRecVAE(ITEMS, **SMALL, mixture=trainer.settings.prior_weights)
    for fast, slow in matched(trainer, plain):
        slow.copy_(fast)
    plain.update_prior()
    for fast, slow in matched(trainer, plain):
        slow.copy_(fast.add_(0.05 * torch.randn_like(fast)))
    return plain


def plain_step(plain, batch, phase):
    kept = dense(batch.sets, batch.kept)
    return plain.step(dense(batch.sets), phase.encoder, kept=kept, noise=batch.noise)


def whole(rows, gradient):
    return torch.zeros(ITEMS, gradient.shape[1]).index_copy(0, rows, gradient.float())


def assert_close(ours, theirs, tolerance=1e-4):
    assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("mixture", [(0.15, 0.75, 0.1), (0.3, 0.7, 0.0)])
def test_recvae_loss_and_gradients_equal_the_plain_ones(sets, mixture, precision, tolerance):
    trainer = trainer_of(ms.RecVAE(preset="paper", prior_weights=mixture, **SMALL), sets, precision)
    plain = plain_copy(trainer, sets)
    plain.optimizers[0].param_groups[0]["lr"] = 0

    batch = trainer.batch(sets, EVERYONE, ENCODER, 0)
    ours = trainer.objective.gradients(batch, ENCODER)
    assert_close(ours.loss, plain_step(plain, batch, ENCODER), tolerance)
    slow_of = {id(fast): slow for fast, slow in matched(trainer, plain)[:-3]}
    for weight, gradient in zip(
        trainer.network.encoder_weights().values(), ours.encoder, strict=True
    ):
        assert_close(gradient, slow_of[id(weight)].grad, tolerance)
    assert_close(whole(*ours.inputs).T, plain.encoder.linears[0].weight.grad, tolerance)
    assert ours.outputs is None

    trainer.update_prior(sets)
    batch = trainer.batch(sets, EVERYONE, DECODER, 0)
    ours = trainer.objective.gradients(batch, DECODER)
    assert_close(ours.loss, plain_step(plain, batch, DECODER), tolerance)
    assert_close(ours.outputs[1], plain.decoder.weight.grad, tolerance)
    assert_close(ours.outputs[2][:, 0], plain.decoder.bias.grad, tolerance)
    assert ours.inputs is None


def test_paper_cycles_end_at_the_plain_weights(sets, monkeypatch):
    """The order of the passes, the prior updates and Adam, with the random draws shared."""
    trainer = trainer_of(ms.RecVAE(preset="paper", batch_size=10, **SMALL), sets)
    plain, draw, drawn = plain_copy(trainer, sets), trainer.batch, []
    start = [slow.detach().clone() for _, slow in matched(trainer, plain)]
    monkeypatch.setattr(trainer, "batch", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    for _ in range(2):
        for step, phase in zip(trainer.cycle(sets), [ENCODER] * 12 + [DECODER] * 4, strict=True):
            if phase == DECODER:
                plain.update_prior()
            ours = step(1.0) * drawn[-1].sets.lengths.mean()
            assert_close(ours, plain_step(plain, drawn[-1], phase))
    for (fast, slow), before in zip(matched(trainer, plain), start, strict=True):
        assert_close(fast - before, slow - before, 0.01)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("model", [ms.MultDAE, ms.MultVAE, ms.RecVAE])
def test_default_objectives_equal_dense_autograd(sets, model, sampled):
    switches = {"composite_prior": False} if model is ms.RecVAE else {}
    settings = model(**SMALL, **switches, full_softmax_items=1 if sampled else ITEMS, negatives=10)
    trainer = trainer_of(settings, sets)
    batch = trainer.batch(sets, EVERYONE[:4], BOTH, 5)
    ours = trainer.objective.gradients(batch, BOTH)

    inputs, outputs, bias = (table.clone().requires_grad_() for table in trainer.tables)
    x, kept = dense(batch.sets), dense(batch.sets, batch.kept)
    mean, log_variance = trainer.network.posterior((functional.normalize(x) * kept * 2) @ inputs)
    code = mean if model is ms.MultDAE else mean + batch.noise * (log_variance / 2).exp()
    logits = trainer.network.decoder(code) @ outputs.T + bias.T - settings.kept_discount * kept
    if sampled:
        log_q = torch.full((ITEMS,), 1e9)
        items, count, logs, _ = batch.candidates
        log_q[items[:count]] = torch.from_numpy(logs[:count])
        logits = logits - log_q * (1 - x)
    losses = -(logits.log_softmax(1) * (x - (1 - settings.kept_weight) * kept)).sum(1)
    if model is not ms.MultDAE:
        posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
        kl = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1)
        losses = losses + kl * (settings.gamma * x.sum(1) if model is ms.RecVAE else settings.beta)
    loss = losses @ torch.from_numpy(batch.weights)
    loss.backward()

    assert_close(ours.loss, loss)
    for weight, gradient in zip(
        trainer.network.parameters(), ours.encoder + ours.decoder, strict=True
    ):
        assert_close(gradient, weight.grad)
    assert_close(whole(*ours.inputs), inputs.grad)
    rows = ours.outputs[0] if sampled else torch.arange(ITEMS)
    assert_close(whole(rows, ours.outputs[1]), outputs.grad)
    assert_close(whole(rows, ours.outputs[2]), bias.grad)


def test_the_corrected_sample_estimates_the_whole_sum():
    rng = np.random.default_rng(0)
    counts, values = 1 + (1_000 / np.arange(1, 2_001)).astype(int), rng.exponential(size=2_000)
    sampler = Sampler(counts, negatives=100, power=0.5)

    def estimate(drawn: Candidates):
        return np.sum(values[drawn.items] / np.exp(drawn.log_q))

    batches = rng.choice(2_000, (500, 50), p=counts / counts.sum())
    mean = np.mean([estimate(sampler.draw(targets, rng)) for targets in batches])
    assert mean == pytest.approx(values.sum(), rel=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [None, torch.tensor([1, 4, 5])])
def test_row_adagrad_follows_its_formula(rows, dtype):
    torch.manual_seed(0)
    table = torch.randn(6, 37)
    expected, squares, optimizer = table.clone(), torch.zeros(6, 1), RowAdagrad(table, 0.1)
    touched = slice(None) if rows is None else rows
    for rate_scale in (1.0, 0.5):
        gradient = torch.randn_like(table[touched]).to(dtype)
        squares[touched] += gradient.float().square().mean(1, keepdim=True)
        expected[touched] -= 0.1 * rate_scale * gradient.float() / squares[touched].sqrt()
        optimizer.step(rows, gradient, rate_scale)
    assert_close(table, expected, 1e-5)


def test_the_spectral_start_puts_items_of_one_group_of_users_together():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    crowds = Histories.of([rng.choice(20, 12, replace=False) + 20 * (u % 4) for u in range(400)])
    vectors = functional.normalize(spectral_tables(crowds.sets(), 81, 3, 3, SINGLE_PROCESS).outputs)
    assert vectors.isfinite().all()
    same = np.arange(80)[:, None] // 20 == np.arange(80) // 20
    cosines = (vectors @ vectors.T)[:80, :80].numpy()
    assert cosines[same].mean() > 0.8 > 0 > cosines[~same].mean()


@pytest.mark.parametrize(
    "switch", ["dense_encoder", "composite_prior", "beta_rescaling", "alternating", "clean_decoder"]
)
def test_each_ablation_switch_changes_the_model(split, switch):
    def scores(**changes):
        model = ms.RecVAE(preset="paper", cycles=2, **SMALL, **changes).fit(split.train)
        return model.recommend(["K003"]).scores

    assert scores() == scores(**{switch: True}) != scores(**{switch: False})


def test_the_paper_networks_have_the_published_shapes(sets):
    def parameters(model):
        return sum(
            weight.numel() for weight in trainer_of(model(preset="paper"), sets).weights().values()
        )

    def layers(*widths):
        return sum((a + 1) * b for a, b in zip(widths, widths[1:], strict=False))  # noqa: RUF007

    assert parameters(ms.MultDAE) == layers(ITEMS, 600, 200, 600, ITEMS)
    assert parameters(ms.MultVAE) == layers(ITEMS, 600, 400) + layers(200, 600, ITEMS)
    assert parameters(ms.RecVAE) == layers(ITEMS, *[600] * 5, 400) + 5 * 1_200 + layers(200, ITEMS)


def test_the_actors_gradient_through_the_critic_equals_autograds(sets):
    settings = ms.RecVAERaCT(preset="paper", **SMALL)
    trainer, phase = trainer_of(settings, sets), Phase(True, True, 0.5, with_critic=True)
    critic, batch = copy.deepcopy(trainer.critic.network), trainer.batch(sets, EVERYONE, phase, 0)
    plain, ndcgs = plain_copy(trainer, sets), []

    def spy(batch, softmax):
        ndcgs.append(trainer.critic.ndcg(batch, softmax))
        return trainer.critic.step(batch, softmax)

    ours = trainer.objective.gradients(batch, phase, spy).outputs[1]
    x, kept = dense(sets), dense(sets, batch.kept)
    mean, log_variance = plain.encoder(x, 0.5, kept)
    logits = plain.decoder(mean + batch.noise * (0.5 * log_variance).exp())
    dropped = (x - kept).sum(1)
    features = torch.stack([kept.sum(1), dropped, -(logits.log_softmax(1) * x).sum(1)], 1)
    features = (features - features.detach().mean(0)) / features.detach().std(0, correction=0)
    (-critic(features)[:, 0] @ (dropped > 0).float()).backward()
    theirs = plain.decoder.weight.grad
    assert_close(ours / ours.norm(), theirs / theirs.norm(), 1e-3)

    top = logits.detach().masked_fill(kept > 0, -torch.inf).argsort(descending=True)[:, :100]
    hits, some = (x - kept).gather(1, top).numpy() > 0, dropped.numpy() > 0
    expected = metrics.per_case(hits[some], dropped.numpy().astype(int)[some], 100)["ndcg"]
    np.testing.assert_allclose(ndcgs[0][some], expected, 1e-5)


def weights_after_each_cycle(model, log, monkeypatch):
    """Fits a model, and returns its item vectors and each cycle's label, stage and vectors."""
    seen, cycle = [], loop.Run.cycle

    def recorded(run, label, *rest):
        cycle(run, label, *rest)
        seen.append((label, run.progress.stage, run.trainer.tables.outputs.clone()))

    with monkeypatch.context() as patch:
        patch.setattr(loop.Run, "cycle", recorded)
        return model.learn(Job(log, True)).channels[0].index.vectors, seen


def test_ract_starts_as_its_actor_and_undoes_cycles_that_do_not_help(log, monkeypatch):
    def fit(model, *validation_metrics):
        values = iter([*validation_metrics, 0.0])
        monkeypatch.setattr(loop.Validation, "ndcg", lambda *_: next(values))
        return weights_after_each_cycle(model, log, monkeypatch)

    ract = ms.RaCT(cycles=2, judged_cycles=1, critic_steps=1, judged_pace=1e-12, **SMALL)
    _, actor = fit(ms.MultVAE(cycles=2, **SMALL), 0.3, 0.2)
    _, helped = fit(ract, 0.3, 0.2, 0.4)
    _, undone = fit(ract, 0.3, 0.2, 0.1)
    assert all(torch.equal(helped[at][2], actor[at][2]) for at in (0, 1))
    # The actor all but stands still under the critic, which shows where that stage started.
    torch.testing.assert_close(helped[2][2], actor[0][2])
    assert [stage for _, stage, _ in helped] == [0, 0, 1, 1, 1]
    assert [stage for _, stage, _ in undone] == [0, 0, 1, 0]


@pytest.mark.parametrize("model", [ms.RaCT, ms.RecVAERaCT])
def test_ract_uses_its_critic_with_too_few_users_to_validate_on(model, sets, monkeypatch):
    monkeypatch.setattr(model, "least_held_out", USERS)
    log = log_of({user: sets[user] for user in EVERYONE})

    def fit(**settings):
        sizes = SMALL | {"cycles": 2, "judged_cycles": 3, "critic_steps": 1, "finish": 0}
        return weights_after_each_cycle(model(**sizes, **settings), log, monkeypatch)

    vectors, cycles = fit()
    assert [stage for _, stage, _ in cycles] == [0, 0, 1, 1, 1]
    assert not np.allclose(vectors, cycles[1][2], atol=1e-4)
    np.testing.assert_allclose(fit(judged_pace=1e-12)[0], cycles[1][2], atol=1e-6)


def test_ract_validates_its_critic_on_a_small_log(sets):
    log = log_of({user: sets[user] for user in EVERYONE})
    ract = ms.RaCT(**SMALL, cycles=1, judged_cycles=1, critic_steps=1).fit(log)
    assert ract.record.validation["cases"] == np.sum(sets.lengths > 1) // 10


def test_the_critic_predicts_ndcg_better_than_any_constant(log):
    sets, phase = log.sets.items_only(), Phase(False, False, 0.5, with_critic=True)
    torch.manual_seed(0)
    trainer = ms.RaCT(**SMALL, critic_steps=150).trainer(
        sets, len(log.items), Hardware.choose("cpu", "fp32"), np.random.default_rng(0)
    )
    for step in [*trainer.cycle(sets), *trainer.cycle(sets), *trainer.cycle(sets, stage=1)]:
        step(1.0)
    critic, batch, seen = trainer.critic, trainer.batch(sets, np.arange(len(sets)), phase, 0), {}
    critic.network.register_forward_hook(lambda *call: seen.update(predicted=call[2].detach()))

    def spy(batch, softmax):
        seen.update(ndcg=critic.ndcg(batch, softmax), factors=critic.step(batch, softmax))
        return seen["factors"]

    trainer.objective.gradients(batch, phase, spy)
    error = (seen["predicted"][:, 0] - seen["ndcg"]).square().mean()
    assert error < 0.9 * seen["ndcg"].var()


def test_judged_pace_scales_the_actors_learning_rates(sets):
    def moved(rate_scale):
        torch.manual_seed(0)
        settings = ms.RaCT(preset="paper", critic_steps=1, judged_pace=rate_scale, **SMALL)
        trainer = trainer_of(settings, sets)
        start = trainer.tables.outputs.clone()
        for step in trainer.cycle(sets, stage=1):
            step(1.0)
        return (trainer.tables.outputs - start).abs().max().item()

    assert moved(0.1) == pytest.approx(moved(1.0) / 10, rel=0.05)
