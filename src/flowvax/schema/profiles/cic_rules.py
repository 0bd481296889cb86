"""The rules of CICFlowMeter, in its original version and in the corrected one of 2022.

The first packet of a flow is a forward packet. Standard deviations are those of a sample.
"""

from flowvax.schema.profiles.cic import MAX_TCP_HEADER_BYTES
from flowvax.schema.protocols import ICMP, ICMP6, TCP, UDP
from flowvax.schema.rules import MeterRules, Rule, Rules, parse_rule, parse_rules

_DIRECTIONS = ("fwd", "bwd")
_PACKETS = "(total_fwd_packets + total_bwd_packets)"
_PAYLOAD = "(total_length_fwd_packets + total_length_bwd_packets)"
_FLAG_COUNTS = [
    f"{flag}_flag_count" for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")
]
_IDLE_THRESHOLD = 5_000_000  # a longer gap, in microseconds, ends an active period
_MIN_BULK_PACKETS = 4


def _make_sample_rules(prefix: str, total: str, count: str) -> Rules:
    """Return the rules for the statistics of `count` values whose sum is `total`."""
    low = f"{prefix}_min"
    high = f"{prefix}_max"
    mean = f"{total} / {count}"
    spread = f"({high} - {low})"
    # The variance is least if the values other than the two extremes are equal.
    inner_mean = f"({total} - {low} - {high}) / ({count} - 2)"
    least_squares = (
        f"square({low} - {mean}) + square({high} - {mean}) "
        f"+ ({count} - 2) * square({inner_mean} - {mean})"
    )
    # It is greatest if all values but one are extremes, which tightens the Bhatia-Davis bound.
    bound_squares = f"{count} * ({high} - {mean}) * ({mean} - {low})"
    excess = f"({total} - {count} * {low})"
    remainder = f"({excess} - {spread} * floor({excess} / {spread}))"
    greatest_squares = f"{bound_squares} - max(0, {remainder} * ({spread} - {remainder}))"
    return (
        parse_rule(f"{high} <= 0 when {count} < 1"),
        parse_rule(f"{low} <= ({total} - {high}) / ({count} - 1) when {count} > 1"),
        parse_rule(
            f"{prefix}_std >= sqrt(({least_squares}) / ({count} - 1)) when {count} > 1",
            "is not below what the minimum, maximum, total and count require",
        ),
        parse_rule(
            f"{prefix}_std <= sqrt(({greatest_squares}) / ({count} - 1)) when {count} > 1",
            "is not above what the minimum, maximum, total and count allow",
        ),
    )


def _make_direction_rules(direction: str) -> Rules:
    packets = f"total_{direction}_packets"
    payload = f"total_length_{direction}_packets"
    header = f"{direction}_header_length"
    bulk_packets = f"{direction}_packets_bulk_avg"
    bulk_bytes = f"{direction}_bytes_bulk_avg"
    return parse_rules(
        *_make_sample_rules(f"{direction}_packet_length", payload, packets),
        *_make_sample_rules(f"{direction}_iat", f"{direction}_iat_total", f"({packets} - 1)"),
        f"{direction}_packet_length_max <= 65535",
        parse_rule(f"{header} == 4 * floor({header} / 4)", "is a multiple of 4"),
        f"{bulk_packets} <= min({packets}, {payload})",
        parse_rule(
            f"{bulk_packets} == 0 when {bulk_packets} < {_MIN_BULK_PACKETS}",
            f"is 0 or at least {_MIN_BULK_PACKETS}",
        ),
        f"{bulk_bytes} >= {bulk_packets}",
        f"{bulk_bytes} <= min({payload}, ({bulk_packets} + 1) * {direction}_packet_length_max)",
        f"{bulk_bytes} <= 0 when {bulk_packets} < 1",
        f"{direction}_bulk_rate_avg <= 0 when {bulk_packets} < 1",
    )


