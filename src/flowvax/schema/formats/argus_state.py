"""Zeek's `conn_state` from the three ways in which Argus prints the state of a flow."""

import polars as pl

from flowvax.schema.protocols import TCP, infer_state_from_flags, parse_flag_letters

_STATE_BY_KEYWORD = {
    "REQ": "S0",
    "INT": "S0",
    "TIM": "S0",
    "ACC": "S1",
    "CON": "S1",
    "EST": "S1",
    "FIN": "SF",
    "CLO": "SF",
    "RST": "RSTO",
}
# The transitions that `ra -z` prints: SYN, SYN-ACK, established, FIN, its answer, and RST.
_STATE_BY_TRANSITIONS = {
    "s": "S0",
    "sR": "REJ",
    "sf": "SH",
    "sS": "S1",
    "sSR": "RSTO",
    "sSE": "S1",
    "sSER": "RSTO",
    "sSEf": "S2",
    "sSEfR": "RSTO",
    "sSEF": "S3",
    "sSEFR": "RSTO",
    "sSEfF": "SF",
    "sSEfFR": "SF",
}


def infer_argus_state(
    state: pl.Expr,
    direction: pl.Expr,
    protocol: pl.Expr,
    has_response: pl.Expr,
    total_packets: pl.Expr,
    dst_packets: pl.Expr,
) -> pl.Expr:
    """`state` is the TCP flags of both sides, as in "SPA_SA", a keyword, or TCP transitions."""
    state = state.str.strip_chars()
    letters = state.str.split_exact("_", 1).struct
    flag_state = infer_state_from_flags(
        parse_flag_letters(letters[0]), parse_flag_letters(letters[1]), protocol, has_response
    )
    transition_state = state.replace_strict(_STATE_BY_TRANSITIONS, default=None)
    keyword_state = state.str.to_uppercase().replace_strict(_STATE_BY_KEYWORD, default="OTH")
    is_direction_unknown = direction.str.contains("?", literal=True)
    is_midstream = is_direction_unknown | (~has_response & (keyword_state != "S0"))
    return (
        pl.when(state.str.contains("_", literal=True) | (protocol != TCP))
        .then(flag_state)
        # The transitions do not say who sent RST. The handshake leaves the source a packet ahead.
        .when((state == "sSER") & (2 * dst_packets >= total_packets))
        .then(pl.lit("RSTR"))
        .when(transition_state.is_not_null())
        .then(transition_state)
        .when(is_midstream)
        .then(pl.lit("OTH"))
        .when((keyword_state == "RSTO") & (total_packets <= 2))
        .then(pl.lit("REJ"))
        .otherwise(keyword_state)
    )
