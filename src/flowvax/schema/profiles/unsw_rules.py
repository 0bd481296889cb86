"""The rules of UNSW-NB15, whose columns come from Argus, Zeek and counts of recent connections."""

from flowvax.schema.protocols import TCP, UDP
from flowvax.schema.rules import MeterRules, Rules, parse_rules

_RECENT_CONNECTIONS = 100  # the window of the ct_* counts, which includes the connection itself
CONNECTION_COUNT_COLUMNS = (
    "ct_srv_src",
    "ct_srv_dst",
    "ct_dst_ltm",
    "ct_src_ltm",
    "ct_src_dport_ltm",
    "ct_dst_sport_ltm",
    "ct_dst_src_ltm",
)
_RESPONSE_COLUMNS = ("dttl", "dwin", "synack", "ackdat", "response_body_len")
# In the official split, the rates of a very short flow often agree with each other, but not with
# its duration.
_LOAD_RATIO = "sload * (spkts + dpkts - 1) / (8 * rate * (sbytes - floor(sbytes / spkts)))"
_HAS_UNRELIABLE_DURATION = f"dur < 0.0001 and square({_LOAD_RATIO} - 1) < 1e-6"


def _make_side_rules(side: str) -> Rules:
    return parse_rules(
        # Argus leaves one packet of the mean size, rounded down, out of the load.
        f"{side}load == 8 * ({side}bytes - floor({side}bytes / {side}pkts)) / dur",
        f"{side}bytes >= 40 * {side}pkts when proto == {TCP}",
        f"{side}loss == 0 when proto != {TCP}",
    )


UNSW_RULES = MeterRules(
    required=parse_rules(
        "spkts >= 1",
        *_make_side_rules("s"),
        *_make_side_rules("d"),
        *(f"{name} == 0 when dpkts == 0" for name in _RESPONSE_COLUMNS),
        "dinpkt == 0 when dpkts <= 1",
        "djit == 0 when dpkts <= 1",
        "ackdat == 0 when synack == 0",
        *(f"{name} >= 1" for name in CONNECTION_COUNT_COLUMNS),
        *(f"{name} <= {_RECENT_CONNECTIONS}" for name in CONNECTION_COUNT_COLUMNS),
        "ct_src_dport_ltm <= ct_src_ltm",
        "ct_dst_sport_ltm <= ct_dst_ltm",
        "ct_state_ttl <= 6",
        "is_sm_ips_ports <= 1",
        "is_ftp_login <= ct_ftp_cmd",
    ),
    typical=parse_rules(
        "dur <= 60",  # the status interval of Argus
        "dur <= 0 when spkts + dpkts == 1",
        "synack <= dur",
        "ackdat <= dur - synack",
        f"sbytes >= 28 * spkts when proto == {UDP}",
        f"dbytes >= 28 * dpkts when proto == {UDP}",
        "response_body_len <= dbytes",
        "response_body_len <= 0 when trans_depth == 0",
        "ct_dst_src_ltm <= min(ct_src_ltm, ct_dst_ltm)",
    ),
    exemptions=dict.fromkeys(("rate", "sload"), _HAS_UNRELIABLE_DURATION),
)
