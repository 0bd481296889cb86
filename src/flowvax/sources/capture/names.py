"""The names in packets: DNS queries and answers, TLS server names, and requests to a proxy.

A kernel copies the fields that hold names, and dpkt parses each distinct one.
"""

import struct
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import dpkt

from flowvax.counters import Counts
from flowvax.schema.flow import MISSING_TIME, compute_end_time
from flowvax.schema.protocols import SYN, TCP
from flowvax.sources.capture import records
from flowvax.sources.capture.columns import CONNECTION_KEY, HOSTS_KEY, compute_name_keys
from flowvax.sources.names import counters, normalization
from flowvax.sources.names.index import FlowKeys, NameIndex
from flowvax.sources.names.records import (
    ANSWER_SCHEMA,
    QUERY_SCHEMA,
    NameRecords,
    ServerRank,
    build_server_records,
    conform_records,
)
from flowvax.sources.names.table import Search
lazy from flowvax.sources.capture._name_fields import copy_name_fields

FIELDS_PER_BATCH = 65_536
_TEXT_BYTES = 4 << 20
_MAX_PENDING_HELLOS = 1_024
_MAX_HELLO_BYTES = 8_192
_HELLO_SLOTS = 1 << 14
_CACHED_NAMES = 16_384
_HOST_NAME_TYPE = b"\0"
_IS_CONTINUED = (pl.col("protocol") == TCP) & (pl.col("src_flags") & SYN == 0)


class PacketNames:
    """Collects the names in packets, and adds them to the flows that the meter finishes."""

    def __init__(self) -> None:
        self._counts = Counts()
        self._index = NameIndex(self._counts)
        self._state = np.zeros(1, records.NAME_SCAN_STATE)
        self._fields = np.empty(FIELDS_PER_BATCH, records.NAME_FIELD)
        self._text = np.empty(_TEXT_BYTES, np.uint8)
        self._hellos = np.zeros(_MAX_PENDING_HELLOS, records.PENDING_HELLO)
        self._hello_buffers = np.empty((_MAX_PENDING_HELLOS, _MAX_HELLO_BYTES), np.uint8)
        self._hello_slots = np.zeros(_HELLO_SLOTS, np.int16)

    @property
    def counts(self) -> Counts:
        unreadable_count = int(self._state["unreadable_count"][0])
        return self._counts + Counts({counters.UNREADABLE_MESSAGES: unreadable_count})

    def scan_packets(self, buffer: NDArray, packets: NDArray) -> None:
        """Collect the names of PACKET records whose payloads are in `buffer`."""
        packet_index = 0
        while True:
            packet_index = copy_name_fields(
                buffer,
                packets,
                packet_index,
                self._state,
                self._fields,
                self._text,
                self._hellos,
                self._hello_buffers,
                self._hello_slots,
            )
            if packet_index == len(packets):
                return
            self._index_fields()

    def add_names(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Replace the key columns of `flows` by `index.NAME_COLUMNS`."""
        self._index_fields()
        starts = flows["start"].dt.epoch("us").fill_null(MISSING_TIME).to_numpy()
        ends = flows.select(compute_end_time(has_duration=True)).to_series().to_numpy()
        keys = FlowKeys(
            connections=Search(flows[CONNECTION_KEY].to_numpy(), starts, ends),
            answer_keys=[flows[HOSTS_KEY].to_numpy()],
            start_times=starts,
            is_continued=flows.select(_IS_CONTINUED).to_series().to_numpy(),
        )
        names = self._index.find_names(keys)
        self._index.expire_records(int(ends.min()))
        return flows.drop(CONNECTION_KEY, HOSTS_KEY).hstack(names)

    def discard_pending_hellos(self) -> None:
        self._state["unreadable_count"] += np.count_nonzero(self._hellos["size"])
        self._hellos["size"] = 0

    def _index_fields(self) -> None:
        """Parse and index the collected fields, which empties the kernel's output."""
        fields = self._fields[: self._state["field_count"][0]]
        if not len(fields):
            return
        text = self._text[: self._state["text_size"][0]].tobytes()
        self._state["field_count"] = 0
        self._state["text_size"] = 0
        hosts_keys, connection_keys = compute_name_keys(
            *(
                fields[f"{side}_{half}"]
                for side in ("client", "server")
                for half in ("high", "low")
            ),
            transport_key=fields["transport_key"],
        )
        is_answer = fields["kind"] == records.FIELD_ANSWER
        columns = {name: fields[name] for name in ("time", "kind", "transaction")}
        field_bytes = pl.lit(text).bin.slice(
            pl.Series(fields["text_offset"]), pl.Series(fields["text_length"])
        )
        rows = pl.DataFrame(columns).with_columns(
            key=np.where(is_answer, hosts_keys, connection_keys), field=field_bytes
        )
        self._index.add_records(NameRecords(self._convert_fields(rows)))

    def _convert_fields(self, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
        kind = pl.col("kind")
        dns = self._parse_fields(
            rows.filter(kind <= records.FIELD_ANSWER),
            _parse_question,
            normalization.normalize_domains,
        )
        queries = dns.filter(kind != records.FIELD_ANSWER)
        queries = queries.with_columns(is_failed=kind == records.FIELD_FAILED_QUERY)
        servers = [
            self._parse_fields(
                rows.filter(kind == field_kind), parse, normalization.normalize_hosts
            ).with_columns(rank=rank.value)
            for field_kind, parse, rank in (
                (records.FIELD_SERVER_NAME, _parse_server_name, ServerRank.TLS),
                (records.FIELD_PROXY_TARGET, _decode_text, ServerRank.PROXY),
            )
        ]
        return {
            "queries": conform_records(queries, QUERY_SCHEMA),
            "answers": conform_records(dns.filter(kind == records.FIELD_ANSWER), ANSWER_SCHEMA),
            "servers": build_server_records(pl.concat(servers)),
        }

    def _parse_fields(
        self,
        rows: pl.DataFrame,
        parse: Callable[[bytes], str | None],
        normalize: Callable[[pl.Series], pl.Series],
    ) -> pl.DataFrame:
        """Add the column `name`. `parse` returns None for a malformed field, which is counted."""
        if rows.is_empty():
            return rows.with_columns(name=pl.lit(None, pl.String))
        fields = rows["field"].unique()
        names = pl.Series("name", list(map(parse, fields.to_list())), pl.String)
        parsed = pl.DataFrame([fields, normalize(names)]).filter(names.is_not_null())
        named_rows = rows.join(parsed, "field")
        self._counts[counters.UNREADABLE_MESSAGES] += rows.height - named_rows.height
        return named_rows


@lru_cache(_CACHED_NAMES)
def _parse_question(field: bytes) -> str | None:
    try:
        name, _ = dpkt.dns.unpack_name(field, 0)
    except UnicodeDecodeError as error:  # tunnels put arbitrary bytes in labels
        return _decode_text(error.object)
    except dpkt.UnpackError, struct.error:
        return None
    return name


@lru_cache(_CACHED_NAMES)
def _parse_server_name(extension: bytes) -> str | None:
    try:
        (_, data), *_ = dpkt.ssl.parse_extensions(len(extension).to_bytes(2) + extension)
        entries, _ = dpkt.ssl.parse_variable_array(data, 2)
        name, size = dpkt.ssl.parse_variable_array(entries[1:], 2)
    except struct.error:
        return None
    is_valid = entries.startswith(_HOST_NAME_TYPE) and size < len(entries)
    return _decode_text(name) if is_valid else None


def _decode_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
