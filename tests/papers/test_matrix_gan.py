"""These tests fit a real GAN, and so check the interface that the other tests replace by a stub."""

import numpy as np
import pytest

from flowvax.papers.gan_progress import measure_quantile_distances
from flowvax.papers.matrix_gan import MatrixGan

STEPS = 20


@pytest.fixture(scope="module")
def gan():
    X = np.random.default_rng(0).uniform([0, 5], [1, 6], (30, 2))
    return MatrixGan(X, "yilmaz", seed=0, steps=STEPS, record_snapshots=True)


def test_sampled_columns_are_within_their_training_ranges(gan):
    rows = gan.sample_rows(100, seed=0)
    assert rows.shape == (100, 2)
    assert (rows.min(axis=0) >= [0, 5]).all()
    assert (rows.max(axis=0) <= [1, 6]).all()


def test_history_has_the_discriminator_accuracy_up_to_the_last_step(gan):
    assert gan.history[-1]["step"] == STEPS
    assert all(0 <= entry["accuracy"] <= 1 for entry in gan.history)


def test_snapshots_change_during_training(gan):
    first = gan.snapshots[min(gan.snapshots)]
    last = gan.snapshots[STEPS]
    assert first.shape[1] == 2
    assert not np.array_equal(first, last)


def test_quantile_distance_of_shifted_rows_is_the_shift():
    X = np.random.default_rng(0).normal(size=(100, 3))
    assert measure_quantile_distances(X, {10: X - 2, 20: X}) == [
        {"step": 10, "distance": pytest.approx(2)},
        {"step": 20, "distance": 0},
    ]
