"""Workbooks, JSON and folders give the same log as one clean CSV file."""

import gzip
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

import matchstage as ms

ROWS = [
    (17850, "007", datetime(2026, 3, 1, 8, 26)),
    (17850, 22633, datetime(2026, 3, 2)),
    (None, "A", datetime(2026, 3, 3)),
    (5, 1234567890123, datetime(2026, 3, 4, 23, 59, 59)),
]
TABLE = pl.DataFrame(
    [(u, str(i), t) for u, i, t in ROWS], ["Customer", "Item", "Date"], orient="row"
)


def same(path):
    return ms.read(path).digest() == ms.read(TABLE).digest()


def test_a_workbook_with_titles_notes_and_two_sheets(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Exported in", 2026])
        book.add_worksheet("Blank")
        for name, rows in (("March", ROWS[:2]), ("More", ROWS[2:])):
            sheet = book.add_worksheet(name)
            for at, row in enumerate([["Sales"], [], TABLE.columns, *rows], 1):
                sheet.write_row(at, 1, row)
    assert same(tmp_path / "log.xlsx")
    with pytest.raises(ms.InputError, match="sheet March, row 5"):
        ms.read(tmp_path / "log.xlsx", time_format="%d %B")


@pytest.mark.parametrize(
    "text", [TABLE.write_ndjson().replace("\n", "\r\n\r\n"), TABLE.write_json()]
)
def test_json(write, text):
    assert same(write(text.replace('"22633"', "22633"), "log.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"user": 1, "item": 2}\n{"user": 1, "it\n', "Line 2"), (b"PK\x03\x04 cut", "workbook")],
)
def test_damage_is_named(write, content, message):
    with pytest.raises(ms.InputError, match=message):
        ms.read(write(content))


class TestManyFiles:
    @pytest.fixture
    def days(self, tmp_path):
        (days := tmp_path / "days").mkdir()
        TABLE[:1].write_csv(days / "day9.csv", separator=";")
        second = TABLE[1:2].select(DATE="Date", item="Item", customer="Customer")
        (days / "day10.csv.gz").write_bytes(gzip.compress(second.write_csv().encode()))
        TABLE[:0].write_csv(days / "day11.csv")
        TABLE[2:].write_parquet(days / "day12.parquet")
        for stray in (".DS_Store", "_SUCCESS", "notes.pdf"):
            (days / stray).write_text("x")
        return days

    def test_a_folder_or_a_pattern(self, days, caplog):
        assert same(days)
        assert "notes.pdf" in caplog.text
        assert same(days / "day*")
        assert ms.read(days, time="none", ordered=True).table().filter(user="17850")[
            "item"
        ].to_list() == ["007", "22633"]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("Customer,Item\n1,a\n", r"day13\.csv has the columns"),
            ("Customer,Item,Date\n1,a,soon\n", r"day13\.csv, line 2"),
        ],
    )
    def test_a_fault_names_its_file(self, days, text, message):
        (days / "day13.csv").write_text(text)
        with pytest.raises(ms.InputError, match=message):
            ms.read(days)

    def test_none_of_them_is_overwritten(self, days, cli):
        assert "overwrite an input" in cli("fit", days, "-o", days / "day9.csv").err
