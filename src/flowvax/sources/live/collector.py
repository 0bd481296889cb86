"""NetFlow and IPFIX datagrams as a live source."""

from collections import Counter
from typing import Any

import polars as pl

from flowvax.counters import Counts, format_notes
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import Chunk, StreamHeader
from flowvax.sources.live.positions import ReadHistory
from flowvax.sources.live.source import BackgroundSource, MicroBatch
from flowvax.sources.live.tailing import POLL_SECONDS
from flowvax.sources.netflow.table import NetflowTable
lazy from flowvax.sources.netflow.decoder import NetflowDecoder
lazy from flowvax.sources.netflow.listener import NetflowListener

# A NetFlow version 5 datagram with one record.
_SAMPLE_NETFLOW_DATAGRAM = bytes.fromhex(
    "00050001 00000000 60000000 00000000 00000000 00000000 c0000201 c0000202 00000000 00000000"
    "00000001 0000001c 00000000 00000000 c0000035 00001100 00000000 00000000"
)


class NetflowCollectorSource(BackgroundSource):
    """The NetFlow and IPFIX datagrams that are sent to `address`, which is PORT or HOST:PORT."""

    def __init__(self, address: str) -> None:
        self._listener = NetflowListener(address)
        host, port = self._listener.address
        self.address = (host, port)
        endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        super().__init__(f"NetFlow on {endpoint}", f"Listening for NetFlow and IPFIX on {endpoint}")
        self.identity = "netflow"  # templates belong to the exporters, whatever the port is
        self._has_sent_header = False
        self._counts_snapshot: Counts = Counter()  # copied, as the other thread updates them

    @property
    def counts(self) -> Counts:
        return Counter(self._counts_snapshot)

    def get_notes(self) -> list[str]:
        return format_notes(self._listener.counts)

    def get_state(self) -> dict[str, Any]:
        return self._listener.get_state()

    def resume(self, history: ReadHistory, state: dict[str, Any]) -> None:
        if state:
            self._listener.restore_state(state)

    def make_sample_chunks(self) -> list[Chunk]:
        decoder = NetflowDecoder()
        decoder.decode_datagram(_SAMPLE_NETFLOW_DATAGRAM, "192.0.2.1", 0)
        return [self._make_header(decoder.take_records())]

    def close(self) -> None:
        super().close()
        self._listener.close()
        self._counts_snapshot = Counter(self._listener.counts)

    def _produce_items(self) -> None:
        is_last_read = False
        while not is_last_read:
            is_last_read = self._reader.is_stopping
            records = self._listener.receive_records(POLL_SECONDS, is_last_read)
            if records.height and not self._reader.try_put(records):
                self.drops["queue"] += records.height
            self._counts_snapshot = Counter(self._listener.counts)

    def _decode_items(self, items: list[Any], is_caught_up: bool) -> MicroBatch:
        if self._has_sent_header or not items:
            return items
        self._has_sent_header = True
        return [self._make_header(items[0]), *items[1:]]

    def _make_header(self, records: pl.DataFrame) -> StreamHeader:
        return StreamHeader(NetflowTable([InputFile.from_bytes(self.name, b"")]), records)
