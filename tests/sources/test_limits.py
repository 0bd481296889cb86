"""Input that exceeds a limit is refused in bounded memory."""

import gzip
import io
import subprocess
import sys
from compression import zstd

import pytest
import xlsxwriter

import flowvax
from tests.factories import make_table, write_file

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux resource limits")

MEBIBYTE = 1 << 20
CSV_START = b"a,b\n1,2\n"
REPETITIVE_FILE = zstd.compress(b"a,b\n" + b"1,2\n" * 100_000)
READ_FILES_SCRIPT = """
import resource, sys, flowvax
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
for path in sys.argv[1:]:
    try:
        print(len(flowvax.read(path)))
    except flowvax.InputError as error:
        print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def make_gzip_bomb(start, pattern):
    """Return gzip members that expand to `start` and 10 GB of `pattern`."""
    member = gzip.compress(pattern * (10 * MEBIBYTE // len(pattern)))
    return gzip.compress(start) + member * 1000


def make_json_line(key_count):
    return ("{" + ",".join(f'"k{index}":1' for index in range(key_count)) + "}\n").encode()


def make_sparse_workbook():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("CV1000000", 1)
    return buffer.getvalue()


# Each value is a function that builds the content, and the expected cause.
OVERSIZED_FILES = {
    "endless line": (lambda: make_gzip_bomb(CSV_START + b"1,", b"2"), "line past the limit"),
    "endless quote": (lambda: make_gzip_bomb(CSV_START + b'1,"', b"2\n"), "unclosed quote"),
    "long line after the head": (
        lambda: CSV_START * 200_000 + b"1," + b"2" * 2 * MEBIBYTE + b"\n1,2\n",
        "line past the limit",
    ),
    "endless blank lines": (
        lambda: make_gzip_bomb(b"a,b\n" + b"1,2\n" * 300_000, b"\n"),
        "blank lines past the limit",
    ),
    "endless json string": (lambda: make_gzip_bomb(b'[{"a":"', b"x"), "record past the limit"),
    "endless json nesting": (lambda: make_gzip_bomb(b"[", b"["), "nested past the limit"),
    "deep json after the head": (
        lambda: b'{"a":1,"b":2}\n' * 100_000 + b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n",
        "nested past the limit",
    ),
    "too many json keys": (lambda: make_json_line(2001), "limit is 2,000"),
    "sparse json": (lambda: make_json_line(2000) + b"{}\n" * 30_000, "too few of the file's"),
    "too many columns": (
        lambda: b",".join([b"a"] * 100_000) + b"\n" + b",".join([b"1"] * 100_000),
        "limit is 2,000",
    ),
    "parquet bomb": (
        lambda: zstd.compress(b"PAR1") + zstd.compress(bytes(MEBIBYTE)) * 1000,
        "expands past the limit",
    ),
    "sparse workbook": (make_sparse_workbook, "limit of 20,000,000 cells"),
}


@pytest.fixture(scope="module")
def subprocess_output(tmp_path_factory):
    """The message for each oversized file, and the peak memory in KiB of reading them all."""
    directory = tmp_path_factory.mktemp("limits")
    paths = [
        write_file(directory, make_content(), case)
        for case, (make_content, _) in OVERSIZED_FILES.items()
    ]
    command = [sys.executable, "-c", READ_FILES_SCRIPT, *paths]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == 0, process.stderr
    *messages, peak_kibibytes = process.stdout.splitlines()
    return dict(zip(OVERSIZED_FILES, messages, strict=True)), int(peak_kibibytes)


@requires_linux
@pytest.mark.parametrize("case", OVERSIZED_FILES)
def test_oversized_input_is_refused(case, subprocess_output):
    messages, _ = subprocess_output
    _, expected_cause = OVERSIZED_FILES[case]
    assert expected_cause in messages[case]


@requires_linux
def test_oversized_input_uses_less_than_a_gibibyte(subprocess_output):
    _, peak_kibibytes = subprocess_output
    assert peak_kibibytes < 1 << 20


@pytest.fixture
def low_expansion_limit(monkeypatch):
    monkeypatch.setattr("flowvax.sources.decompression.MIN_EXPANSION_LIMIT_BYTES", 1000)


def test_small_file_may_exceed_the_expansion_ratio(tmp_path):
    assert len(flowvax.read(write_file(tmp_path, REPETITIVE_FILE))) == 100_000


def test_large_file_may_not_exceed_the_expansion_ratio(tmp_path, low_expansion_limit):
    with pytest.raises(flowvax.InputError, match="1,000 times its size"):
        len(flowvax.read(write_file(tmp_path, REPETITIVE_FILE)))


def test_large_file_within_the_expansion_ratio_is_read(tmp_path, low_expansion_limit):
    content = zstd.compress(make_table(2000).write_csv().encode())
    assert len(flowvax.read(write_file(tmp_path, content))) == 2000
