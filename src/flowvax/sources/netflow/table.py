"""Saved exports as a table: IPFIX files, and captures of export datagrams."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import polars as pl

from flowvax.counters import Counts
from flowvax.schema.formats.netflow import NETFLOW_FORMAT
from flowvax.sources.capture import read_udp_payloads
from flowvax.sources.detection import Container, detect_container
from flowvax.sources.inputs import InputFile
from flowvax.sources.netflow.messages import HEADER_STRUCTS, IPFIX
from flowvax.sources.netflow.records import SCHEMA
from flowvax.sources.readers import table
lazy from flowvax.sources.netflow.decoder import NetflowDecoder  # needs the `live` extra

_IPFIX_HEADER_BYTES = HEADER_STRUCTS[IPFIX].size


class NetflowTable(table.Table):
    """The one-way records in `files`. A template may be in an earlier file than its data."""

    has_header = True
    log_format = NETFLOW_FORMAT

    def __init__(self, files: Sequence[InputFile]) -> None:
        self.files = list(files)
        self.name = files[0].name
        self.header_names = {name: name for name in SCHEMA}
        self.sample = SCHEMA.to_frame().clear(1)

    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        return _decode_files(NetflowDecoder(), self.files, counts)


class NetflowSeries:
    """Decodes files one at a time, each with what the earlier files have told of their exporters.

    `state` holds JSON values and data frames, and is that of an earlier instance or empty.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    def read_batches(self, file: InputFile, counts: Counts) -> Iterator[pl.DataFrame]:
        """Yield the records of `file`. The latest file, which may have grown, gives them again."""
        is_repeated = self.state.get("file_name") == file.name
        initial_state = self.state.get("initial" if is_repeated else "final")
        decoder = NetflowDecoder()
        if initial_state:
            decoder.restore_state(initial_state)
        yield from _decode_files(decoder, [file], counts)
        final_state = decoder.get_state()
        self.state = {"file_name": file.name, "initial": initial_state, "final": final_state}


def _decode_files(
    decoder: NetflowDecoder, files: Sequence[InputFile], counts: Counts
) -> Iterator[pl.DataFrame]:
    for file in files:
        for exporter, port, datagram in _read_datagrams(file, counts):
            # `now` is constant, so that only the buffer's size limits the wait for a template.
            decoder.decode_datagram(datagram, exporter, now=0, port=port)
            if decoder.pending_record_count >= table.BATCH_ROWS:
                yield decoder.take_records()
    decoder.expire_buffered_sets(math.inf)
    yield decoder.take_records(is_last=True)
    counts.update(decoder.counts)


def _read_datagrams(file: InputFile, counts: Counts) -> Iterator[tuple[str, int, bytes]]:
    """Yield each datagram's source address, source port and bytes."""
    with file.open(allow_truncated=True) as stream:
        if detect_container(stream.peek(_IPFIX_HEADER_BYTES)) is Container.CAPTURE:
            for src_ip, src_port, payload, _ in read_udp_payloads(file, counts):
                yield src_ip, src_port, payload
            return
        while header := stream.read(_IPFIX_HEADER_BYTES):
            message_length = max(int.from_bytes(header[2:4]), _IPFIX_HEADER_BYTES)
            yield "file", 0, header + stream.read(message_length - _IPFIX_HEADER_BYTES)
