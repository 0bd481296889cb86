"""Passes over flows that give the same result in one process and on a cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import polars as pl
lazy import cloudpickle

from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.flows import BatchTransform, Flows
from flowvax.pipeline.label_counts import find_label_error
from flowvax.pipeline.reading import read
from flowvax.pipeline.sorting import restore_input_order
from flowvax.pipeline.state import Accumulator
from flowvax.schema.labels import ROW_INDEX_COLUMN
lazy from flowvax.pipeline.cluster.connection import Cluster
lazy from flowvax.pipeline.cluster.driver import ClusterDriver
lazy from flowvax.pipeline.cluster.tasks import PassSpec

log = logging.getLogger("flowvax")


def run_pass(
    stream: FeatureStream,
    transform: BatchTransform,
    accumulators: Sequence[Accumulator],
    cluster: Any,
    get_cache_key: Callable[[], Any],
    in_input_order: bool = False,
) -> Iterator[pl.DataFrame]:
    """Return the batches that `transform` makes of the feature rows of `stream`.

    With `in_input_order`, it must make one row for each input record, and those are sorted by
    row index.

    With a `cluster`, copies of `transform` and of the `accumulators` that it updates each take a
    range of the stream, and their states are merged. `get_cache_key` must return all that decides
    what `transform` does, so that no other job's checkpoints are used.
    """
    if cluster is None:
        batches = transform(stream)
        return restore_input_order(batches, ROW_INDEX_COLUMN) if in_input_order else iter(batches)
    connection = Cluster.from_argument(cluster)  # checks for the extra that the driver imports
    spec = PassSpec(stream, transform, accumulators, ROW_INDEX_COLUMN if in_input_order else None)
    return ClusterDriver(connection, spec, get_cache_key()).run()


def aggregate_batches(
    stream: FeatureStream,
    update: Callable[[Iterable[pl.DataFrame]], object],
    accumulators: Sequence[Accumulator],
    cluster: Any,
    get_cache_key: Callable[[], Any],
) -> None:
    """Call `update` on the batches of `stream`, for its effect on `accumulators`."""

    def transform(batches: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
        update(batches)
        return []

    list(run_pass(stream, transform, accumulators, cluster, get_cache_key))


def export(data: Any, cluster: Any = None) -> Iterator[pl.DataFrame]:
    """Yield batches of canonical flow records.

    Parameters
    ----------
    data
        Anything that `read` takes.
    cluster
        A `Cluster` or its address, to work on many machines.
    """

    def run_export_pass(flows: Flows, transform: BatchTransform) -> Iterator[pl.DataFrame]:
        return run_pass(FeatureStream(flows, None), transform, (), cluster, lambda: "flows")

    flows = read(data)
    batches = flows.export(run_export_pass)
    if label_error := find_label_error(flows.to_canonical()):
        log.warning("Labels count as unknown, because %s.", label_error)
        unknown_labels = {"label": pl.lit("unknown"), "family": pl.lit(None, pl.String)}
        return (rows.with_columns(**unknown_labels) for rows in batches)
    return batches


def serialize_for_cache_key(value: object) -> bytes:
    """Return bytes that identify a function or any other object."""
    return cloudpickle.dumps(value)
