"""`poll_file` is a generator, so these tests rotate the log at exact points of its reading."""

import gzip
import os
from itertools import takewhile

import pytest

from flowvax.sources.live.tailing import READ_BYTES, StreamEvent, poll_file

CONTENT = b"".join(b"line %d\n" % index for index in range(60_000))


def read_until_idle(items):
    """Return the bytes that are available, with a marker at each change of file."""
    markers = {StreamEvent.NEW_FILE: b"<new file>", StreamEvent.CAUGHT_UP: b""}
    return b"".join(markers.get(item, item) for item in takewhile(bool, items))


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "conn.log"


@pytest.fixture
def items(log_path):
    items = poll_file(log_path, lambda: False)
    yield items
    items.close()


@pytest.mark.parametrize(("suffix", "encode"), [(".1", bytes), (".1.gz", gzip.compress)])
def test_lines_that_were_unread_at_a_truncation_come_from_the_copy(log_path, items, suffix, encode):
    log_path.write_bytes(CONTENT[:1_000])
    assert read_until_idle(items) == CONTENT[:1_000]
    log_path.with_name(f"conn.log{suffix}").write_bytes(encode(CONTENT))
    log_path.write_bytes(b"new\n")
    assert read_until_idle(items) == CONTENT[1_000:] + b"<new file>new\n"


def test_truncation_during_the_backlog_loses_nothing(log_path, items):
    log_path.write_bytes(CONTENT)
    assert next(items) == CONTENT[:READ_BYTES]
    log_path.with_name("conn.log.1").write_bytes(CONTENT)
    log_path.write_bytes(b"new\n")
    assert read_until_idle(items) == CONTENT[READ_BYTES:] + b"<new file>new\n"


def test_rotated_file_with_other_content_is_not_read(log_path, items):
    log_path.write_bytes(CONTENT[:1_000])
    read_until_idle(items)
    log_path.with_name("conn.log.1").write_bytes(CONTENT.upper())
    log_path.write_bytes(b"new\n")
    assert read_until_idle(items) == b"<new file>new\n"


def test_copy_that_is_being_compressed_is_read_once(log_path, items):
    log_path.write_bytes(CONTENT[:1_000])
    read_until_idle(items)
    log_path.with_name("conn.log.1").write_bytes(CONTENT)
    log_path.with_name("conn.log.1.gz").write_bytes(gzip.compress(CONTENT)[:-100])
    os.utime(log_path.with_name("conn.log.1.gz"), (2**32, 2**32))  # so that it is read first
    log_path.write_bytes(b"")
    assert read_until_idle(items) == CONTENT[1_000:] + b"<new file>"


def rotate_during_each_read(log_path, items, contents):
    """Delete and replace the log once for each of `contents`. Return the bytes read meanwhile."""
    log_path.write_bytes(bytes((len(contents) + 2) * READ_BYTES))
    data = next(items)
    for content in contents:
        log_path.unlink()
        log_path.write_bytes(content)
        data += next(items)
    return data


def test_reader_that_is_several_rotations_behind_skips_no_file(log_path, items):
    data = rotate_during_each_read(log_path, items, [b"a", b"b", b"c"]) + read_until_idle(items)
    assert data.split(b"<new file>") == [bytes(5 * READ_BYTES), b"a", b"b", b"c"]


def test_file_past_the_limit_of_waiting_files_is_reported(log_path, items, monkeypatch, caplog):
    monkeypatch.setattr("flowvax.sources.live.tailing.MAX_WAITING_FILES", 2)
    rotate_during_each_read(log_path, items, [b"first", b"b", b"c"])
    assert read_until_idle(items).split(b"<new file>")[1:] == [b"b", b"c"]
    assert "2 rotations behind, so it skips a file of 5 bytes" in caplog.text
