"""Files in the shapes that real tools and public data sets have are read as they come."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

import matchstage as ms
from matchstage.cluster.shards import dealt
from matchstage.data.choices import Choices
from matchstage.data.reading.files import CatalogFile
from matchstage.recommender.catalog import Catalog
from tests.events import events_of, kinds_of
from tests.logs import histories_of, log_of
from tests.test_reading_kinds import visits
from tests.test_shards import InTurn


def days_of(log):
    return sorted(datetime.fromtimestamp(t / 1e6, UTC).day for t in log.histories.times.tolist())


@pytest.mark.parametrize(
    ("user", "session"),
    [
        ("user_id", "session_id"), ("user_id", "user_pseudo_id"), ("userId", "anonymousId"),
        ("customer", "visitorid"), ("user_id", "user_session"), ("user_id", "client_id"),
    ],
)  # fmt: skip
def test_a_session_stands_in_for_a_missing_user(write, user, session):
    path = write(f"{session},{user},item\n9,7.0,a\n7,,b\n7,(not set),c\n8,NULL,a\n,,d\n")
    log = ms.read(path)
    assert histories_of(log) == {"7": ["a"], "session:7": ["b", "c"], "session:8": ["a"]}
    assert log.left_out == {"no user": 1}
    later = ms.read(write(f"{session},item\n7,z\n", "later.csv"), like=log.choices)
    assert histories_of(later) == {"session:7": ["z"]}
    assert ms.read(path, session="none", force=True).left_out == {"no user": 3}


def test_a_visitor_outlasts_a_session(write):
    log = ms.read(write("user_id,session_id,visitor_id,item\n,1,v,a\n,2,v,b\n"))
    assert histories_of(log) == {"session:v": ["a", "b"]}


def test_a_visitor_outlasts_an_order(write):
    log = ms.read(write("user_pseudo_id,transaction_id,item_id\nv,,a\nv,1,b\n"))
    assert histories_of(log) == {"v": ["a", "b"]}


def test_sessions_alone_are_users(write):
    assert ms.read(write("session_id,item\n1,a\n")).users.tolist() == ["1"]
    assert ms.read(write("Besuch,item\n1,a\n"), session="Besuch").users.tolist() == ["1"]


def test_a_visitor_never_joins_a_user(write):
    with pytest.raises(ms.InputError, match="--session-col none"):
        ms.read(write("user,session,item\nsession:1,2,a\n,1,b\n"))


def orders(guest):
    """Returns 30 orders of two lines. Every third is a guest's."""
    rows = [
        (n, str(n % 10 + 1) if n % 3 else guest, f"i{n % 7 + k}") for n in range(30) for k in (0, 1)
    ]
    return pl.DataFrame(rows, ["order_id", "customer_id", "sku"], orient="row")


@pytest.mark.parametrize("guest", ["0", "0.0", "-1", "Guest"])
def test_guests_orders_count_apart(guest):
    log = ms.read(orders(guest))
    expected = {*map(str, range(1, 11)), *(f"order:{n}" for n in range(0, 30, 3))}
    assert (set(log.users.tolist()), len(log)) == (expected, 60)
    assert ms.read(orders(guest).head(2), like=log.choices).users.tolist() == ["order:0"]
    assert len(ms.read(orders(guest), session="none").users) == 11


def test_an_ordinary_user_0_is_a_person():
    assert len(ms.read(table := visits().rename({"noise": "session"})).users) == 30
    assert "0" in ms.read(table.drop("session")).users.tolist()


FIRST_LINES = [
    ("1", "2024-01-01", "ann", "a"), ("1", "", "", "b"), ("2", "2024-01-02", "", "c"),
    ("2", "", "", "d"), ("3", "2024-01-03", "bob", "e"), ("3", "", "", "f"),
]  # fmt: skip


