"""Which files of a directory, glob or argument list are read, skipped or refused."""

import gzip
import json
from compression import zstd

import polars as pl
import pytest

import flowvax
from tests.factories import make_flows, make_table, make_zeek_log, make_zeek_table, write_file
from tests.sources.container_factories import make_parquet, make_tar, make_zip
from tests.sources.log_factories import SAMPLE_LOGS

CONN_SUMMARY = """
>== Total === 2025-03-03-11-06-40 - 2025-03-03-11-06-49
   - Connections 4.0 - Payload 21.3k -
     Ports        | Sources                   | Protocols | States        |
     443    50.0% | 10.1.0.5#1          50.0% | 6  100.0% | SF      75.0% |
     22     25.0% | 10.1.0.9#3          25.0% |           | REJ     25.0% |

        #1=<???>  #2=gateway.local
"""
# `uid`, `proto` and `community_id` are enough columns for a table of canonical flows.
DNS_LOG = (
    "#separator \\x09\n#path\tdns\n#fields\tts\tuid\tid.orig_h\tproto\tcommunity_id\tquery\n"
    "1741003200.0\tC1\t10.0.0.1\tudp\t1:a\texample.com\n"
)
CORRUPT_GZIP = gzip.compress(DNS_LOG.encode())[:10] + b"\xff" * 50
ROWS = make_table(400)
CSV = ROWS.write_csv().encode()


def make_conn_log(hour):
    """Return two connections that no other `hour` has."""
    flows = make_flows(
        *({"at": 3600 * hour, "src_port": 100 * hour + index, "state": "SF"} for index in range(2))
    )
    return make_zeek_log(flows).replace("x\t", f"x{hour}\t")


def write_hourly_log(directory, log_name, hour, content):
    name = f"{log_name}.{hour:02}:00:00-{hour + 1:02}:00:00.log.gz"
    return write_file(directory, gzip.compress(content.encode()), name)


def count_flows(*sources):
    return len(flowvax.read(*sources))


@pytest.fixture
def archive(tmp_path):
    """Three hours of a Zeek archive, with six connections."""
    for hour in range(3):
        write_hourly_log(tmp_path, "conn", hour, make_conn_log(hour))
        write_hourly_log(tmp_path, "conn-summary", hour, CONN_SUMMARY)
        write_hourly_log(tmp_path, "dns", hour, DNS_LOG)
    return tmp_path


def test_archive_gives_the_flows_of_its_conn_logs(archive):
    assert count_flows(archive) == 6


def test_other_logs_are_named_once_for_each_series(archive, caplog):
    count_flows(archive)
    assert caplog.messages == [
        "Skipped files that are not flow logs: 'conn-summary*' (3 files), 'dns*' (3 files)."
    ]


@pytest.mark.parametrize("pattern", ["*", "conn*"])
def test_quoted_glob_over_an_archive_skips_other_logs(pattern, archive):
    assert count_flows(archive / pattern) == 6


@pytest.mark.parametrize("pattern", ["*", "conn*"])
@pytest.mark.parametrize("format", [None, "zeek"])
def test_shell_glob_over_an_archive_skips_other_logs(pattern, format, archive):
    assert len(flowvax.read(*sorted(archive.glob(pattern)), format=format)) == 6


def test_directory_without_conn_logs_is_skipped_beside_one_with_them(archive, tmp_path_factory):
    other_directory = tmp_path_factory.mktemp("other")
    write_file(other_directory, DNS_LOG, "dns.log")
    assert count_flows(other_directory, archive) == 6


@pytest.mark.parametrize("log_name", ["open_conn", "conn_long"])
def test_logs_with_the_fields_of_conn_are_read(log_name, archive):
    log = make_conn_log(5).replace("#path\tconn", f"#path\t{log_name}")
    write_hourly_log(archive, log_name, 5, log)
    assert count_flows(archive) == 8


@pytest.mark.parametrize("name", ["conn.0.log", "conn.log"], ids=["first", "last"])
def test_header_only_conn_log_is_accepted_silently(name, archive, caplog):
    lines = make_conn_log(0).splitlines(keepends=True)
    write_file(archive, "".join(line for line in lines if line.startswith("#")), name)
    assert count_flows(archive) == 6
    assert name not in caplog.text


def test_json_streaming_logs_of_other_kinds_are_skipped(tmp_path, caplog):
    conn_rows = make_zeek_table(make_flows({"state": "SF"})).with_columns(_path=pl.lit("conn"))
    write_file(tmp_path, conn_rows.write_ndjson(), "json_streaming_conn.log")
    write_file(tmp_path, json.dumps({"_path": "dns", "ts": 1}), "json_streaming_dns.log")
    assert count_flows(tmp_path) == 1
    assert "'json_streaming_dns.log'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("stderr.log", ""),
        ("notes.csv", "a,b\n1,2\n1,2,3\n"),
        ("state.json", '{\n "a": '),
        ("bundle.js", "x" * (2 << 20)),
        ("backup.zip", b"PK\x03\x04 and nothing else"),
        ("weird.log.gz", CORRUPT_GZIP),
        ("http.log.gz", gzip.compress(DNS_LOG.encode())[:-12]),
    ],
    ids=lambda value: value if len(value) < 14 else "",
)
def test_other_file_is_skipped_and_named_whatever_its_defect(name, content, archive, caplog):
    write_file(archive, content, name)
    assert count_flows(archive) == 6
    assert name in caplog.text


