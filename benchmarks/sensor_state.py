"""A sensor with a state directory, over a replayed week of a large office."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.measurement import FLOWVAX_COMMAND
from benchmarks.real_networks.large_log import write_large_log
from benchmarks.reporting import print_result

_DAY_SECONDS = 86_400
# Prints the seconds, the resident memory and the directory's size after each day's flows.
_SENSOR_SCRIPT = """
import sys, time
from pathlib import Path
import psutil
import flowvax

model, logs, state, rows_per_day = sys.argv[1:]
run = flowvax.detect(model, logs, state=state)
day_count = 0
peak_bytes = 0
start = time.perf_counter()
for _ in run.batches():
    peak_bytes = max(peak_bytes, psutil.Process().memory_info().rss)
    if run.counters.flows >= (day_count + 1) * int(rows_per_day) - 1_000:
        day_count += 1
        size = sum(path.stat().st_size for path in Path(state).iterdir())
        print(run.counters.flows, time.perf_counter() - start, peak_bytes, size, flush=True)
        peak_bytes = 0
"""


def replay_week(rows_per_day=2_000_000, day_count=7):
    """Flows a second, memory and directory size of `detect --state`, for each of seven days."""
    with TemporaryDirectory() as name:
        directory = Path(name)
        model_path = directory / "site.fvx"
        day_paths = [directory / f"day{offset}.log" for offset in (0, 1)]
        for offset, path in enumerate(day_paths):
            write_large_log(path, rows_per_day, offset)
        command = (*FLOWVAX_COMMAND, "train", day_paths[1], "-o", model_path)
        subprocess.run(command, check=True, capture_output=True)
        (directory / "logs").mkdir()
        for index in range(day_count):
            _shift_log(day_paths[index % 2], directory / "logs" / f"conn.{index}.log", index)
        arguments = (model_path, directory / "logs", directory / "state", str(rows_per_day))
        output = subprocess.check_output((sys.executable, "-c", _SENSOR_SCRIPT, *arguments))
    previous_flow_count = 0
    previous_seconds = 0
    for index, line in enumerate(output.splitlines(), 1):
        flow_count, seconds, peak_bytes, state_bytes = map(float, line.split())
        print_result(
            f"day {index}",
            flows_a_second=round((flow_count - previous_flow_count) / (seconds - previous_seconds)),
            peak_megabytes=round(peak_bytes / 1e6),
            state_megabytes=round(state_bytes / 1e6),
        )
        previous_flow_count = flow_count
        previous_seconds = seconds


def _shift_log(source_path, target_path, day_count):
    """Copy a Zeek log, with every time `day_count` days later."""
    with source_path.open("rb") as source, target_path.open("wb") as target:
        target.writelines(line for line in source.readlines(4_096) if line.startswith(b"#"))
        options = {"separator": "\t", "quote_char": None}
        rows = pl.read_csv(
            source_path, has_header=False, comment_prefix="#", infer_schema=False, **options
        )
        rows = rows.with_columns(pl.nth(0).cast(pl.Float64) + day_count * _DAY_SECONDS)
        rows.write_csv(target, include_header=False, separator="\t", float_precision=6)