@pytest.mark.parametrize("number", ["on every line", "shuffled", "on the first line", "absent"])
def test_an_orders_first_line_speaks_for_its_own_lines_only(write, number):
    rows = [("Order ID", "Order Date", "Customer", "SKU"), *FIRST_LINES]
    if number == "shuffled":
        rows[1:] = rows[:0:-1]
    elif number == "on the first line":
        rows = [(row[0] if row[1] else "", *row[1:]) for row in rows]
    elif number == "absent":
        rows = [row[1:] for row in rows]
    log = ms.read(write("\n".join(map(",".join, rows))))
    assert [event[:2] for event in events_of(log)] == [
        *zip(["ann"] * 2 + ["bob"] * 2, "abef", strict=True)
    ]
    assert (days_of(log), log.left_out) == ([1, 1, 3, 3], {"no user": 2})


def test_a_shared_order_number_names_no_customer(write):
    log = ms.read(write("order_number,user,item\n1,ann,a\n1,bob,b\n1,,c\n"))
    assert log.left_out == {"no user": 1}


def first_line_orders():
    return orders("11").with_columns(
        pl.when(pl.int_range(pl.len()) % 2 == 0).then("customer_id"), qty=1
    )[1:]


@pytest.mark.parametrize(
    "make",
    [
        lambda: orders("0"),
        first_line_orders,
        lambda: orders("Guest").with_columns(pl.concat_list("order_id")),
        lambda: visits().select("item", user=pl.when(pl.col("user") < 9).then("user"), sid="noise"),
        lambda: visits().with_columns(seen_at=pl.int_range(pl.len()) + 1_700_000_000),
        lambda: visits().group_by("user").agg(events=pl.struct("item", "noise")),
    ],
)
def test_a_cluster_reads_as_one_machine_does(make, tmp_path):
    make().write_parquet(path := tmp_path / "log.parquet")
    (folder := tmp_path / "shards").mkdir()
    whole, shards = ms.read(path), dealt(InTurn(), path, Choices(), None, folder)
    logs = shards.map(lambda _, log: log)
    assert sorted(event for log in logs for event in events_of(log)) == events_of(whole)
    assert (sum(len(log.users) for log in logs), shards.choices) == (
        len(whole.users),
        whole.choices,
    )


@pytest.mark.parametrize("separator", ["\t", ",", "|", " ", "::"])
def test_columns_name_a_file_with_no_header(write, separator):
    rows = ["1 book x cart 1700000000", "2 pen y cart 1700000001", "2 book z buy 1700000002"]
    path = write("\n".join(rows).replace(" ", separator))
    with pytest.raises(ms.InputError, match="--columns"):
        ms.read(path)
    log = ms.read(path, columns="user,item,-,event,time")
    assert events_of(log) == [("1", "book", "cart"), ("2", "book", "buy"), ("2", "pen", "cart")]
    assert ms.read(path, like=log.choices).digest() == log.digest()
    assert histories_of(ms.read(write("item,user\na,u\n"), like=log.choices)) == {"u": ["a"]}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,Mug,4\n2,Pen,5\n", {"user": "1", "item": "Mug"}),
        ("ann,pen,view\nbob,book,cart\nann,book,buy\n", {}),
        ("1,2\n3,4\n", {"columns": "user,item,time"}),
        ("1,2\n3,4\n", {"columns": "user,user"}),
    ],
)
def test_a_row_is_never_taken_for_the_header(write, text, options):
    with pytest.raises(ms.InputError, match="--columns"):
        ms.read(write(text), **options)


def test_columns_on_the_command_line(write, cli):
    outcome = cli("inspect", write("1\ta\n2\ta\n"), "--columns", "user,item")
    assert "2 events of 2 users" in outcome.out


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("tea,rye bread\nfigs\ntea,figs,jam\nsoap\n", "items", {"1": ["rye bread", "tea"]}),
        ("5 6\n7\n5 7 8\n9\n", "items", {"1": ["5", "6"]}),
        ("u a b\nv a\nw a b c\nx d\n", "user,items", {"u": ["a", "b"]}),
    ],
)
def test_one_basket_a_line(write, text, columns, expected):
    with pytest.raises(ms.InputError, match=f"one basket .* --columns {columns}"):
        ms.read(write(text))
    log = ms.read(write(text), columns=columns)
    assert (len(log), len(log.users)) == (7, 4)
    assert expected.items() <= histories_of(log).items()


