from functools import cache

import polars as pl
import pytest

import flowvax
from flowvax.auditing.model_target import ModelTarget
from tests import factories


@cache
def _train_target(method):
    model = flowvax.train(
        factories.make_evadable_flows(700, overlap=True),
        0.05,
        method=method,
        harden=False,
        hold_out=False,
        **factories.FAST_TRAINING_OPTIONS,
    )
    # The attacks have non-zero durations, so that added packets and bytes alone can evade.
    flows = factories.make_evadable_flows(300, 1, overlap=True).with_columns(
        duration=pl.int_range(pl.len()) % 9 * 0.05
    )
    target = ModelTarget(model, flowvax.read(flows))
    attacks = pl.concat(target.read_batches()).filter(_label="attack")
    return target, attacks.filter(model.score_rows(attacks) > model.threshold).head(40)


@pytest.fixture(scope="session")
def train_target():
    """A function from a training method to an unhardened target and 40 attacks that it detects."""
    return _train_target
