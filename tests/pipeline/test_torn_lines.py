"""A live log whose first row is torn, or whose columns change."""

import pytest

from flowvax.sources.live.decoding import UNREADABLE_LINES
from tests import factories
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.pipeline.zeek_factories import format_log

FLOWS = factories.make_flows(*({"at": i, "src_port": 1_000 + i, "state": "SF"} for i in range(6)))
RECORDS = factories.make_zeek_table(FLOWS)
# The text of each log, and its number of header lines.
LOGS = {
    "tsv": (format_log(RECORDS), 4),
    "json": (RECORDS.write_ndjson(), 0),
    "csv": (FLOWS.write_csv(), 1),
    "headerless": ("".join(factories.make_ugr_scan_line(i, 1_000 + i, 22) for i in range(6)), 0),
}


def split_log(log_kind):
    text, header_line_count = LOGS[log_kind]
    lines = text.encode().splitlines(keepends=True)
    return lines[:header_line_count], lines[header_line_count:]


def write_lines(pipe, lines, is_line_by_line):
    for data in lines if is_line_by_line else [b"".join(lines)]:
        pipe.write_bytes(data)


def close_pipe(pipe):
    """Return the index of each flow that was read, and the number of skipped lines."""
    ports = concatenate_batches(pipe.close())["src_port"].cast(int)
    counts = pipe.driver.counts + pipe.decoder.counts
    return sorted(ports - 1_000), counts[UNREADABLE_LINES]


@pytest.mark.parametrize("is_line_by_line", [False, True])
@pytest.mark.parametrize("log_kind", LOGS)
def test_torn_first_row_is_skipped_and_counted(log_kind, is_line_by_line):
    header, rows = split_log(log_kind)
    pipe = ManualPipe()
    write_lines(pipe, [*header, rows[0][40:], *rows[1:]], is_line_by_line)
    assert close_pipe(pipe) == ([1, 2, 3, 4, 5], 1)


@pytest.mark.parametrize("is_line_by_line", [False, True])
@pytest.mark.parametrize("log_kind", LOGS)
def test_torn_row_after_truncation_is_skipped_and_counted(log_kind, is_line_by_line):
    header, rows = split_log(log_kind)
    pipe = ManualPipe()
    pipe.write_bytes(b"".join([*header, *rows[:2]]))
    pipe.push_chunks(pipe.decoder.start_next_file())
    write_lines(pipe, [rows[2][40:], *rows[3:]], is_line_by_line)
    assert close_pipe(pipe) == ([0, 1, 3, 4, 5], 1)


def test_file_of_unreadable_lines_after_rotation_does_not_stop_the_sensor():
    _, rows = split_log("json")
    pipe = ManualPipe()
    pipe.write_bytes(b"".join(rows[:2]))
    pipe.push_chunks(pipe.decoder.start_next_file())
    pipe.write_bytes(b"garbage\n" * 120 + b"".join(rows[2:]))
    assert close_pipe(pipe) == ([0, 1, 2, 3, 4, 5], 120)


@pytest.mark.parametrize("is_line_by_line", [False, True])
def test_fields_line_without_a_separator_line_is_applied(is_line_by_line):
    reordered = RECORDS[3:].select("ts", "uid", "id.resp_h", "id.resp_p", "id.orig_h", "id.orig_p")
    reordered = reordered.hstack(RECORDS[3:].drop(reordered.columns))
    lines = format_log(RECORDS[:3]).encode().splitlines(keepends=True)
    lines += format_log(reordered).encode().splitlines(keepends=True)[3:]
    pipe = ManualPipe()
    write_lines(pipe, lines, is_line_by_line)
    assert close_pipe(pipe) == ([0, 1, 2, 3, 4, 5], 0)
