"""Memory and CPU time on long input: one day of UGR'16, repeated on the following dates."""

import gzip
import math
import os
import tempfile
from compression import zstd
from datetime import date, timedelta
from pathlib import Path

from benchmarks import datasets
from benchmarks.measurement import FLOWVAX_COMMAND, measure_process
from benchmarks.reporting import print_result

ROW_COUNT = int(os.environ.get("FLOWVAX_SCALE_ROWS", 100_000_000))
_FIRST_DATE = date(2016, 4, 11)


def _write_daily_files(directory, min_rows):
    """Write zstd files until they hold `min_rows`. Return their paths and the rows per file."""
    content = gzip.decompress(datasets.UGR_DAY.read_bytes())
    rows_per_day = content.count(b"\n")
    paths = []
    for day_index in range(math.ceil(min_rows / rows_per_day)):
        day = _FIRST_DATE + timedelta(days=day_index)
        shifted_content = content.replace(str(_FIRST_DATE).encode(), str(day).encode())
        path = Path(directory, f"{day}.csv.zst")
        path.write_bytes(zstd.compress(shifted_content, level=1))
        paths.append(path)
    return paths, rows_per_day


def _get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def _measure_command(*arguments):
    """Return the usage of a flowvax command, and its CPU seconds including those of workers."""
    cpu_seconds_before = _get_child_cpu_seconds()
    usage = measure_process(*FLOWVAX_COMMAND, *arguments)
    return usage, _get_child_cpu_seconds() - cpu_seconds_before


def measure_memory_at_scale():
    """Peak memory of `train` and `score`, with every default, on FLOWVAX_SCALE_ROWS rows (100M)."""
    with tempfile.TemporaryDirectory() as directory:
        paths, rows_per_day = _write_daily_files(directory, ROW_COUNT)
        model_path = Path(directory, "model.fvx")
        score_arguments = ("score", model_path, "-o", Path(directory, "scores.parquet"))
        runs = [
            (("train", "-o", model_path), paths),
            (score_arguments, paths),
            (score_arguments, paths[: math.ceil(len(paths) / 10)]),
        ]
        for arguments, input_paths in runs:
            usage, cpu_seconds = _measure_command(*arguments, *input_paths)
            print_result(
                f"{arguments[0]}, {len(input_paths) * rows_per_day:,} rows",
                peak=f"{usage.peak_megabytes:,} MB",
                wall=f"{usage.seconds:,.0f} s",
                cpu=f"{cpu_seconds:,.0f} s",
            )


def measure_cpu_per_row():
    """Marginal CPU time per record from one day to three, in one process and on a local cluster."""
    with tempfile.TemporaryDirectory() as directory:
        paths, rows_per_day = _write_daily_files(directory, min_rows=3_000_000)
        added_row_count = rows_per_day * (len(paths) - 1)
        model_path = Path(directory, "model.fvx")
        output_path = Path(directory, "out.parquet")
        _measure_command("train", paths[0], "-o", model_path, "--no-hold-out", "--max-rows=100000")
        cheap_fit_options = ("--method=tree", "--no-harden", "--no-hold-out", "--max-rows=50000")
        commands = {
            "flows": ("flows", "-o", output_path),
            "score": ("score", model_path, "-o", output_path),
            "evaluate": ("evaluate", model_path),
            "train's pass": ("train", "-o", Path(directory, "other.fvx"), *cheap_fit_options),
        }
        options_by_mode = {
            "one machine": (),
            "cluster": ("--cluster=local", "--work", Path(directory, "work")),
        }
        for name, arguments in commands.items():
            for mode, options in options_by_mode.items():
                short_usage, short_cpu_seconds = _measure_command(*arguments, paths[0], *options)
                long_usage, long_cpu_seconds = _measure_command(*arguments, *paths, *options)
                seconds_per_row = (long_cpu_seconds - short_cpu_seconds) / added_row_count
                print_result(
                    f"{name}, {mode}",
                    per_row=f"{seconds_per_row * 1e6:.1f} µs",
                    per_billion=f"{seconds_per_row * 1e9 / 3600:.1f} core-hours",
                    peak=f"{short_usage.peak_megabytes:,} and {long_usage.peak_megabytes:,} MB",
                )
