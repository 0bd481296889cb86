"""The growth of CPU time and memory with the size of wide tables. The tables are simulated."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measurement import FLOWVAX_COMMAND, measure_process
from benchmarks.reporting import print_result

CATEGORY_COUNT = 1_000
# Each shape is (rows, columns). The first has a tenth of the rows or of the columns of the others.
SYNTH_SHAPES = ((3_000, 80), (3_000, 800), (30_000, 800))
TRAIN_SHAPES = ((3_000, 40), (30_000, 40), (3_000, 400))


def _make_table(row_count, column_count, has_categories):
    """Return rows whose columns depend on a few latent factors, one of which gives the label."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 5))
    values = factors @ rng.normal(size=(5, column_count))
    values += rng.normal(size=values.shape)
    rows = pl.DataFrame(np.exp(values / 2).round(3), [f"x{i}" for i in range(column_count)])
    if has_categories:
        rows = rows.select(
            ("v" + (pl.all().rank("min") * CATEGORY_COUNT // row_count).cast(str)).name.keep()
        )
    return rows.with_columns(label=pl.Series(np.where(factors[:, 0] > 1, "attack", "benign")))


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure_command(command, output_name, shapes, has_categories):
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "rows.csv")
        for row_count, column_count in shapes:
            _make_table(row_count, column_count, has_categories).write_csv(input_path)
            start = _get_child_cpu_seconds()
            usage = measure_process(
                *FLOWVAX_COMMAND, command, input_path, "-o", Path(directory, output_name)
            )
            print_result(
                f"{command}, {row_count:,} rows of {column_count} columns",
                cpu_time=f"{_get_child_cpu_seconds() - start:.0f} s",
                peak_memory=f"{usage.peak_megabytes:,} MB",
            )


def measure_wide_synthesis():
    """CPU time and memory of `synth` on up to 800 numeric columns."""
    _measure_command("synth", "synthetic.csv", SYNTH_SHAPES, has_categories=False)


def measure_categorical_training():
    """CPU time and memory of `train` on 40 and 400 columns of up to 1,000 categories each."""
    _measure_command("train", "model.fvx", TRAIN_SHAPES, has_categories=True)
