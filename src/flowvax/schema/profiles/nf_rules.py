"""The rules of the NF-* data sets, whose columns come from nProbe. Sizes are of IP packets."""

from itertools import pairwise

from flowvax.schema.protocols import TCP, UDP
from flowvax.schema.rules import MeterRules, Rule, Rules, parse_rule, parse_rules

_PACKETS = "(in_pkts + out_pkts)"
_SIZE_BOUNDARIES = (0, 128, 256, 512, 1024, 1514)
_RESPONSE_COLUMNS = ("server_tcp_flags", "tcp_win_max_out", "dst_to_src_second_bytes")


def _make_side_rules(side: str, direction: str) -> Rules:
    packets = f"{side}_pkts"
    size = f"{side}_bytes"
    retransmitted = f"retransmitted_{packets}"
    return parse_rules(
        f"{size} >= 40 * {packets} when protocol == {TCP}",
        f"longest_flow_pkt >= {size} / {packets}",
        f"shortest_flow_pkt <= {size} / {packets} when {packets} > 0",
        f"duration_{side} <= flow_duration_milliseconds",
        f"duration_{side} <= 0 when {packets} <= 1",
        f"{direction}_avg_throughput <= 8000 * {size}",  # times have a resolution of 1 ms
        f"{retransmitted} <= 0 when protocol != {TCP}",
        f"retransmitted_{size} >= {retransmitted} * shortest_flow_pkt",
        f"retransmitted_{size} <= {retransmitted} * longest_flow_pkt",
    )


def _make_histogram_rules() -> Rules:
    """Return the rules of the packet counts by size, each given the counts of larger sizes."""
    rules: list[Rule] = []
    uncounted = _PACKETS
    for low, high in reversed(list(pairwise(_SIZE_BOUNDARIES))):
        name = f"num_pkts_{low or 'up'}_to_{high}_bytes"
        is_counted = f"longest_flow_pkt <= {_SIZE_BOUNDARIES[-1]}"
        has_shortest = f"shortest_flow_pkt > {low} and shortest_flow_pkt <= {high}"
        has_longest = f"longest_flow_pkt > {low} and longest_flow_pkt <= {high}"
        rules += parse_rules(
            f"{name} <= 0 when longest_flow_pkt <= {low} or shortest_flow_pkt > {high}",
            f"{name} >= 1 when ({has_shortest}) or ({has_longest})",
            parse_rule(f"{name} <= {uncounted}", "fits the number of packets"),
            parse_rule(
                f"{name} <= {uncounted} - 1 when shortest_flow_pkt <= {low}",
                "excludes the shortest packet",
            ),
            parse_rule(
                f"{name} >= {uncounted} when {is_counted} and {has_shortest}",
                "completes the number of packets",
            ),
        )
        uncounted += f" - {name}"
    return tuple(rules)


NF_RULES = MeterRules(
    required=parse_rules(
        "in_pkts >= 1",
        *_make_side_rules("in", "src_to_dst"),
        *_make_side_rules("out", "dst_to_src"),
        *_make_histogram_rules(),
        *(f"{name} == 0 when out_pkts == 0" for name in _RESPONSE_COLUMNS),
        "tcp_flags == bit_or(client_tcp_flags, server_tcp_flags)",
        f"flow_duration_milliseconds <= 0 when {_PACKETS} == 1",
        "longest_flow_pkt <= max(in_bytes - 20 * (in_pkts - 1), "
        "min(out_bytes, out_bytes - 20 * (out_pkts - 1)))",
        "shortest_flow_pkt >= 20",
        f"shortest_flow_pkt >= in_bytes + out_bytes - ({_PACKETS} - 1) * longest_flow_pkt",
        parse_rule(
            "shortest_flow_pkt <= max((in_bytes - longest_flow_pkt) / (in_pkts - 1), "
            "(out_bytes - longest_flow_pkt) / (out_pkts - 1)) when in_pkts > 1 and out_pkts != 1",
            "fits the bytes that remain beside the longest packet",
        ),
        "max_ip_pkt_len == longest_flow_pkt",
        "icmp_ipv4_type == floor(icmp_type / 256)",
    ),
    typical=parse_rules(
        f"in_bytes >= 28 * in_pkts when protocol == {UDP}",
        f"out_bytes >= 28 * out_pkts when protocol == {UDP}",
        "min_ip_pkt_len == shortest_flow_pkt when min_ip_pkt_len > 0",
    ),
)
