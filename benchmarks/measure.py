"""Timing calls and commands."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_info

from matchstage.machine import thread_count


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
    return command(sys.executable, "-m", "matchstage", *arguments, **environment)


def command(*arguments: object, **environment: str) -> Finished:
    command = list(map(str, arguments))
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


def run_parts(description: str, *runs: Callable[[Path, Path], None]) -> None:
    """A benchmark's command line. Each part takes the data's folder and a scratch one."""
    parts = {part.__name__: part for part in runs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds the data sets: see docs/benchmarks.md")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--keep", type=Path, help="a scratch folder that lasts from run to run")
    arguments = parser.parse_args()
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    print(f"{thread_count()} threads for everyone. OpenBLAS kernels: {', '.join(kernels)}.")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.data, arguments.keep or Path(scratch))


def report(what: str, ours: float, **others: float) -> None:
    print(f"{what}: {ours:.2f} s", flush=True)
    for name, theirs in others.items():
        print(
            f"    {name.replace('_', ' ')}: {theirs:.2f} s, {theirs / ours:.1f}× ours", flush=True
        )
