"""A messy log reads the same as a clean one, or is refused with the cause."""

import bz2
import gzip
import lzma
from compression import zstd
from datetime import UTC, datetime, timedelta
from itertools import groupby

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import matchstage as ms
from matchstage.data.reading.factorize import factorize
from matchstage.data.reading.lists import read_id_list
from matchstage.recommender.catalog import Catalog
from tests.events import liked
from tests.logs import histories_of, log_of

CLEAN = "user,item,note\n1,é,x\n1,007,\n2,é,z\n"
EXPECTED = {"1": ["007", "é"], "2": ["é"]}
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",é", ', "é"'),
    "capitals": CLEAN.replace("user,item", "USER ID,Item_Id"),
    "title": "Orders, by user\n\nsep=,\n" + CLEAN,
    "padded title": "Orders,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": "user,item\n1,é,\n1,007,\n2,é,\n",
    "joined files": CLEAN.replace("2,", "user,item,note\n2,"),
    "line break in a cell": CLEAN.replace("x", '"x,\ny"'),
    "inch marks": CLEAN.replace("x", '5" x').replace("z", '6" z'),
    "quotes in unquoted tabs": CLEAN.replace(",", "\t").replace("x", '"x').replace("z", '12"'),
    "joined files with marks": "\ufeffuser, item\n1, é\n1, 007\n\ufeffuser, item\n2, é\n",
    "pandas floats": CLEAN.replace("1,", "1.0,").replace("2,", "2.0,"),
    "anonymous rows": CLEAN + ",a,\nNA,b,\nNULL,b,\n",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "zstd": zstd.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "decomposed accents": CLEAN.replace("2,é", "2,e\u0301"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_saved_file_reads_like_the_clean_one(write, content):
    log = ms.read(write(content))
    assert histories_of(log) == EXPECTED
    assert (len(log.users), len(log.items)) == (2, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log.csv is empty"),
        ("user,item\n", "no rows below its header"),
        ("Kunde,Artikel\n1,2\n", "no user column. Its columns are: Kunde, Artikel. .*--user-col"),
        ("user,thing\n1,2\n", "no item column.*--item-col"),
        ("1,2\n3,4\n", "no header"),
        ("user,customer,item\n1,2,3\n", "could be the user: user, customer. .*--user-col"),
        ("user,item,item\n1,2,3\n", "could be the item"),
        ("title\nuser,item\n1,2\n3,4,5\n", "Line 4 .* 3 fields"),
        ("user,item,note\n1,2,x\n3,4\n5,6,\n", "Line 3 .* 2 fields"),
        ("user,item,note\n1,2,x\n,,\n3\n", "Line 4 .* 1 fields"),
        ("user,item\n1,2\n\n,\n3\n", "Line 5 .* 1 fields"),
        ('user,item\n1,"2\n3,4\n', "Line 2 .* quote"),
        ('user,item\n1,"a\n2,b\n3,c"\n', "Line 2 .* takes in the rows below"),
        ('user,item\n1,"a" and "b"\n', "Line 2 .* quote"),
        ("user,item\n1,a\nitem,user\nb,2\n", "line 3.*another order"),
        ("user,item,time\n1,a,24/03/25\n", "day-first or year-first"),
        ("user,item\n1,5.01234E+12\n", "line 2.*rounded"),
        ("user,item\n,a\n", r"No row .* \(1 no user\)"),
        ("user,item,rating\n1,a,5\n1,b,good\n", "line 3: 'good'"),
        ("user,item,rating\n1,a,5\n1,b,inf\n", "line 3: 'inf'"),
        ("user,item,quantity\n1,a,5\n1,b,1-2\n", "line 3: '1-2'"),
        ("user,item,time\n1,a,2024-01-03\n1,b,soon\n", "line 3: 'soon'"),
        ("user,item,time\n1,a,2024-01-03\n1,b,2024-02-30\n", "line 3: '2024-02-30'"),
        ("user,item,time\n1,a,03/01/2024\n", "line 2.*--time-format day-first"),
        ("user,item,time\n1,a,13/01/2024\n1,a,01/13/2024\n", "is not a time like the others"),
        (b"\x00\x01\x02", "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        (zstd.compress(CLEAN.encode())[:-9], "damaged zstd"),
        (bz2.compress(CLEAN.encode())[:-9], "damaged bz2"),
        (lzma.compress(CLEAN.encode())[:-9], "damaged xz"),
        (b"ARROW1 and no more", "damaged Arrow"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(ms.InputError, match=message):
        ms.read(write(content))


@given(
    st.lists(st.sampled_from([*'1a,;"\n ', "user,item\n", "user,item,time,rating\n", "2024-01-03"]))
)
def test_no_text_causes_a_traceback(write, pieces):
    try:
        assert len(ms.read(write("".join(pieces)))) > 0
    except ms.InputError as error:
        assert "log.csv" in str(error)  # noqa: PT017


def test_every_row_is_accounted_for(write):
    rows = ["1,a,2,9", "1,a,2,9", "1,a,1,10", ",b,1,9", "2,,1,9", "2,c,0,9", "2,d,1,", ",,,"]
    log = ms.read(write("\n".join(["CustomerID,StockCode,Quantity,time", *rows])), force=True)
    assert histories_of(log) == {"1": ["a", "a"]}
    reasons = ["empty", "no user", "no item", "Quantity not above 0", "no time", "merged duplicate"]
    assert log.left_out == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    ("ratings", "least", "kept"),
    [
        (["1", "3", "3.5", "5"], None, "cd"),
        (["1", "3", "3,5", "5"], None, "cd"),
        (["1", "6", "7", "10"], None, "cd"),
        (["0", "1", "0", "1"], None, "bd"),
        (["1", "3", "3.5", "5"], 3, "bcd"),
    ],
)
def test_a_low_rating_is_not_a_like(write, ratings, least, kept):
    rows = [f"u;{item};{rating}" for item, rating in zip("abcd", ratings, strict=True)]
    log = ms.read(write("\n".join(["user;item;Rating", *rows])), min_value=least)
    assert (liked(log), len(log)) == (list(kept), 4)


def test_a_stray_rating_does_not_change_the_scale():
    log = ms.read({"user": range(200), "item": range(200), "rating": [45, *[2, 4] * 99, 5]})
    assert (log.choices.min_value, len(liked(log))) == (3.5, 101)


def test_a_comma_that_changes_which_rows_count_is_refused(write):
    path = write("user;item;plays\nu;a;1,200\nu;b;7\n")
    assert len(ms.read(path)) == 2
    with pytest.raises(ms.InputError, match="1,200"):
        ms.read(path, min_value=5)


@pytest.mark.parametrize(
    ("spelling", "form"),
    [
        ("2024-03-25 14:30:00", None), ("2024-03-25T14:30:00.000Z", None),
        ("2024-03-25 14:30:00.000000", None), ("2024-03-25T14:30:00.0", None),
        ("2024-03-25T16:30:00+02:00", None), ("2024-03-25 14:30:00 UTC", None),
        ("2024/03/25 14:30", None), ("25/03/2024 14:30", None), ("25.03.2024 14:30:00", None),
        ("3/25/2024 2:30 PM", None), ("3/25/24 14:30", None), ("25 Mar 2024 14:30", None),
        ("March 25, 2024 2:30 pm", None), ("20240325143000", None), ("1711377000", None),
        ("1711377000.0", None), ("1711377000000", None), ("1711377000000000000", None),
        ("45376,6041666667", None), ("14h30 25-03-2024", "%Hh%M %d-%m-%Y"),
        ("24/03/25 14:30", "year-first"), ("202403251430", None),
        ("Mon Mar 25 07:30:00 -0700 2024", None),
    ],
)  # fmt: skip
def test_times_in_any_spelling(write, spelling, form):
    log = ms.read(write(f"user;item;time\nu;a;{spelling}\n"), time_format=form)
    assert log.histories.times.tolist() == [
        datetime(2024, 3, 25, 14, 30, tzinfo=UTC).timestamp() * 1e6
    ]


def test_one_clear_date_settles_day_and_month_for_later_files_too(write):
    first = ms.read(write("user,item,date\nu,a,03/02/2024\nu,b,13/01/2024 10:00\n"))
    assert histories_of(first) == {"u": ["b", "a"]}
    later = ms.read(write("user,item,date\nu,a,01/02/2024\nu,b,02/01/2024\n"), like=first.choices)
    assert histories_of(later) == {"u": ["b", "a"]}


def test_stored_choices_are_not_guessed_again(write):
    first = ms.read(write("user,who,item,rating\n1,x,a,9\n1,x,b,5\n"), user="who")
    later = ms.read(write("user,who,item,stars\n1,y,a,7\n1,y,b,5\n"), like=first.choices)
    assert (later.users.tolist(), liked(later)) == (["y"], ["a"])


def test_a_later_file_may_bring_times_unless_they_were_left_out(write):
    later = write("user,item,time\nu,a,2\nu,b,1\n")
    assert ms.read(later, like=log_of({"u": "a"}).choices).ordered
    assert not ms.read(later, like=ms.read(later, time="none").choices).ordered


@pytest.mark.parametrize("pattern", ["{:02}/03/24", "24/03/{:02}"])
def test_two_digit_years_are_told_from_days(pattern):
    log = ms.read(
        {"user": [1] * 28, "item": range(28), "date": [pattern.format(d + 1) for d in range(28)]}
    )
    assert np.ptp(log.histories.times) == 27 * 86_400e6


def test_a_guessed_encoding_is_named(write, caplog):
    ms.read(write(CLEAN.encode("cp1252")))
    assert "read as windows-1252" in caplog.text


@pytest.mark.parametrize(
    "source",
    [
        {"user": [1], "item": [1, 2]},
        pd.DataFrame({"user": [1], "item": [["a", "b"]]}),
        pl.DataFrame({"user": [1], "item": [1], "time": [timedelta(1)]}),
        [("u", "a")],
    ],
)
def test_what_is_not_a_log_is_refused(source):
    with pytest.raises(ms.InputError):
        ms.read(source)


def test_ids_kept_as_written_stay_so_in_later_files():
    first = log_of({"u": ["1.0", "1.5"]})
    assert histories_of(log_of({"u": ["1.0"]}, like=first.choices)) == {"u": ["1.0"]}


def test_order_comes_from_a_position_or_the_flag_and_never_by_accident(write):
    assert not ms.read(write("user,item\nu,b\nu,a\n")).ordered
    assert histories_of(log_of({"u": "badcfe"}, ordered=True)) == {"u": list("badcfe")}
    log = ms.read(write("session,item,position\nu,a,10\nu,b,9\n"))
    assert (histories_of(log), log.histories.times) == ({"u": ["b", "a"]}, None)


def test_movielens_files_need_no_header(write):
    log = ms.read(write("1::10::5::978300760\n1::20::2::978300761\n1::30::4::978300000\n"))
    assert (histories_of(log), liked(log)) == ({"1": ["30", "10", "20"]}, ["10", "30"])


TABLE = pl.DataFrame(
    {
        "user": [1.0, 1.0, None],
        "item": ["007", "7", "x"],
        "time": [datetime(2024, 1, d) for d in (2, 1, 3)],
    }
)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda table: table.cast({"item": pl.Categorical, "time": pl.Date}),
        lambda table: table.to_pandas().set_index("user"),
        lambda table: table.cast({"time": pl.Date}).to_pandas(use_pyarrow_extension_array=True),
        lambda table: table.to_pandas().convert_dtypes().astype({"item": "category"}),
        lambda table: table.to_pandas().assign(item=pd.Series(["007", 7, None], dtype=object)),
        lambda table: table.with_columns(
            pl.col("time").dt.replace_time_zone("Asia/Tokyo")
        ).to_pandas(),
    ],
)
def test_tables_in_memory(convert):
    assert histories_of(ms.read(convert(TABLE))) == {"1": ["7", "007"]}


def test_parquet(tmp_path):
    TABLE.write_parquet(tmp_path / "log.parquet")
    assert histories_of(ms.read(tmp_path / "log.parquet")) == {"1": ["7", "007"]}


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_is_users_by_items(kind):
    assert histories_of(ms.read(kind(np.array([[0, 2, 1], [1, 0, 0]])))) == {
        "0": ["1", "2"],
        "1": ["0"],
    }


def test_floats_that_cannot_hold_their_ids_are_refused():
    with pytest.raises(ms.InputError, match="too large to be exact"):
        ms.read({"user": [2.0**60], "item": ["a"]})


@pytest.mark.parametrize(
    "content",
    [
        "a\nb,c\n",
        "\ufeff a \r\n\r\nb,c",
        '"a"\n"b,c"\n',
        'a,,\n"b,c",,\n,,\n',
        "a\nb,c".encode("utf-16"),
    ],
)
def test_id_lists(write, content):
    assert read_id_list(write(content), log_of({"u": ["a", "b,c"]}).items) == ["a", "b,c"]


@pytest.mark.parametrize("line", ["a,b", "a;sold out", "a\t0", "a b"])
def test_an_id_list_that_would_miss_an_item_is_refused(write, line):
    with pytest.raises(ms.InputError, match="Line 1"):
        read_id_list(write(line), log_of({"u": "ab"}).items)


def test_the_commonest_name_wins(write):
    log = log_of({"u": "ab"})
    path = write("Range\nItem;Description\na;Mug\na;Mug\na;damaged\nc;Other\n")
    names = Catalog.of(log, path).names
    assert names.take(log.items.rows(["a", "b"])) == ["Mug", ""]


EVENTS = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.integers(-2, 3),
        st.sampled_from([-1.5, -0.0, 0.0, 2.0]),
        st.integers(0, 4),
    ),
    min_size=1,
    max_size=60,
)


