import subprocess
import sys
from pathlib import Path

import pytest

from flowvax.sources.capture import counters


@pytest.fixture(scope="module")
def fuzz_result():
    command = [sys.executable, "-m", "tests.sources.capture.fuzz", "15000"]
    repository_root = Path(__file__).parents[3]
    return subprocess.run(command, cwd=repository_root, capture_output=True, text=True, timeout=240)


def test_mutated_captures_cause_no_crash_or_out_of_bounds_access(fuzz_result):
    assert fuzz_result.returncode == 0, fuzz_result.stderr


def test_fuzzer_reaches_every_error_counter(fuzz_result):
    keys = [
        *counters.BY_DECODING_STATUS.values(),
        counters.EVICTED,
        counters.DAMAGED,
        counters.CUT_SHORT,
    ]
    expected_names = {key.name.removeprefix("capture: ") for key in keys}
    reported_names = {line.rpartition(": ")[0] for line in fuzz_result.stdout.splitlines()}
    assert expected_names <= reported_names
