"""Times the reading of 20 million rows, against Polars' own read_csv and categorical encoding."""

import sys

import numpy as np
import polars as pl

from benchmarks.measure import command, run_parts

ROWS, USERS, ITEMS = 20_000_000, 500_000, 100_000
TIMED = "import time, {}; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
OURS = TIMED.format("matchstage as ms; read = ms.read", "read({!r})")
POLARS = TIMED.format(
    "polars as pl",
    "pl.read_csv({!r}).with_columns(pl.col('user', 'item').cast(pl.String).cast(pl.Categorical))",
)


def logs():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "user": (USERS * rng.random(ROWS) ** 2).astype(int),
            "item": (ITEMS * rng.random(ROWS) ** 4).astype(int),
            "time": 1_700_000_000 + rng.integers(365 * 86_400, size=ROWS),
        }
    )
    texts = pl.format("u{}", "user").alias("user"), pl.format("sku-{}", "item").alias("item")
    dates = pl.from_epoch("time").dt.to_string("%Y-%m-%d %H:%M:%S")
    yield "text ids alone", rows.select(texts)
    yield "text ids, epoch seconds in no order", rows.with_columns(texts)
    yield "text ids, ISO times in order", rows.sort("time").with_columns(*texts, dates)
    rated = rows.sort("user", "item").with_columns(rating=rng.integers(1, 11, ROWS) / 2)
    yield "numbers with ratings, by user, as MovieLens", rated


def rows(data, scratch):
    path = str(scratch / "log.csv")
    for name, log in logs():
        log.write_csv(path)
        ours, polars = (
            min((command(sys.executable, "-c", code.format(path)) for _ in range(3)), key=_seconds)
            for code in (OURS, POLARS)
        )
        print(
            f"{name}: {_seconds(ours):.2f} s, {_seconds(ours) / _seconds(polars):.2f}× Polars' "
            f"{_seconds(polars):.2f} s; peak {ours.peak_gib:.1f} GiB",
            flush=True,
        )


def _seconds(run):
    return float(run.output)


if __name__ == "__main__":
    run_parts(__doc__, rows)
