"""A stream gives the rows of the same bytes in a file, wherever it is cut into chunks."""

import gzip
import io
import os
from collections import Counter
from itertools import batched, pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowvax.counters import format_notes
from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import LONG_LINES, StreamHeader, TextStreamDecoder
from flowvax.sources.live.following import FileTailSource
from flowvax.sources.live.pipes import PipeSource, peek_start
from flowvax.sources.readers import open_table
from flowvax.sources.readers.text import MAX_LINE_BYTES, LineDecoder
from tests.factories import make_flows, make_zeek_log, make_zeek_table, write_file
from tests.sources.container_factories import make_tar

FLOWS = make_flows(*({"at": index, "state": "SF"} for index in range(8)))
ZEEK_LOG = make_zeek_log(FLOWS)
ZEEK_JSON = make_zeek_table(FLOWS).write_ndjson()
TEXTS = {
    "csv": FLOWS.write_csv(),
    "csv without final line end": FLOWS.write_csv().rstrip(),
    "quoted line ends": FLOWS.with_columns(note=pl.lit('é\n"ü"\n'), size=1).write_csv(),
    "quoted last column": FLOWS.with_columns(note=pl.lit("a\nb\nc")).write_csv(),
    "zeek": ZEEK_LOG,
    "indented zeek": "\t" + ZEEK_LOG,
    "half-written zeek": ZEEK_LOG.removesuffix("\t-\n#close\tnow\n"),
    "json": ZEEK_JSON,
    "half-written json": ZEEK_JSON[:-5],
}
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def split_at(data, offsets):
    bounds = [0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)]
    return [data[start:end] for start, end in pairwise(bounds)]


def decode_lines(chunks, quote=b""):
    decoder = LineDecoder("input", quote)
    return [*map(decoder.feed, chunks), decoder.flush()]


def parse_chunks(chunks, counts):
    frames = []
    for chunk in chunks:
        if isinstance(chunk, StreamHeader):
            parse_block = chunk.table.create_parser(())
            chunk = chunk.head
        frames.append(parse_block(chunk, counts))
    return pl.concat(frames)


def read_as_file(data):
    counts = Counter()
    table = open_table(InputFile.from_bytes("input", data))
    return pl.concat(table.read_batches((), counts)).rows(), +counts


def read_as_stream(chunks):
    decoder = TextStreamDecoder("input")
    decoded = [item for chunk in chunks for item in decoder.feed(chunk)]
    decoded += decoder.flush(is_complete=True)
    counts = Counter()
    return parse_chunks(decoded, counts).rows(), counts + decoder.counts


def read_pipe(data):
    """Return the ended source and its chunks. `data` must fit the buffer of a pipe."""
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, data)
    os.close(write_descriptor)
    with io.FileIO(read_descriptor) as pipe, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("sys.stdin", pipe)
        source = PipeSource("-")
        return source, [chunk for batch, _ in source.read_micro_batches() for chunk in batch]


@given(st.text('a"\r\né😀', max_size=30), ENCODINGS, st.lists(st.integers(0, 200)))
def test_decoded_text_does_not_depend_on_chunk_boundaries(text, encoding, offsets):
    data = text.encode(encoding)
    assert b"".join(decode_lines(split_at(data, offsets))) == b"".join(decode_lines([data]))


@given(st.binary(max_size=30), st.lists(st.integers(0, 30)))
def test_invalid_bytes_do_not_depend_on_chunk_boundaries(data, offsets):
    assert b"".join(decode_lines(split_at(data, offsets))) == b"".join(decode_lines([data]))


@given(st.text('a"\n', max_size=30), st.lists(st.integers(0, 30)))
def test_blocks_end_outside_quotes(text, offsets):
    *blocks, _ = decode_lines(split_at(text.encode(), offsets), quote=b'"')
    assert all(block.count(b'"') % 2 == 0 and block.endswith(b"\n") for block in blocks if block)


def test_crlf_split_between_chunks_is_one_line_end():
    assert b"".join(decode_lines([b"a,b\r", b"\n1,2\r", b"\n"])).splitlines() == [b"a,b", b"1,2"]


