"""Detecting the compression and container of an input from its first bytes."""

import bz2
import gzip
import lzma
import struct
from compression import zstd

import pytest

from flowvax.sources.detection import (
    Compression,
    Container,
    detect_compression,
    detect_container,
    find_header_size,
    needs_more_bytes,
)
from flowvax.sources.inputs import expand_source
from flowvax.sources.readers import open_table
from tests.factories import make_table, write_file
from tests.sources.container_factories import make_parquet, make_tar, make_zip
from tests.sources.log_factories import SAMPLE_LOGS

CSV = b"size,wait\n" + b"1,2\n" * 200
CONTAINER_SAMPLES = {
    "csv": (CSV, Container.LINES),
    "utf-16 csv": (CSV.decode().encode("utf-16"), Container.LINES),
    "blank lines like pcapng": (b"\n\r\r\n" + CSV, Container.LINES),
    "text like tar": (b"a" * 256 + b"custard,b\n1,2\n", Container.LINES),
    "json lines": (b'{"a": 1}\n' * 9, Container.LINES),
    "json array": (b"[\n" + b" " * 30 + b'{"a": 1}]', Container.MULTILINE_JSON),
    "indented json": (b"\n" * 30 + b'{\n "a": 1\n}', Container.MULTILINE_JSON),
    "tar": (make_tar("w", rows=CSV), Container.TAR),
    "zip": (make_zip(rows=CSV), Container.ZIP),
    "parquet": (make_parquet(make_table(3)), Container.PARQUET),
    "ipfix": (SAMPLE_LOGS["netflow file"], Container.IPFIX),
    "zeros": (bytes(600), Container.UNKNOWN_BINARY),
    **{
        f"pcap {order}{magic:x}": (struct.pack(f"{order}I20x", magic), Container.CAPTURE)
        for order in "<>"
        for magic in (0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34)
    },
    **{
        f"pcapng {order}": (
            struct.pack(f"{order}3I16x", 0xA0D0D0A, 28, 0x1A2B3C4D),
            Container.CAPTURE,
        )
        for order in "<>"
    },
}


@pytest.mark.parametrize(
    ("compress", "expected"),
    [
        (gzip.compress, Compression.GZIP),
        (zstd.compress, Compression.ZSTD),
        (bz2.compress, Compression.BZIP2),
        (lzma.compress, Compression.XZ),
        (bytes, None),
    ],
)
def test_compression_is_detected(compress, expected):
    assert detect_compression(compress(CSV)) is expected


@pytest.mark.parametrize("name", CONTAINER_SAMPLES)
def test_container_is_detected(name):
    content, expected = CONTAINER_SAMPLES[name]
    assert detect_container(content) is expected


@pytest.mark.parametrize("name", CONTAINER_SAMPLES)
def test_shortest_sufficient_start_gives_the_same_container(name):
    content, expected = CONTAINER_SAMPLES[name]
    size = next(size for size in range(len(content) + 1) if not needs_more_bytes(content[:size]))
    assert detect_container(content[:size]) is expected


@pytest.mark.parametrize(
    ("content", "expected_size"),
    [
        (CSV, 10),
        (b"Title\r\n" + CSV.replace(b"\n", b"\r\n"), 18),
        (b'{"a": 1}\n' * 9, 0),
        (b'[{"a": 1},\n{"a": 2}]\n', None),
        (CSV.replace(b"\n", b"\r"), None),
        (CSV.decode().encode("utf-16"), None),
        (gzip.compress(CSV), None),
        (make_tar("w", rows=CSV), None),
        (make_parquet(make_table(3)), None),
    ],
    ids=["csv", "crlf", "json lines", "json array", "cr", "utf-16", "gzip", "tar", "parquet"],
)
def test_header_size_is_known_only_for_splittable_files(content, expected_size, tmp_path):
    (file,) = expand_source(write_file(tmp_path, content))
    assert find_header_size(open_table(file)) == expected_size
