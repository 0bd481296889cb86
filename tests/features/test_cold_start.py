from copy import replace

import polars as pl
import pytest

import flowvax
from flowvax.explain.reasons import compute_reasons
from tests.factories import FAST_TRAINING_OPTIONS


@pytest.fixture(scope="module")
def model():
    flows = flowvax.simulate(0, scale=0.5).filter(pl.col("family").fill_null("scan") == "scan")
    return flowvax.train(
        flows, false_alarms=0.005, hold_out=False, harden=False, **FAST_TRAINING_OPTIONS
    )


@pytest.fixture(scope="module")
def restarted_streams():
    """The first ten minutes of each busy hour of a benign day, as separate inputs."""
    flows = flowvax.simulate(1, scale=0.5, attacks=False)
    start = pl.col("start").dt
    return [flows.filter(start.hour() == hour, start.minute() < 10) for hour in range(10, 17)]


def compute_alert_rate(model, streams):
    return pl.concat(model.score(flows) for flows in streams)["alert"].mean()


def test_imputation_prevents_false_alarms_after_a_restart(model, restarted_streams):
    model_without_imputation = replace(model, windows=replace(model.windows, history_seconds=0.0))
    alert_rate = compute_alert_rate(model, restarted_streams)
    assert alert_rate < 0.02
    assert compute_alert_rate(model_without_imputation, restarted_streams) > 2 * alert_rate


def test_flows_after_a_gap_are_scored_as_after_a_start(model, restarted_streams):
    first, *_, last = restarted_streams
    last = last.filter(pl.col("duration") < 60)
    scores = model.score(pl.concat([first.filter(pl.col("duration") < 60), last]))["score"]
    assert scores[-last.height :].equals(model.score(last)["score"])


def test_row_from_1970_changes_no_other_score(model, restarted_streams):
    flows = restarted_streams[0]
    old_row = flows[:1].with_columns(pl.col("start").dt.replace(year=1970))
    assert model.score(pl.concat([flows, old_row]))["score"][:-1].equals(
        model.score(flows)["score"]
    )


def test_reasons_mark_exactly_the_imputed_features_as_estimated(model, restarted_streams):
    # In the last rows the short window is full, and the long window is not.
    rows = pl.concat(model.create_input_stream(restarted_streams[0]))[-40:]
    texts = [reason.text for reasons in compute_reasons(model, rows) for reason in reasons]
    long_window_texts = [text for text in texts if "3600 s" in text]
    assert long_window_texts
    assert [text for text in texts if "estimated" in text] == long_window_texts
