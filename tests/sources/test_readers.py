"""One table in every container and dialect, and the errors for malformed files."""

import bz2
import gzip
import io
import json
import lzma
from compression import zstd
from copy import replace
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from tests.factories import make_flows, make_table, write_file
from tests.sources.container_factories import make_parquet, make_tar, make_workbook, make_zip

ROWS = make_table(400)
CSV = ROWS.write_csv()
HEADER, _, BODY = CSV.partition("\n")
SAMPLE_TIME = datetime(2024, 3, 25, 14, 30, tzinfo=UTC)


def format_grouped_csv(separator, translation):
    """Write sizes as 1,234.0 and waits as 0.5000, and apply `translation` to both."""
    rows = ROWS.with_columns(
        size=pl.Series(f"{size:,.1f}".translate(translation) for size in ROWS["size"]),
        wait=pl.Series(f"{wait:.4f}".translate(translation) for wait in ROWS["wait"]),
    )
    return rows.write_csv(separator=separator)


def read_normalized(*sources):
    """Return the features and labels of `sources` in lower case."""
    flows = flowvax.read(*sources)
    feature_names = [column.name for column in flows.profile.features]
    rows = flows.frame.select(*feature_names, "_label", "_family")
    return rows.rename(str.lower).with_columns(pl.col(pl.String).str.to_lowercase())