@given(EVENTS, st.booleans(), st.randoms())
def test_events_are_sorted_and_merged_as_a_plain_sort_would(rows, ordered, random):
    def events(rows):
        table = pl.DataFrame(rows, ["user", "time", "position", "item"], orient="row")
        found = ms.read(table, time_format="us", ordered=ordered).table()
        found = found.select(pl.col("user", "time", "item").cast(int))
        return found.sort("user", maintain_order=True).rows()

    plain = [row for row, _ in groupby(sorted(rows, key=lambda row: row[:3]))]
    if ordered:
        assert events(rows) == [(user, time, item) for user, time, _, item in plain]
    else:
        assert [row[:2] for row in events(rows)] == [row[:2] for row in sorted(set(rows))]
        assert events(rows) == events(random.sample(rows, len(rows)))


def test_spellings_that_share_a_hash_stay_apart(monkeypatch):
    true_hash = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda cells, seed: true_hash(cells, seed) * bool(seed))
    cells = pl.Series([None, *(f"id{number % 3_000}" for number in range(9_000))])
    spellings, codes = factorize(cells)
    assert spellings.equals(cells.unique(maintain_order=True))
    assert spellings.gather(codes).equals(cells)


SECONDS = [1_700_000_000 + 60 * n for n in range(200)]


