"""Capture files as one table of flows."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.schema.formats.capture import CAPTURE_FORMAT
from flowvax.sources.capture import counters
from flowvax.sources.capture.columns import SCHEMA
from flowvax.sources.capture.limits import Limits
from flowvax.sources.capture.meter import Meter
from flowvax.sources.capture.records import UNKNOWN_LINK_TYPE
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers.table import Table


class CaptureTable(Table):
    """The flows of one or more captures. A flow that spans rotated files is one flow."""

    limits: Limits | None
    has_header = True
    log_format = CAPTURE_FORMAT

    def __init__(
        self, files: Sequence[InputFile], limits: Limits | None = None, has_names: bool = False
    ) -> None:
        self.has_names = has_names
        self.files = list(files)
        self.limits = limits
        self.name = files[0].name
        if len(files) > 1:
            self.name += f" and {len(files) - 1:,} more"
        self.header_names = {name: name for name in SCHEMA}
        self.sample = SCHEMA.to_frame().clear(1).with_columns(origin=pl.lit(CAPTURE_FORMAT.name))

    def with_names(self) -> CaptureTable:
        return CaptureTable(self.files, self.limits, has_names=True)

    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        meter = Meter(self.name, self.limits, self.has_names)
        try:
            yield from meter.read_files(self.files)
        finally:
            counts.update(meter.counts)
        unknown_link_count = meter.counts[counters.BY_DECODING_STATUS[UNKNOWN_LINK_TYPE]]
        if unknown_link_count and unknown_link_count == meter.counts[counters.PACKETS]:
            raise InputError(
                f"{self.name}: has a link type that flowvax cannot read; it reads Ethernet, "
                "Linux cooked, loopback, raw IP, PPP and Cisco HDLC"
            )


def merge_capture_tables(tables: Sequence[Table], limits: Limits | None = None) -> list[Table]:
    """Replace all CaptureTables in `tables` with one, at the index of the first."""
    captures = [table for table in tables if isinstance(table, CaptureTable)]
    merged_tables: list[Table] = []
    for table in tables:
        if not isinstance(table, CaptureTable):
            merged_tables.append(table)
        elif table is captures[0]:
            files = [file for capture in captures for file in capture.files]
            merged_tables.append(CaptureTable(files, limits))
    return merged_tables
