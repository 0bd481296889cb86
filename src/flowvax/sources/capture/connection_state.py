"""Zeek's `conn_state`, derived from what each side of a flow sent."""

from functools import cache

from flowvax.schema.protocols import TCP, UDP
from flowvax.sources.capture.records import SENT_BARE_ACK, SENT_DATA, SENT_FIN, SENT_RST, SENT_SYN


@cache
def derive_connection_state(protocol: int, src_history: int, dst_history: int) -> str:
    """Return the `conn_state` for the SENT_ bits of the originator and of the responder."""
    if protocol == TCP:
        return _derive_tcp_state(src_history, dst_history)
    if protocol != UDP:
        return "OTH"
    if not src_history:
        return "SHR"
    return "SF" if dst_history else "S0"


def _derive_tcp_state(src: int, dst: int) -> str:
    if src & dst & SENT_FIN:
        return "SF"
    # A side that was first seen midstream has taken part in no opening or closing handshake.
    src_control = src & (SENT_SYN | SENT_FIN | SENT_RST)
    has_src_handshake = src_control or (src and dst & SENT_SYN)
    has_dst_handshake = dst & (SENT_SYN | SENT_FIN)
    if dst & SENT_RST:
        is_syn_rejected = src_control == SENT_SYN and not dst & SENT_SYN
        is_reset_without_data = src & SENT_RST and not (src | dst) & SENT_DATA
        if is_syn_rejected or is_reset_without_data:
            return "REJ"
        return "RSTR" if has_src_handshake else "RSTRH"
    if src & SENT_RST:
        if has_dst_handshake:
            return "RSTO"
        is_attempt_only = src & (SENT_SYN | SENT_BARE_ACK | SENT_FIN) == SENT_SYN
        return "RSTOS0" if is_attempt_only else "OTH"
    if src & SENT_FIN:
        return "S2" if has_dst_handshake else "SH"
    if dst & SENT_FIN:
        return "S3" if has_src_handshake else "SHR"
    if dst & SENT_SYN:
        return "S1" if src else "OTH"
    return "S0" if src & SENT_SYN and not dst & SENT_DATA else "OTH"
