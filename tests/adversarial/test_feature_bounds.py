import numpy as np
import polars as pl
import pytest

from flowvax import Column
from flowvax.adversarial.feature_bounds import compute_feature_bounds
from flowvax.adversarial.intervals import make_interval
from flowvax.features.encoder import Encoder

ROWS = pl.DataFrame({"flags": ["2", "18", "27"]})


@pytest.mark.parametrize(
    ("low", "high", "expected_categories"),
    [
        (2, 2, {"2"}),
        (2, 26, {"2", "18", "another value"}),
        (np.nan, np.nan, {"2", "18", "27", "another value"}),
    ],
)
def test_category_can_become_any_code_within_its_interval(low, high, expected_categories):
    encoder = Encoder.fit(ROWS, [Column("flags", "category")])
    intervals = {"flags": make_interval(np.array([low]), np.array([high]))}
    _, upper_bounds = compute_feature_bounds(encoder, ROWS.head(1), intervals)
    possible_names = np.array(encoder.feature_names)[upper_bounds[0] == 1]
    assert {name.removeprefix("flags is ") for name in possible_names} == expected_categories
