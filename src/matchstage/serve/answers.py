"""Answers each kind of request from one model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchstage.errors import InputError
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.related.similar import related
from matchstage.recommender.request import OPTIONS, Request, SimilarKind
from matchstage.recommender.resolving import user_rows
from matchstage.recommender.results import Hits, Interest
from matchstage.serve import schema
from matchstage.serve.schema import Refusal
from matchstage.serve.search import matching

NO_HISTORIES = "This model was saved without histories, so it knows no users."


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
        self.lists([schema.Recommend.model_construct(items=item, variety=0.5)])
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

    def similar(self, request: schema.Recommend, kind: SimilarKind | None) -> schema.Listed:
        try:
            model = related(self.model, kind)
        except InputError as error:
            raise Refusal(409, f"kind: {error}", "kind") from None
        return _listed(model.answer([(request.entries, None)], Request(**request.options))[0])

    def refusal(self, request: schema.Whose, place: str = "") -> Refusal | None:
        for at, entry in enumerate(request.items):
            if isinstance(entry, schema.Entry):
                try:
                    self.model.retriever.kinds.numbers([entry.event])
                except InputError as error:
                    return Refusal(422, str(error), f"{place}items.{at}.event")
        catalog = self.model.catalog
        for name, check in (("where", catalog.on_offer), ("max_per", catalog.caps)):
            try:
                if rules := vars(request).get(name):
                    check(rules)
            except InputError as error:
                return Refusal(422, f"{place}{name}: {error}", f"{place}{name}")
        if request.user is None or self.model.users is not None:
            return None
        return Refusal(409, f"{NO_HISTORIES} Send items.", f"{place}user")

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
        answer = schema.Explained(
            item=found.item,
            score=found.score,
            reasons=reasons,
            unknown=found.unknown,
            unknown_user=found.unknown_user,
        )
        if self.model.items.new:
            answer["new"] = found.new
        return answer

    def interests(self, request: schema.Interests) -> schema.Tastes:
        self.check(request)
        if not self._has_interests:
            raise Refusal(409, "This model makes no matrix, so it has no interests.")
        options = Request(**{name: value for name, value in request if name in OPTIONS})
        asked = request.entries, request.user
        found, unknown = self.model.interests_of(asked, options, request.count)
        answer = schema.Tastes(interests=list(map(_interest, found)), unknown=unknown)
        if warnings := self.model.catalog.on_offer(options.where).warnings:
            answer["warnings"] = warnings
        return answer

    def user(self, id_: str, request: schema.User) -> schema.Stored:
        """Returns a user's latest stored events, oldest first."""
        model = self.model
        if model.histories is None:
            raise Refusal(409, NO_HISTORIES, "id")
        if (rows := user_rows(model, [id_]))[0] < 0:
            raise Refusal(404, "id: the model has no history for this user.", "id")
        total = int(np.diff(ends := model.histories.offsets[rows[0] : rows[0] + 2])[0])
        latest = model.histories.spans(
            ends[1:] - (count := min(request.k, total)), np.full(1, count)
        )
        events: list[Any] = [{"item": item} for item in model.items.take(latest.items)]
        _with(events, "name", model.catalog.names_of(latest.items))
        if latest.kinds is not None:
            _with(events, "event", map(model.retriever.kinds.names.get, latest.kinds.tolist()))
        if latest.times is not None:
            times = np.datetime_as_string(latest.times.astype("datetime64[us]"), timezone="UTC")
            _with(events, "time", [time.replace(".000000", "") for time in times.tolist()])
        return {"user": model.stored()[0].take(rows)[0], "total": total, "events": events}

    def search(self, request: schema.Search) -> schema.Found:
        rows = matching(self.model, request.q, request.k)
        entries = [{"item": item} for item in self.model.items.take(rows)]
        return {"items": _with(entries, "name", self.model.catalog.names_of(rows))}

    def about(self) -> schema.About:
        model, kinds = self.model, self.model.retriever.kinds
        return {
            "model": model.record.model,
            "sha256": self.sha256,
            "channels": model.retriever.sources[:-1],
            "items": len(model.items),
            "new_items": model.items.new,
            "users": len(model.users or ()),
            "excluded": len(model.catalog.banned),
            "seen": model.record.seen,
            "kinds": {name: kinds.role(name) for name in kinds.names.values()},
            "interests": self._has_interests,
            "columns": model.catalog.column_types,
            "rules": model.stored_rules,
        }


def _listed(hits: Hits) -> schema.Listed:
    each = zip(hits.items, hits.scores, hits.channels, strict=True)
    entries = [{"item": item, "score": score, "channel": by} for item, score, by in each]
    _with(entries, "name", hits.names)
    answer: schema.Listed = {
        "items": _with(entries, "new", hits.marks_new and hits.new),
        "unknown": hits.unknown,
        "fallback": hits.fallback,
        "unknown_user": hits.unknown_user,
    }
    if hits.warnings:
        answer["warnings"] = hits.warnings
    return answer


def _interest(one: Interest) -> schema.Interest:
    entries = [{"item": i, "score": s} for i, s in zip(one.items, one.scores, strict=True)]
    return {"weight": one.weight, "share": one.share, "items": _with(entries, "name", one.names)}


def _with(entries: list[Any], field: str, values: Any) -> list[Any]:
    """Gives each entry its value, if there are any."""
    for entry, value in zip(entries, values or (), strict=False):
        entry[field] = value
    return entries
