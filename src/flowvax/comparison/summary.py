"""Combines the finished jobs of a comparison into means, differences and conclusions."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from flowvax.auditing.labels import IS_ATTACK
from flowvax.comparison.datasets import LabelledData
from flowvax.comparison.jobs import JobResult
from flowvax.comparison.protocols import Split
from flowvax.comparison.results import (
    METRIC_KEYS,
    Difference,
    ModelSummary,
    PairedDifference,
    Period,
    Run,
)
from flowvax.comparison.statistics import estimate_difference, estimate_interval
from flowvax.evaluation.bursts import BurstCounter


def summarize_results(
    datasets: Sequence[LabelledData],
    splits: Sequence[Split],
    results: Mapping[str, Sequence[JobResult]],
) -> tuple[list[ModelSummary], list[Difference]]:
    """Return each model's summary, and the differences. `results` has a job for each split."""
    # Model names are arbitrary text, so they do not serve as column names.
    columns = {name: f"model_{index}" for index, name in enumerate(results)}
    outcomes = _count_outcomes(datasets, splits, {columns[name]: results[name] for name in results})

    def select_classes(seeds: Iterable[int]) -> tuple[pl.DataFrame, pl.DataFrame]:
        selected = outcomes.filter(pl.col("seed").is_in(list(seeds)))
        return selected.filter("is_attack"), selected.filter(~pl.col("is_attack"))

    summaries = []
    for name, jobs in results.items():
        failed_seeds = {split.seed for split, job in zip(splits, jobs, strict=True) if job.error}
        runs = [run for job in jobs for run in job.runs if run.seed not in failed_seeds]
        if runs:
            seeds = tuple(dict.fromkeys(run.seed for run in runs))
            attacks, benign = select_classes(seeds)
            summary = ModelSummary(
                model=name,
                seeds=seeds,
                recall_interval=estimate_interval(attacks, columns[name]),
                false_alarm_interval=estimate_interval(benign, columns[name]),
                **_average_runs(runs),
            )
            summaries.append(summary)

    differences = []
    for first, second in combinations(sorted(summaries, key=lambda each: -each.recall), 2):
        if common_seeds := {*first.seeds} & {*second.seeds}:
            recall, false_alarm_rate = (
                estimate_difference(rows, columns[first.model], columns[second.model])
                for rows in select_classes(common_seeds)
            )
            conclusion = _state_conclusion(first.model, second.model, recall, false_alarm_rate)
            differences.append(
                Difference(first.model, second.model, recall, false_alarm_rate, conclusion)
            )
    return summaries, differences


def _count_outcomes(
    datasets: Sequence[LabelledData],
    splits: Sequence[Split],
    results: Mapping[str, Sequence[JobResult]],
) -> pl.DataFrame:
    """Return the frame that the `statistics` module describes, with a column for each key."""
    frames = []
    for split_index, split in enumerate(splits):
        names = [column.name for column in datasets[0].list_columns(split.profile)]
        for test_index, test_set in enumerate(split.test_sets):
            rows = datasets[test_set.dataset_index].rows.filter(test_set.is_test)
            counts = {
                column: _count_bursts(rows, alerts[test_index], split.profile.time_column, names)
                for column, jobs in results.items()
                if (alerts := jobs[split_index].alerts)
            }
            if counts:
                frame = next(iter(counts.values())).drop("alert_weight")
                frame = frame.with_columns(seed=split.seed, split=pl.lit(test_set.name))
                frames.append(
                    frame.with_columns(**{key: counts[key]["alert_weight"] for key in counts})
                )
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame()


def _count_bursts(
    rows: pl.DataFrame, packed_alerts: bytes, time_column: str | None, feature_names: list[str]
) -> pl.DataFrame:
    """Return the totals of each burst and class, in an order that depends only on `rows`."""
    is_alert = np.unpackbits(np.frombuffer(packed_alerts, np.uint8), count=rows.height) > 0
    counter = BurstCounter(time_column, feature_names)
    counter.add_batch(rows, pl.DataFrame({"alert": is_alert}).with_columns(family=pl.lit("")))
    totals = counter.merge_counts().group_by("burst", is_attack=IS_ATTACK)
    alert_weight = pl.col("weight").filter(pl.col("alert")).sum()
    return totals.agg(pl.sum("weight", "row_count"), alert_weight=alert_weight).sort(
        "burst", "is_attack"
    )


def _average_runs(runs: Sequence[Run]) -> dict[str, Any]:
    """Return the mean of each figure of `runs`, as keywords of `ModelSummary`."""
    periods = [
        Period(
            same_periods[0].start,
            _average_values(period.recall for period in same_periods),
            _average_values(period.false_alarm_rate for period in same_periods),
        )
        for same_periods in zip(*(run.periods for run in runs), strict=True)
    ]
    return {
        **{key: _average_values(getattr(run, key) for run in runs) for key in METRIC_KEYS},
        "family_recalls": _average_by_key([run.family_recalls for run in runs]),
        "split_recalls": _average_by_key([{run.split: run.recall} for run in runs]),
        "curve": tuple(_average_by_key([dict(run.curve) for run in runs]).items()),
        "periods": tuple(periods),
    }


def _average_values(values: Iterable[float | None]) -> float | None:
    numbers = [value for value in values if value is not None]
    return fmean(numbers) if numbers else None


def _average_by_key[Key](mappings: Sequence[Mapping[Key, float]]) -> dict[Key, float]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return {key: fmean(mapping[key] for mapping in mappings if key in mapping) for key in keys}


def _state_conclusion(
    model: str, other: str, recall: PairedDifference, false_alarm_rate: PairedDifference
) -> str:
    points = f"{100 * abs(recall.value):.2f} points"
    if recall.interval is None:
        return (
            f"{model} and {other} differ by {points} of recall, which may be noise: telling needs "
            "at least 2 seeds."
        )
    if recall.interval == false_alarm_rate.interval == (0, 0):
        return f"{model} and {other} raise the same alerts: there is no difference."
    if recall.is_significant:
        relation = "higher" if recall.value > 0 else "lower"
        text = f"{model} has {relation} recall than {other}, by {points}."
    else:
        text = f"The difference in recall between {model} and {other}, {points}, is within noise."
    if false_alarm_rate.is_significant:
        name = model if false_alarm_rate.value > 0 else other
        excess = f"{100 * abs(false_alarm_rate.value):.2f} points"
        text += f" {name} raises more false alarms, by {excess}."
    return text
