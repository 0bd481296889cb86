"""Single Zeek logs as they are found on a sensor: incomplete, indented, or reshaped."""

import gzip
import json
import zlib

import polars as pl
import pytest

import flowvax
from flowvax.sources.live.decoding import TextStreamDecoder
from tests.factories import make_flows, make_zeek_log, make_zeek_table, write_file

FLOWS = make_flows(*({"at": index, "src_port": 50100 + index, "state": "SF"} for index in range(4)))
CLOSED_LOG = make_zeek_log(FLOWS)
OPEN_LOG = CLOSED_LOG.partition("#close")[0]
HEADER = "".join(line for line in OPEN_LOG.splitlines(keepends=True) if line.startswith("#"))
CONN_RECORDS = [
    {key: value for key, value in record.items() if value is not None}
    for record in make_zeek_table(FLOWS).to_dicts()
]
ENDPOINT_KEYS = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
CONN_RECORD = {"_path": "conn", **CONN_RECORDS[0]}
DNS_RECORD = {
    "_path": "dns",
    **{key: CONN_RECORD[key] for key in ("ts", "uid", *ENDPOINT_KEYS, "proto")},
    "query": "conn_state",
}
# These use the keys of conn for values of other types.
X509_RECORD = {"_path": "x509", "ts": 1.0, "id": "F1", "duration": {"days": 90}}


def format_json_lines(*records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def nest_id(record):
    nested_record = {key: value for key, value in record.items() if key not in ENDPOINT_KEYS}
    return nested_record | {"id": {key.removeprefix("id."): record[key] for key in ENDPOINT_KEYS}}


def compress_unfinished(text):
    """Return a gzip stream that holds all of `text`, and whose writer has not closed it."""
    compressor = zlib.compressobj(wbits=31)
    return compressor.compress(text.encode()) + compressor.flush(zlib.Z_SYNC_FLUSH)


def read_log(directory, content):
    """Return the source ports of the exported flows, and the counts of skipped lines."""
    flows = flowvax.read(write_file(directory, content))
    return pl.concat(flows.export())["src_port"].to_list(), flows.skipped


@pytest.mark.parametrize("log", [OPEN_LOG, format_json_lines(*CONN_RECORDS)], ids=["tsv", "json"])
@pytest.mark.parametrize("missing_bytes", [2, 3, 4, 8, 60])
def test_half_written_last_line_is_skipped_and_counted(log, missing_bytes, tmp_path):
    ports, skipped = read_log(tmp_path, log[:-missing_bytes])
    assert ports == [50100, 50101, 50102]
    assert skipped == {"unfinished lines": 1}


def test_number_cut_in_the_last_field_is_not_read(tmp_path):
    log = OPEN_LOG.replace("\ttunnel_parents", "").replace("\t-\n", "\n")
    log = log.replace("#unset_field\n", "#unset_field\t-\n")
    assert log.endswith("\t200\n")
    assert read_log(tmp_path, log[:-2]) == ([50100, 50101, 50102], {"unfinished lines": 1})


def test_half_written_line_after_the_sample_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 400)
    assert read_log(tmp_path, OPEN_LOG[:-20]) == ([50100, 50101, 50102], {"unfinished lines": 1})


@pytest.mark.parametrize(
    "log", [OPEN_LOG, CLOSED_LOG, format_json_lines(*CONN_RECORDS)], ids=["open", "closed", "json"]
)
def test_complete_last_line_needs_no_line_end(log, tmp_path):
    assert read_log(tmp_path, log.rstrip("\n")) == ([50100, 50101, 50102, 50103], {})


