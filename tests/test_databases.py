"""Reading from and writing to SQLite and a real PostgreSQL server."""

import datetime as dt
import sqlite3
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import permutations
from urllib.parse import quote, urlsplit

import polars as pl
import pytest
import typer
from adbc_driver_postgresql import dbapi

import matchstage as ms
from matchstage.cli.main import app
from matchstage.data import list_tables
from matchstage.data.choices import Choices
from matchstage.data.databases import queries
from matchstage.data.databases.address import Database
from matchstage.data.list_tables import write_table
from matchstage.data.reading.catalogs import read_catalog
from matchstage.data.summary import describe_column
from tests.postgres import PASSWORD, USER, programs, running_postgres

ORDERS = "SELECT * FROM orders"
OLD = pl.DataFrame({"user": ["1", "2"], "rank": [1, 1], "item": ["old", "old"]})
NEW = pl.DataFrame({"user": ["1", "2", "3"], "rank": [1, 1, 1], "item": ["new"] * 3})


@pytest.fixture(scope="module")
def server():
    if not programs():
        pytest.skip("PostgreSQL's server is not installed.")
    with running_postgres() as url:
        yield url


@pytest.fixture
def postgresql(server):
    sql(server, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return with_orders(server)


@pytest.fixture
def sqlite(tmp_path):
    return with_orders(f"sqlite:///{tmp_path}/my shop.db")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def url(request):
    return request.getfixturevalue(request.param)


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), autocommit=True))
    return dbapi.connect(url, autocommit=True)


def sql(url, *statements):
    """Runs statements on a connection of their own. Returns the rows of a last SELECT."""
    with connect(url) as connection, closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if statement.startswith("SELECT") else None


def with_orders(url):
    sql(
        url,
        "CREATE TABLE orders (customer integer, product text, created_at timestamp)",
        "INSERT INTO orders VALUES (1, '007', '2024-03-01 10:00'), (1, 'b', '2024-03-02 10:00'),"
        " (2, 'b', '2024-03-03 10:00')",
        "CREATE TABLE products (product text, name text, price numeric(8, 2))",
        "INSERT INTO products VALUES ('007', 'Mug', 19.99), ('b', 'Pen', 2)",
    )
    return url


def listed(url, table="lists"):
    return [item for (item,) in sql(url, f"SELECT item FROM {table}")]


def test_a_query_is_a_log(url):
    log = ms.read(url, query=f"{ORDERS} ORDER BY created_at; -- all of them")
    assert sorted(log.table().rows()) == [
        ("1", "007", dt.datetime(2024, 3, 1, 10)),
        ("1", "b", dt.datetime(2024, 3, 2, 10)),
        ("2", "b", dt.datetime(2024, 3, 3, 10)),
    ]


def test_from_a_database_to_a_database(cli, url, tmp_path):
    model, catalog = tmp_path / "m", ("--catalog", url, "--catalog-query", "SELECT * FROM products")
    fit = cli("fit", url, "--query", ORDERS, *catalog, "--model", "popular", "-o", model)
    assert "name (text), price (number)" in fit.err
    write = cli("recommend", model, "--all", "-o", url, "--table", "lists")
    assert sql(url, 'SELECT "user", rank, item, name FROM lists') == [("2", 1, "007", "Mug")]
    sql(url, "UPDATE products SET name = 'Cup' WHERE name = 'Mug'")
    assert cli("update", model, *catalog[:2], "--query", catalog[3], "-o", model).code == 0
    later = cli("recommend", model, "--histories", url, "--query", ORDERS)
    assert later.table["name"].to_list() == ["Cup"]
    for secret in (PASSWORD, quote(PASSWORD, safe=""), "s3cr"):
        assert secret not in fit.err + write.err + later.err
        assert secret.encode() not in model.read_bytes()


