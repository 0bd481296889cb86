"""Detection metrics and their 95% confidence intervals, computed from score histograms.

The functions share three parameters, whose last axis runs over distinct scores in descending order:

    benign_counts: The number of benign rows with each score.
    attack_counts: The number of attack rows with each score.
    is_alert: 1 if the score raises an alert, otherwise 0.
"""

import numpy as np
from numpy.typing import NDArray

type ConfidenceInterval = tuple[float, float]

_Z_95 = 1.959963984540054  # the 97.5th percentile of the standard normal distribution
_BOOTSTRAP_RESAMPLE_COUNT = 400
_BOOTSTRAP_MAX_BINS = 1_000


def compute_wilson_interval(success_count: float, trial_count: float) -> ConfidenceInterval | None:
    """Return the Wilson score interval of a proportion, or None if `trial_count` is 0."""
    if not trial_count:
        return None
    denominator = trial_count + _Z_95**2
    center = (success_count + _Z_95**2 / 2) / denominator
    variance = success_count * (trial_count - success_count) / trial_count + _Z_95**2 / 4
    half_width = _Z_95 * variance**0.5 / denominator
    low = center - half_width if success_count > 0 else 0.0
    high = center + half_width if success_count < trial_count else 1.0
    return low, high


def compute_metrics(
    benign_counts: NDArray, attack_counts: NDArray, is_alert: NDArray
) -> dict[str, NDArray]:
    """Return every metric by name, with NaN where it is undefined.

    The counts have shape (..., n_scores), `is_alert` has shape (n_scores,), and each metric has
    shape (...), so one call can process many histograms.
    """
    benign_counts = benign_counts.astype(float)
    attack_counts = attack_counts.astype(float)
    negatives = benign_counts.sum(-1)
    positives = attack_counts.sum(-1)
    total = negatives + positives
    fp = benign_counts @ is_alert
    tp = attack_counts @ is_alert
    tn = negatives - fp
    fn = positives - tp
    cumulative_attacks = attack_counts.cumsum(-1)
    cumulative_rows = (attack_counts + benign_counts).cumsum(-1)
    has_both_classes = negatives * positives > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        attack_f1 = 2 * tp / (2 * tp + fp + fn)
        benign_f1 = 2 * tn / (2 * tn + fp + fn)
        weighted_f1_sum = (
            np.nan_to_num(attack_f1) * positives + np.nan_to_num(benign_f1) * negatives
        )
        mcc = (tp * tn - fp * fn) / np.sqrt((tp + fp) * positives * negatives * (tn + fn))
        # The pairs in which the attack row outscores the benign row. A tie counts as half.
        concordant_pairs = (benign_counts * (cumulative_attacks - attack_counts / 2)).sum(-1)
        precision_sum = np.nansum(attack_counts * cumulative_attacks / cumulative_rows, -1)
        return {
            "accuracy": (tp + tn) / total,
            "precision": tp / (tp + fp),
            "recall": tp / positives,
            "false_alarm_rate": fp / negatives,
            "f1": attack_f1,
            "weighted_f1": weighted_f1_sum / total,
            "mcc": np.where(has_both_classes, np.nan_to_num(mcc), np.nan),
            "roc_auc": concordant_pairs / (positives * negatives),
            "pr_auc": np.where(has_both_classes, precision_sum / positives, np.nan),
        }


def find_score_bin_starts(
    benign_counts: NDArray, attack_counts: NDArray, is_alert: NDArray, max_bins: int
) -> NDArray:
    """Merge adjacent scores into about `max_bins` bins, and return each bin's start index.

    Bin edges are evenly spaced within each class, and denser among the top benign scores, where
    thresholds lie. No bin spans the threshold.
    """
    cumulative_benign = benign_counts.cumsum()
    scales = [np.log1p(cumulative_benign), cumulative_benign, attack_counts.cumsum()]
    bins_per_scale = max_bins // len(scales)
    bin_indices = [np.floor(scale / max(scale[-1], 1) * bins_per_scale) for scale in scales]
    changes = np.diff(np.stack([*bin_indices, is_alert]), prepend=-1)
    return np.flatnonzero(changes.any(axis=0))


def compute_bootstrap_intervals(
    benign_counts: NDArray,
    attack_counts: NDArray,
    is_alert: NDArray,
    design_effects: tuple[float, float],
) -> dict[str, ConfidenceInterval | None]:
    """Return each metric's percentile interval, from a Poisson bootstrap with a fixed seed.

    `design_effects` is the number of benign rows, and of attack rows, that carry the information
    of one independent row.
    """
    bin_starts = find_score_bin_starts(benign_counts, attack_counts, is_alert, _BOOTSTRAP_MAX_BINS)
    is_alert_bin = is_alert[bin_starts]
    histogram = np.add.reduceat(np.stack([benign_counts, attack_counts]), bin_starts, axis=1)
    row_weights = np.array(design_effects)[:, None]
    expected_counts = histogram / row_weights
    # Half an error in each class keeps a result without errors from having an interval of width 0.
    expected_counts[0, 0] += 0.5 * benign_counts.any()
    expected_counts[1, -1] += 0.5 * attack_counts.any()
    resamples = row_weights * np.random.default_rng(0).poisson(
        expected_counts, (_BOOTSTRAP_RESAMPLE_COUNT, *histogram.shape)
    )
    exact = compute_metrics(benign_counts, attack_counts, is_alert)
    binned = compute_metrics(histogram[0], histogram[1], is_alert_bin)
    resampled = compute_metrics(resamples[:, 0], resamples[:, 1], is_alert_bin)

    intervals: dict[str, ConfidenceInterval | None] = dict.fromkeys(resampled)
    for name, values in resampled.items():
        estimate = float(exact[name])
        # Binning biases the areas under the curves slightly, so shift to the exact value.
        shifted = values[np.isfinite(values)] + estimate - binned[name]
        if len(shifted) and np.isfinite(estimate):
            min_value = -1 if name == "mcc" else 0
            low, high = np.quantile(shifted, [0.025, 0.975]).clip(min_value, 1).tolist()
            intervals[name] = (min(low, estimate), max(high, estimate))
    return intervals