def times_read(numbers, **options):
    """Returns each row's time in seconds."""
    log = ms.read({"user": range(len(numbers)), "item": "a", "time": numbers}, **options)
    return (log.histories.times[log.users.natural_order()] / 1e6).tolist()


@pytest.mark.parametrize("form", [None, "s", "ms"])
@pytest.mark.parametrize("in_ms", [0, 2, 100, 198, 200])
def test_each_epoch_time_is_read_in_its_own_unit(form, in_ms):
    numbers = [1_000 * t for t in SECONDS[:in_ms]] + SECONDS[in_ms:]
    assert times_read(numbers, time_format=form) == SECONDS


def test_units_are_told_apart_among_stray_dates():
    strays = [0, 200_000_000, 4_070_908_800]
    assert times_read([*strays, SECONDS[0] * 10**6, *SECONDS[1:20]]) == strays + SECONDS[:20]


def test_a_stored_unit_does_not_misread_a_later_file():
    first = ms.read({"user": [1], "item": [1], "time": [SECONDS[0] * 1_000]})
    assert times_read(SECONDS, like=first.choices) == SECONDS


def test_milliseconds_since_a_logs_own_start_stay_in_one_unit():
    numbers = list(range(0, 4 * 10**9, 10**7))
    assert times_read(numbers, time_format="ms") == [n / 1_000 for n in numbers]


