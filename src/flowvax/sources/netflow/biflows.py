"""Records that count both directions: which elements are the reply, and which side opened."""

import numpy as np
from numpy.typing import NDArray

from flowvax.schema.protocols import ACK, SYN
from flowvax.sources.capture.ports import PORT_ROLES
from flowvax.sources.netflow.fields import REVERSE, Integers, RecordFields

_BIFLOW_DIRECTION_FIELD = "ie239"
_INITIATOR = 1
_REVERSE_INITIATOR = 2
_YAF_INITIAL_FLAGS_FIELD = "e6871.14"
_FIRST_UNPRIVILEGED_PORT = 1024
_FIRST_EPHEMERAL_PORT = 32_768
_PACKET_SIZE_TOLERANCE = 0.1


def compare_out_counters(fields: RecordFields) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which records have traffic in elements 23 and 24, and in which it must be a reply.

    IANA defines them as the same packets after a middlebox, which can drop packets but neither
    adds any nor changes their size much. nProbe and Meraki put the reply there.
    """
    in_bytes, out_bytes, in_packets, out_packets = (
        fields.read_integers_or_zeros(name).astype(np.float64)
        for name in ("octets", "out_octets", "packets", "out_packets")
    )
    in_size = in_bytes / in_packets.clip(1)
    out_size = out_bytes / out_packets.clip(1)
    has_other_size = np.abs(out_size - in_size) > _PACKET_SIZE_TOLERANCE * in_size
    has_both = (in_bytes > 0) & (out_bytes > 0)
    return has_both, has_both & (has_other_size | (out_packets > in_packets))


def find_reversed_records(
    fields: RecordFields, columns: dict[str, Integers], is_reply_only: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return the records whose destination opened the connection.

    `columns` has the ports, and the flags if they are exported. Without element 239, the source
    of an RFC 5103 biflow can be either side: softflowd takes the lower address.
    """
    is_reversed = is_reply_only
    if fields.has_any(REVERSE + "1", REVERSE + "85"):
        src_scores = _compute_client_scores(columns, "src")
        dst_scores = _compute_client_scores(columns, "dst")
        has_ports = columns["src_port"] > 0
        has_reply = fields.read_integers_or_zeros(REVERSE + "1", REVERSE + "85") > 0
        is_reversed = is_reversed | (has_ports & has_reply & (dst_scores > src_scores))
        initial_flags = fields.read_integers_or_zeros(_YAF_INITIAL_FLAGS_FIELD)
        is_reversed &= ~_has_bare_syn(initial_flags)
    direction = fields.read_integers_or_zeros(_BIFLOW_DIRECTION_FIELD)
    return (direction == _REVERSE_INITIATOR) | (is_reversed & (direction != _INITIATOR))


def _compute_client_scores(columns: dict[str, Integers], side: str) -> Integers:
    """Return a score that is higher the likelier `side` is the client. Flags outrank the port."""
    ports = columns[f"{side}_port"]
    port_scores = np.select(
        [ports < _FIRST_UNPRIVILEGED_PORT, PORT_ROLES[ports] > 0, ports < _FIRST_EPHEMERAL_PORT],
        [0, 1, 2],
        default=3,
    )
    flags = columns.get(f"{side}_flags")
    return port_scores if flags is None else port_scores + 4 * _has_bare_syn(flags)


def _has_bare_syn(flags: Integers) -> NDArray[np.bool_]:
    return flags & (SYN | ACK) == SYN
