"""Answers each kind of request from one model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchstage.errors import InputError
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.request import Request
from matchstage.recommender.results import Hits, Interest
from matchstage.serve import schema
from matchstage.serve.schema import Refusal
from matchstage.serve.search import matching


class Answers:
    """A model with its banned items. It never changes, so a request sees one of each throughout."""

    def __init__(self, model: Recommender, sha256: str, banned: list[str]) -> None:
        self.model, self.sha256 = replace(model, catalog=model.catalog.banning(banned)), sha256
        self._has_interests = any(channel.form == "matrix" for channel in model.retriever.channels)

    def warm(self) -> None:
        """Compiles and loads what the first requests would otherwise wait for."""
        item = self.model.items.take(np.zeros(1, int))
        users = [] if self.model.users is None else self.model.users.take(np.zeros(1, int))
        whose: list[dict[str, Any]] = [{}, {"items": item}, *({"user": user} for user in users)]
        for filters in ({"seen": "keep"}, {"seen": "drop", "exclude": item}, {"only": item}):
            self.lists([schema.Recommend.model_construct(**one, **filters) for one in whose])
        self.search(schema.Search(q="a"))

    def lists(self, requests: Sequence[schema.Recommend]) -> list[schema.Listed]:
        """Requests with the same options are ranked together."""
        groups, answers = defaultdict(list), dict[int, schema.Listed]()
        for at, one in enumerate(requests):
            groups[repr(one.options)].append(at)
        for places in groups.values():
            asked = [(requests[at].entries, requests[at].user) for at in places]
            found = self.model.answer(asked, Request(**requests[places[0]].options))
            answers.update(zip(places, map(_listed, found), strict=True))
        return [answers[at] for at in range(len(requests))]

    def refusal(self, request: schema.Whose, place: str = "") -> Refusal | None:
        for at, entry in enumerate(request.items):
            if isinstance(entry, schema.Entry):
                try:
                    self.model.retriever.kinds.numbers([entry.event])
                except InputError as error:
                    return Refusal(422, str(error), f"{place}items.{at}.event")
        if request.user is None or self.model.users is not None:
            return None
        message = "This model was saved without histories, so it knows no users. Send items."
        return Refusal(409, message, f"{place}user")

    def check(self, request: schema.Whose, place: str = "") -> None:
        if refusal := self.refusal(request, place):
            raise refusal

    def check_batch(self, batch: schema.Batch) -> None:
        if sum(min(one.k, len(self.model.items)) for one in batch.requests) > schema.MOST_RESULTS:
            message = f"requests: together they ask for over {schema.MOST_RESULTS:,} items."
            raise Refusal(422, message, "requests")
        for at, request in enumerate(batch.requests):
            self.check(request, f"requests.{at}.")

    def explain(self, request: schema.Explain) -> schema.Explained:
        self.check(request)
        if self.model.catalog.rows([request.item.strip()])[0] < 0:
            raise Refusal(404, "item: the model does not know it.", "item")
        try:
            found = self.model.explain(
                request.item, request.entries, request.k, user=request.user, seen=request.seen
            )
        except InputError:
            message = 'item: it is in the history, so it is never listed. Send "seen": "keep".'
            raise Refusal(409, message, "item") from None
        reasons: list[Any] = [
            {key: part for key, part in reason._asdict().items() if part is not None}
            for reason in found.reasons
        ]
        return schema.Explained(
            item=found.item,
            score=found.score,
            reasons=reasons,
            unknown=found.unknown,
            unknown_user=found.unknown_user,
        )

    def interests(self, request: schema.Interests) -> schema.Tastes:
        self.check(request)
        if not self._has_interests:
            raise Refusal(409, "This model makes no matrix, so it has no interests.")
        asked, options = (request.entries, request.user), Request(**request.options)
        found, unknown = self.model.interests_of(asked, options, request.count)
        return {"interests": list(map(_interest, found)), "unknown": unknown}

    def search(self, request: schema.Search) -> schema.Found:
        rows = matching(self.model, request.q, request.k)
        entries = [{"item": item} for item in self.model.items.take(rows)]
        return {"items": _with_names(entries, self.model.catalog.names_of(rows))}

    def about(self) -> schema.About:
        model, kinds = self.model, self.model.retriever.kinds
        return {
            "model": model.record.model,
            "sha256": self.sha256,
            "channels": model.retriever.sources[:-1],
            "items": len(model.items),
            "users": len(model.users or ()),
            "excluded": len(model.catalog.banned),
            "seen": model.record.seen,
            "kinds": {name: kinds.role(name) for name in kinds.names.values()},
            "interests": self._has_interests,
        }


def _listed(hits: Hits) -> schema.Listed:
    each = zip(hits.items, hits.scores, hits.channels, strict=True)
    entries = [{"item": item, "score": score, "channel": by} for item, score, by in each]
    return {
        "items": _with_names(entries, hits.names),
        "unknown": hits.unknown,
        "fallback": hits.fallback,
        "unknown_user": hits.unknown_user,
    }


def _interest(one: Interest) -> schema.Interest:
    entries = [{"item": i, "score": s} for i, s in zip(one.items, one.scores, strict=True)]
    return {"weight": one.weight, "share": one.share, "items": _with_names(entries, one.names)}


def _with_names(entries: list[Any], names: Any) -> list[Any]:
    for entry, name in zip(entries, names or (), strict=False):
        entry["name"] = name
    return entries
