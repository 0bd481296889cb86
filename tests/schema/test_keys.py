import numpy as np
import pytest

from flowvax.schema.keys import argsort_by_time


@pytest.mark.parametrize("row_count", [0, 1, 2, 1_000])
@pytest.mark.parametrize("time_count", [1, 30, 10**12])
@pytest.mark.parametrize("key_limit", [3, 2**64])
def test_argsort_by_time_equals_a_lexicographic_sort(row_count, time_count, key_limit):
    rng = np.random.default_rng(0)
    times = rng.integers(0, time_count, row_count)
    keys = rng.integers(0, key_limit, row_count, np.uint64)
    row_indices = rng.permutation(row_count)
    expected = np.lexsort((row_indices, keys, times))
    assert argsort_by_time(times, keys, row_indices).tolist() == expected.tolist()
