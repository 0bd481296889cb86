"""The stage that joins names to flows, and the columns that identify sensors and devices."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from flowvax.counters import Counts
from flowvax.pipeline.stage import Batch, Stage
from flowvax.schema.enrichment import DNS_QUERIES, SENSOR, SRC_MAC
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME, compute_end_time
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.profile import Profile
from flowvax.sources.inputs import InputFile
from flowvax.sources.names import normalization, suricata, zeek
from flowvax.sources.names.index import FlowKeys, NameIndex
from flowvax.sources.names.logs import NameSource, read_name_records
from flowvax.sources.names.records import hash_answers, hash_uids
from flowvax.sources.names.table import Search
from flowvax.sources.progress import ReadProgress

log = logging.getLogger("flowvax")

# Suricata logs an unfinished transaction when its flow times out, which may be this much later.
_TIME_TOLERANCE = 3_600 * 1_000_000  # microseconds


def can_join_names(profile: Profile) -> bool:
    return profile.canonical and all(name in profile for name in ("start", "src_ip", "dst_ip"))


def get_device_keys(log_format: LogFormat) -> dict[str, Sequence[str]]:
    """Return the fields of `log_format` that give SENSOR and SRC_MAC, in order of preference."""
    if log_format.name_logs == "zeek":
        return {SENSOR: normalization.SENSOR_KEYS, SRC_MAC: [zeek.MAC_KEY]}
    if log_format.name_logs == "suricata":
        return {SENSOR: [suricata.SENSOR_KEY], SRC_MAC: [suricata.MAC_KEY]}
    return {}


def build_device_expressions(
    log_format: LogFormat, column_names: Collection[str]
) -> dict[str, pl.Expr]:
    """Return those of SENSOR and SRC_MAC that can be computed from `column_names`."""
    normalizers = {SENSOR: normalization.normalize_sensors, SRC_MAC: normalization.normalize_macs}
    expressions = {}
    for name, keys in get_device_keys(log_format).items():
        if columns := normalization.find_columns(column_names, keys):
            text = pl.coalesce(pl.col(column).cast(pl.String) for column in columns)
            expressions[name] = text.map_batches(normalizers[name], pl.String)
    return expressions


def build_name_index(
    sources: Sequence[NameSource], time_zone: str | None, counts: Counts
) -> NameIndex:
    """Read all of `sources`, so that the order of names and flows in the input does not matter."""
    index = NameIndex(counts, can_spill=True)
    files = [source if isinstance(source, InputFile) else source.file for source in sources]
    progress = ReadProgress(files)
    log.info("Reading names")
    for records in read_name_records(sources, time_zone):
        index.add_records(records)
        progress.update(files)
    progress.update(files, is_finished=True)
    return index


class NameJoinStage(Stage):
    """Adds the names that `index` has for each flow. Names that a flow already has are kept."""

    def __init__(self, index: NameIndex) -> None:
        self._index = index

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        flows = batch.rows
        if flows.is_empty():
            return [batch]
        keys = _compute_flow_keys(flows)
        names = self._index.find_names(keys)
        if DNS_QUERIES in flows:  # captures and logs are read together
            names = flows.select(pl.coalesce(column.name, column) for column in names)
        if END_TIME_COLUMN in flows:
            # END_TIME_COLUMN is safe from a date in the future, and the other from a clock reset.
            end_times = np.minimum(flows[END_TIME_COLUMN].to_numpy(), keys.connections.max_times)
            self._index.expire_records(int(end_times.min()))
        return [batch.with_rows(flows.with_columns(names))]

    def get_state(self) -> Any:
        return self._index.get_state()

    def merge_state(self, state: Any) -> None:
        self._index.merge_state(state)

    def close(self) -> None:
        self._index.close()


def _compute_flow_keys(flows: pl.DataFrame) -> FlowKeys:
    """A flow without a start time finds no record."""
    times = flows.select(
        start=pl.col("start").dt.epoch("us").fill_null(MISSING_TIME),
        end=compute_end_time("duration" in flows),
    )
    starts = times["start"].to_numpy()
    uids = flows["uid"] if "uid" in flows else pl.repeat(None, flows.height, eager=True)
    connections = Search(
        hash_uids(uids).to_numpy(),
        starts - _TIME_TOLERANCE,
        times["end"].to_numpy() + _TIME_TOLERANCE,
    )
    sensors: list[pl.Series | None] = [None]  # for name logs that do not state their sensor
    if SENSOR in flows and flows[SENSOR].null_count() < flows.height:
        sensors.insert(0, flows[SENSOR])
    answer_keys = [
        hash_answers(flows["src_ip"], flows["dst_ip"], sensor).to_numpy() for sensor in sensors
    ]
    return FlowKeys(connections, answer_keys, starts)
