"""Compares several models on one split."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from matchstage import machine
from matchstage.arrays import Floats, Ints
from matchstage.data.reading.logs import read
from matchstage.data.summary import describe_kinds, describe_outliers
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import intervals, metrics, served
from matchstage.evaluation.cases import Cases
from matchstage.evaluation.holdout import Holdout
from matchstage.evaluation.intervals import Estimate
from matchstage.models.auto.members import members
from matchstage.models.auto.model import Auto
from matchstage.models.base import Job, Model, build_recommender
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.devices import check_device
from matchstage.models.popular import Popular
from matchstage.models.registry import as_model
from matchstage.models.repeat import Repeat
from matchstage.models.training.neural import INSTALL_TORCH_HINT, Neural, can_train
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.request import Request, Seen, drops, request_of
from matchstage.recommender.rules import Where
from matchstage.selection import breakdown
from matchstage.selection.comparison import (
    NON_REPEATS,
    Comparison,
    Result,
    Sample,
    describe_options,
)
from matchstage.selection.splitting import named_holdout
from matchstage.selection.workers import ThisMachine, Workers

SAMPLES, SAMPLE_ITEMS = 3, 8
LONGEST_LIST = 1_000
notes = logging.getLogger(__name__)


def compare(
    log: Any,
    models: Iterable[str | Model] | None = None,
    *,
    split: str = "auto",
    k: int = 20,
    seen: Seen | None = None,
    where: Where | None = None,
    max_per: Mapping[str, int] | None = None,
    variety: float = 0.0,
    catalog: Any = None,
    target: str | Iterable[str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    cluster: Workers | None = None,
) -> Comparison:
    """Fits `models` and the simple baselines on one part of a log, and tests them on the rest.

    Args:
        log: Anything that `read` takes or returns.
        models: Names or settings. By default `auto`, and the models that it would try.
        split: What is held out: auto, users, sessions, last, time, or a period as in time:30d.
        k: NDCG at this length decides which model is best.
        seen: "keep" or "drop" a history's own items. By default, as the log suggests.
        where, max_per, variety: As for `Recommender.recommend`, on every model's lists.
        catalog: A file or table of items, with names and attributes. It adds the model `content`
            to the default ones, and lets lists have items that the training part lacks.
        target: The kinds of event that lists should lead to.
        seed: Chooses the split, and seeds every fit.
        threads: The most threads to use. By default, every core.
        device: The PyTorch device that networks train on.
        cluster: From `cluster.connect`, to run the fits there.

    Returns:
        Each model's metrics and times, with a verdict. `write_report` makes a page of it.

    Raises:
        InputError: An argument is wrong, or the log cannot be split that way.
    """
    if isinstance(models, str | Model):
        raise InputError(f"models takes a list. Write [{models!r}].")
    asked = None if models is None else [as_model(one) for one in models]
    if (k := whole_number(k, "k")) > LONGEST_LIST:
        raise InputError(f"compare takes a k of at most {LONGEST_LIST:,}, not {k:,}.")
    request = request_of(k, {"where": where, "max_per": max_per, "variety": variety})
    if cluster is None:
        check_device(device)
    log, seed = read(log).aimed_at(target), whole_number(seed, "seed", least=0)
    if seen == "keep":
        log = replace(log, kinds=replace(log.kinds, drops_targets=False))
    items = Catalog.of(log, catalog)
    items.caps(request.max_per)
    for warning in items.on_offer(request.where).warnings:
        notes.warning(warning)
    holdout = named_holdout(log, split, seed, items)
    train, items = holdout.train, items.carried_to(holdout.train)
    drop_seen = drops(seen, "keep" if train.keeps_seen else "drop")
    cases = holdout.cases(drop_seen)
    if not len(cases := cases.unfinished(log.kinds) if log.kinds.drops_targets else cases):
        raise InputError("Every target is a repeat, and seen items are dropped. Pass --seen keep.")
    job = Job(train, drop_seen, seed, device, quiet=True, catalog=items)
    for line in (*describe_kinds(log), *describe_outliers(log)):
        notes.info(line)
    notes.info(f"Testing on {holdout.description}: {len(cases):,} cases.")

    def test(model: Model) -> tuple[Result, Floats, Ints] | InputError:
        try:
            return _test(model, job, cases, request)
        except InputError as error:
            return error

    results, ndcgs, lists, left_out = {}, {}, {}, {}
    with machine.threads(threads):
        tested = _models_to_test(asked, holdout, items, split_named=str(split).lower() != "auto")
        tests = (cluster or ThisMachine()).map(test, list(tested.values()), device)
        for name, found in zip(tested, tests, strict=True):
            if not isinstance(found, InputError):
                results[name], ndcgs[name], lists[name] = found
                notes.info(f"{name}: NDCG@{k} {ndcgs[name].mean():.4f}")
            elif results:
                left_out[name] = str(found)
                notes.warning(f"{name} is left out. {found}")
            else:
                # Even popular items failed, so the fault is not one model's.
                raise found
    order = sorted(results, key=lambda name: -ndcgs[name].mean())
    gaps: dict[str, Floats] = {name: ndcgs[name] - ndcgs[order[0]] for name in order}
    return Comparison(
        targets=log.kinds.targets,
        drops_targets=log.kinds.drops_targets,
        log=f"{Path(log.source).name}: {log!r}",
        split=holdout.description,
        seen="drop" if drop_seen else "keep",
        cases=len(cases),
        users=cases.user_count,
        k=k,
        unknown_share=float(np.mean(cases.targets.values >= len(items))),
        options=describe_options(request),
        models={
            name: replace(results[name], difference=gap)
            for name, gap in intervals.named_means(gaps, cases.users).items()
        },
        samples=_samples(cases, {name: lists[name] for name in order}, items),
        left_out=left_out,
    )


def _models_to_test(
    asked: list[Model] | None, holdout: Holdout, items: Catalog, split_named: bool
) -> dict[str, Model]:
    """Returns the models to test, by name. A name lists any settings that are not the defaults."""
    if asked is None:
        if not can_train():
            notes.info(
                f"PyTorch is not installed, so the networks are left out. {INSTALL_TORCH_HINT}"
            )
        suited = members(holdout.train, holdout.kind, content=bool(items.columns))
        tried = [type(model)() for model in suited]
        asked = [*(one for one in tried if can_train() or not isinstance(one, Neural)), Auto()]
    tested = {}
    for model in (Popular(), *[Repeat()] * holdout.train.keeps_seen, Cooccurrence(), *asked):
        start = type(model)(preset=model.preset).model_dump()
        changes = [
            f"{key}={','.join(to) if key == 'channels' else to}"
            for key, to in model.model_dump().items()
            if to != start[key]
        ]
        name = " ".join([model.name, *["paper"] * (model.preset == "paper"), *changes])
        # A split that was asked for says how the model will be used.
        follows = isinstance(model, Auto) and model.split == "auto" and split_named
        tested[name] = model.model_copy(update={"split": holdout.kind}) if follows else model
    return tested


def _test(model: Model, job: Job, cases: Cases, request: Request) -> tuple[Result, Floats, Ints]:
    """Fits and tests one model. Returns its result, each case's NDCG, and the top of each list."""
    if model.sequential and not job.log.ordered:
        raise InputError("The log has no order. If its rows are in order, pass --ordered.")
    if can_train() and isinstance(model, Neural | Auto):
        # Or the first network's time would include importing torch.
        import_module("matchstage.models.training.loop")
    started = time.perf_counter()
    fitted = build_recommender(job, model.learn, model.record(job), job.log, job.catalog)
    seconds, retriever, k = time.perf_counter() - started, fitted.retriever, request.k
    lists = served.served(fitted, cases, request, sorted({k, metrics.CUTOFF}))
    values, repeats, rows = served.per_case(lists, cases), cases.repeats(), lists[k]
    result = Result(
        metrics=intervals.named_means(values, cases.users),
        difference=Estimate(0, 0, 0),
        fit_seconds=seconds,
        latency_ms=breakdown.latency_ms(fitted, cases, request),
        channels=[channel.name for channel in retriever.channels],
        recall_by_k=breakdown.recall_by_k(fitted, cases, request),
        targets=breakdown.by_targets(rows, cases, k, {"repeats": repeats, NON_REPEATS: ~repeats}),
        new_items=served.on_new_items(fitted, {k: rows}, cases),
        lists=served.makeup(fitted, {k: rows}, cases),
        by_length=breakdown.by_targets(rows, cases, k, breakdown.length_parts(cases)),
        by_popularity=breakdown.by_targets(
            rows, cases, k, breakdown.popularity_parts(cases, job.log)
        ),
    )
    samples = lists[k if k >= SAMPLE_ITEMS else metrics.CUTOFF][:, :SAMPLE_ITEMS]
    return result, values[f"ndcg@{k}"], samples


def _samples(cases: Cases, lists: dict[str, Ints], items: Catalog) -> list[Sample]:
    """Picks a short, a medium and a long history, however well the models did on them."""

    def shown(rows: Ints) -> list[str]:
        ids = items.ids.take(rows)
        return [name or id_ for name, id_ in zip(items.names_of(rows) or ids, ids, strict=True)]

    by_length = np.argsort(cases.lengths, kind="stable")
    samples = []
    for case in dict.fromkeys(by_length[(np.arange(SAMPLES) + 1) * len(cases) // (SAMPLES + 1)]):
        history = cases.histories(np.array([case]), len(items)).items[-SAMPLE_ITEMS:]
        found = {name: rows[case][rows[case] >= 0] for name, rows in lists.items()}
        marked = {
            name: list(zip(shown(rows), np.isin(rows, cases.targets[case]).tolist(), strict=True))
            for name, rows in found.items()
        }
        samples.append(Sample(shown(history), marked))
    return samples
