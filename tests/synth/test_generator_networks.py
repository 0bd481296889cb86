import numpy as np
import pytest

from flowvax.synth.generator_networks import _sum_preceding_columns


@pytest.mark.parametrize("column_count", [1, 128, 129])
def test_each_column_is_conditioned_only_on_the_preceding_columns(column_count):
    embeddings = np.random.default_rng(0).integers(-9, 9, (column_count, 3, 2)).astype(np.float32)
    expected = embeddings.cumsum(axis=0) - embeddings
    np.testing.assert_array_equal(_sum_preceding_columns(embeddings), expected)
