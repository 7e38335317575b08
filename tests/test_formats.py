"""Workbooks, JSON, Arrow, folders and partitions give the same log as one clean CSV file."""

import gzip
import sys
from datetime import date, datetime
from uuid import UUID

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import matchstage as ms
from tests.logs import histories_of
from tests.test_shards import read_on_cluster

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
        (days / "day14.csv").touch()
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
    def test_an_error_names_its_file(self, days, text, message):
        (days / "day13.csv").write_text(text)
        with pytest.raises(ms.InputError, match=message):
            ms.read(days)

    def test_none_of_them_is_overwritten(self, days, cli):
        assert "overwrite an input" in cli("fit", days, "-o", days / "day9.csv").err


@pytest.fixture(params=["one machine", "cluster"])
def read(request, tmp_path):
    return ms.read if request.param == "one machine" else lambda log: read_on_cluster(log, tmp_path)


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
def test_arrow_files(tmp_path, method):
    getattr(TABLE, method)(tmp_path / "log.arrow", compression="zstd")
    assert same(tmp_path)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "date=*"])
def test_hive_partitions_are_columns_and_temporary_files_are_not_read(tmp_path, read, pattern):
    files = {
        "date=2026-03-02/item=007": 1,
        "date=2026-03-01/item=a%2Fb": 1,
        "date=2026-03-01/item=__HIVE_DEFAULT_PARTITION__": 2,
        "date=2026-03-01/_temporary/0/item=x": 3,
    }
    for folder, user in files.items():
        pl.DataFrame({"user": [user]}).write_parquet(
            tmp_path / "log" / folder / "0.parquet", mkdir=True
        )
    log = read(tmp_path / "log" / pattern)
    assert (histories_of(log), log.choices.time) == ({"1": ["a/b", "007"]}, "date")


def test_a_files_own_times_win_over_its_partition(tmp_path, read):
    table = TABLE.rename({"Date": "time"})
    table.write_parquet(tmp_path / "log" / "date=2026-03-09" / "0.parquet", mkdir=True)
    assert read(tmp_path / "log").digest() == ms.read(TABLE).digest()


def test_a_delta_table_has_no_deleted_rows(tmp_path, read, monkeypatch):
    rows = pa.table({"user": [1, 2, 3], "item": ["007", "007", "b"]})
    deltalake.write_deltalake(log := tmp_path / "log", rows, partition_by=["item"])
    deltalake.DeltaTable(log).delete("user = 2")
    assert histories_of(read(log)) == {"1": ["007"], "3": ["b"]}
    for around_or_inside in (tmp_path, log / "item=007", log / "*" / "*.parquet"):
        with pytest.raises(ms.InputError, match="deleted rows"):
            read(around_or_inside)
    monkeypatch.setitem(sys.modules, "deltalake.exceptions", None)
    with pytest.raises(ms.InputError, match=r"matchstage\[delta\]"):
        read(log)


ID = UUID("12345678-9abc-def0-1234-56789abcdef0")
TIMES = {
    "date64": pa.array([date(2026, 3, 1)] * 2, pa.date64()),
    "offset": pa.array([1_772_323_200] * 2, pa.timestamp("s", "+05:30")),
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_uuids_and_arrow_times(tmp_path, times):
    users = pa.array([None, ID.bytes], pa.uuid())
    table = pa.table({"user": users, "item": ["a", "a"], "time": times})
    pq.write_table(table, path := tmp_path / "log.parquet")
    frames = table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)
    logs = map(ms.read, (path, table, *frames, table.to_pydict()))
    for log in (*logs, read_on_cluster(path, tmp_path)):
        assert log.table().rows() == [(str(ID), "a", datetime(2026, 3, 1))]


class TestLargeIds:
    IDS = (2**53, 2**53 + 1)

    def test_a_pandas_category_with_a_gap_is_exact(self):
        log = ms.read(pd.DataFrame({"user": pd.Categorical([*self.IDS, None]), "item": "a"}))
        assert sorted(map(int, log.users.tolist())) == list(self.IDS)

    def test_a_workbooks_text_cells_are_exact_and_its_number_cells_are_refused(self, tmp_path):
        def workbook(users):
            with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
                sheet = book.add_worksheet()
                sheet.write_column(0, 0, ["user", *users])
                sheet.write_column(0, 1, ["item", 1, 2])
                sheet.write_column(0, 2, ["time", 1.7e18, 1.7e18])
            return tmp_path / "log.xlsx"

        log = ms.read(workbook(map(str, self.IDS)))
        assert sorted(map(int, log.users.tolist())) == list(self.IDS)
        assert log.histories.times.tolist() == [1.7e15] * 2
        with pytest.raises(ms.InputError, match=r"row 2.*too large to be exact"):
            ms.read(workbook(self.IDS))

    @pytest.mark.parametrize("rounded", [np.float64(2**53 + 1), np.float32(2**24 + 1)])
    def test_a_file_of_floats_among_files_of_integers_is_refused(self, tmp_path, read, rounded):
        for name, users in (("a", np.array(self.IDS)), ("b", np.array([rounded]))):
            table = pl.DataFrame({"user": users, "item": "a"})
            table.write_parquet(tmp_path / "log" / f"{name}.parquet", mkdir=True)
        with pytest.raises(ms.InputError, match="too large to be exact"):
            read(tmp_path / "log")

    def test_a_float_written_out_as_text_is_refused(self, write):
        with pytest.raises(ms.InputError, match=r"line 2.*too large to be exact"):
            ms.read(write("user,item\n9007199254740992.0,a\n"))
