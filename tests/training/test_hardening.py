from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import flowvax
from tests.factories import FAST_TRAINING_OPTIONS, make_evadable_flows, make_table


class Comparison(NamedTuple):
    method: str
    hardened: flowvax.Model
    unhardened: flowvax.Model
    test_rows: pl.DataFrame


def make_flows_for_method(method, seed):
    rows = make_evadable_flows(1500, seed)
    if method != "logistic":
        return rows
    # A linear model cannot learn a band of reply sizes, so make them linearly separable.
    offset = pl.when(label="attack").then(860).otherwise(800)
    return rows.with_columns(dst_bytes=pl.col("dst_bytes") // 10 + offset)


def measure_padded_recall(model, rows, variant_count=200):
    """Return the fraction of 100 attacks that raise an alert in all of their random variants."""
    attacks = rows.filter(label="attack").head(100)
    rng = np.random.default_rng(5)
    row_count = attacks.height * variant_count
    added_packets = rng.integers(0, 11, row_count)
    variants = attacks[np.arange(row_count) // variant_count].with_columns(
        pl.col("duration") + rng.uniform(0, 10, row_count),
        pl.col("src_packets") + added_packets,
        pl.col("src_bytes") + 40 * added_packets + rng.integers(0, 1025, row_count),
    )
    alerts = model.score(variants)["alert"].to_numpy()
    return alerts.reshape(-1, variant_count).all(axis=1).mean()


@pytest.fixture(scope="module", params=["forest", "logistic"])
def comparison(request):
    method = request.param
    rows = make_flows_for_method(method, seed=0)
    options = {"method": method, **FAST_TRAINING_OPTIONS}
    return Comparison(
        method=method,
        hardened=flowvax.train(rows, 0.02, **options),
        unhardened=flowvax.train(rows, 0.02, harden=False, hold_out=False, **options),
        test_rows=make_flows_for_method(method, seed=1),
    )


def test_hardened_model_resists_padding(comparison):
    assert measure_padded_recall(comparison.hardened, comparison.test_rows) > 0.93


def test_unhardened_model_is_evaded_by_padding(comparison):
    assert measure_padded_recall(comparison.unhardened, comparison.test_rows) < 0.8


def test_hardened_model_keeps_false_alarm_budget(comparison):
    assert comparison.hardened.evaluate(comparison.test_rows).false_alarm_rate < 0.04


def test_summary_shows_improved_padded_recall(comparison):
    summary = comparison.hardened.training.hardening
    assert summary.after.padded_recall > summary.before.padded_recall


def test_summary_recall_equals_held_out_recall(comparison):
    model = comparison.hardened
    assert model.training.hardening.after.recall == model.held_out.recall


def test_gradient_attack_is_used_only_for_differentiable_model(comparison):
    sources = comparison.hardened.training.hardening.rows
    assert ("gradient" in sources) == (comparison.method == "logistic")


def test_unhardened_model_has_no_hardening_summary(comparison):
    assert comparison.unhardened.training.hardening is None


def test_attacker_budget_is_saved_with_model(tmp_path):
    attacker = flowvax.Attacker(adds={"wait": 2}, headers=False)
    model = flowvax.train(
        make_table(500), 0.05, attacker=attacker, hold_out=False, **FAST_TRAINING_OPTIONS
    )
    model.save(tmp_path / "model.fvx")
    training = flowvax.load(tmp_path / "model.fvx").training
    assert training.config.attacker == attacker
    assert training.hardening.budget == {"wait": 2}


def test_range_of_a_column_is_saved_with_model(tmp_path):
    attacker = flowvax.Attacker(sets={"wait": (0, 2)})
    model = flowvax.train(
        make_table(300), 0.05, attacker=attacker, hold_out=False, **FAST_TRAINING_OPTIONS
    )
    model.save(tmp_path / "model.fvx")
    assert flowvax.load(tmp_path / "model.fvx").training.config.attacker == attacker