def test_corrupt_member_of_a_skipped_series_does_not_fail_a_shell_glob(archive):
    write_file(archive, CORRUPT_GZIP, "dns.09:00:00-10:00:00.log.gz")
    assert count_flows(*archive.iterdir()) == 6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("conn.09:00:00-10:00:00.log.gz", CORRUPT_GZIP),
        ("renamed", make_conn_log(9).replace("\tSF", "", 1)),
        ("renamed", "5}\n" + make_zeek_table(make_flows({"state": "SF"})).write_ndjson()),
    ],
    ids=["corrupt gzip", "short first row", "partial first json line"],
)
def test_damaged_conn_log_is_refused(name, content, archive):
    write_file(archive, content, name)
    with pytest.raises(flowvax.InputError, match=name):
        count_flows(archive)


def test_unrecognisable_file_named_like_a_conn_log_gets_its_own_warning(archive, caplog):
    path = write_file(archive, bytes(5000), "conn.log")
    count_flows(archive)
    assert f"Skipped {path}: is binary data, not a table of flows." in caplog.messages


def test_unreadable_file_with_the_suffix_of_the_data_is_refused(tmp_path):
    write_file(tmp_path, make_parquet(ROWS), "monday.parquet")
    write_file(tmp_path, make_parquet(ROWS)[:-200], "tuesday.parquet")
    with pytest.raises(flowvax.InputError, match=r"tuesday\.parquet: is damaged"):
        flowvax.read(tmp_path)


def test_malformed_notes_do_not_fail_a_directory_of_plain_tables(tmp_path):
    write_file(tmp_path, CSV, "rows.csv")
    write_file(tmp_path, CONN_SUMMARY, "summary.txt")
    assert count_flows(tmp_path) == 400


def test_named_unreadable_file_is_refused_beside_a_log(archive, tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("other"), CORRUPT_GZIP, "capture.gz")
    with pytest.raises(flowvax.InputError, match=r"capture\.gz"):
        flowvax.read(archive, path)


def test_named_file_that_is_not_a_table_is_refused_beside_plain_tables(tmp_path):
    paths = [write_file(tmp_path, CSV, "rows.csv"), write_file(tmp_path, "", "empty.csv")]
    with pytest.raises(flowvax.InputError, match=r"empty\.csv: is empty"):
        flowvax.read(paths)


def test_broken_symbolic_link_is_refused_as_missing(tmp_path):
    link = tmp_path / "conn.log"
    link.symlink_to(tmp_path / "absent.log")
    with pytest.raises(flowvax.InputError, match="no such file"):
        flowvax.read(link)


def test_missing_file_is_refused_beside_a_log(archive):
    with pytest.raises(flowvax.InputError, match="no such file"):
        flowvax.read(archive, archive / "absent.log")


def test_named_canonical_flows_are_read_beside_a_log(archive):
    path = write_file(archive, make_flows({"state": "SF"}).write_csv(), "flows.csv")
    assert count_flows(archive, path) == 7


@pytest.mark.parametrize("second_name", ["data/rows", "data", "symlink", "hardlink"])
@pytest.mark.parametrize(
    "content",
    [CSV, make_parquet(ROWS), make_tar("w", a=CSV[: CSV.index(b"\n", 99) + 1], b=CSV)],
    ids=["csv", "parquet", "tar"],
)
def test_file_given_twice_is_read_once(content, second_name, tmp_path, caplog):
    (tmp_path / "data").mkdir()
    path = write_file(tmp_path / "data", content, "rows")
    (tmp_path / "symlink").symlink_to(path)
    (tmp_path / "hardlink").hardlink_to(path)
    assert count_flows(path, tmp_path / second_name) == count_flows(path)
    assert "Read only once" in caplog.text


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, zstd.compress, lambda content: make_zip(rows=content)],
    ids=["gzip", "zstd", "zip"],
)
@pytest.mark.parametrize(
    "content",
    [CSV, make_parquet(ROWS), SAMPLE_LOGS["netflow file"]],
    ids=["csv", "parquet", "ipfix"],
)
def test_file_beside_its_compressed_copy_is_read_once(content, compress, tmp_path, caplog):
    path = write_file(tmp_path, content, "rows")
    write_file(tmp_path, compress(content), "copy")
    assert flowvax.read(tmp_path).frame.equals(flowvax.read(path).frame)
    assert "Read only once" in caplog.text


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_identical_files_are_read_once(encode, tmp_path, caplog):
    content = encode(CSV)
    paths = [write_file(tmp_path, content, name) for name in ("rows", "rows (1)", "rows (2)")]
    assert count_flows(tmp_path) == count_flows(paths[0])
    assert "Read only once" in caplog.text


def test_files_of_equal_size_that_differ_only_at_the_end_are_both_read(tmp_path):
    write_file(tmp_path, CSV + b"1,1,1,web,normal\n", "a.csv")
    write_file(tmp_path, CSV + b"2,1,1,web,normal\n", "b.csv")
    assert count_flows(tmp_path) == 802


@pytest.mark.parametrize("copy_name", ["a.gz", "z.gz"])
def test_compressed_copy_that_is_still_being_written_is_ignored(copy_name, tmp_path):
    path = write_file(tmp_path, make_conn_log(0), "conn.log")
    write_file(tmp_path, gzip.compress(path.read_bytes(), compresslevel=0)[:-40], copy_name)
    assert flowvax.read(tmp_path).paths == [path]


@pytest.mark.parametrize("last_row", [b"1,1,1,web,normal\n", b""], ids=["different", "absent"])
def test_compressed_file_that_differs_only_at_the_end_is_read(last_row, tmp_path):
    write_file(tmp_path, CSV + b"2,1,1,web,normal\n", "rows.csv")
    write_file(tmp_path, gzip.compress(CSV + last_row), "rows.csv.gz")
    assert count_flows(tmp_path) == 801 + last_row.count(b"\n")