@pytest.mark.parametrize("call", ["audience m b --seen keep", "candidates m --all --seen keep"])
def test_a_table_has_the_rows_of_a_file(cli, url, tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    ms.Cooccurrence().fit(Database(url, ORDERS)).save("m")
    labels = ("--targets", url, "--query", f"{ORDERS} LIMIT 1") if "candidates" in call else ()
    assert cli(*call.split(), *labels, "-o", "out.parquet").code == 0
    assert cli(*call.split(), *labels, "-o", url, "--table", "out").code == 0
    expected = pl.read_parquet("out.parquet").rows()
    assert expected
    assert sql(url, "SELECT * FROM out") == expected


def test_every_command_with_a_log_or_a_catalogue_takes_a_query():
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for one in command.params for flag in (*one.opts, one.metavar)}
        if flags & {"LOG", "[LOG]"}:
            assert "--query" in flags, name
        if "--catalog" in flags:
            assert "--catalog-query" in flags, name


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, "--query 'SELECT"),
        ("orders", "--query 'SELECT"),
        ("SELECT * FROM nowhere", "nowhere"),
        (f"{ORDERS} WHERE customer = 9", "is empty"),
        ("DELETE FROM orders", "Cannot read"),
        (f"{ORDERS}; DELETE FROM orders", "Cannot read"),
    ],
)
def test_a_bad_query_changes_nothing(url, query, message):
    with pytest.raises(ms.InputError, match=message):
        ms.read(url, query=query)
    assert len(sql(url, ORDERS)) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("inspect sqlite:///none.db --query VALUES(1)", "Cannot read sqlite:///none.db"),
        ("inspect sqlite://none.db --query VALUES(1)", "names no file"),
        ("inspect log.csv --query x", "needs a database's URL"),
        ("inspect log.csv --catalog c.csv --catalog-query x", "needs a database's URL"),
        ("inspect sqlite:///a --catalog sqlite:///b --query x", "its --catalog-query"),
        ("recommend m --all -o sqlite:///a.db", "--table NAME"),
        ("recommend m --all -o a.csv --table t", "-o URL"),
        ("inspect mysql://me:s3cr@127.0.0.1/shop --query x", "starts with postgresql://"),
        ("fit log.csv -o postgresql://me:s3cr@127.0.0.1/shop", "Cannot write"),
        ("recommend postgresql://me:s3cr@127.0.0.1/shop --all", "Cannot open"),
        ("recommend m postgresql://me:s3cr@127.0.0.1/shop", "extra argument"),
        ("inspect --catalog=mysql://me:s3cr@127.0.0.1/shop --query x", "mysql://me@127"),
        ("recommend m -k postgresql://127.0.0.1/shop?password=s3cr", "-k"),
    ],
)
def test_a_mistake_is_named_without_the_password(cli, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*call.split())
    assert outcome.code == 2
    assert message in outcome.err
    assert "s3cr" not in outcome.err
    assert not list(tmp_path.iterdir())


def test_an_input_is_not_overwritten(cli, sqlite, tmp_path):
    source = sqlite, "--query", ORDERS
    assert "overwrite an input" in cli("fit", *source, "-o", tmp_path / "my shop.db").err
    write_table(OLD, sqlite, "lists")
    source, output = (sqlite, "--query", "SELECT * FROM lists"), ("-o", sqlite, "--table", "lists")
    assert "overwrite an input" in cli("recommend", "m", "--histories", *source, *output).err


