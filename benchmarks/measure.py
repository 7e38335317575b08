"""Timing calls and commands."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    peak_gib: float
    output: str


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    """The median of the runs."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def matchstage(*arguments: object, **environment: str) -> Finished:
    """Run the command in a process of its own, as a user would."""
    command = [sys.executable, "-m", "matchstage", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(time.perf_counter() - started, usage.ru_maxrss * unit / 2**30, output)


def report(what: str, ours: float, **others: float) -> None:
    print(f"{what}: {ours:.2f} s", flush=True)
    for name, theirs in others.items():
        print(
            f"    {name.replace('_', ' ')}: {theirs:.2f} s, {theirs / ours:.1f}× ours", flush=True
        )