def test_line_that_ends_with_cr_is_not_delayed():
    assert LineDecoder("input").feed(b"a,b\r1,2\r") == b"a,b\n1,2\n"


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=15, deadline=None)
@given(
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=ENCODINGS,
    offsets=st.lists(st.integers(0, 10_000), max_size=12),
)
def test_stream_gives_the_rows_and_counts_of_the_file(name, line_end, encoding, offsets):
    data = TEXTS[name].replace("\n", line_end).encode(encoding)
    assert read_as_stream(split_at(data, offsets)) == read_as_file(data)


@pytest.mark.parametrize("name", TEXTS)
def test_stream_of_single_bytes_gives_the_rows_and_counts_of_the_file(name):
    data = TEXTS[name].replace("\n", "\r\n").encode()
    assert read_as_stream(map(bytes, batched(data, 1, strict=True))) == read_as_file(data)


@pytest.mark.parametrize("chunk_size", [100_000, 10 * MAX_LINE_BYTES])
def test_stream_skips_and_counts_a_long_line(chunk_size):
    data = b"a,b\n1,2\n" + b"x" * 3 * MAX_LINE_BYTES + b"\n3,4\n"
    rows, counts = read_as_stream(split_at(data, range(0, len(data), chunk_size)))
    assert rows == [("1", "2"), ("3", "4")]
    assert counts == {LONG_LINES: 1}


def test_unclosed_quote_delays_a_stream_only_until_the_timeout(monkeypatch):
    decoder = TextStreamDecoder("input")
    decoder.feed(b"a,b\n1,2\n")
    assert decoder.feed(b'3,"x\n5,6\n') + decoder.handle_idle() == []
    monkeypatch.setattr("flowvax.sources.live.decoding.UNCLOSED_QUOTE_TIMEOUT_SECONDS", 0)
    assert decoder.handle_idle() == [b'3,"x\n5,6\n']


def test_unclosed_quote_delays_a_stream_only_until_the_size_limit():
    decoder = TextStreamDecoder("input")
    decoder.feed(b"a,b\n1,2\n")
    lines = b'3,"x\n' + b"5,6\n" * (MAX_LINE_BYTES // 4)
    assert decoder.feed(lines) == [lines]


def test_each_followed_file_has_its_own_encoding():
    decoder = TextStreamDecoder("input")
    chunks = decoder.feed("a,b\r1,2\r".encode("utf-16")) + decoder.start_next_file()
    chunks += decoder.feed(b"a,b\n3,4\n")
    assert parse_chunks(chunks, Counter()).rows() == [("1", "2"), ("3", "4")]


def test_start_of_a_pipe_is_collected_from_short_reads():
    class SingleByteStream(io.BytesIO):
        def read1(self, size):
            return super().read1(1)

    data = gzip.compress(ZEEK_LOG.encode())
    _, stream = peek_start(SingleByteStream(data))
    assert stream.peek(2).startswith(b"\x1f\x8b")
    assert stream.read() == data


def test_piped_tar_archive_is_spooled():
    _, chunks = read_pipe(make_tar("w:gz", conn=ZEEK_LOG.encode()))
    assert [type(chunk) for chunk in chunks] == [InputFile]


def test_truncated_compressed_pipe_gives_the_rows_and_notes_of_the_file():
    data = gzip.compress(ZEEK_LOG.encode(), compresslevel=0)[:-60]
    expected_rows, expected_counts = read_as_file(data)
    source, chunks = read_pipe(data)
    assert source.error is None
    assert parse_chunks(chunks, Counter()).rows() == expected_rows
    notes = [note.replace("standard input", "input") for note in format_notes(source.counts)]
    assert notes == format_notes(expected_counts)


def test_truncated_compressed_pipe_of_a_plain_table_is_an_error():
    source, _ = read_pipe(gzip.compress(b"a,b\n" + b"1,2\n" * 50, compresslevel=0)[:-60])
    assert "is truncated" in str(source.error)


@pytest.mark.parametrize(
    "content", [gzip.compress(ZEEK_LOG.encode()), FLOWS.write_json()], ids=["gzip", "json array"]
)
def test_file_that_cannot_be_streamed_cannot_be_followed(content, tmp_path):
    with pytest.raises(InputError, match="--follow needs"):
        FileTailSource(write_file(tmp_path, content))