def test_a_missing_driver_names_the_extra(sqlite, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(ms.InputError, match=r"matchstage\[databases\]"):
        ms.read(sqlite, query=ORDERS)


def test_pyarrow_is_not_needed(url):
    script = (
        "import sys; sys.modules['pyarrow'] = None; import polars as pl;"
        "from matchstage.data.list_tables import write_table;"
        "from matchstage.data.databases.queries import Database, query_rows;"
        f"write_table(query_rows(Database(sys.argv[1], {ORDERS!r})), sys.argv[1], 'copy')"
    )
    subprocess.run([sys.executable, "-c", script, url], check=True)
    assert len(sql(url, "SELECT * FROM copy")) == 3


def test_sqlite_columns_may_mix_types(sqlite, monkeypatch):
    monkeypatch.setattr(queries, "SQLITE_BATCH_ROWS", 3)
    rows = "(null, 9007199254740993, 1700000000.25), (null, 1.5, ''), (null, 2, 1), ('u', 'x', 2)"
    sql(sqlite, "CREATE TABLE mixed (a, b, c)", f"INSERT INTO mixed VALUES {rows}")
    assert queries.query_rows(Database(sqlite, "SELECT * FROM mixed")).rows() == [
        ("", "9007199254740993", "1700000000.25"), ("", "1.5", ""), ("", "2", "1"), ("u", "x", "2"),
    ]  # fmt: skip


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_sqlite_values_are_exact_in_any_order(sqlite, monkeypatch, batch):
    monkeypatch.setattr(queries, "SQLITE_BATCH_ROWS", batch)
    for cells in permutations([None, 2**53 + 1, 1700000000.25, 7, "x"], 3):
        rows = ", ".join("(null)" if cell is None else f"({cell!r})" for cell in cells)
        found = queries.query_rows(Database(sqlite, f"VALUES {rows}")).to_series()
        for cell, read in zip(cells, found, strict=True):
            assert (type(cell)(read) == cell) if cell else not read, cells


@pytest.mark.slow
def test_a_join_that_repeats_a_column_is_explained(postgresql):
    with pytest.raises(ms.InputError, match="two columns called product"):
        ms.read(postgresql, query=f"{ORDERS} o JOIN products p ON o.product = p.product")


@pytest.mark.slow
@pytest.mark.parametrize("type_", ["date", "timestamp", "timestamptz"])
def test_infinite_dates_keep_their_order(postgresql, type_):
    query = f"SELECT unnest('{{infinity,-infinity,2024-03-05,null}}'::{type_}[]) AS valid_until"
    years = queries.query_rows(Database(postgresql, query))["valid_until"].dt.year()
    assert years.to_list() == [9999, 1, 2024, None]


@pytest.mark.slow
def test_postgresql_types_are_exact(postgresql):
    uuid, large = "123e4567-e89b-12d3-a456-426614174000", "12345678901234567891"
    log = ms.read(
        postgresql,
        query=f"SELECT '{uuid}'::uuid AS user_id, {large}::numeric AS item, 2.5 AS quantity,"
        " '2024-03-01 12:00+02'::timestamptz AS time",
    )
    assert log.table().rows() == [(uuid, large, dt.datetime(2024, 3, 1, 10))]
    sql(postgresql, "CREATE TYPE size AS ENUM ('S', 'M')")
    query = (
        "SELECT 1 AS item, 'M'::size, 3.5::money AS price, ARRAY['a b', 'c'] AS tags, true AS sale,"
        """ ARRAY[0.5, 1]::real[] AS picture, '["x"]'::jsonb AS typname, ARRAY[0.5] AS v,"""
        " 'ab'::char(4) AS code, '2024-03-01'::date AS added"
    )
    columns = read_catalog(Database(postgresql, query), Choices()).columns
    assert [describe_column(column)[1::2] for column in columns] == [
        ("category", "1 distinct: M"),
        ("number", "3.5 to 3.5"),
        ("list", "2 distinct: c; a b"),
        ("yes/no", "1 distinct: yes"),
        ("embedding", "2 numbers each"),
        ("list", "1 distinct: x"),
        ("embedding", "1 numbers each"),
        ("category", "1 distinct: ab"),
        ("date", "2024-03-01 00:00:00 to 2024-03-01 00:00:00"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["postgres://{}:{}@{}/postgres", "postgresql+psycopg://{0}@{2}/postgres?password={1}"]
)
def test_a_password_works_unescaped_and_is_never_shown(postgresql, form):
    place = postgresql.rpartition("@")[2].split("/")[0]
    right, wrong = (form.format(USER, one, place) for one in (PASSWORD, f"{PASSWORD}!"))
    shown = [ms.read(right, query=ORDERS).source, repr(Database(right))]
    failing = [
        (wrong, ORDERS),
        (right, f"SELECT '{PASSWORD}'::int"),
        (right.replace(place, "127.0.0.1:port"), ORDERS),
        (f"{right}{'&' if 'password=' in right else '?'}unknown=1", ORDERS),
    ]
    for url, query in failing:
        with pytest.raises(ms.InputError) as caught:
            ms.read(url, query=query)
        shown += traceback.format_exception(caught.value)
    assert "authentication failed" in "".join(shown)
    assert [text for text in shown if "s3cr" in text or "Zq" in text] == []


@pytest.mark.slow
def test_pg_variables_work(postgresql, monkeypatch):
    port = str(urlsplit(postgresql).port)
    values = {"HOST": "127.0.0.1", "PORT": port, "USER": USER, "PASSWORD": PASSWORD}
    for name, value in (values | {"DATABASE": "postgres"}).items():
        monkeypatch.setenv(f"PG{name}", value)
    assert len(ms.read("postgresql://", query=ORDERS)) == 3
    write_table(NEW, "postgresql://", "lists")
    assert listed(postgresql) == ["new"] * 3


@pytest.mark.parametrize(
    "name", ['x"; DROP TABLE orders; --', "My lists", "a.b", "order", "it's $1 ?"]
)
def test_a_name_is_quoted(url, name):
    for rows in (OLD, NEW):
        write_table(rows, url, name)
    assert listed(url, '"' + name.replace('"', '""') + '"') == ["new"] * 3
    assert len(sql(url, ORDERS)) == 3


@pytest.mark.parametrize("name", ["", "x" * 64, "a\0b"])
def test_an_impossible_name_is_refused(sqlite, name):
    with pytest.raises(ms.InputError, match="--table needs a name"):
        write_table(NEW, sqlite, name)


def test_a_table_of_lists_keeps_its_types_indexes_and_views(url):
    sql(
        url,
        "CREATE TABLE lists (\"user\" bigint, rank int, item varchar(3), made text DEFAULT 'd')",
        'CREATE UNIQUE INDEX by_user ON lists ("user", rank)',
        "CREATE VIEW best AS SELECT * FROM lists WHERE rank = 1",
    )
    write_table(OLD, url, "lists")
    write_table([NEW.with_columns(score=0.5)[at] for at in range(3)], url, "lists")
    assert sql(url, 'SELECT "user", item, made FROM best')[2:] == [(3, "new", "d")]
    assert sql(url, "SELECT sum(score) FROM lists") == [(1.5,)]
    with pytest.raises(ms.InputError, match=r"(?i)unique"):
        write_table([OLD, OLD], url, "lists")
    assert listed(url) == ["new"] * 3


def test_a_table_of_something_else_is_kept(cli, url):
    with pytest.raises(ms.InputError, match="holds no lists"):
        write_table(NEW, url, "products")
    assert "holds no lists" in cli("similar", "m", "--all", "-o", url, "--table", "products").err
    assert len(sql(url, "SELECT name FROM products")) == 2


@pytest.mark.parametrize(
    ("columns", "user", "item"),
    [
        ("user_id text, product_id text, rank int, made date", "user_id", "product_id"),
        ("customer_id text, item text, rank int", "customer_id", "item"),
        ('"User" text, "Item" text, "Rank" int', '"User"', '"Item"'),
        ("customer text, sku text, score real", "customer", "sku"),
    ],
)
def test_a_table_of_lists_keeps_its_own_names(url, columns, user, item):
    sql(url, f"CREATE TABLE lists ({columns})")
    for rows in (OLD, NEW):
        write_table(rows, url, "lists")
        assert sql(url, f"SELECT {user}, {item} FROM lists") == rows.select("user", "item").rows()


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT customer, product, 1 AS rank FROM orders",
        "SELECT customer, product, 5 AS score FROM orders",
        "SELECT product, 1 AS rank FROM products",
        "SELECT * FROM orders LIMIT 0",
    ],
    ids=["clicks", "ratings", "best sellers", "no orders yet"],
)
def test_a_table_that_only_resembles_lists_is_kept(url, rows):
    before = sql(url, f"CREATE TABLE other AS {rows}", "SELECT * FROM other")
    with pytest.raises(ms.InputError, match="holds no lists"):
        write_table(NEW, url, "other")
    assert sql(url, "SELECT * FROM other") == before


