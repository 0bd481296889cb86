"""Detects input whose distribution differs from the benign traffic that set the threshold."""

from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from flowvax.evaluation.baseline import BenignBaseline
from flowvax.features.encoder import Encoder
from flowvax.schema.labels import LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN

# A column has drifted if its total variation distance exceeds sampling noise by this much.
_DISTANCE_THRESHOLD = 0.1
_MIN_COMPARED_ROWS = 100
# After its first rows, the input is sampled by row index, so batch size does not affect the result.
_UNSAMPLED_ROW_COUNT = 20_000
_SAMPLING_STRIDE = 17
_MAX_LISTED_COLUMNS = 5
_RECALIBRATION_ADVICE = (
    "False alarms may exceed the budget; `flowvax calibrate` on benign traffic from "
    "this source resets it."
)


class DriftMonitor:
    """Compares presumably benign rows with `baseline`, one column at a time.

    A row is presumably benign if it is labelled benign, or is unlabelled and raises no alert.
    """

    def __init__(self, baseline: BenignBaseline, encoder: Encoder) -> None:
        self._encodings = {encoding.name: encoding for encoding in encoder.column_encodings}
        self._distributions = baseline.distributions
        self._histograms = {
            name: np.zeros(len(self._distributions[name].fractions)) for name in self._encodings
        }
        self._compared_row_count = 0
        self._unlabelled_alert_count = 0

    def add_batch(self, rows: pl.DataFrame, alerts: pl.Series) -> None:
        """Add feature `rows`. `alerts` is true for each row that raised an alert."""
        is_benign = (rows[LABEL_CLASS_COLUMN] == "benign").to_numpy()
        is_unlabelled = (rows[LABEL_CLASS_COLUMN] == "unknown").to_numpy()
        is_alert = alerts.to_numpy()
        self._unlabelled_alert_count += int((is_unlabelled & is_alert).sum())

        row_indices = rows[ROW_INDEX_COLUMN].to_numpy()
        is_early = row_indices < _UNSAMPLED_ROW_COUNT
        is_sampled = is_early | (row_indices % _SAMPLING_STRIDE == 0)
        is_compared = is_sampled & (is_benign | (is_unlabelled & ~is_alert))
        sample = rows[list(self._encodings)][np.flatnonzero(is_compared)]
        weights = np.where(is_early[is_compared], 1.0, _SAMPLING_STRIDE)
        self._compared_row_count += sample.height
        for name, encoding in self._encodings.items():
            distribution = self._distributions[name]
            self._histograms[name] += distribution.compute_histogram(
                encoding, sample[name], weights
            )

    def get_state(self) -> dict[str, Any]:
        return {
            "compared_row_count": self._compared_row_count,
            "unlabelled_alert_count": self._unlabelled_alert_count,
            "histograms": [histogram.tolist() for histogram in self._histograms.values()],
        }

    def merge_state(self, state: dict[str, Any]) -> None:
        self._compared_row_count += state["compared_row_count"]
        self._unlabelled_alert_count += state["unlabelled_alert_count"]
        for histogram, counts in zip(self._histograms.values(), state["histograms"], strict=True):
            histogram += counts

    def find_drifted_columns(self) -> dict[str, float]:
        """Return the total variation distance of each drifted column, in descending order."""
        if self._compared_row_count < _MIN_COMPARED_ROWS:
            return {}
        distances = {}
        for name, histogram in self._histograms.items():
            expected = self._distributions[name].fractions
            distance = float(np.abs(histogram / histogram.sum() - expected).sum() / 2)
            sampling_noise = np.sqrt(expected).sum() / (2 * self._compared_row_count**0.5)
            if distance > _DISTANCE_THRESHOLD + sampling_noise:
                distances[name] = distance
        return dict(sorted(distances.items(), key=lambda item: -item[1]))

    def get_notes(self) -> list[str]:
        """Return a warning if the rows added so far have drifted, otherwise an empty list."""
        distances = self.find_drifted_columns()
        if distances:
            listed_columns = ", ".join(
                f"{name} ({distance:.0%} moved)"
                for name, distance in islice(distances.items(), _MAX_LISTED_COLUMNS)
            )
            return [
                f"The input has drifted from the training data in {len(distances)} of "
                f"{len(self._encodings)} features, most in {listed_columns}. "
                f"{_RECALIBRATION_ADVICE}"
            ]
        if self._compared_row_count < _MIN_COMPARED_ROWS <= self._unlabelled_alert_count:
            return [
                "Nearly every row raises an alert: the input is all attack, or has "
                f"drifted. {_RECALIBRATION_ADVICE}"
            ]
        return []
