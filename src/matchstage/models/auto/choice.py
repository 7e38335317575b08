"""Chooses which of the fitted channels stay, and how they are blended."""

from dataclasses import dataclass
from typing import NamedTuple

from matchstage import machine
from matchstage.data.interactions import Interactions
from matchstage.evaluation.holdout import Holdout
from matchstage.machine import in_parallel
from matchstage.models.auto.blending import TESTED_CASES, BlendData, worth_keeping
from matchstage.models.auto.combiner import unfitted
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.budget import Deadline
from matchstage.recommender.blend import Blend
from matchstage.recommender.candidates import DEPTH
from matchstage.recommender.channel import Channel
from matchstage.recommender.describing import Describer

DISTINCT_LISTS = 2
"""Channels agree on many items, so their lists together are about as long as this many."""
CONTENT_POWER = 0.5
"""With no combiner to say so, attributes count for less than what users did."""
BYTES_A_FEATURE = 16
"""It is held for both seen rules, and copied once."""


@dataclass(frozen=True, eq=False)
class Member:
    """A model that has been fitted on the training part, and tested alone."""

    model: Model
    channel: Channel
    ndcg: float
    seconds: float
    testing_seconds: float
    stays: bool = False
    """True if it is kept whatever it adds."""


class Choice(NamedTuple):
    members: list[Member]
    blend: Blend | None
    ndcg: float
    why_not: str
    """Why the other members were dropped."""


def choose(tried: list[Member], holdout: Holdout, job: Job, deadline: Deadline) -> Choice:
    retrieving = 2 * sum(member.testing_seconds for member in tried)
    retrieving *= max(len(holdout.kept) / TESTED_CASES, 1)
    if len(tried) == 1 or deadline.left < 2 * retrieving + 1:
        return _plain_choice(tried, holdout, job, "with no time to blend them")
    channels, train = [member.channel for member in tried], holdout.train
    ordered = train.sequential and (holdout.kind != "users" or train.timed)
    describer = Describer.of(train, ordered, _lists_new_items(channels))
    features = len(describer.names([channel.name for channel in channels])[0])
    candidates = len(holdout.kept) * DEPTH * min(len(tried), DISTINCT_LISTS)
    if candidates * features * BYTES_A_FEATURE > machine.available_memory():
        return _plain_choice(tried, holdout, job, "with too little memory to blend them")
    own, other = (
        BlendData.of(channels, describer, train.kinds, holdout.cases(drop), drop, job.seed)
        for drop in (job.drop_seen, not job.drop_seen)
    )
    if own is None:
        return _plain_choice(tried, holdout, job, "with too few hits to blend them on")
    other = other or own
    # `similar` drops seen items whatever the rule, so where they are kept both rules count.
    deciding = [own] if job.drop_seen or other is own else [own, other]
    kept, ndcgs = worth_keeping(deciding, stay := [m.stays for m in tried], deadline.share(0.6))
    if job.drop_seen and not any(stay) and ndcgs[0] <= max(member.ndcg for member in tried):
        return _plain_choice(tried, holdout, job, "which added nothing")
    both = (other, own) if job.drop_seen else (own, other)
    keep, drop = in_parallel(lambda data: data.combiner(kept, deadline.share(0.5)), both)
    blend = Blend.from_describer(describer, keep, drop)
    return Choice([tried[at] for at in kept], blend, ndcgs[0], "which added nothing")


def _plain_choice(tried: list[Member], holdout: Holdout, job: Job, why_not: str) -> Choice:
    """Chooses the best single model, with those that always stay, and no trained combiner."""
    rivals = [member for member in tried if not member.stays and member.model.name != "repeat"]
    best = max(rivals, key=lambda one: one.ndcg, default=None)
    if len(chosen := [member for member in tried if member is best or member not in rivals]) == 1:
        return Choice(chosen, None, chosen[0].ndcg, why_not)
    channels = [member.channel for member in chosen]
    blend, cases = unfitted_blend(channels, holdout.train), holdout.cases(job.drop_seen)
    ndcg = Fitted(channels, {}, blend).ndcg(
        holdout.train, cases.spread(TESTED_CASES), job.drop_seen
    )
    return Choice(chosen, blend, ndcg, why_not)


def _lists_new_items(channels: list[Channel]) -> bool:
    return any(channel.embedder for channel in channels)


def unfitted_blend(channels: list[Channel], log: Interactions) -> Blend | None:
    if len(channels) == 1:
        return None
    describer = Describer.of(log, ordered=False, new_items=_lists_new_items(channels))
    powers = {channel.name: CONTENT_POWER if channel.embedder else 1 for channel in channels}
    combiner = unfitted(describer, powers)
    return Blend.from_describer(describer, combiner, combiner)
