"""Every job of every model, through each interface, on logs of awkward shapes and growing size.

It is for finding gaps: a job is marked where ten times the log takes over twenty times as long.
Networks train for one cycle and a finish, so that their work is the same for each event.
The variables MODELS, SHAPES and SIZES choose a part of it.
"""

import json
import os
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise

import numpy as np
import polars as pl

import matchstage as ms
from benchmarks.measure import matchstage, run_parts, seconds
from benchmarks.servers import serving
from matchstage.models.registry import MODELS

SIZES = json.loads(os.environ.get("SIZES", "[1000, 10000, 100000]"))
ONLY_SHAPES = os.environ.get("SHAPES")
NAMES = os.environ.get("MODELS", ",".join(MODELS)).split(",")


def log_of(events, length=20, skew=3.0, huge=0.0, id_length=0):
    rng, items = np.random.default_rng(0), int(10 * events**0.5)
    users = rng.integers(max(events // length, 4), size=events) * (rng.random(events) >= huge)
    near = (users * 37 + rng.geometric(0.02, events)) % items
    touched = np.where(rng.random(events) < 0.5, near, items * rng.random(events) ** skew)
    times = 1_700_000_000 + np.sort(rng.integers(100 * 86_400, size=events))
    log = pl.DataFrame({"user": users, "item": touched.astype(int), "time": times})
    return log.with_columns(pl.col("user", "item").cast(str).str.pad_start(id_length, "x"))


SHAPES = {
    "usual": log_of,
    "long histories": partial(log_of, length=2_000),
    "one huge user": partial(log_of, huge=0.3),
    "very skewed": partial(log_of, skew=40.0),
    "flat": partial(log_of, skew=1.0),
    "long ids": partial(log_of, id_length=200),
}


def changes(name):
    short = {"cycles": 1, "judged_cycles": 1, "critic_steps": 1}
    return {key: value for key, value in short.items() if key in MODELS[name].model_fields}


def in_python(name, log, scratch):
    old, day = log[: -len(log) // 100], log[-len(log) // 100 :]
    item, held = old["item"][0], ms.read(log.tail(len(log) // 50))
    user = old["user"].mode().min()
    yield "fit", lambda: MODELS[name](**changes(name)).fit(old).save(scratch / "m")
    model = ms.load(scratch / "m")
    yield "recommend", lambda: model.recommend(user=user)
    yield "all", model.recommend_many
    yield "similar all", lambda: list(model.similar_batches())
    yield "explain", lambda: model.explain(item, user=user, seen="keep")
    if model.retriever.channels[0].form == "matrix":
        yield "interests", lambda: model.interests(user=user)
    yield "evaluate", lambda: ms.evaluate(model, sessions=held, k=20)
    yield "update", lambda: ms.update(model, day)
    yield "export", lambda: model.export(scratch / "export")


def on_the_command_line(name, log, scratch):
    model, file, day = scratch / "m", scratch / "log.csv", scratch / "day.csv"
    log[: -len(log) // 100].write_csv(file), log[-len(log) // 100 :].write_csv(day)
    (user, item, _), settings = log.row(0), [f"--set={k}={v}" for k, v in changes(name).items()]
    commands = {
        "inspect": [file],
        "fit": [file, "-o", model, "--model", name, *settings],
        "recommend": [model, "--user", user],
        "similar": [model, "--all", "-o", scratch / "out.parquet"],
        "explain": [model, item, "--user", user, "--seen", "keep"],
        "evaluate": [model, "--sessions", day],
        "update": [model, day, "-o", model],
        "index": [model, "-o", model],
        "export": [model, scratch / "export"],
    }
    if MODELS[name].form == "matrix":
        commands["interests"] = [model, "--user", user]
    if name != "auto":
        commands["tune"] = [*commands["fit"], "--trials", 2]
    if not settings:
        commands["compare"] = [file, "--models", name]
    for command, arguments in commands.items():
        yield command, partial(matchstage, command, *arguments)


def over_http(name, log, scratch):
    def ask(path, body=None):
        line.request("POST" if body else "GET", path, body and json.dumps(body))
        assert (answer := line.getresponse()).read()
        assert answer.status == 200

    MODELS[name](**changes(name)).fit(log).save(scratch / "m")
    (user, item, _), users = log.row(0), log["user"].head(1_000)
    with serving(scratch / "m") as server:
        line = HTTPConnection("127.0.0.1", server.port)
        yield "recommend", partial(ask, "/recommend", {"user": user})
        yield "batch", partial(ask, "/recommend/batch", {"requests": [{"user": u} for u in users]})
        yield "similar", partial(ask, f"/similar?item={item}")
        yield "explain", partial(ask, "/explain", {"item": item, "user": user, "seen": "keep"})
        yield "items", partial(ask, "/items?q=1")
        line.close()


def sweep(jobs, shapes, scratch):
    for name in NAMES:
        for _, job in in_python(name, log_of(2_000), scratch):
            job()
        for shape in shapes:
            found = {}
            for size in SIZES:
                for label, job in jobs(name, SHAPES[shape](size), scratch):
                    found.setdefault(label, []).append(seconds(job))
            cells = (
                f"{label} {'/'.join(f'{took:.2g}' for took in times)}"
                + " (!)" * any(b > max(20 * a, 0.1) for a, b in pairwise(times))
                for label, times in found.items()
            )
            print(f"{name}, {shape}: {'; '.join(cells)}", flush=True)


def python(data, scratch):
    sweep(in_python, ONLY_SHAPES.split(",") if ONLY_SHAPES else SHAPES, scratch)


def commands(data, scratch):
    sweep(on_the_command_line, ["usual"], scratch)


def http(data, scratch):
    sweep(over_http, ["usual"], scratch)


def start(data, scratch):
    """With an empty cache of kernels, as after an install, and then with a full one."""
    log_of(10_000).write_csv(log := scratch / "log.csv")
    for arguments in (
        ["--help"],
        ["inspect", log],
        ["fit", log, "-o", scratch / "m", "--set=networks=false"],
        ["recommend", scratch / "m", "--items", "1,2"],
    ):
        command = partial(matchstage, *arguments, NUMBA_CACHE_DIR=str(scratch / arguments[0]))
        print(f"{arguments[0]}: first {seconds(command):.2f} s, later {seconds(command, 5):.2f} s")


if __name__ == "__main__":
    run_parts(__doc__, start, python, commands, http)
