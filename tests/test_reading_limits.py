"""A file past the stated limits is refused before it fills the memory, and one within is read."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys
import tracemalloc
import zipfile
from compression import zstd

import pytest
import xlsxwriter

import matchstage as ms
from matchstage.data.reading.limits import MAX_COLUMNS, MAX_JSON_DEPTH, MAX_LINE_BYTES


def wide_csv(columns):
    return (
        "user,item" + "".join(f",c{n}" for n in range(columns - 2)) + "\nu" + ",1" * (columns - 1)
    )


def many_keys(keys, records=1):
    rows = ({"user": "u", "item": "a", f"k{n}": 1} for n in range(keys - 2))
    return "\n".join(map(json.dumps, rows)) + '\n{"user": "u", "item": "a"}' * records


def nested(depth, start='{"k":', end="}"):
    return '{"user": "u", "item": "a", "k":' + start * (depth - 1) + "1" + end * (depth - 1) + "}"


PAST_THE_LIMITS = {
    "columns": (wide_csv(MAX_COLUMNS + 1), "more than 2,000 columns"),
    "blank lines": (wide_csv(MAX_COLUMNS) + "\n" * 10_000, "nearly all empty"),
    "keys": (many_keys(MAX_COLUMNS + 1), "more than 2,000 columns or keys"),
    "sparse keys": (many_keys(MAX_COLUMNS, 10_000), "nearly all empty"),
    "objects": (nested(MAX_JSON_DEPTH + 1), "nested more than 32"),
    "lists": ("[" + nested(100_000, "[", "]") + "]", "nested more than 32"),
}


@pytest.mark.parametrize(("text", "message"), PAST_THE_LIMITS.values(), ids=PAST_THE_LIMITS)
def test_a_shape_past_the_limits_is_refused(write, text, message):
    with pytest.raises(ms.InputError, match=message):
        ms.read(write(text))


@pytest.mark.parametrize(
    "text",
    [
        wide_csv(MAX_COLUMNS),
        many_keys(MAX_COLUMNS),
        nested(MAX_JSON_DEPTH),
        json.dumps({"note": '\\"' + "{[" * 50 + "\\", "user": "u", "item": "a"}),
    ],
    ids=["columns", "keys", "depth", "brackets in text"],
)
def test_a_shape_at_the_limits_is_read(write, text):
    assert ms.read(write(text)).users.tolist() == ["u"]


@pytest.mark.parametrize("module", [gzip, zstd, bz2, lzma])
@pytest.mark.parametrize(("piece", "message"), [(b"a", "line of more"), (b"\n", "250 times")])
def test_a_small_file_that_unpacks_to_gigabytes_is_refused(write, module, piece, message):
    path = write(module.compress(piece * 2**20) * 4_096)
    tracemalloc.start()
    try:
        with pytest.raises(ms.InputError, match=message):
            ms.read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def test_a_long_line_is_refused_unless_it_is_a_json_list(write):
    records = [{"user": "u", "item": n, "note": "x" * 2**20} for n in range(17)]
    assert len(ms.read(write(json.dumps(records)))) == 17
    with pytest.raises(ms.InputError, match="line of more than 16 MiB"):
        ms.read(write("user,item\nu," + "a" * MAX_LINE_BYTES + "\nu,b"))


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1048576"])
def test_a_far_cell_in_a_workbook_is_refused_unless_it_is_empty(tmp_path, cell):
    def workbook(value):
        with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["user", "u"])
            sheet.write_column(0, 1, ["item", "a"])
            sheet.write(cell, value, book.add_format({"bold": True}))
        return tmp_path / "log.xlsx"

    assert len(ms.read(workbook(None))) == 1
    with pytest.raises(ms.InputError, match="stray cells"):
        ms.read(workbook(1))


def test_a_far_cell_in_an_opendocument_sheet_is_refused_unless_it_is_empty(tmp_path):
    def row(*texts, before=""):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{before}{''.join(map(cell.format, texts))}</table:table-row>"

    def workbook(*far):
        gap = '<table:table-cell table:number-columns-repeated="60"/>'
        blank = f'<table:table-row table:number-rows-repeated="1000000">{gap}</table:table-row>'
        rows = row("user", "item") + row("u", "a") + blank + row(*far, before=gap)
        with zipfile.ZipFile(tmp_path / "log.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            book.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
        return tmp_path / "log.ods"

    assert len(ms.read(workbook())) == 1
    with pytest.raises(ms.InputError, match="1,000,003 rows and 61 columns"):
        ms.read(workbook("x"))


def test_a_model_is_called_a_model(tmp_path, cli):
    ms.Popular().fit({"user": [1], "item": [1]}).save(tmp_path / "m")
    assert "is a model, not a log" in cli("inspect", tmp_path / "m").err


FORK = """
import os, signal, matchstage as ms
table = {"user": [1], "item": [1]}
ms.read(table)
if not os.fork():
    signal.alarm(20)
    ms.read(table)
else:
    os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork.")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    run = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, check=True)
    assert "InputError: This process was forked" in run.stderr
