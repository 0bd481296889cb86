"""Computes the initial threshold of a trained model from its out-of-fold scores."""

from copy import replace

import numpy as np
import polars as pl

from flowvax.detectors.label_errors import find_rows_among_attack_scores
from flowvax.detectors.training_matrix import BENIGN
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.model.threshold import ConformalThreshold
from flowvax.training.cleaning import CleanedDataset
from flowvax.training.fitting import FitResult
from flowvax.training.label_errors import is_label_check_enabled

_MIN_EFFECTIVE_HOST_COUNT = 3
# The margin extends halfway to this quantile of the attack scores.
_MARGIN_ATTACK_QUANTILE = 0.01


def fit_threshold(
    fit_result: FitResult,
    cleaned: CleanedDataset,
    encoder: Encoder,
    config: TrainingConfig,
    add_margin: bool,
) -> tuple[ConformalThreshold, CleanedDataset]:
    """Fit a threshold to the benign out-of-fold scores, counting every duplicate.

    Return it, and `cleaned` with any further label errors that those scores reveal.

    Parameters
    ----------
    fit_result
        The detectors that were fitted on `cleaned.dataset`.
    cleaned
        The training rows.
    encoder
        The encoder that the detectors take their input from.
    config
        The training configuration.
    add_margin
        Whether to raise the threshold halfway to the lowest attack scores.
    """
    scorer = fit_result.scorer
    rows = cleaned.source.rows
    matrix_indices = cleaned.dataset.distinct_rows.matrix_indices
    scores = np.zeros(rows.height)
    scores[cleaned.is_fitted] = fit_result.out_of_fold_scores[matrix_indices]
    if cleaned.is_calibration_only.any():
        X = encoder.transform(rows.filter(cleaned.is_calibration_only))
        scores[cleaned.is_calibration_only], _ = scorer(X)
    is_benign = cleaned.source.y == BENIGN
    attack_scores = scores[cleaned.is_fitted & ~is_benign]
    indices = np.flatnonzero(is_benign & (cleaned.is_fitted | cleaned.is_calibration_only))

    if scorer.classifier is not None and is_label_check_enabled(config):
        error_count = int((cleaned.is_label_error & is_benign).sum())
        is_error = find_rows_among_attack_scores(
            scores[indices], attack_scores, config.false_alarms, error_count
        )
        if is_error.any():
            probabilities = scorer.classifier.predict_proba(
                encoder.transform(rows[indices[is_error]])
            )
            family_indices = probabilities[:, BENIGN + 1 :].argmax(axis=1)
            families = pl.Series(cleaned.dataset.class_names).gather(family_indices)
            cleaned = cleaned.add_label_errors(indices[is_error], families)
            indices = indices[~is_error]

    calibration = ConformalThreshold.fit(scores[indices], config.false_alarms)
    if add_margin:
        low_attack_score = float(np.quantile(attack_scores, _MARGIN_ATTACK_QUANTILE))
        if low_attack_score > calibration.threshold:
            midpoint = scorer.compute_midpoint(calibration.threshold, low_attack_score)
            calibration = replace(calibration, min_threshold=midpoint)
    return calibration, cleaned


def has_few_hosts(rows: pl.DataFrame) -> bool:
    """Return whether `rows` come from too few source hosts to show the variation between hosts.

    The effective number of hosts is the inverse Simpson index of `src_ip`.
    """
    if "src_ip" not in rows.columns:
        return False
    host_fractions = rows["src_ip"].unique_counts().cast(pl.Float64) / rows.height
    return 1 / float(host_fractions.pow(2).sum()) < _MIN_EFFECTIVE_HOST_COUNT