@pytest.mark.parametrize("start", ["postgresql://", "postgres:/", "postgresql+psycopg://"])
def test_a_url_in_the_wrong_place_shows_no_password(cli, start):
    url = f"{start}me:hush/hush@hush{'hush' * 20}@127.0.0.1/shop?password=hush"
    model = ms.Popular().fit(NEW)
    for call in (ms.load, ms.read, model.save, lambda one: model.recommend([], only=one)):
        with pytest.raises(ms.InputError) as caught:
            call(url)
        assert "hush" not in str(caught.value)
    assert "hush" not in cli("inspect", url).err


def test_no_rows_leave_an_empty_table(url):
    write_table(OLD, url, "lists")
    write_table(NEW.clear(), url, "lists")
    assert listed(url) == []


@pytest.mark.slow
def test_a_schema_grants_and_lengths_hold(postgresql):
    sql(
        postgresql,
        "CREATE SCHEMA recs",
        "CREATE ROLE site",
        "CREATE TABLE recs.lists (rank int, item varchar(3))",
        "GRANT SELECT ON recs.lists TO site",
    )
    write_table(NEW, postgresql, "recs.lists")
    with pytest.raises(ms.InputError, match="too long"):
        write_table(OLD.with_columns(item=pl.lit("longer")), postgresql, "recs.lists")
    assert listed(postgresql, "recs.lists") == ["new"] * 3
    assert sql(postgresql, "SELECT has_table_privilege('site', 'recs.lists', 'SELECT')")[0][0]


