"""Fixtures for all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

import flowvax
from tests import behavior_factories, factories
from tests.external_dependencies import skip_or_fail_in_ci

pytest.register_assert_rewrite("tests.documented_outputs")

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The directory of real data sets, which is outside the repository."""
    directory = Path(os.environ.get("FLOWVAX_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "data").is_dir():
        skip_or_fail_in_ci(f"no real data in {directory}; set FLOWVAX_DATA")
    return directory


@pytest.fixture(scope="session")
def table_model():
    """A model of `make_table`'s rows, without host context."""
    return flowvax.train(
        factories.make_table(2000), false_alarms=0.01, **factories.FAST_TRAINING_OPTIONS
    )


@pytest.fixture(scope="session")
def log_model():
    """A model of a simulated day, with host context and without a site baseline."""
    return flowvax.train(
        flowvax.simulate(0, scale=0.15),
        false_alarms=0.01,
        hold_out=False,
        baseline="off",
        **factories.FAST_TRAINING_OPTIONS,
    )


@pytest.fixture(scope="session")
def site_model():
    """An unlabelled model with a site baseline, of `make_site_day(0)`."""
    return flowvax.train(behavior_factories.make_site_day(0), 0.01, hold_out=False)


@pytest.fixture
def small_batches(monkeypatch):
    """A function that lowers the batch sizes, so that a small input is split and sorted on disk."""

    def shrink_batches():
        monkeypatch.setattr("flowvax.sources.readers.text.BLOCK_BYTES", 9_000)
        monkeypatch.setattr("flowvax.sources.readers.table.BATCH_ROWS", 97)
        monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", 300)
        monkeypatch.setattr("flowvax.pipeline.sorting.CHUNK_ROWS", 70)
        monkeypatch.setattr("flowvax.pipeline.deduplication.MAX_IN_MEMORY_ENTRIES", 300)
        monkeypatch.setattr("flowvax.pipeline.sorting.MAX_IN_MEMORY_BYTES", 30_000)

    return shrink_batches
