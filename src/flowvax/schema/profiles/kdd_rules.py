"""The rules of KDD99 and NSL-KDD. A rate is a fraction of a window of connections."""

from flowvax.schema.protocols import ICMP, TCP
from flowvax.schema.rules import MeterRules, Rule, parse_rule, parse_rules

_RATE_RESOLUTION = 0.01
# The rates over each window, by the column that counts the window's connections.
_RATES_BY_COUNT = {
    "count": ("serror_rate", "rerror_rate", "same_srv_rate", "diff_srv_rate"),
    "srv_count": ("srv_serror_rate", "srv_rerror_rate", "srv_diff_host_rate"),
    "dst_host_count": (
        "dst_host_serror_rate",
        "dst_host_rerror_rate",
        "dst_host_same_srv_rate",
        "dst_host_diff_srv_rate",
        "dst_host_same_src_port_rate",
    ),
    "dst_host_srv_count": (
        "dst_host_srv_serror_rate",
        "dst_host_srv_rerror_rate",
        "dst_host_srv_diff_host_rate",
    ),
}
_RATES = [rate for rates in _RATES_BY_COUNT.values() for rate in rates]
# These are extracted from the content of TCP sessions.
_TCP_COLUMNS = """
urgent hot num_failed_logins logged_in num_compromised root_shell su_attempted num_root
num_file_creations num_shells num_access_files is_host_login is_guest_login
"""


def _make_fraction_rule(rate: str, count: str) -> Rule:
    return parse_rule(
        f"{rate} == round({rate} * {count}) / {count} when {count} > 0",
        f"is a whole number of connections divided by {count}",
    )


KDD_RULES = MeterRules(
    required=parse_rules(
        *(f"{name} <= 0 when protocol_type != {TCP}" for name in _TCP_COLUMNS.split()),
        f"duration <= 0 when protocol_type == {ICMP}",
        f"dst_bytes <= 0 when protocol_type == {ICMP}",
        "dst_bytes <= 0 when flag in ('S0', 'REJ')",
        "src_bytes <= 0 when flag in ('REJ',)",
        *(
            f"{prefix}rerror_rate <= 1 - {prefix}serror_rate"
            for prefix in ("", "srv_", "dst_host_", "dst_host_srv_")
        ),
        # Connections to the same host and service are in both windows.
        "same_srv_rate <= srv_count / count when count > 0",
        "dst_host_same_srv_rate <= dst_host_srv_count / dst_host_count when dst_host_count > 0",
        # A window includes the connection itself.
        "same_srv_rate >= 1 when count == 1",
        "diff_srv_rate <= 0 when count == 1",
        "srv_diff_host_rate <= 0 when srv_count == 1",
        "dst_host_diff_srv_rate <= 0 when dst_host_count == 1",
        "dst_host_srv_diff_host_rate <= 0 when dst_host_srv_count == 1",
        *(
            _make_fraction_rule(rate, count)
            for count, rates in _RATES_BY_COUNT.items()
            for rate in rates
        ),
    ),
    typical=parse_rules(
        *(f"{count} >= 1" for count in _RATES_BY_COUNT),
        "same_srv_rate >= 1 / count",
        "diff_srv_rate <= 0 when same_srv_rate == 1 and count < 200",
        "logged_in <= 0 when flag in ('S0', 'REJ')",
        *(f"{rate} == round(100 * {rate}) / 100" for rate in _RATES),
    ),
    resolutions=dict.fromkeys(_RATES, _RATE_RESOLUTION),
)