def _make_gap_rules() -> Rules:
    """Return the rules that tie the gaps of the whole flow to those of its two directions."""
    fwd_rest = "(flow_duration - fwd_iat_total)"
    bwd_rest = "(flow_duration - bwd_iat_total)"
    rules = parse_rules(
        *_make_sample_rules("flow_iat", "flow_duration", f"({_PACKETS} - 1)"),
        "fwd_iat_total >= flow_duration when total_bwd_packets == 0",
        *(
            f"flow_iat_{statistic} == fwd_iat_{statistic} when total_bwd_packets == 0"
            for statistic in ("min", "max", "std")
        ),
        # The longest gap is within a gap of a direction, or outside that direction's span.
        f"flow_iat_max <= max(fwd_iat_max, {fwd_rest})",
        f"flow_iat_max <= max(bwd_iat_max, {bwd_rest})",
        # Only packets of the other direction divide a gap of one direction.
        "flow_iat_max >= fwd_iat_max / (total_bwd_packets + 1)",
        "flow_iat_max >= bwd_iat_max / total_fwd_packets",
        f"flow_iat_max >= {fwd_rest} / total_bwd_packets",
        f"flow_iat_max >= {bwd_rest} / total_fwd_packets when total_bwd_packets > 0",
        f"flow_iat_min >= min(bwd_iat_min, {bwd_rest}) "
        "when total_fwd_packets == 1 and total_bwd_packets > 1",
    )
    shortest_gap_limits = {
        "fwd_iat_min": "total_fwd_packets > 1",
        "bwd_iat_min": "total_bwd_packets > 1",
        bwd_rest: "total_bwd_packets > 0",
    }
    for limit, condition in shortest_gap_limits.items():
        rules += parse_rules(
            f"flow_iat_min <= {limit} when {condition}",
            f"flow_iat_max >= (flow_duration - {limit}) / ({_PACKETS} - 2) when {condition}",
        )
    return rules


def _make_period_rules(prefix: str, max_count: str) -> Rules:
    """Return the rules for the statistics of at most `max_count` active or idle periods."""
    low = f"{prefix}_min"
    high = f"{prefix}_max"
    mean = f"{prefix}_mean"
    count = f"max(2, {max_count})"
    return (
        parse_rule(
            f"{mean} >= {low} + ({high} - {low}) / {count}",
            "is not below what the maximum and the number of periods require",
        ),
        parse_rule(
            f"{mean} <= {high} - ({high} - {low}) / {count}",
            "is not above what the minimum and the number of periods allow",
        ),
        parse_rule(
            f"{prefix}_std >= sqrt((square({low} - {mean}) + square({high} - {mean})) "
            f"/ ({count} - 1))",
            "is not below what the minimum, maximum and mean require",
        ),
        parse_rule(f"{prefix}_std <= sqrt(2 * ({high} - {mean}) * ({mean} - {low}))"),
    )


def _make_activity_rules() -> Rules:
    """Return the rules of active and idle periods, which are recorded only at an idle gap."""
    max_idle_count = f"min({_PACKETS} - 1, floor((flow_duration - idle_max) / idle_min) + 1)"
    busy_time = "flow_duration - idle_max"
    return parse_rules(
        "idle_max <= flow_duration",
        "idle_max <= flow_iat_max",
        f"idle_max <= 0 when flow_iat_max <= {_IDLE_THRESHOLD}",
        parse_rule(
            f"idle_max == 0 when idle_max < max({_IDLE_THRESHOLD}, flow_iat_min)",
            "is 0, or at least 5 seconds and flow_iat_min",
        ),
        f"idle_min >= min(idle_max, max({_IDLE_THRESHOLD}, flow_iat_min))",
        f"idle_min == idle_max when idle_min > {busy_time}",
        *_make_period_rules("idle", max_idle_count),
        f"active_max <= {busy_time}",
        f"active_max <= {busy_time} - idle_min when idle_min < idle_max",
        "active_max <= 0 when idle_max == 0",
        f"active_max <= max(0, {_PACKETS} - 2) * flow_iat_max",
        "active_max == 0 when active_max < flow_iat_min",
        "active_min >= min(active_max, max(1, flow_iat_min))",
        f"active_min == active_max when active_min + active_max + idle_min > {busy_time}",
        *_make_period_rules("active", max_idle_count),
    )


def _format_pooled_squares() -> str:
    """Return the formula of the squared deviations of both directions from the overall mean."""
    return " + ".join(
        f"max(0, total_{each}_packets - 1) * square({each}_packet_length_std) "
        f"+ total_{each}_packets * square({each}_packet_length_mean - packet_length_mean)"
        for each in _DIRECTIONS
    )


