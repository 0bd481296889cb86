"""The packet meter, which converts pcap and pcapng to canonical flows.

A Meter has three stages. Each is a class that holds the state of one Numba kernel:

- `framing.Framer` locates the frames in the byte stream (kernel in `_framing`).
- `decoding.PacketDecoder` parses their headers (`_decoding`).
- `flow_table.FlowTable` aggregates the packets into flows (`_flows`).

If names are asked for, `names.PacketNames` also scans the payloads (`_name_fields`).

Numba is imported only when a stage first runs.
"""

from flowvax.sources.capture.columns import SCHEMA
from flowvax.sources.capture.datagrams import read_udp_payloads
from flowvax.sources.capture.interface import InterfaceCapture
from flowvax.sources.capture.limits import Limits
from flowvax.sources.capture.meter import Meter
from flowvax.sources.capture.table import CaptureTable, merge_capture_tables

__all__ = [
    "SCHEMA",
    "CaptureTable",
    "InterfaceCapture",
    "Limits",
    "Meter",
    "merge_capture_tables",
    "read_udp_payloads",
]
