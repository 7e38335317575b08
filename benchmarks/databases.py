"""Times the reading of 5 million rows from PostgreSQL and SQLite, against the driver alone.

It starts its own PostgreSQL server on loopback, and needs no data set.
"""

from statistics import median

import numpy as np
import polars as pl
from adbc_driver_postgresql import dbapi as postgresql
from adbc_driver_sqlite import dbapi as sqlite

import matchstage as ms
from benchmarks.measure import run_parts, seconds
from tests.postgres import running_postgres

ROWS, USERS, ITEMS, LIST_ROWS = 5_000_000, 200_000, 50_000, 1_000_000
RUNS = 3
QUERY = "SELECT * FROM orders"


def logs():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "customer": (USERS * rng.random(ROWS) ** 2).astype(int),
            "product": (ITEMS * rng.random(ROWS) ** 4).astype(int),
            "time": 1_700_000_000 + rng.integers(365 * 86_400, size=ROWS),
        }
    ).with_columns(pl.from_epoch("time"))
    yield "whole-number ids", rows
    texts = pl.format("u{}", "customer"), pl.format("sku-{}", "product")
    yield "text ids", rows.with_columns(customer=texts[0], product=texts[1])


def compare(url, connect):
    """Prints medians of runs that take turns. Ours ends with numbered, sorted histories."""

    def by_driver():
        with connect() as connection, connection.cursor() as cursor:
            cursor.execute(QUERY)
            assert len(cursor.fetch_arrow_table()) == ROWS

    def by_us():
        log = ms.read(url, query=QUERY)
        assert len(log) + sum(log.left_out.values()) == ROWS

    for name, rows in logs():
        with connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("orders", rows.to_arrow(), "replace")
            connection.commit()
        # The first reads fill the server's cache and load our kernels.
        by_driver()
        ms.read(url, query=f"{QUERY} LIMIT 200000")
        runs = [(seconds(by_us), seconds(by_driver)) for _ in range(RUNS)]
        ours, driver = map(median, zip(*runs, strict=True))
        print(
            f"{url.partition(':')[0]}, {name}: {ours:.2f} s, "
            f"{ours / driver:.2f}× the driver's {driver:.2f} s",
            flush=True,
        )
    lists = rows.head(LIST_ROWS).select(user="customer", rank=1, item="product", score=0.5)
    ms.write_table(lists, url, "lists")
    replacing = seconds(lambda: ms.write_table(lists, url, "lists"))
    print(f"    replacing {LIST_ROWS:,} rows: {replacing:.2f} s")


def postgres(data, scratch):
    with running_postgres() as url:
        compare(url, lambda: postgresql.connect(url))


def sqlite_file(data, scratch):
    path = scratch.resolve() / "shop.db"
    compare(f"sqlite:///{path}", lambda: sqlite.connect(str(path)))


if __name__ == "__main__":
    run_parts(__doc__, postgres, sqlite_file)