@pytest.mark.parametrize(
    ("numbers", "form", "message"),
    [
        ([4e11, 4e11, 4e8], None, "row 3.*another unit"),
        ([4e8, 4e8, 4e11], "s", "row 3.*not a time in s"),
        ([*SECONDS[:2], 9e12], None, "row 3.*not a time in s"),
    ],
)
def test_a_mix_of_units_that_is_unclear_is_refused(numbers, form, message):
    with pytest.raises(ms.InputError, match=message):
        times_read(list(map(int, numbers)), time_format=form)


@pytest.mark.parametrize("convert", [int, str, "{}.0".format])
def test_huge_positions_keep_their_order(convert):
    positions = [convert(2**60 + n) for n in (3, 0, 5, 1, 4, 2)]
    log = ms.read({"user": "u", "item": list("dafbec"), "position": positions})
    assert histories_of(log) == {"u": list("abcdef")}


@pytest.mark.parametrize("returned", ["(1)", "1-", "\u22121", "(1.5)"])
def test_a_negative_in_accounting_style_is_not_a_purchase(write, returned):
    assert liked(ms.read(write(f"user,item,qty\nu,a,2\nu,b,{returned}\n"))) == ["a"]


@pytest.mark.parametrize("line", ["71 WHITE LANTERN", "71|x", "71.0,LANTERN"])
def test_an_id_beside_its_name_is_refused_in_a_list(write, line):
    known = ms.read({"user": ["u"], "item": ["71"]}).items
    with pytest.raises(ms.InputError, match="Line 2"):
        read_id_list(write(f"unknown id\n{line}\n"), known)
