"""Cross-fitting, which scores each training row with a detector that was not fitted on it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.threads import map_in_threads


def cross_fit_detector[Detector](
    matrix: TrainingMatrix,
    fit_detector: Callable[[NDArray[np.bool_], np.random.Generator], Detector],
    score_rows: Callable[[Detector, NDArray], NDArray],
    n_folds: int,
    seed: int,
) -> tuple[Detector, NDArray[np.float64]]:
    """Return a detector fitted on all rows of `matrix`, and each row's out-of-fold score.

    `fit_detector` takes a mask of the rows to fit on. `score_rows` takes encoded rows.
    """
    groups = matrix.groups
    n_folds = min(n_folds, groups.group_count)  # further folds would be empty
    group_folds = groups.assign_folds(matrix.y, n_folds, np.random.default_rng(seed))
    out_of_fold_scores = np.zeros(len(matrix.y))

    def fit_fold(held_out_fold: int) -> Detector:
        is_training = groups.get_training_mask(group_folds != held_out_fold)
        if not is_training.any():  # a single group cannot be held out
            is_training[:] = True
        detector = fit_detector(is_training, np.random.default_rng([seed, held_out_fold]))
        is_held_out = group_folds[groups.group_ids] == held_out_fold
        out_of_fold_scores[is_held_out] = score_rows(detector, matrix.X[is_held_out])
        return detector

    # No group is in fold `n_folds`, so the last fit uses every row.
    return map_in_threads(fit_fold, range(n_folds + 1))[-1], out_of_fold_scores
