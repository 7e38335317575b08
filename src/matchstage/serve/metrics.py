"""Prometheus metrics. Each worker counts into a mapped file, and any of them adds the files up."""

import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from matchstage.serve.schema import About, Listed, Recommend
from matchstage.serve.worker_state import WorkerState

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

_LATENCY = Histogram(
    "matchstage_request_seconds",
    "Seconds to answer a request.",
    ["route", "status"],
    buckets=BUCKETS,
)
_LISTS = Counter("matchstage_lists", "Lists made.")
_FALLBACKS = Counter("matchstage_fallback_lists", "Lists that had only popular items.")
_ITEMS = Counter("matchstage_history_items", "Distinct items of each history that was sent.")
_UNKNOWN = Counter("matchstage_unknown_items", "History items that the model did not know.")


@cache
def latency(route: str, status: int) -> Histogram:
    """Returns the latency histogram of a route and status."""
    return _LATENCY.labels(route, status)


def count_lists(requests: list[Recommend], lists: list[Listed]) -> None:
    """Counts lists, fallback lists, history items and unknown items."""
    for counter, amount in (
        (_LISTS, len(lists)),
        (_FALLBACKS, sum(one["fallback"] for one in lists)),
        (_ITEMS, sum(len({getattr(e, "item", e) for e in one.items}) for one in requests)),
        (_UNKNOWN, sum(len(one["unknown"]) for one in lists)),
    ):
        if amount:
            counter.inc(amount)


def exposition(state: WorkerState, about: About) -> bytes:
    """Returns all workers' metrics in Prometheus's text format."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(_StateCollector(state, about))
    return generate_latest(registry)


class _StateCollector(Collector):
    """Reports the supervisor's metrics, which are the same from every worker."""

    def __init__(self, state: WorkerState, about: About) -> None:
        self._state, self._about = state, about

    def collect(self) -> Iterator[Metric]:
        state, about = self._state, self._about
        identity = {"model": about["model"], "sha256": about["sha256"]}
        yield InfoMetricFamily("matchstage_model", "The model being served.", identity)
        for name, text, value in (
            (
                "model_age_seconds",
                "Seconds since the model was written.",
                time.time() - state.written,
            ),
            ("excluded_items", "Items that the exclude files keep out.", about["excluded"]),
            ("held_bans", "Ids still excluded after an edit in place.", state.held),
        ):
            yield GaugeMetricFamily(f"matchstage_{name}", text, value)
        for name, text, counts in (
            ("reloads", "Changed files that were reloaded.", state.reloads),
            ("reload_failures", "Changed files that were refused.", state.failures),
        ):
            family = CounterMetricFamily(f"matchstage_{name}", text, labels=["file"])
            for file, count in counts.items():
                family.add_metric([file], count)
            yield family