def test_short_line_before_the_end_is_an_error(tmp_path):
    with pytest.raises(flowvax.InputError, match=r"line 8: has \d+ fields"):
        read_log(tmp_path, OPEN_LOG[:-20] + "\n")


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
def test_unfinished_gzip_gives_its_complete_lines(block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.BLOCK_BYTES", block_bytes)
    content = compress_unfinished(OPEN_LOG[:-1])
    assert read_log(tmp_path, content) == ([50100, 50101, 50102], {"unfinished lines": 1})


def test_unfinished_gzip_is_reported(tmp_path):
    path = write_file(tmp_path, compress_unfinished(OPEN_LOG))
    flows = flowvax.read(path)
    assert len(flows) == 4
    assert flows.get_notes()[0].startswith(f"{path}: the compressed data ends early")


def test_gzip_with_a_wrong_checksum_is_an_error(tmp_path):
    content = gzip.compress(CLOSED_LOG.encode())[:-8] + bytes(8)
    with pytest.raises(flowvax.InputError, match=r"input: .*(CRC|damaged)"):
        read_log(tmp_path, content)


def test_header_only_log_has_no_flows(tmp_path):
    assert read_log(tmp_path, HEADER + "#close\tnow\n") == ([], {})


def test_log_with_only_a_half_written_line_has_no_flows(tmp_path):
    assert read_log(tmp_path, HEADER + "17410") == ([], {"unfinished lines": 1})


@pytest.mark.parametrize("indentation", ["\t", "  "])
@pytest.mark.parametrize("line_count", [1, 5])
def test_indented_header_is_read(indentation, line_count, tmp_path):
    log = CLOSED_LOG.replace("#", indentation + "#", line_count)
    assert read_log(tmp_path, log) == ([50100, 50101, 50102, 50103], {})


def test_indented_header_of_a_concatenated_log_is_skipped(tmp_path):
    log = make_zeek_log(FLOWS[:2]) + "\t" + HEADER + OPEN_LOG.splitlines(keepends=True)[-1]
    assert read_log(tmp_path, log) == ([50100, 50101, 50103], {})


@pytest.mark.parametrize("format", [None, "zeek"])
def test_rows_without_a_header_are_refused(format, tmp_path):
    rows = OPEN_LOG.removeprefix(HEADER).replace("x\t", "xYzAbCdEfGh1Kl2\t")
    with pytest.raises(flowvax.InputError, match="#fields"):
        flowvax.read(write_file(tmp_path, rows), format=format)


def test_mixed_json_stream_gives_only_conn_records(tmp_path):
    log = format_json_lines(DNS_RECORD, CONN_RECORD, X509_RECORD)
    assert read_log(tmp_path, log) == ([50100], {"records of other Zeek logs": 2})


@pytest.mark.parametrize("log_name", ["open_conn", "conn_long"])
def test_mixed_json_stream_keeps_logs_with_the_fields_of_conn(log_name, tmp_path):
    log = format_json_lines(CONN_RECORD, {**CONN_RECORDS[1], "_path": log_name})
    assert read_log(tmp_path, log) == ([50100, 50101], {})


def test_conn_records_after_a_head_of_other_logs_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 1000)
    log = format_json_lines(*[DNS_RECORD] * 30, CONN_RECORD)
    flows = pl.concat(flowvax.read(write_file(tmp_path, log)).export())
    assert flows.select(FLOWS.columns).rows() == FLOWS[:1].rows()


def test_live_stream_that_starts_with_another_log_is_detected_as_zeek():
    (header,) = TextStreamDecoder("pipe").feed(format_json_lines(DNS_RECORD).encode())
    assert flowvax.read(header.table).format == "zeek"


def test_error_in_a_mixed_json_stream_names_the_true_line(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 1000)
    log = format_json_lines(CONN_RECORD, *[DNS_RECORD] * 30) + '{"_path":"conn","ts":\n'
    with pytest.raises(flowvax.InputError, match="line 32: is truncated"):
        read_log(tmp_path, log)


@pytest.mark.parametrize("other_records", [[], [nest_id(DNS_RECORD), X509_RECORD]])
def test_nested_id_gives_the_endpoints(other_records, tmp_path):
    log = format_json_lines(*map(nest_id, CONN_RECORDS), *other_records)
    flows = pl.concat(flowvax.read(write_file(tmp_path, log)).export())
    assert flows.select(FLOWS.columns).rows() == FLOWS.rows()


def read_used_columns(path):
    return flowvax.read(path).drop_unused_columns().frame


def test_skipping_unused_columns_does_not_change_the_others(tmp_path):
    path = write_file(tmp_path, OPEN_LOG)
    frame = read_used_columns(path)
    assert "history" not in frame.columns
    assert frame.equals(flowvax.read(path).frame.select(frame.columns))


@pytest.mark.parametrize("line_end", ["\t-\textra\n", "\n"], ids=["long", "short"])
def test_wrong_field_count_is_an_error_when_unused_columns_are_skipped(
    line_end, tmp_path, small_batches
):
    small_batches()
    records = OPEN_LOG.removeprefix(HEADER)
    bad_line = records.splitlines()[0].removesuffix("\t-") + line_end
    path = write_file(tmp_path, HEADER + records * 50 + bad_line + records * 50)
    with pytest.raises(flowvax.InputError, match=r"line 205: has 1[68] fields where 17"):
        read_used_columns(path)


def test_icmp_between_ipv6_addresses_is_icmpv6(tmp_path):
    ipv6 = {"src_ip": "2001:db8::1", "dst_ip": "2001:db8::2", "state": "OTH"}
    flows = make_flows(ipv6 | {"protocol": 17}, {"protocol": 1}, ipv6 | {"protocol": 1})
    path = write_file(tmp_path, make_zeek_log(flows))
    assert flowvax.read(path).frame["protocol"].to_list() == [17, 1, 58]


@pytest.mark.parametrize(
    ("protocol", "ports", "expected_dst_port"),
    [(1, (128, 129), 0), (1, (0, 8), 0), (1, (3, 1), 1), (17, (128, 129), 129)],
    ids=["icmpv6 echo", "lone echo reply", "unreachable", "udp"],
)
def test_icmp_has_its_code_in_place_of_the_opposite_type(
    protocol, ports, expected_dst_port, tmp_path
):
    flows = make_flows(
        {"protocol": protocol, "src_port": ports[0], "dst_port": ports[1], "state": "OTH"}
    )
    path = write_file(tmp_path, make_zeek_log(flows))
    assert flowvax.read(path).frame["dst_port"].to_list() == [expected_dst_port]