ENCODINGS = {
    "gzip": gzip.compress(CSV.encode()),
    "zstd": zstd.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "bzip2 level 1": bz2.compress(CSV.encode(), 1),
    "xz": lzma.compress(CSV.encode()),
    "zip": make_zip(rows=CSV, readme="About these rows."),
    "gzip in zip": make_zip(rows=gzip.compress(CSV.encode())),
    "tar.gz": make_tar("w:gz", rows=CSV.encode(), readme=b"About these rows."),
    "gzip in tar": make_tar(
        "w", b=ROWS[150:].write_csv().encode(), a=gzip.compress(ROWS[:150].write_csv().encode())
    ),
    "parquet in tar": make_tar("w:xz", rows=make_parquet(ROWS)),
    "parquet": make_parquet(ROWS),
    "parquet in zip": make_zip(rows=make_parquet(ROWS)),
    "json lines": ROWS.write_ndjson(),
    "json lines without final line end": ROWS.write_ndjson().rstrip(),
    "json array": ROWS.write_json(),
    "indented json array": json.dumps(ROWS.to_dicts(), indent=2),
    "indented json array in utf-16": json.dumps(ROWS.to_dicts(), indent=2).encode("utf-16"),
    "indented json objects": "\n".join(json.dumps(row, indent=2) for row in ROWS.to_dicts()),
    "xlsx": make_workbook(flows=ROWS),
    "xlsx with notes": make_workbook(about=pl.DataFrame({"who": ["me"], "why": ["x"]}), flows=ROWS),
    "xlsx in two sheets": make_workbook(first=ROWS[:150], second=ROWS[150:]),
    "commas for thousands": format_grouped_csv(",", {}),
    "points for thousands": format_grouped_csv(";", str.maketrans(",.", ".,")),
    "spaces for thousands": format_grouped_csv(";", str.maketrans(",.", "\u202f,")),
    "quoted decimal commas": ROWS.write_csv(decimal_comma=True),
    "row of dashes": f"{HEADER}\n-,-,,,\n{BODY}",
    "tabs": ROWS.write_csv(separator="\t"),
    "semicolons and decimal commas": ROWS.write_csv(separator=";", decimal_comma=True),
    "all quoted": ROWS.write_csv(quote_style="always"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "crlf": CSV.replace("\n", "\r\n"),
    "crcrlf": CSV.replace("\n", "\r\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "lf header and cr rows": HEADER + "\n" + BODY.replace("\n", "\r"),
    "no final line end": CSV.rstrip(),
    "title": f"Flows of March\n\n{CSV}",
    "padded title": f"Flows of March,,,,\n,,,,\n{CSV}",
    "blank rows": f"\n{HEADER}\n\n{BODY},,,,\n\n",
    "repeated header": CSV.replace("mail,probe\n", f"mail,probe\n{HEADER}\n"),
    "pandas index": pd.read_csv(io.StringIO(CSV)).to_csv(),
    "upper case": CSV.upper(),
    "spaces after commas": CSV.replace(",", ", "),
}
MALFORMED_FILES = {
    "empty": ("", "is empty"),
    "header only": (HEADER + "\n", "no rows"),
    "prose": ("Just some words.\n", "not a table"),
    "binary": (bytes(range(256)) * 20, "binary"),
    "truncated gzip": (ENCODINGS["gzip"][:-200], "truncated"),
    "truncated zstd": (ENCODINGS["zstd"][:-200], "truncated"),
    "truncated tar.gz": (ENCODINGS["tar.gz"][:-400], "truncated"),
    "truncated tar": (ENCODINGS["gzip in tar"][:3000], "truncated"),
    "truncated zip": (ENCODINGS["zip"][:-200], "truncated"),
    "truncated parquet": (ENCODINGS["parquet"][:-200], "truncated"),
    "truncated json lines": (ENCODINGS["json lines"][:-20], "line 400: is truncated"),
    "truncated json array": (ENCODINGS["json array"][:-1], "truncated"),
    "truncated indented json": (ENCODINGS["indented json array"][:-30], "truncated"),
    "truncated xlsx": (ENCODINGS["xlsx"][:-200], "truncated"),
    "truncated csv": (CSV + "12,0.5", "line 402: has 2 fields where 5 .* truncated"),
    "long row": (CSV + "1,2,3,web,normal,9\n" + BODY, "line 402: has 6 fields"),
    "short row": (CSV + "1,2,3\n" + BODY, "line 402: has 3 fields"),
    "word among numbers": (
        CSV + "1,fast,3,web,normal\n",
        "row 401, column 'wait': 'fast' is not a number",
    ),
    "ambiguous date": ("timestamp,x\n01/02/2024 10:00,1\n", "day-first or month-first"),
    "ambiguous comma": ("x;y\n" + "5;1\n" * 30 + "1,234;1\n", "decimals or thousands"),
    "ambiguous quoted comma": ('x,y\n"1,234",1\n"5,678",2\n', "decimals or thousands"),
    "ambiguous point": ("src_bytes;dst_bytes;dst_port\n5.295;60;80\n", "points may mark thousands"),
    "json with comment": ("// flows\n" + ENCODINGS["json lines"], "line 1: .*not one JSON object"),
    "nfcapd": (b"\x0c\xa5\x02\x00" + bytes(60), "nfdump -r"),
    "too many columns": (
        ",".join(f"c{index}" for index in range(2001)) + "\n" + "1," * 2000 + "1\n",
        "limit is 2,000",
    ),
    "long line": ("a,b\n1," + "2" * (3 << 20), "line past the limit"),
}


@pytest.fixture(scope="module")
def expected_rows():
    return read_normalized(ROWS)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_rows(encoding, expected_rows, tmp_path, small_batches):
    small_batches()
    path = write_file(tmp_path, ENCODINGS[encoding], "misnamed.pcap")
    assert_frame_equal(read_normalized(path), expected_rows)


@pytest.mark.parametrize("case", MALFORMED_FILES)
def test_error_names_the_file_and_the_cause(case, tmp_path):
    content, cause = MALFORMED_FILES[case]
    with pytest.raises(flowvax.InputError, match=f"input: .*{cause}"):
        len(flowvax.read(write_file(tmp_path, content)))


def test_pandas_frame_gives_the_same_rows(expected_rows):
    frame = pd.read_csv(io.StringIO(CSV)).astype({"service": "category", "hops": "Int64"})
    assert_frame_equal(read_normalized(frame), expected_rows)


def test_lazy_frame_gives_the_same_rows(expected_rows):
    assert_frame_equal(read_normalized(ROWS.lazy()), expected_rows)


def test_workbook_on_standard_input_gives_the_same_rows(expected_rows, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(ENCODINGS["xlsx in two sheets"])))
    assert_frame_equal(read_normalized("-"), expected_rows)


@pytest.fixture
def split_directory(tmp_path):
    """The rows in two files with different column orders, beside files that are not data."""
    write_file(tmp_path, ROWS[:150].write_csv(), "a.csv")
    write_file(tmp_path, ROWS[150:].select(reversed(ROWS.columns)).write_csv(), "b.csv")
    write_file(tmp_path, "", "notes.txt")
    write_file(tmp_path, "flood,probe,normal.\n" + "size: continuous.\n" * 9, "columns.names")
    return tmp_path


@pytest.mark.parametrize("patterns", [["a.csv", "b.csv"], ["*.csv"], ["."]])
def test_several_files_are_read_as_one_table(patterns, split_directory, expected_rows):
    sources = [split_directory / pattern for pattern in patterns]
    assert_frame_equal(read_normalized(sources), expected_rows)


def test_skipped_files_of_a_directory_are_named(split_directory, caplog):
    flowvax.read(split_directory)
    assert "'columns.names', 'notes.txt'" in caplog.text


def test_lines_that_hold_no_row_are_counted(tmp_path):
    flows = flowvax.read(write_file(tmp_path, f"A title\n{CSV}\n,,,,\n{HEADER}\n{BODY}"))
    assert len(flows) == 800
    assert flows.skipped == {"title lines": 1, "blank rows": 2, "repeated headers": 1}


def test_line_end_inside_quotes_does_not_end_a_row(tmp_path, small_batches):
    rows = pl.concat([ROWS] * 5).with_columns(service=pl.lit('two\nlines, "quoted"'))
    small_batches()
    path = write_file(tmp_path, rows.write_csv())
    assert_frame_equal(read_normalized(path), read_normalized(rows))


def test_head_may_end_inside_quotes(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 1000)
    rows = ROWS[:20].with_columns(service=pl.lit("line\n" * 60 + "end"))
    assert len(flowvax.read(write_file(tmp_path, rows.write_csv()))) == 20


@pytest.mark.parametrize("is_array", [True, False])
def test_json_may_have_infinity_and_brackets_in_strings(is_array, tmp_path, small_batches):
    rows = [{"x": float("inf"), "note": '}],{"\\'}, {"x": 2.0, "note": "[" * 99}] * 200
    content = json.dumps(rows) if is_array else "\n".join(map(json.dumps, rows))
    small_batches()
    assert flowvax.read(write_file(tmp_path, content)).frame["x", "note"].to_dicts() == rows


def test_spreadsheet_days_without_a_unit_are_refused():
    with pytest.raises(flowvax.InputError, match="seconds or a spreadsheet's dates"):
        len(flowvax.read(make_flows({}).with_columns(start=45739.5)))


def test_spreadsheet_days_are_read_with_their_unit():
    rows = make_flows({}).with_columns(start=45739.5)
    profile = flowvax.read(rows).profile
    columns = tuple(
        replace(column, unit="spreadsheet days") if column.role == "time" else column
        for column in profile.columns
    )
    flows = flowvax.read(rows, profile=replace(profile, columns=columns))
    assert flows.frame["start"][0] == datetime(2025, 3, 23, 12, tzinfo=UTC)


def test_workbook_dates_are_read_as_times(tmp_path):
    rows = make_flows({}, {"at": 1.5}).with_columns(pl.col("start").dt.replace_time_zone(None))
    flows = flowvax.read(write_file(tmp_path, make_workbook(flows=rows)))
    assert flows.frame["start"].dt.replace_time_zone(None).equals(rows["start"])


def test_paths_name_the_workbook_instead_of_its_converted_sheets(tmp_path):
    path = write_file(tmp_path, ENCODINGS["xlsx"])
    assert flowvax.read(path).paths == [path]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25 14:30:00",
        "2024-03-25T16:30:00+02:00",
        "2024-03-25T14:30:00.000Z",
        "25/03/2024 14:30",
        "3/25/2024 2:30:00 PM",
        "25.03.2024 14:30",
        "1711377000",
        "1711377000000",
        "1711377000000000.0",
    ],
)
def test_time_formats_are_recognised(text, tmp_path):
    flows = flowvax.read(write_file(tmp_path, f"timestamp,x\n{text},1\n"))
    assert flows.frame["timestamp"][0] == SAMPLE_TIME