def _make_original_length_rules() -> Rules:
    """Return the rules of the version that counts the first packet twice in overall lengths."""
    count = f"({_PACKETS} + 1)"
    first_length = f"(packet_length_mean * {count} - {_PAYLOAD})"
    low = "fwd_packet_length_min"
    spread = f"(fwd_packet_length_max - {low})"
    squares = f"{_format_pooled_squares()} + square({first_length} - packet_length_mean)"
    return parse_rules(
        f"packet_length_mean >= ({_PAYLOAD} + {low}) / {count}",
        f"packet_length_mean <= ({_PAYLOAD} + fwd_packet_length_max) / {count}",
        parse_rule(
            f"packet_length_mean == ({_PAYLOAD} + round({first_length})) / {count}",
            "is the mean of the payloads with the first one counted twice",
        ),
        parse_rule(
            f"packet_length_mean == ({_PAYLOAD} + {low} + {spread} "
            f"* round(({first_length} - {low}) / {spread})) / {count} when total_fwd_packets == 2",
            "counts one of the two forward payloads twice",
        ),
        parse_rule(
            f"packet_length_std == sqrt(({squares}) / {_PACKETS})",
            "is that of the two directions together, with the first payload counted twice",
        ),
        f"average_packet_size == packet_length_mean * {count} / {_PACKETS}",
        f"average_packet_size >= ({_PAYLOAD} + {low}) / {_PACKETS}",
        f"average_packet_size <= ({_PAYLOAD} + fwd_packet_length_max) / {_PACKETS}",
        parse_rule(
            f"fwd_act_data_packets >= (total_length_fwd_packets - round({first_length})) "
            "/ fwd_packet_length_max",
            "is enough for the forward payload after the first packet",
        ),
    )


def _make_corrected_length_rules() -> Rules:
    return parse_rules(
        f"packet_length_mean == {_PAYLOAD} / {_PACKETS}",
        f"average_packet_size == {_PAYLOAD} / {_PACKETS}",
        parse_rule(
            f"packet_length_std == sqrt(({_format_pooled_squares()}) / ({_PACKETS} - 1))",
            "is that of the two directions together",
        ),
    )


def _make_subflow_rules(template: str) -> Rules:
    """Return the rules that each subflow column is `template`, formatted with its total."""
    totals = {f"subflow_{each}_packets": f"total_{each}_packets" for each in _DIRECTIONS}
    totals |= {f"subflow_{each}_bytes": f"total_length_{each}_packets" for each in _DIRECTIONS}
    return parse_rules(*(f"{name} == {template.format(total)}" for name, total in totals.items()))


# The original version reports the flags of the first packet only, and under permuted names.
_ORIGINAL_FLAG_RULES = parse_rules(
    *(f"{name} <= 1" for name in _FLAG_COUNTS),
    *(f"{name} <= 0 when fwd_init_win_bytes < 0" for name in _FLAG_COUNTS),
    "fwd_psh_flags == syn_flag_count",
    "fwd_urg_flags == cwr_flag_count",
    "bwd_psh_flags == 0",
    "bwd_urg_flags == 0",
)
_CORRECTED_FLAG_RULES = parse_rules(
    *(f"{flag}_flag_count == fwd_{flag}_flags + bwd_{flag}_flags" for flag in ("psh", "urg", "rst"))
)
# An absent TCP window is -1 in the original version, and 0 in the corrected one.
_ORIGINAL_WINDOW_RULES = parse_rules(
    f"fwd_init_win_bytes == -1 when protocol != {TCP}",
    "bwd_init_win_bytes == -1 when total_bwd_packets == 0 or fwd_init_win_bytes < 0",
    "bwd_init_win_bytes == max(0, bwd_init_win_bytes) "
    "when total_bwd_packets > 0 and fwd_init_win_bytes >= 0",
)
_CORRECTED_WINDOW_RULES = parse_rules(
    *(f"{each}_init_win_bytes >= 0" for each in _DIRECTIONS),
    *(f"{each}_init_win_bytes == 0 when protocol != {TCP}" for each in _DIRECTIONS),
    "bwd_init_win_bytes == 0 when total_bwd_packets == 0",
)
_RATE_COLUMNS = ("flow_bytes_s", "flow_packets_s", "fwd_packets_s", "bwd_packets_s")

