"""The format-1 generators were fitted by flowvax 0.1.0 on a simulated Zeek log.

`format-1-generated-rows.parquet` holds the rows that they gave in that version.
"""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax import Generator, model_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHITECTURES = ["chained", "dense", "conv"]


def get_generator_path(architecture):
    return FIXTURES / f"format-1-generator-{architecture}.fvx"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_format_1_generator_samples_the_recorded_rows(architecture):
    generator = Generator.load(get_generator_path(architecture))
    rows = pl.concat([generator.sample(30, seed=1), generator.sample({"scan": 10}, seed=1)])
    rows = rows.drop("flowvax_synthetic")
    recorded = pl.read_parquet(FIXTURES / "format-1-generated-rows.parquet")
    expected = recorded.filter(layers=architecture).drop("layers")
    assert rows.schema == expected.schema
    assert rows["ts"].equals(expected["ts"])
    # The last bits of float32 outputs depend on the processor, and can change a rounded integer.
    to_floats = {pl.Int64: pl.Float64}
    assert_frame_equal(rows.cast(to_floats), expected.cast(to_floats), rel_tol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_format_1_generator_is_unchanged_by_saving(architecture, tmp_path):
    original = Generator.load(get_generator_path(architecture))
    original.save(tmp_path / "copy.fvx")
    copy = Generator.load(tmp_path / "copy.fvx")
    assert copy.gan.spec == original.gan.spec
    assert_frame_equal(copy.sample(30, seed=1), original.sample(30, seed=1))


def test_generator_file_is_not_loaded_as_a_model():
    with pytest.raises(flowvax.InputError, match="holds a generator, not a model"):
        flowvax.load(get_generator_path("chained"))


def test_weights_of_the_wrong_shape_are_reported_as_damage(tmp_path):
    manifest, arrays = model_file.read_file(get_generator_path("chained"), "generator")
    arrays["layer0.0"] = arrays["layer0.0"][1:]
    model_file.write_file(tmp_path / "damaged.fvx", "generator", manifest, arrays)
    with pytest.raises(flowvax.InputError, match="is damaged"):
        Generator.load(tmp_path / "damaged.fvx")
