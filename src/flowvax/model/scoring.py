"""The scoring pass, which outputs one prediction per input record, locally or on a cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from flowvax.evaluation.predictor import BatchPredictor
from flowvax.model.input_stream import ModelInputStream
from flowvax.pipeline.joining.members import FLOW_ID, expand_members, has_members
from flowvax.pipeline.passes import run_pass, serialize_for_cache_key
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile

log = logging.getLogger("flowvax")

# Computes an additional output column from a model, a batch of feature rows and their predictions.
type Annotator[ModelT] = Callable[[ModelT, pl.DataFrame, pl.DataFrame], pl.Series]

_ENDPOINT_COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port")


def score_stream[ModelT: BatchPredictor](
    model: ModelT, stream: ModelInputStream, annotator: Annotator[ModelT] | None, cluster: Any
) -> Iterator[pl.DataFrame]:
    """Yield batches of predictions in input order, and then log the warnings about the input."""
    drift_monitor = model.create_drift_monitor()

    def predict_records(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for rows, predictions in model.predict_batches(batches, drift_monitor):
            if annotator is not None:
                predictions = predictions.with_columns(annotator(model, rows, predictions))
            yield expand_to_records(rows, predictions, stream.flows.profile)

    def get_cache_key() -> tuple:
        annotator_key = None if annotator is None else serialize_for_cache_key(annotator)
        return "score", model.compute_digest(), annotator_key

    batches = run_pass(
        stream, predict_records, [drift_monitor], cluster, get_cache_key, stream.is_reordered
    )
    for records in batches:
        yield records.drop(ROW_INDEX_COLUMN)
    stream.check_empty_columns()  # on a cluster, only the merged state covers every row
    for note in (*stream.get_notes(), *drift_monitor.get_notes()):
        log.warning("%s", note)


def expand_to_records(
    flows: pl.DataFrame, predictions: pl.DataFrame, profile: Profile
) -> pl.DataFrame:
    """Return one row per input record of `flows`: its prediction, join keys, time and row index.

    Records that were joined into one flow get the same prediction, `flow_id` and time.
    """
    has_joined_records = has_members(flows)
    prediction_columns = list(predictions.columns)
    if has_joined_records:
        prediction_columns.append(FLOW_ID)
    join_keys = {}
    for column in profile.columns:
        is_join_key = column.role == "identity" or column.name in _ENDPOINT_COLUMNS
        if is_join_key and column.name not in prediction_columns:
            key = pl.col(column.name)
            join_keys[column.name] = (
                key.cast(pl.Int64, strict=False) if column.unit == "port" else key
            )
    if profile.time_column and profile.time_column not in prediction_columns:
        join_keys[profile.time_column] = pl.col(profile.time_column)
    rows = flows.with_columns(predictions)
    if has_joined_records:
        rows = expand_members(rows, [*predictions.columns, *join_keys])
    return rows.select(*prediction_columns, *join_keys.values(), ROW_INDEX_COLUMN)