@pytest.mark.parametrize(
    "header",
    [
        "user_id:token,item_id:token,rating:float,timestamp:float",
        "User-ID,ISBN,Book-Rating,t_dat",
        "reviewerID,asin,overall,unixReviewTime",
        "review/userId,product/productId,review/score,review/time",
        "user,item,stars_given,posted",
        "Email,Variant SKU,user_rating,watchedAt",
        "customer_nbr,item_nbr,rating,date",
    ],
)
def test_ratings_and_times_under_other_names(write, header):
    log = ms.read(write(f"{header}\nu,a,5,1704067200\nu,b,1,1704153600\n"))
    assert (kinds_of(log), days_of(log)) == ({"a": "event", "b": "low_rating"}, [1, 2])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("product_rating", pl.col("item") % 5 + 1),
        ("content_rating", pl.lit("PG")),
        ("listed_at", pl.col("item") + 1_700_000_000),
        ("joined_at", pl.col("user") + 1_700_000_000),
        ("dwell_time", pl.col("noise")),
        ("paid_at", pl.when(pl.col("noise") < 9).then(pl.col("noise") + 1_700_000_000)),
    ],
)
def test_a_column_that_describes_no_event_is_not_used(name, values):
    log = ms.read(visits().with_columns(values.alias(name)))
    assert (log.choices.time, log.choices.value, len(log)) == (None, None, 600)


@pytest.mark.parametrize(
    "record",
    [
        {"session": 1, "events": [{"aid": 7, "type": "clicks"}, {"aid": 8, "type": "orders"}]},
        {
            "id": 5, "customer": {"id": 1},
            "cart": {"lines": [{"sku": 7, "kind": "clicks"}, {"sku": 8, "kind": "orders"}]},
        },
    ],
)  # fmt: skip
def test_events_nested_in_a_list(write, record):
    log = ms.read(write(json.dumps(record)))
    assert events_of(log) == [("1", "7", "clicks"), ("1", "8", "orders")]


def test_an_order_export_is_its_own_catalogue(write):
    path = write(
        "Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku\n"
        "#1,ann@example.com,2024-01-01 09:00:00 -0500,1,Mug,a\n#1,,,-1,Pen,b\n"
    )
    log = ms.read(path)
    assert events_of(log) == [("ann@example.com", "a", "event"), ("ann@example.com", "b", "return")]
    assert Catalog.of(log, path).names.take(log.items.rows(["a"])) == ["Mug"]


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("1::Up, Up (1990)::Drama|War\n", {}, "Up, Up (1990)"),
        ("1|Up, Up|1990||0\n2|Down|1991||1\n", {"columns": "item,name"}, "Up, Up"),
        ("item_id:token\tmovie_title:token_seq\n1\tUp\n", {}, "Up"),
        ("article_id,prod_name,section_name\n1,Top,Basics\n", {}, "Top"),
        ("item,name,Bezeichnung\n1,x,Tasse\n", {"name_column": "Bezeichnung"}, "Tasse"),
        ('"ISBN";"Book-Title"\n"1";"A \\"B\\"; \\"C\\""\n"2";"D\\"\n', {}, 'A "B"; "C"'),
        ('item,name\n1,"C:\\"\n', {}, "C:\\"),
    ],
)
def test_catalogues(write, text, options, name):
    log = log_of({"u": "1"})
    assert Catalog.of(log, CatalogFile(write(text), **options)).names.tolist()[0] == name


@pytest.mark.parametrize(
    ("text", "flag"), [("1|Up|1990\n", "--catalog-columns"), ("item\n1\n", "--name-col")]
)
def test_an_unreadable_catalogue_names_its_flag(write, text, flag):
    log = log_of({"u": "1"})
    with pytest.raises(ms.InputError, match=flag):
        Catalog.of(log, write(text))
