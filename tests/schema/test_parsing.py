from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax.schema.parsing import normalize_time_zone, parse_iso_times, to_time

FRACTIONS = st.sampled_from(["", ".5", ".25", ".125", ".1234", ".123456", ".123456789"])
OFFSETS = st.sampled_from(["Z", "+0000", "+00:00", "+02:00", "-0530"])


@given(st.lists(st.tuples(FRACTIONS, OFFSETS), min_size=1, max_size=3))
def test_iso_times_with_mixed_offsets_match_the_standard_library(suffixes):
    texts = [f"2025-03-25T14:30:59{fraction}{offset}" for fraction, offset in suffixes]
    expected = [datetime.fromisoformat(text) for text in texts]
    assert parse_iso_times(pl.Series(texts), None).to_list() == expected


@given(st.lists(FRACTIONS, min_size=1, max_size=3))
def test_iso_times_without_offset_are_utc(fractions):
    texts = [f"2025-03-25T14:30:59{fraction}" for fraction in fractions]
    expected = [datetime.fromisoformat(text).replace(tzinfo=UTC) for text in texts]
    assert parse_iso_times(pl.Series(texts), None).to_list() == expected


@pytest.mark.parametrize(
    ("zone", "expected_time"),
    [("UTC+2", "10:00"), ("-0530", "17:30"), ("-00:30", "12:30"), ("europe/prague", "11:00")],
)
def test_local_time_is_converted_to_utc(zone, expected_time):
    times = to_time(pl.Series(["2025-01-15 12:00"]), zone=normalize_time_zone(zone))
    assert times.dt.strftime("%H:%M").item() == expected_time