def between_statements(monkeypatch, action):
    """Calls `action` after each statement that moves rows, while the transaction is open."""
    replacing = list_tables._replacing

    def interrupted(*arguments, **keywords):
        for statement in replacing(*arguments, **keywords):
            yield statement
            action()

    monkeypatch.setattr(list_tables, "_replacing", interrupted)


def test_a_reader_sees_the_old_rows_until_the_end(url, monkeypatch):
    write_table(OLD, url, "lists")
    seen = []
    # Python's own SQLite would not respect the locks of the driver's copy in this process.
    read = Database(url, "SELECT item FROM lists")
    between_statements(monkeypatch, lambda: seen.append(queries.query_rows(read).height))
    write_table(NEW, url, "lists")
    assert (seen, listed(url)) == ([2, 2], ["new"] * 3)


def test_two_writers_leave_one_set_of_rows(url):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write_table(NEW, url, "lists"), range(8)))
    assert listed(url) == ["new"] * 3


def test_a_job_that_fails_leaves_the_old_rows(url):
    def batches():
        yield NEW
        raise KeyboardInterrupt

    write_table(OLD, url, "lists")
    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), url, "lists")
    assert listed(url) == ["old"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["sending", "replacing"])
def test_a_lost_connection_leaves_the_old_rows(postgresql, monkeypatch, moment):
    def cut():
        others = "FROM pg_stat_activity WHERE application_name = 'job'"
        sql(postgresql, f"SELECT pg_terminate_backend(pid, 5000) {others}")

    def batches():
        yield NEW
        if moment == "sending":
            cut()
        yield NEW

    write_table(OLD, postgresql, "lists")
    between_statements(monkeypatch, cut)
    with pytest.raises(ms.InputError, match="Cannot write the table lists"):
        write_table(batches(), f"{postgresql}?application_name=job", "lists")
    assert listed(postgresql) == ["old"] * 2


@pytest.mark.slow
def test_a_query_that_is_cut_off_gives_no_log(postgresql):
    query = (
        "SELECT n AS customer, repeat('x', 100) AS item FROM generate_series(1, 300000) AS n "
        "WHERE CASE WHEN n = 250000 THEN pg_terminate_backend(pg_backend_pid()) ELSE true END"
    )
    with pytest.raises(ms.InputError, match="Cannot read"):
        ms.read(postgresql, query=query)