@pytest.mark.parametrize(
    ("text", "time_zone"),
    [
        ("2024-03-25 15:30:00", "Europe/Prague"),
        ("25/03/2024 10:30", "america/new_york"),
        ("2024-03-25 20:00:00", "+05:30"),
        ("2024-03-25 11:00:00", "UTC-3:30"),
        ("2024-03-25T14:30:00Z", "Europe/Prague"),
        ("2024-03-25T14:30:00 UTC", "Europe/Prague"),
        ("1711377000", "Europe/Prague"),
    ],
)
def test_time_zone_applies_only_to_text_without_one(text, time_zone, tmp_path):
    flows = flowvax.read(write_file(tmp_path, f"timestamp,x\n{text},1\n"), time_zone=time_zone)
    assert flows.frame["timestamp"][0] == SAMPLE_TIME


@pytest.mark.parametrize(
    ("rows", "utc_hour"),
    [
        (make_flows({}), 12),
        (pd.DataFrame(make_flows({}).to_dicts()), 12),
        (make_flows({}).with_columns(pl.col("start").dt.replace_time_zone(None)), 3),
    ],
    ids=["aware", "aware pandas", "naive"],
)
def test_time_zone_applies_only_to_naive_frames(rows, utc_hour):
    assert flowvax.read(rows, time_zone="Asia/Tokyo").frame["start"][0].hour == utc_hour


def test_unknown_time_zone_is_refused():
    with pytest.raises(flowvax.InputError, match="no time zone 'Mars'"):
        flowvax.read(make_flows({}), time_zone="Mars")


def test_nonexistent_local_time_is_refused():
    rows = make_flows({}).with_columns(start=pl.lit("2024-03-31 02:30:00"))
    with pytest.raises(flowvax.InputError, match="clocks in this time zone skipped"):
        len(flowvax.read(rows, time_zone="Europe/Prague"))
