from copy import replace

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.model.scorer import RARITY_KEY, combine_scores
from tests.factories import FAST_TRAINING_OPTIONS, make_table


def make_rows_with_ports(row_count, seed, ports=(80, 443, 21)):
    """Add a port to `make_table`. Only 0.4% of the rows have the last of `ports`."""
    rng = np.random.default_rng([seed, 1])
    port_values = rng.choice(ports, row_count, p=[0.5, 0.496, 0.004])
    return make_table(row_count, seed).drop("service").with_columns(dst_port=pl.Series(port_values))


@pytest.fixture(scope="module")
def model():
    rows = make_rows_with_ports(4000, 0)
    return flowvax.train(rows, 0.01, hold_out=False, **FAST_TRAINING_OPTIONS)


def test_rarity_raises_score_of_ordinary_rows_on_rare_port(model):
    rows = make_rows_with_ports(300, 1, ports=(21, 21, 21)).filter(label="normal")
    without_rarity = replace(model, scorer=replace(model.scorer, rarity=None))
    assert (model.score(rows)["score"] > without_rarity.score(rows)["score"]).all()


def test_known_attacks_outscore_benign_rows_on_rare_port(model):
    benign = make_rows_with_ports(300, 1, ports=(21, 21, 21)).filter(label="normal")
    attacks = make_rows_with_ports(300, 1, ports=(80, 80, 80)).filter(label="flood")
    assert model.score(attacks)["score"].quantile(0.2) > model.score(benign)["score"].quantile(0.95)


def test_saved_model_keeps_rarity_scores(model, tmp_path):
    rows = make_rows_with_ports(1000, 1)
    model.save(tmp_path / "model.fvx")
    assert flowvax.load(tmp_path / "model.fvx").score(rows).equals(model.score(rows))


def test_combined_score_never_decreases_with_a_detector_score(model):
    normalizers = model.scorer.normalizers
    rng = np.random.default_rng(0)
    scores = {key: rng.random(2000) * (8 if key == RARITY_KEY else 1) for key in normalizers}
    combined = combine_scores(scores, normalizers)
    for key in normalizers:
        assert (combine_scores(scores | {key: scores[key] + 0.02}, normalizers) >= combined).all()