CIC_RULES = MeterRules(
    required=parse_rules(
        "total_fwd_packets >= 1",
        *_make_direction_rules("fwd"),
        *_make_direction_rules("bwd"),
        *_make_gap_rules(),
        *_make_activity_rules(),
        "packet_length_max == max(fwd_packet_length_max, bwd_packet_length_max)",
        "packet_length_min == fwd_packet_length_min when total_bwd_packets == 0",
        "packet_length_min == min(fwd_packet_length_min, bwd_packet_length_min) "
        "when total_bwd_packets > 0",
        # The first packet is not counted as a data packet.
        "fwd_act_data_packets >= total_length_fwd_packets / fwd_packet_length_max - 1",
        "fwd_act_data_packets >= total_fwd_packets - 1 when fwd_packet_length_min > 0",
        "fwd_act_data_packets <= total_fwd_packets - 1 when fwd_packet_length_min == 0",
        "fwd_act_data_packets <= total_length_fwd_packets - max(0, fwd_packet_length_max - 1)",
        # Despite its name, fwd_segment_size_min is the shortest forward header.
        f"fwd_segment_size_min <= {MAX_TCP_HEADER_BYTES}",
        parse_rule(
            "fwd_segment_size_min == 4 * floor(fwd_segment_size_min / 4)", "is a multiple of 4"
        ),
        "fwd_header_length >= total_fwd_packets * fwd_segment_size_min",
        f"fwd_header_length <= fwd_segment_size_min + {MAX_TCP_HEADER_BYTES} "
        "* (total_fwd_packets - 1)",
        Rule("Fwd Header Length.1", "==", "fwd_header_length"),
        f"total_tcp_flow_time >= flow_duration when protocol == {TCP}",
        *(
            f"icmp_{name} == -1 when protocol != {ICMP} and protocol != {ICMP6}"
            for name in ("type", "code")
        ),
    ),
    variants=(
        (_make_original_length_rules(), _make_corrected_length_rules()),
        (_make_subflow_rules("{}"), _make_subflow_rules(f"floor({{}} / {_PACKETS})")),
        (
            parse_rules("down_up_ratio == floor(total_bwd_packets / total_fwd_packets)"),
            parse_rules("down_up_ratio == total_bwd_packets / total_fwd_packets"),
        ),
        (_ORIGINAL_FLAG_RULES, _CORRECTED_FLAG_RULES),
        (_ORIGINAL_WINDOW_RULES, _CORRECTED_WINDOW_RULES),
    ),
    typical=parse_rules(
        "total_bwd_packets >= 2 - total_fwd_packets",
        "flow_duration >= 1",
        *(f"{each}_iat_total >= 1 when total_{each}_packets > 1" for each in _DIRECTIONS),
        "flow_duration <= 120000000",  # the default flow timeout
        "fwd_act_data_packets <= total_fwd_packets - 1",
        "idle_max == flow_iat_max when idle_max > 0",
        f"idle_max == flow_iat_max when flow_iat_max > {_IDLE_THRESHOLD}",
        "bwd_header_length >= 8 * total_bwd_packets",
        "bwd_header_length >= 20 * total_bwd_packets when fwd_init_win_bytes >= 0",
        "fwd_segment_size_min >= 20 when fwd_init_win_bytes >= 0",
        f"bwd_header_length <= 8 * total_bwd_packets when protocol == {UDP}",
        f"fwd_segment_size_min == 8 when protocol == {UDP}",
        f"fwd_header_length <= 8 * total_fwd_packets when protocol == {UDP}",
        f"icmp_type >= 0 when protocol == {ICMP}",
        f"icmp_code >= 0 when protocol == {ICMP}",
        *(f"{each}_bulk_rate_avg >= 1 when {each}_packets_bulk_avg > 1" for each in _DIRECTIONS),
    ),
    # The meter divides by a duration of 0, which gives Infinity, NaN or 0.
    exemptions=dict.fromkeys(_RATE_COLUMNS, "flow_duration == 0"),
    abbreviation_threshold=1e7,
)
