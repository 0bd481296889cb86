"""The evaluation pass over labelled flows, in this process or on a cluster."""

from collections.abc import Iterable
from copy import replace
from typing import Any

import polars as pl

from flowvax.errors import InputError
from flowvax.evaluation.accumulator import MetricsAccumulator
from flowvax.evaluation.overlap import find_training_rows
from flowvax.evaluation.predictor import BatchPredictor
from flowvax.evaluation.results import Evaluation
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.passes import aggregate_batches


def evaluate_stream(
    model: BatchPredictor, stream: FeatureStream, is_complete: bool, cluster: Any
) -> Evaluation:
    """Return the metrics of `model` on `stream`. `cluster` is a `Cluster`, an address or None.

    The input's flow rate is that of a network only if the input `is_complete`.
    """
    input_name = stream.flows.name
    if not stream.flows.labelled:
        raise InputError(f"{input_name}: has no labels; name their column with --label")
    drift_monitor = model.create_drift_monitor()
    feature_columns = [column.name for column in model.profile.features]
    accumulator = MetricsAccumulator(model.profile.time_column, feature_columns)
    new_accumulator = MetricsAccumulator(model.profile.time_column, feature_columns)
    digests = model.training_digests

    def add_batches(batches: Iterable[pl.DataFrame]) -> None:
        for rows, predictions in model.predict_batches(batches, drift_monitor):
            accumulator.add_batch(rows, predictions)
            if digests is not None:
                is_new = ~find_training_rows(rows, model.profile, digests)
                if is_new.any():
                    new_accumulator.add_batch(rows.filter(is_new), predictions.filter(is_new))

    def compute_evaluation(source: MetricsAccumulator) -> Evaluation:
        result = source.compute_evaluation(
            model.budget, model.seen_families, model.seen_attack_types
        )
        return result if is_complete else replace(result, benign_per_day=None)

    def get_cache_key() -> tuple:
        return "evaluate", model.compute_digest()

    accumulators: list[Any] = [drift_monitor, accumulator, new_accumulator]
    aggregate_batches(stream, add_batches, accumulators, cluster, get_cache_key)
    if accumulator.is_empty:
        raise InputError(f"{input_name}: every label is unknown; see `flowvax inspect`")
    evaluation = compute_evaluation(accumulator)
    notes = [*stream.get_notes(), *drift_monitor.get_notes()]
    if evaluation.false_alarm_rate is None:
        notes.append("No label in this input is benign. If one should be, name it with --benign.")
    if digests is not None:
        new_evaluation = None if new_accumulator.is_empty else compute_evaluation(new_accumulator)
        overlap_count = evaluation.rows - (new_evaluation.rows if new_evaluation else 0)
        evaluation = replace(
            evaluation,
            training_rows=overlap_count,
            without_training_rows=new_evaluation if overlap_count else None,
        )
    return replace(evaluation, drift=drift_monitor.find_drifted_columns(), notes=notes)
