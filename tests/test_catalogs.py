"""How a catalogue's columns are typed, which rows win, and what must stay out of a model."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import matchstage as ms
from matchstage.data.attributes import ItemTable, Labels
from matchstage.data.choices import Choices
from matchstage.data.reading.catalogs import examine_catalog, read_catalog
from matchstage.data.reading.files import CatalogFile
from matchstage.data.vocabulary import Vocabulary

MARCH, APRIL = dt.datetime(2024, 3, 25), dt.datetime(2024, 4, 1)
SHOE_SIZES = [["6", "7", "7.5", "8"], ["6", "6.5", "7", "8", "9"], ["9"]]


def values(table, name, ids):
    """Returns the type of a column, and its plain values for these items."""
    [column] = (column for column in table.columns if column.name == name)
    rows = table.ids.rows(list(ids))
    if isinstance(column, Labels):
        found = [column.labels.take(column.of_items[row]) for row in rows]
        return column.type, found if column.type == "list" else ["".join(x) or None for x in found]
    found = [
        x.tolist() if given else None for x, given in zip(column.values, column.given, strict=True)
    ]
    if column.type == "date":
        found = [x and dt.datetime(1970, 1, 1) + dt.timedelta(microseconds=x) for x in found]
    return column.type, [found[row] for row in rows]


def table_of(cells, name="x"):
    return {"item": list("abcdefgh"[: len(cells)]), name: cells}


def read_column(cells, name="x", known=None):
    found = examine_catalog(table_of(cells, name), Choices(), known)
    return *values(found.table, name, table_of(cells)["item"]), " ".join(found.warnings)


@pytest.mark.parametrize(
    ("name", "cells", "type_", "expected"),
    [
        ("x", ["1.5", " 2 ", "N/A", "", "-"], "number", [1.5, 2, None, None, None]),
        ("x", ["12,50 €", "1.299,00 €", "5,- €"], "number", [12.5, 1299, 5]),
        ("x", ["$1,299.00", "-$4.50", "$3"], "number", [1299, -4.5, 3]),
        ("x", ["1,299.50", "2,000,000.00"], "number", [1299.5, 2e6]),
        ("x", ["0,125", "1,250"], "number", [0.125, 1.25]),
        ("x", ["1 299", "12.5", "3,5"], "number", [1299, 12.5, 3.5]),
        ("x", pl.Series([19.99, None], dtype=pl.Float32), "number", [19.99, None]),
        ("x", pl.Series(["1.10"]).cast(pl.Decimal(5, 2)), "number", [1.1]),
        ("x", [0, 1, 1, 2], "number", [0, 1, 1, 2]),
        ("discount", [0, 0], "number", [0, 0]),
        ("year", [1995, 2001], "number", [1995, 2001]),
        ("x", ["007", "12"], "category", ["007", "12"]),
        ("x", [2**53 + 1, 2**53], "category", [str(2**53 + 1), str(2**53)]),
        ("aisle_id", [5.0, 61.0, None], "category", ["5", "61", None]),
        ("PRODUCT_SUBCLASS", [100205, 110411], "category", ["100205", "110411"]),
        ("category_l2", [3, 14], "category", ["3", "14"]),
        ("Level1", [3, 14], "category", ["3", "14"]),
        ("stock_level", [3, 14], "number", [3, 14]),
        ("department_id", [0, 1], "category", ["0", "1"]),
        ("own_brand", [0, 1], "yes/no", ["no", "yes"]),
        ("x", ["EU", "NA", "NULL"], "category", ["EU", "NA", None]),
        ("x", ["Bath, Body", "Hair", "Hair"], "category", ["Bath, Body", "Hair", "Hair"]),
        ("x", ["[new] Mug", "Pen", "Pen"], "category", ["[new] Mug", "Pen", "Pen"]),
        ("x", ["10-12-14", "1.2.3"], "category", ["10-12-14", "1.2.3"]),
        ("x", [None, None], "category", [None, None]),
        ("x", ["a big red mug", "a pen for you"], "text", ["a big red mug", "a pen for you"]),
        ("title", ["1984", "Up | Down"], "text", ["1984", "Up | Down"]),
        ("x", [True, False, None], "yes/no", ["yes", "no", None]),
        ("x", ["Y", "n", "TRUE", "NA"], "yes/no", ["yes", "no", "yes", None]),
        ("x", [1.0, 0.0, None], "yes/no", ["yes", "no", None]),
        ("x", ["yes", "no", "soon"], "category", ["yes", "no", "soon"]),
        ("x", ["2024-03-25", "2024-04-01T00:00:00Z", "null"], "date", [MARCH, APRIL, None]),
        ("x", ["25.03.2024", "01.04.2024"], "date", [MARCH, APRIL]),
        ("x", ["March 25, 2024", "01-Apr-2024"], "date", [MARCH, APRIL]),
        ("x", [MARCH.date(), None], "date", [MARCH, None]),
        ("release_date", [20240325, 20240401], "date", [MARCH, APRIL]),
        ("x", ["Drama|War", "War", ""], "list", [["Drama", "War"], ["War"], []]),
        ("tags", ["red, big", "red,red"], "list", [["red", "big"], ["red"]]),
        ("x", ["a;b", "b;a", "a", "b"], "list", [["a", "b"], ["b", "a"], ["a"], ["b"]]),
        ("x", ['["a, b", "caf\\u00e9"]', "[]"], "list", [["a, b", "café"], []]),
        ("x", ["['a', \"it's\"]", "['b' 'c']"], "list", [["a", "it's"], ["b", "c"]]),
        ("x", ['{a,"b c"}', "{}"], "list", [["a", "b c"], []]),
        ("x", ["[1, 20]", "[3]"], "list", [["1", "20"], ["3"]]),
        ("x", [["a", None, "b"], None, []], "list", [["a", "b"], [], []]),
        ("x", [[1, 2], [3]], "list", [["1", "2"], ["3"]]),
        ("sizes", [[7.5, 8.0], [9.0]], "list", [["7.5", "8"], ["9"]]),
        ("size", ["6, 7, 7.5, 8", "6, 6.5, 7, 8, 9", "9"], "list", SHOE_SIZES),
        ("shoe", [[6.0, 7, 7.5, 8], [6.0, 6.5, 7, 8, 9], [9.0]], "list", SHOE_SIZES),
        ("x", [[0.5, 1.0], None, []], "embedding", [[0.5, 1], None, None]),
        ("x", np.eye(2, dtype=np.float32), "embedding", [[1, 0], [0, 1]]),
        ("x", ["[0.5, -25e-2]", "[ 1.  2. ]", ""], "embedding", [[0.5, -0.25], [1, 2], None]),
        ("x", ["[0.5,125.0]", "[1,250]"], "embedding", [[0.5, 125], [1, 250]]),
        ("x", ["0.5 1 2 3"], "embedding", [[0.5, 1, 2, 3]]),
    ],
)
def test_a_column_gets_its_type(name, cells, type_, expected):
    assert read_column(cells, name) == (type_, expected, "")


@pytest.mark.parametrize(
    ("cells", "type_", "expected", "said"),
    [
        (["1.5", "2", "call us"], "number", [1.5, 2, None], "'call us'"),
        (["2024-03-25", "2024-04-01", "soon"], "date", [MARCH, APRIL, None], "'soon'"),
        (["36", "38", "40", "L", "L"], "category", ["36", "38", "40", "L", "L"], "'L'"),
        (["$5", "€6"], "category", ["$5", "€6"], "mixes $ and €"),
        (["1,299", "15"], "number", [1299, 15], "read as 1299"),
        (["03/01/2024"], "category", ["03/01/2024"], "ambiguous"),
    ],
)
def test_a_doubtful_column_is_reported(cells, type_, expected, said):
    *found, warning = read_column(cells)
    assert found == [type_, expected]
    assert said in warning


def test_the_log_settles_which_comes_first_in_a_date():
    table = read_catalog(table_of(["01/04/2024"]), Choices(time_format="day-first"))
    assert values(table, "x", "a") == ("date", [APRIL])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0.5, 1.0], [0.5]], "different lengths"),
        (["[0.5, 1.0]", "[0.5]"], "different lengths"),
        ([[0.125, 1.0], [0.5], [0.5, 1.0, 2.0]], "different lengths"),
        ([[0.5, float("inf")]], "finite"),
    ],
)
def test_a_broken_embedding_is_refused(cells, message):
    with pytest.raises(ms.InputError, match=f"column x of the table.*{message}"):
        read_column(cells)


def test_every_format_gives_the_same_columns(tmp_path):
    records = [
        {"id": "a", "stock": 5, "tags": ["x", "y"], "picture": [1, 0.5], "new": True},
        {"id": "b", "stock": None, "tags": None, "picture": [0.25, 2.0], "new": False},
    ]
    (tmp_path / "c.json").write_text(json.dumps(records))
    (frame := pd.DataFrame(records)).to_csv(tmp_path / "c.csv")
    frame.to_parquet(tmp_path / "c.parquet")
    for source in (frame, pd.read_parquet(tmp_path / "c.parquet"), *tmp_path.iterdir()):
        table = read_catalog(source, Choices())
        assert table.names is None
        assert [values(table, column.name, "ab") for column in table.columns] == [
            ("number", [5, None]),
            ("list", [["x", "y"], []]),
            ("embedding", [[1, 0.5], [0.25, 2]]),
            ("yes/no", ["yes", "no"]),
        ]


def test_a_record_gives_a_column_for_each_field():
    table = read_catalog(table_of([{"width": 3, "unit": "cm"}], "size"), Choices())
    assert values(table, "size.width", "a") == ("number", [3])


@pytest.mark.parametrize(
    ("before", "today", "expected"),
    [
        (["A1", "B2"], [12], ["12"]),
        (["A1", "B2"], ["a|b"], ["a|b"]),
        (["A1", "B2"], [["a"]], ["a"]),
        ([2.5, 3], [1], [1]),
        ([2.5, 3], [None], [None]),
        ([True, False], ["N/A"], [None]),
        (["a|b", "c"], ["c"], [["c"]]),
        (["a|b", "c"], ["c, d"], [["c", "d"]]),
        (["a, b|c", "c"], ["a, b"], [["a, b"]]),
        (["6, 7, 7.5, 8", "6, 6.5, 7, 8, 9", "9"], ["7.5, 9"], [["7.5", "9"]]),
        (["a|b", "c"], [7], [["7"]]),
        (["a|b", "c"], [None], [[]]),
        ([MARCH, MARCH], [20240401], [APRIL]),
        ([MARCH, MARCH], [None], [None]),
        ([[0.5, 1.0]] * 2, ["[1, 2]"], [[1, 2]]),
        ([[0.5, 1.0]] * 2, [None], [None]),
    ],
)
def test_a_later_file_keeps_the_type(before, today, expected):
    known = read_catalog(table_of(before, "Unit x"), Choices())
    updated = known.updated_by(read_catalog(table_of(today, "UNIT_X"), Choices(), known))
    type_, [old] = values(known, "Unit x", "b")
    assert len(updated.columns) == 1
    assert values(updated, "Unit x", "ab") == (type_, [*expected, old])


def test_a_column_that_was_empty_gets_its_type_later():
    known = read_catalog(table_of([None, None]), Choices())
    updated = known.updated_by(read_catalog(table_of([2.5]), Choices(), known))
    assert values(updated, "x", "ab") == ("number", [2.5, None])


@pytest.mark.parametrize(
    ("before", "today", "message"),
    [
        ([2.5], ["cheap"], "type number.*'cheap'"),
        ([True], [7], "type yes/no"),
        ([MARCH], ["03/01/2024"], "ambiguous"),
        (["red"], [["a", "b"]], "lists here"),
        ([[0.5, 1.0]], [[0.5, 1.0, 2.0]], "have 3 numbers, and the model's have 2"),
        ([[0.5, 1.0]], ["red mug"], "finite numbers"),
    ],
)
def test_a_later_file_that_cannot_fit_is_refused(before, today, message):
    with pytest.raises(ms.InputError, match=message):
        read_column(today, known=read_catalog(table_of(before), Choices()))


def test_names_come_from_the_same_column_later():
    first = {"item": ["a"], "Bezeichnung": ["Tasse"], "description": ["long"]}
    known = read_catalog(CatalogFile(first, "Bezeichnung"), Choices())
    for today, name in (({"bezeichnung": ["Becher"]}, "Becher"), ({"description": ["x"]}, "Tasse")):
        fresh = read_catalog({"item": ["a"]} | today, Choices(), known)
        assert known.updated_by(fresh).names.tolist() == [name]


def test_new_ids_are_taken_and_respelled_ones_are_not():
    known = read_catalog({"item": ["007", "A-1", "c"], "price": [1.5, 2, 3]}, Choices())
    found = examine_catalog({"item": ["z"], "price": [4]}, Choices(), known)
    assert "1 of them is new. It lacks 3 of the model's 3 items, which keep" in found.heading
    with pytest.raises(ms.InputError, match="leading zeros"):
        read_catalog({"item": ["7", "a1", "c"], "price": [1, 2, 3]}, Choices(), known)
    with pytest.raises(ms.InputError, match="none of the log's items"):
        read_catalog({"item": ["z"], "price": [4]}, Choices(), ItemTable(known.ids))


@pytest.mark.parametrize(
    "header", ["id,artist,stock", "sku,stock,video", "product_id,id,stock", "product,stock,x"]
)
def test_an_attribute_is_not_taken_for_the_item(write, header):
    known = ItemTable(Vocabulary.number(["a"])[0])
    assert read_catalog(write(f"{header}\na,b,c\n"), Choices(), known).ids.tolist() == ["a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("item,price\n", "is empty"),
        ("item,price\n,1\n", "needs the items' ids"),
        ("a,Mug,red\nb,Pen,blue\n", "no item column.*--catalog-columns"),
        ("user,item\n1,a\n2,a\n", "no column that describes"),
    ],
)
def test_a_wrong_file_is_refused(write, text, message):
    with pytest.raises(ms.InputError, match=message):
        read_catalog(write(text), Choices())


@pytest.fixture(scope="module")
def invoices():
    """Most customers live in one country, and the price of i0 rises near the end."""
    rng = np.random.default_rng(0)
    users = np.repeat(rng.integers(100, size=400), 3)
    items, rows = rng.integers(20, size=len(users)), np.arange(len(users))
    return pl.DataFrame(
        {
            "Kunde": [f"secret{user}" for user in users],
            "Beleg": [f"secret{row // 3}" for row in rows],
            "item": [f"i{item}" for item in items],
            "date": np.datetime64("2024-01-01", "us") + rows // 3 * np.timedelta64(1, "h"),
            "quantity": items + 1,
            "name": [f"Ms secret{user}" for user in users],
            "contact": [f"secret{user}@example.com" for user in users],
            "country": np.where(users < 90, "secret UK", "secret FR"),
            "remark": [None if row else "secret" for row in rows],
            "description": [f"Thing {item}" for item in items],
            "price": items + 2.5 + ((items == 0) & (rows > 900)) - (rng.random(len(rows)) < 0.1),
        }
    )


def test_a_log_gives_only_what_describes_its_items(cli, invoices, tmp_path):
    invoices.sample(fraction=1, shuffle=True, seed=0).write_csv(path := tmp_path / "log.csv")
    options = "--user-col", "Kunde", "--model", "popular", "--no-histories", "--catalog", path
    outcome = cli("fit", path, *options, "-o", tmp_path / "m")
    assert "Columns: description (text), price (number). Left out: Kunde, Beleg" in outcome.err
    assert b"secret" not in (tmp_path / "m").read_bytes()
    catalog = ms.load(tmp_path / "m").catalog
    assert values(catalog, "price", ["i0", "i7"]) == ("number", [3.5, 9.5])
    assert catalog.names_of(catalog.rows(["i7"])) == ["Thing 7"]


@pytest.mark.parametrize("is_log", [True, False])
def test_an_item_that_only_a_log_describes_goes_with_its_user(is_log, tmp_path):
    log = pl.DataFrame({"user": [*"uuvv"], "item": [*"abac"], "product_name": [*"ABAC"]})
    catalog = log if is_log else log.drop("user").unique()
    ms.Popular().fit(log, catalog=catalog).save(tmp_path / "m")
    model = ms.update(ms.load(tmp_path / "m"), forget=["v"])
    assert sorted(model.items.tolist()) == [*("ab" if is_log else "abc")]
    assert ("C" in model.catalog.columns[0].labels.tolist()) != is_log


def test_a_log_too_small_to_tell_gives_only_names(invoices):
    few = invoices.unique("item").head(5)
    table = read_catalog(few, ms.read(few, user="Kunde").choices)
    assert [column.name for column in table.columns] == ["description"]


def test_a_log_with_unknown_column_names_gives_no_users(invoices):
    table = read_catalog(invoices, Choices())
    assert [column.name for column in table.columns] == ["quantity", "description", "price"]


def test_a_catalogue_keeps_columns_that_are_named_like_a_logs(invoices):
    products = table_of([4, 5], "quantity") | {"date": [MARCH] * 2, "Kunde": ["u", "v"]}
    choices = Choices(user="user", item="item", time="date", value="quantity")
    table = read_catalog(products | {"order": [1, 2], "owner_email": ["x", "y"]}, choices)
    assert [column.name for column in table.columns] == ["quantity", "date", "Kunde", "order"]


def test_inspect_shows_each_column(cli, write):
    catalog = write("item;price;added\na;1,50;2024-03-25\nb;9;\nc;ask;\n", "items.csv")
    alone = cli("inspect", "--catalog", catalog).out
    assert "price number 2 1.5 to 9 added date 1 2024-03-25" in " ".join(alone.split())
    assert "'ask'" in alone
    both = cli("inspect", write("user,item\nu,a\nu,z\n"), "--catalog", catalog).out
    assert "It lacks 1 of the log's 2 items" in both
    assert cli("inspect").code == 2


@pytest.mark.parametrize(
    ("prices", "weights", "expected", "warns"),
    [
        (["12,50", "2"], ["1.250", "12"], [1250, 12], True),
        (["12,50", "2"], ["1.250", "1.5"], [1.25, 1.5], False),
        (["12,50", "2"], [1.125, 12.0], [1.125, 12], False),
        (["12.50", "2"], ["1.250", "12"], [1.25, 12], False),
    ],
)
def test_other_columns_settle_a_point_that_may_group_thousands(prices, weights, expected, warns):
    found = examine_catalog(table_of(prices, "price") | {"weight": weights}, Choices(), None)
    assert values(found.table, "weight", "ab") == ("number", expected)
    assert bool(found.warnings) == warns


@pytest.mark.parametrize(
    ("name", "known", "is_item"), [("", "a", False), ("Cereal", "a", True), ("", "Total", True)]
)
def test_a_row_of_totals_is_no_item(name, known, is_item):
    rows = {"item": ["a", "b", "Total"], "name": ["Mug", "Pen", name], "price": [1, 2, 3]}
    found = examine_catalog(rows, Choices(), ItemTable(Vocabulary.number([known])[0]))
    assert ("Total" in found.table.ids.tolist()) == is_item
    assert bool(found.warnings) != is_item


def test_fit_stores_a_rule(cli, write, tmp_path):
    log = write("user,item\n1,a\n1,b\n2,b\n2,c\n", "log.csv")
    catalog = write("item,price\na,5\nb,50\nc,7\n", "catalog.csv")
    fit = "fit", log, "--catalog", catalog, "--model", "popular", "-o", tmp_path / "m"
    assert "price" in cli(*fit, "--where", "cost<20").err
    assert cli(*fit, "--where", "price<20").code == 0
    assert sorted(cli("recommend", tmp_path / "m", "--items", "x").table["item"]) == ["a", "c"]
