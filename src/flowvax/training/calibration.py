"""`calibrate`: computes a new threshold from a site's own traffic, without retraining."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError, format_name_list
from flowvax.evaluation.baseline import BenignBaseline
from flowvax.evaluation.flow_rate import SECONDS_PER_DAY, FlowRateEstimator
from flowvax.evaluation.overlap import find_training_rows
from flowvax.incidents.behavior_budget import RecordedDetection
from flowvax.incidents.flow_budget import (
    DEFAULT_MAX_ALERT_RATE,
    MAX_RETAINED_ROWS,
    FlowBudgetCalibrator,
    FlowBudgetFit,
)
from flowvax.model.config import TrainingConfig, TrimMode
from flowvax.model.incident_budget import check_incidents_per_day
from flowvax.model.model import Model
from flowvax.model.summary import CalibrationSummary
from flowvax.model.threshold import ConformalThreshold, parse_budget
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.records import from_builtins
from flowvax.training.label_errors import (
    build_label_error_table,
    describe_label_errors,
    find_suspected_label_errors,
    is_label_check_enabled,
)
from flowvax.training.sampling import StratifiedReservoirSampler, compute_default_capacity
from flowvax.training.trimming import describe_trimmed_rows, find_rows_to_trim, should_trim

_MIN_CALIBRATION_ROWS = 10
_MIN_REPRESENTATIVE_DAYS = 0.9
_SCORING_BATCH_ROWS = 100_000
# Up to this fraction of new traffic may repeat training rows, and is then scored as it will be.
_MAX_RECURRING_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class _CalibrationData:
    """The rows to calibrate on, the table of suspected label errors, and their summary."""

    rows: pl.DataFrame
    suspects: pl.DataFrame | None
    summary: CalibrationSummary


def calibrate(
    model: Model,
    data: Any,
    false_alarms: float | str | None = None,
    trim: TrimMode = "auto",
    incidents_per_day: float | None = None,
) -> Model:
    """Return a copy of `model` with the same detectors, and a threshold computed from `data`.

    Parameters
    ----------
    model
        The model to calibrate. It is not modified.
    data
        The site's traffic, as anything that `flowvax.read` accepts. If it has labels, only its
        benign rows are used.
    false_alarms
        The maximum fraction of those rows that may raise an alert, such as 0.001 or "0.1%". The
        default is the model's budget, or 1% with `incidents_per_day` and no site baseline.
    trim
        Which rows to exclude. "auto" excludes suspected label errors if the model was trained with
        `harden`, and likely attacks if `data` has no labels. "on" runs both tests, and "off"
        neither.
    incidents_per_day
        The maximum number of incidents per day that `detect` may raise on those rows. It sets the
        score that a behavior finding needs, if the model has a site baseline. Otherwise it sets the
        threshold, and `false_alarms` only limits the fraction of flagged flows. The result's
        `calibration_summary.incidents` is what `detect` gives on `data`.

    Raises
    ------
    InputError
        If a parameter is invalid, or `data` lacks a required column or has fewer than 10 benign
        rows.
    """
    from_builtins(TrainingConfig, {"trim": trim}, "calibrate")  # validates `trim`
    has_baseline = model.site_baseline is not None
    if false_alarms is not None:
        budget = parse_budget(false_alarms)
    elif incidents_per_day is not None and not has_baseline:
        budget = DEFAULT_MAX_ALERT_RATE
    else:
        budget = model.budget
    config = replace(model.training.config, trim=trim, false_alarms=budget)

    flows = read(data).split_by_origin()[0]
    # The thresholds of the other fallbacks would not be those of this site.
    model = replace(
        model.select_for_input(flows),
        fallbacks=(),
        site_baseline=model.site_baseline,
        incident_budget=model.incident_budget,
        verdicts=model.verdicts,
    )
    if has_baseline and incidents_per_day is not None:
        flows = flows.with_names()
    stream = model.create_input_stream(flows)
    flow_rate = FlowRateEstimator(stream.flows.profile.time_column)
    flow_calibrator = None
    if incidents_per_day is not None:
        _check_incident_budget(incidents_per_day, stream.flows)
        if model.families or not has_baseline:  # otherwise no single flow raises an incident
            flow_calibrator = FlowBudgetCalibrator(model, stream.flows.profile)
    capacity = compute_default_capacity(list(model.columns.values()))
    sampler = StratifiedReservoirSampler(capacity, config.seed)
    for batch in stream:
        batch = batch.drop(ENRICHMENT_COLUMNS, strict=False)
        flow_rate.add_batch(batch)
        sampler.add_batch(flow_calibrator.score_batch(batch) if flow_calibrator else batch)
    sample = sampler.get_sample()
    notes = [*stream.get_notes(check_density=False), *_describe_sampling(sampler)]
    selected = _select_calibration_rows(sample, stream.flows, model, config, notes)
    days = flow_rate.recorded_seconds / SECONDS_PER_DAY
    if incidents_per_day is not None and not days:
        raise InputError(f"{flows.name}: covers no time, so it has no rate per day")

    rows = selected.rows
    flow_fit = None
    if flow_calibrator and incidents_per_day:
        candidates = sample.filter(pl.col(LABEL_CLASS_COLUMN) == rows[LABEL_CLASS_COLUMN][0])
        excluded_fraction = 1 - rows.height / candidates.height
        # As in a conformal quantile, one incident is reserved for the score at the threshold,
        # which new traffic may exceed.
        max_incidents = max(math.floor(incidents_per_day * days) - 1, 0)
        flow_fit = flow_calibrator.fit_threshold(
            candidates, max_incidents, budget + excluded_fraction
        )
        calibration = flow_fit.threshold
    else:
        calibration = ConformalThreshold.fit(_score_out_of_sample(model, rows), budget)
    model = replace(
        model,
        calibration=calibration,
        baseline=BenignBaseline.fit(rows, model.encoder),
        windows=stream.measured_windows,
        calibration_summary=selected.summary,
        suspects=selected.suspects,
        held_out=None,  # it was measured at the previous threshold
    )
    if incidents_per_day is None:
        return model
    return _apply_incident_budget(model, flows, float(incidents_per_day), days, flow_fit)


def _score_out_of_sample(model: Model, rows: pl.DataFrame) -> NDArray[np.float64]:
    """Return the scores of `rows`, with those of training rows replaced if there are many.

    A classifier scores its own benign rows far lower than new ones, so their scores would set too
    low a threshold. They are replaced by quantiles of the model's stored calibration scores.
    """
    batches = rows.iter_slices(_SCORING_BATCH_ROWS)
    scores = np.concatenate([model.score_rows(batch) for batch in batches])
    if not model.families or model.training_digests is None:
        return scores
    is_training_row = find_training_rows(rows, model.profile, model.training_digests)
    if is_training_row.mean() > _MAX_RECURRING_FRACTION:
        stored = model.calibration
        ranks = np.linspace(stored.row_count, 0, is_training_row.sum(), endpoint=False)
        scores[is_training_row] = stored.levels[stored.cumulative_counts.searchsorted(ranks)]
    return scores


def _check_incident_budget(incidents_per_day: float, flows: Flows) -> None:
    check_incidents_per_day(incidents_per_day)
    required_columns = (flows.profile.time_column or "start", "src_ip", "dst_ip")
    missing_columns = [name for name in required_columns if name not in flows.profile]
    if missing_columns:
        raise InputError(
            f"{flows.name}: a budget in incidents per day needs {format_name_list(missing_columns)}"
        )


def _apply_incident_budget(
    model: Model,
    flows: Flows,
    incidents_per_day: float,
    days: float,
    flow_fit: FlowBudgetFit | None,
) -> Model:
    """Run `detect` on `flows`, fit the behavior budget if there is one, and record the count."""
    detection = RecordedDetection(model, flows)
    incident_count = detection.flow_incident_count
    max_incidents = math.floor(incidents_per_day * days)
    notes = []
    if model.site_baseline:
        flow_incident_count = flow_fit.incident_count if flow_fit else 0
        budget = detection.fit_budget(incidents_per_day, max_incidents - flow_incident_count)
        incident_count += detection.count_behavior_incidents(budget)
        model = replace(model, incident_budget=budget)
    if not max_incidents:
        notes.append(
            f"{24 * days:.3g} hours of traffic cannot promise {incidents_per_day:g} incidents a "
            f"day. The threshold is their top score, which promises about {1 / days:,.1f}."
        )
    elif flow_fit and flow_fit.is_rate_limited and not model.site_baseline:
        notes.append(
            f"The threshold stops at flagging {100 * model.budget:.3g}% of flows, which leaves "
            "some of the budget in incidents unspent; --false-alarms sets that limit, up to "
            f"{MAX_RETAINED_ROWS:,} flows."
        )
    if incident_count > max_incidents:
        notes.append(
            "The count is over the budget, which holds back neither labelled attacks nor severe "
            "behavior findings. Run `detect` on this traffic, and allowlist what is benign."
        )
    if days < _MIN_REPRESENTATIVE_DAYS:
        notes.append("This is less than a day of traffic; other hours may raise more incidents.")
    assert model.calibration_summary
    summary = replace(
        model.calibration_summary,
        notes=(*model.calibration_summary.notes, *notes),
        incidents_per_day=incidents_per_day,
        incidents=incident_count,
        days=days,
    )
    return replace(model, calibration_summary=summary)


def _describe_sampling(sampler: StratifiedReservoirSampler) -> list[str]:
    """Return notes on the input rows that were not sampled, or are not labelled benign."""
    notes = []
    if not sampler.is_complete:
        notes.append(sampler.describe_sample())
    counts = sampler.stratum_counts
    is_labelled = any(label.label_class != "unknown" for label in counts)
    other_count = sum(count for label, count in counts.items() if label.label_class != "benign")
    if is_labelled and other_count:
        notes.append(f"{other_count:,} rows that are not labelled benign were left out.")
    return notes


def _select_calibration_rows(
    sample: pl.DataFrame,
    flows: Flows,
    model: Model,
    config: TrainingConfig,
    input_notes: list[str],
) -> _CalibrationData:
    """Remove labelled attacks, suspected label errors and likely attacks from `sample`."""
    rows = sample
    suspects = None
    notes = list(input_notes)
    is_labelled = bool((sample[LABEL_CLASS_COLUMN] != "unknown").any())
    if is_labelled:
        is_benign = sample[LABEL_CLASS_COLUMN] == "benign"
        if is_label_check_enabled(config):
            suggested_labels = find_suspected_label_errors(
                sample, model.encoder, config.seed, config.false_alarms
            )
            suggested_labels = suggested_labels.set(~is_benign, None)
            is_error = suggested_labels.is_not_null()
            suspects = build_label_error_table(sample, suggested_labels, flows.profile)
            notes += describe_label_errors(is_error.to_numpy(), is_benign.to_numpy())
            is_benign &= ~is_error
        rows = sample.filter(is_benign)
    if rows.height < _MIN_CALIBRATION_ROWS:
        raise InputError(
            f"{flows.name}: has {rows.height} benign rows; calibrating needs at least "
            f"{_MIN_CALIBRATION_ROWS}"
        )
    if should_trim(config.trim, is_labelled):
        is_trimmed = find_rows_to_trim(
            rows, model.encoder, flows.profile.time_column, config.seed, model.windows
        ).is_attack
        rows = rows.filter(~is_trimmed)
        notes += describe_trimmed_rows(is_trimmed)
    summary = CalibrationSummary(labelled=is_labelled, notes=tuple(notes))
    return _CalibrationData(rows, suspects, summary)
