"""Running captures through a Meter in tests."""

import polars as pl

from flowvax.sources.capture import Limits, Meter
from tests.sources.capture.packet_factories import pack_pcap


def run_meter(capture, max_flows=1_000, **timeouts):
    """Return the flows of the bytes `capture`, and the meter's counts by their short names."""
    meter = Meter("test.pcap", Limits(max_flows, **timeouts))
    flows = pl.concat([meter.feed(capture), meter.flush()])
    return flows, get_counts_by_name(meter)


def get_counts_by_name(meter):
    return {key.name.removeprefix("capture: "): count for key, count in meter.counts.items()}


def compute_flow_rows(frames, columns, **limits):
    """Return the space-separated `columns` of the flows of raw IP `frames`, in order of start."""
    flows, _ = run_meter(pack_pcap(frames), **limits)
    return flows.sort("start", maintain_order=True).select(columns.split()).rows()
