"""The Meter, which connects the framer, the packet decoder and the flow table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import polars as pl
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.schema.enrichment import ENRICHMENT_SCHEMA
from flowvax.sources.capture import counters
from flowvax.sources.capture.columns import SCHEMA
from flowvax.sources.capture.decoding import PacketDecoder
from flowvax.sources.capture.flow_table import FlowTable
from flowvax.sources.capture.framing import Framer
from flowvax.sources.capture.limits import Limits
from flowvax.sources.capture.merging import merge_by_time
from flowvax.sources.capture.names import PacketNames
from flowvax.sources.capture.records import NO_TIMESTAMP
from flowvax.sources.inputs import InputFile
from flowvax.sources.names.index import NAME_COLUMNS
from flowvax.threads import map_in_background

_PEEK_BYTES = 4_096


class Meter:
    """Converts a pcap or pcapng stream, fed in chunks of any size, to canonical flows.

    The chunk boundaries affect neither the flows nor their order. A Meter is not thread-safe.

    Parameters
    ----------
    name
        Identifies the stream in counters and error messages.
    limits
        The capacity of the flow table and its timeouts. The default is `Limits()`.
    with_names
        Whether flows also get `_dst_name`, `_name_source` and `_dns_queries` from the payloads.

    Examples
    --------
    >>> meter = Meter()
    >>> meter.feed(bytes.fromhex(
    ...     "d4c3b2a1 02000400 00000000 00000000 ffff0000 65000000"  # a pcap of raw IP
    ...     "00000060 00000000 1c000000 1c000000"
    ...     "4500001c 00000000 40110000 0a000001 0a000002 c0000035 00080000")).height
    0
    >>> meter.flush().select("src_ip", "dst_port", "src_bytes", "state").row(0)
    ('10.0.0.1', 53, 28, 'S0')
    """

    def __init__(
        self, name: str = "the capture", limits: Limits | None = None, with_names: bool = False
    ) -> None:
        self.framer = Framer(name)
        self._names = PacketNames() if with_names else None
        self._decoder = PacketDecoder(self._names.scan_packets if self._names else None)
        self._flow_table = FlowTable(limits or Limits(), with_names)
        self._ended_file_losses: Counts = Counter()
        name_schema = {name: ENRICHMENT_SCHEMA[name] for name in NAME_COLUMNS if with_names}
        self._empty_frame = pl.DataFrame(schema=dict(SCHEMA) | name_schema)

    @property
    def clock(self) -> int:
        """The latest time of a packet or of `advance`, in microseconds since 1970; initially 0."""
        return self._flow_table.clock

    @property
    def open_flow_count(self) -> int:
        return self._flow_table.open_count

    @property
    def is_damaged(self) -> bool:
        """Whether an invalid record causes the rest of the current file to be skipped."""
        return self.framer.is_damaged

    @property
    def counts(self) -> Counts:
        """The numbers of packets and flows, and of skipped or lost input by cause."""
        counts: Counts = Counter()
        counts[counters.PACKETS] = self._decoder.frame_count
        counts[counters.FLOWS] = self._flow_table.drained_count
        if self._flow_table.evicted_count:
            counts[counters.EVICTED] = self._flow_table.evicted_count
        counts.update(self._ended_file_losses)
        counts.update(self._decoder.counts + self.framer.count_losses(has_ended=False))
        if self._names:
            counts.update(self._names.counts)
        return counts

    def feed(self, data: bytes | bytearray | memoryview) -> pl.DataFrame:
        """Process the next bytes of the stream, and return the flows that have finished.

        Raises InputError if the stream does not start with a pcap or pcapng header.
        """
        packet_batches = self._decoder.decode_batches(self.framer.buffer, self.framer.feed(data))
        flow_batches = chain.from_iterable(map(self._flow_table.add_batch, packet_batches))
        return self._collect_flows(flow_batches)

    def advance(self, now: int) -> pl.DataFrame:
        """Return the flows that time out by `now`, in microseconds since 1970, on an idle link."""
        return self._collect_flows(self._flow_table.advance_clock(now))

    def next_file(self, name: str) -> None:
        """Expect the header of another file, called `name`. Open flows stay open."""
        self._ended_file_losses.update(self.framer.count_losses(has_ended=True))
        self.framer.begin_file(name)

    def flush(self) -> pl.DataFrame:
        """End the input, and return all remaining flows."""
        return self._collect_flows(self._finish_flows())

    def flush_batches(self) -> Iterator[pl.DataFrame]:
        """End the input, and yield all remaining flows in batches."""
        return map(self._add_names, self._finish_flows())

    def copy_open_flows(self) -> pl.DataFrame:
        """Return the open flows as they would be if the input ended now. They stay open."""
        if not self.open_flow_count:
            return self._empty_frame.clone()
        return self._add_names(pl.concat(self._flow_table.copy_open_flows()))

    def read_files(self, files: Sequence[InputFile]) -> Iterator[pl.DataFrame]:
        """Merge the packets of complete `files` by time, and yield all their flows in batches."""

        def add_batch(packets: NDArray) -> list[pl.DataFrame]:
            return list(self._flow_table.add_batch(packets))

        captures = ((read_first_timestamp(file), self._read_packets(file)) for file in files)
        for flow_batches in map_in_background(add_batch, merge_by_time(captures)):
            yield from map(self._add_names, flow_batches)
        yield from self.flush_batches()

    def _finish_flows(self) -> Iterator[pl.DataFrame]:
        self.next_file(self.framer.name)
        self._decoder.discard_incomplete_fragments()
        if self._names:
            self._names.discard_pending_hellos()
        yield from self._flow_table.finish_open_flows()
        yield from self._flow_table.drain_finished()

    def _add_names(self, flows: pl.DataFrame) -> pl.DataFrame:
        return self._names.add_names(flows) if self._names else flows

    def _read_packets(self, file: InputFile) -> Iterator[NDArray]:
        framer = Framer(file.name)
        with file.open(allow_truncated=True) as stream:
            yield from self._decoder.decode_batches(framer.buffer, framer.read_stream(stream))
        self._ended_file_losses.update(framer.count_losses(has_ended=True))

    def _collect_flows(self, flow_batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Concatenate `flow_batches` and the finished flows that remain in the flow table."""
        frames = list(flow_batches)
        frames.extend(self._flow_table.drain_finished())
        return self._add_names(pl.concat(frames)) if frames else self._empty_frame.clone()


def read_first_timestamp(file: InputFile) -> int:
    """File names cannot order captures: tcpdump's sort as 1, 10, 2, and a ring reuses them."""
    with file.open(allow_truncated=True) as stream:
        for frames in Framer(file.name).read_stream(stream, _PEEK_BYTES):
            return int(frames["time"][0])
    return NO_TIMESTAMP
