"""Converts a budget in incidents per day to a threshold for the flow model."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from numpy.typing import NDArray

from flowvax.evaluation.weights import get_weight_expression
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.flow_detector import SCORE_COLUMN, FlowDetector, make_findings
from flowvax.incidents.grouping import count_groups
from flowvax.model.model import Model
from flowvax.model.threshold import ConformalThreshold
from flowvax.pipeline.event_time import add_flow_times
from flowvax.pipeline.sampling import copy_rows
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.schema.labels import FAMILY_COLUMN, LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile

# The alert rate needs its own limit: when nearly every flow is flagged, incidents merge and their
# count falls again.
DEFAULT_MAX_ALERT_RATE = 0.01
MAX_RETAINED_ROWS = 100_000
_MAX_ALERT_RATE = 0.49  # a threshold's budget must be below a half
_SEARCH_GROWTH_FACTOR = 1.25


class FlowBudgetFit(NamedTuple):
    """A threshold, its incidents in the calibration rows, and whether the alert rate limited it."""

    threshold: ConformalThreshold
    incident_count: int
    is_rate_limited: bool


class FlowBudgetCalibrator:
    """Finds the lowest threshold at which some flows raise at most a given number of incidents.

    Incidents cannot be counted on a sample, so this retains the top-scoring rows of the whole
    input. Pass every batch to `score_batch`, and then call `fit_threshold`.
    """

    def __init__(self, model: Model, profile: Profile) -> None:
        self._detector = FlowDetector(model, IncidentConfig())
        self._profile = profile
        # Which class is calibrated on is known only after the pass, so both are retained.
        self._top_rows = {"benign": _TopScoringRows(), "unknown": _TopScoringRows()}

    def score_batch(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the feature `rows` with a SCORE_COLUMN, and retain the top-scoring ones."""
        scores, families = self._detector.model.classify_rows(rows)
        rows = rows.with_columns(pl.Series(SCORE_COLUMN, scores))
        classified_rows = rows.with_columns(families.alias(FAMILY_COLUMN))
        for label_class, top_rows in self._top_rows.items():
            top_rows.add_batch(classified_rows, pl.col(LABEL_CLASS_COLUMN) == label_class)
        return rows

    def fit_threshold(
        self, sample: pl.DataFrame, max_incidents: int, max_alert_rate: float
    ) -> FlowBudgetFit:
        """Fit the threshold.

        Parameters
        ----------
        sample
            The scored sample of one label class. It must include the rows that were excluded as
            likely attacks, because `detect` raises incidents on those too.
        max_incidents
            The number of incidents that the rows of that class may raise.
        max_alert_rate
            The maximum fraction of those rows that may be flagged.
        """
        max_alert_rate = min(max_alert_rate, _MAX_ALERT_RATE)
        retained = self._top_rows[sample[LABEL_CLASS_COLUMN][0]]
        top_rows = add_flow_times(retained.rows, self._profile)
        top_rows = top_rows.sort(END_TIME_COLUMN, ROW_INDEX_COLUMN)
        findings = make_findings(
            self._detector.select_finding_rows(top_rows), self._detector.home_net
        )
        scores, counts = _merge_scores(top_rows, sample, retained.cutoff)
        row_count = int(counts.sum())
        allowed_by_alert_rate = max(math.floor(max_alert_rate * (row_count + 1)) - 1, 0)
        max_flagged = min(allowed_by_alert_rate, top_rows.height, len(scores) - 1)

        def count_incidents(flagged_count: int) -> int:
            threshold = float(scores[flagged_count])
            return count_groups(finding for finding in findings if finding.score > threshold)

        flagged_count = _find_max_flagged_count(count_incidents, max_incidents, max_flagged)
        is_rate_limited = flagged_count == max_flagged
        if is_rate_limited and max_flagged < top_rows.height:
            alert_rate = max_alert_rate
        else:
            # This is midway between two ranks, so that rounding cannot select the wrong one.
            alert_rate = (flagged_count + 1.5) / (row_count + 1)
        threshold = ConformalThreshold.fit(scores, alert_rate, counts)
        return FlowBudgetFit(threshold, count_incidents(flagged_count), is_rate_limited)


class _TopScoringRows:
    """Every added row with a score above `cutoff`, which rises to keep MAX_RETAINED_ROWS."""

    def __init__(self) -> None:
        self.rows = pl.DataFrame()
        self.cutoff = -1.0

    def add_batch(self, rows: pl.DataFrame, predicate: pl.Expr) -> None:
        """Add the `rows` that match `predicate`."""
        new_rows = copy_rows(rows.filter(predicate, pl.col(SCORE_COLUMN) > self.cutoff))
        self.rows = pl.concat([self.rows, new_rows])
        if self.rows.height > MAX_RETAINED_ROWS:
            self.cutoff = self.rows[SCORE_COLUMN].sort(descending=True)[MAX_RETAINED_ROWS]
            self.rows = self.rows.filter(pl.col(SCORE_COLUMN) > self.cutoff)


def _merge_scores(
    top_rows: pl.DataFrame, sample: pl.DataFrame, cutoff: float
) -> tuple[NDArray, NDArray]:
    """Return descending scores and their row counts: exact above `cutoff`, sampled below it."""
    parts = [
        rows.select(SCORE_COLUMN, count=get_weight_expression(rows))
        for rows in (top_rows, sample.filter(pl.col(SCORE_COLUMN) <= cutoff))
    ]
    merged = pl.concat(parts).sort(SCORE_COLUMN, descending=True)
    return merged[SCORE_COLUMN].to_numpy(), merged["count"].to_numpy()


def _find_max_flagged_count(
    count_incidents: Callable[[int], int], max_incidents: int, max_flagged: int
) -> int:
    """Return how many top-scoring flows can be flagged before `max_incidents` is exceeded.

    The incident count is not monotonic in the number of flagged flows, so this grows the number
    geometrically from 0, and bisects only the first step that exceeds the budget.
    """
    flagged_count = 0
    while flagged_count < max_flagged:
        next_count = min(math.ceil(flagged_count * _SEARCH_GROWTH_FACTOR) + 1, max_flagged)
        if count_incidents(next_count) > max_incidents:
            candidates = range(flagged_count + 1, next_count)
            return flagged_count + bisect_right(candidates, max_incidents, key=count_incidents)
        flagged_count = next_count
    return flagged_count
