"""Aggregating batches of packets into batches of finished flows."""

import secrets
from collections.abc import Iterator
from copy import copy

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.sources.capture import records
from flowvax.sources.capture.columns import build_flow_frame
from flowvax.sources.capture.limits import Limits
lazy from flowvax.sources.capture._flows import add_packets

FLOWS_PER_BATCH = 32_768


class FlowTable:
    """Holds the state of the flow table kernel, whose arrays `_flows` describes.

    Finished flows collect in an output buffer. The methods that add input yield that buffer only
    when it overflows, and `drain_finished` yields the remainder.
    """

    def __init__(self, limits: Limits, with_names: bool = False) -> None:
        self._with_names = with_names
        self.drained_count = 0
        self.evicted_count = 0  # among the drained flows

        self._state = np.zeros(1, records.TABLE_STATE)
        self._state["max_flows"] = limits.max_flows
        self._state["first_unused_row"] = records.WHEEL_SLOTS
        for field, timeout in limits.compute_timeouts().items():
            self._state[field] = timeout

        row_count = records.WHEEL_SLOTS + limits.max_flows
        self._flows = np.zeros(row_count, records.FLOW)
        self._sides = np.zeros((row_count, 2), records.SIDE)
        self._links = np.zeros((row_count, 2), np.int32)
        # The head of an empty wheel slot links to itself.
        self._links[: records.WHEEL_SLOTS] = np.arange(records.WHEEL_SLOTS)[:, None]
        self._buckets = np.zeros(1 << limits.max_flows.bit_length(), np.int32)
        self._hash_seed = np.frombuffer(secrets.token_bytes(8 * records.HASH_SEED_WORDS), np.int64)
        self._finished_flows = np.empty(FLOWS_PER_BATCH, records.FLOW)
        self._finished_sides = np.empty((FLOWS_PER_BATCH, 2), records.SIDE)

    @property
    def clock(self) -> int:
        return int(self._state["clock"][0])

    @property
    def open_count(self) -> int:
        return int(self._state["open_count"][0])

    def add_batch(self, packets: NDArray) -> Iterator[pl.DataFrame]:
        """Add PACKET records to their flows."""
        packet_index = 0
        while True:
            packet_index = add_packets(
                packets,
                packet_index,
                self._state,
                self._flows,
                self._sides,
                self._links,
                self._buckets,
                self._hash_seed,
                self._finished_flows,
                self._finished_sides,
            )
            if packet_index == len(packets):
                return
            yield from self.drain_finished()

    def advance_clock(self, now: int) -> Iterator[pl.DataFrame]:
        """Finish the flows that time out by `now`. The clock is never set back."""
        return self._add_control_record(records.KIND_CLOCK_ONLY, max(now, self.clock))

    def finish_open_flows(self) -> Iterator[pl.DataFrame]:
        return self._add_control_record(records.KIND_END_OF_INPUT, records.NO_TIMESTAMP)

    def copy_open_flows(self) -> Iterator[pl.DataFrame]:
        """Finish the open flows in a copy of this table, whose output buffer must be empty."""
        table = copy(self)
        used_row_count = self._state["first_unused_row"][0]
        table._state = self._state.copy()
        table._flows = self._flows[:used_row_count].copy()
        table._sides = self._sides[:used_row_count].copy()
        table._links = self._links[:used_row_count].copy()
        table._buckets = self._buckets.copy()
        yield from table.finish_open_flows()
        yield from table.drain_finished()

    def drain_finished(self) -> Iterator[pl.DataFrame]:
        """Empty the output buffer, and yield its flows as one frame if it has any."""
        count = int(self._state["finished_count"][0])
        if count:
            flows = self._finished_flows[:count]
            self._state["finished_count"] = 0
            self.drained_count += count
            self.evicted_count += int((flows["end_reason"] == records.END_EVICTED).sum())
            yield build_flow_frame(flows, self._finished_sides[:count], self._with_names)

    def _add_control_record(self, kind: int, time: int) -> Iterator[pl.DataFrame]:
        record = np.zeros(1, records.PACKET)
        record["kind"] = kind
        record["time"] = time
        return self.add_batch(record)
