"""Means and paired differences, with intervals for the noise of both the seeds and the test rows.

The functions take a frame of outcomes, with a row for each seed, split, class and burst of related
test rows. Its columns are those keys, `row_count`, `weight`, and for each model the weight of the
rows that alert. A rate is the mean over seeds and splits. A burst that is tested several times
counts once, so more seeds cannot make up for a small test set.
"""

import math

import numpy as np
import polars as pl
from scipy.stats import t as t_distribution

from flowvax.comparison.results import PairedDifference
from flowvax.evaluation.bursts import measure_proportion
from flowvax.evaluation.metrics import ConfidenceInterval

_RUN_KEYS = ("seed", "split")
_UPPER_QUANTILE = 0.975
# `measure_proportion` counts in integers, so each run's rows get this total weight.
_RUN_WEIGHT = 10**12


def estimate_interval(outcomes: pl.DataFrame, model: str) -> ConfidenceInterval:
    """Return the 95% interval of the alert rate of the column `model`, in one class."""
    scale = _RUN_WEIGHT / pl.col("weight").sum().over(_RUN_KEYS)
    counts = pl.concat(
        outcomes.select(
            "burst",
            "row_count",
            weight=(weight * scale).round().cast(pl.Int64),
            alert=pl.lit(is_alert),
        )
        for is_alert, weight in ((True, pl.col(model)), (False, pl.col("weight") - pl.col(model)))
    )
    proportion = measure_proportion(counts, pl.col("alert"))
    assert proportion is not None
    low, high = proportion.interval or (0.0, 1.0)
    seed_rates = _compute_seed_rates(outcomes, pl.col(model))
    rate = float(seed_rates.mean())
    seed_margin = 0.0
    if len(seed_rates) > 1:
        standard_error = math.sqrt(seed_rates.var(ddof=1) / len(seed_rates))
        seed_margin = t_distribution.ppf(_UPPER_QUANTILE, len(seed_rates) - 1) * standard_error
    return (
        max(rate - math.hypot(rate - low, seed_margin), 0.0),
        min(rate + math.hypot(high - rate, seed_margin), 1.0),
    )


def estimate_difference(outcomes: pl.DataFrame, model: str, other: str) -> PairedDifference:
    """Return the alert rate of the column `model` minus that of `other`, in one class."""
    difference = pl.col(model) - pl.col(other)
    seed_differences = _compute_seed_rates(outcomes, difference)
    value = float(seed_differences.mean())
    seed_count = len(seed_differences)
    if seed_count < 2:
        return PairedDifference(value, None, is_significant=False)
    seed_variance = float(seed_differences.var(ddof=1)) / seed_count
    test_variance, discordant_count = _estimate_test_variance(outcomes, difference)
    variance = seed_variance + test_variance
    margin = 0.0
    if variance > 0:
        # The Welch-Satterthwaite equation.
        degrees_of_freedom = variance**2 / (
            seed_variance**2 / (seed_count - 1) + test_variance**2 / max(discordant_count - 1, 1)
        )
        margin = float(t_distribution.ppf(_UPPER_QUANTILE, degrees_of_freedom)) * variance**0.5
    interval = (max(value - margin, -1.0), min(value + margin, 1.0))
    return PairedDifference(value, interval, is_significant=abs(value) > margin)


def _compute_seed_rates(outcomes: pl.DataFrame, alert_weight: pl.Expr) -> np.ndarray:
    """Return each seed's mean over its splits of `alert_weight` as a fraction of all weight."""
    runs = outcomes.group_by(_RUN_KEYS).agg(rate=alert_weight.sum() / pl.col("weight").sum())
    # Sorted, so that the order of the groups cannot change the rounding of the sums.
    rates = runs.sort(_RUN_KEYS)["rate"].to_numpy()
    return rates.reshape(runs["seed"].n_unique(), -1).mean(axis=1)


def _estimate_test_variance(outcomes: pl.DataFrame, difference: pl.Expr) -> tuple[float, int]:
    """Return the variance from the sampling of bursts, and the number where the models disagree.

    As in McNemar's test, it is the variance if either model were equally likely to win a burst.
    """
    run_count = outcomes.n_unique(_RUN_KEYS)
    contribution = difference / pl.col("weight").sum().over(_RUN_KEYS) / run_count
    by_row = outcomes.select("burst", contribution=contribution).filter(pl.col("contribution") != 0)
    _, burst_indices = np.unique(by_row["burst"].to_numpy(), return_inverse=True)
    contributions = np.bincount(burst_indices, by_row["contribution"].to_numpy())
    return float((contributions**2).sum()), len(contributions)
