"""The order of the immune detectors' distance in `train`."""

import numpy as np
import pytest

import flowvax
from tests import factories

ROWS = factories.make_table(300)


def test_saved_model_scores_by_the_chosen_distance(tmp_path):
    flowvax.train(ROWS, method="immune", minkowski_p=0.5, hold_out=False).save(tmp_path / "m.fvx")
    model = flowvax.load(tmp_path / "m.fvx")
    scorer = model.scorer.immune
    X = model.encoder.transform(factories.make_table(20, 1))
    differences = scorer.transform.transform_rows(X)[:, None] - scorer.prototypes.points
    distances = np.sqrt(np.abs(differences)).sum(axis=2) ** 2
    expected = np.log1p((distances / scorer.prototypes.radius).min(axis=1))
    np.testing.assert_allclose(scorer.score_rows(X), expected, rtol=1e-3)


@pytest.mark.parametrize("minkowski_p", [0, 100])
def test_order_outside_its_limits_is_rejected(minkowski_p):
    with pytest.raises(flowvax.InputError, match="minkowski_p must be between"):
        flowvax.train(ROWS, minkowski_p=minkowski_p)
