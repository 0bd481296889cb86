"""CICFlowMeter tables: CICIDS2017, its corrected release, and CSE-CIC-IDS2018."""

from flowvax.schema.column_factories import (
    format_max_bytes,
    format_max_duration,
    make_amount,
    make_count,
    make_endpoints,
)
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.profile import Column, Profile

MAX_TCP_HEADER_BYTES = 60
_FAMILIES = {
    "infiltration": ("infil*",),
    "portscan": ("portscan",),
    "ddos": ("ddos*",),
    "dos": ("dos *",),
    "bruteforce": ("*patator", "ftp-brute*", "ssh-brute*"),
    "web": ("web attack*", "brute force -*", "sql injection"),
    "botnet": ("bot", "botnet*"),
}


def _make_statistics(prefix: str, unit: str, *, total: str = "", count: str = "") -> list[Column]:
    """Return the min, max, mean and standard deviation columns whose names start with `prefix`.

    `total` and `count` are formulas for the sum and the number of the values. If they are given,
    the mean is derived from them.
    """
    min_name = f"{prefix}_min"
    max_name = f"{prefix}_max"
    mean_name = f"{prefix}_mean"
    deviation = make_amount(f"{prefix}_std", unit).with_upper_limits(f"{max_name} - {min_name}")
    if not total:
        return [
            make_count(min_name, unit).with_upper_limits(max_name),
            make_count(max_name, unit),
            make_amount(mean_name, unit).with_lower_limits(min_name).with_upper_limits(max_name),
            deviation,
        ]
    smallest_remainder = f"{total} - ({count} - 1) * {max_name}"
    return [
        make_count(min_name, unit)
        .with_lower_limits(smallest_remainder)
        .with_upper_limits(mean_name),
        make_count(max_name, unit).with_lower_limits(mean_name).with_upper_limits(total),
        make_amount(mean_name, unit, formula=f"{total} / ({count})"),
        deviation,
    ]


def _make_direction_columns(direction: str) -> list[Column]:
    """Return the columns of the "fwd" or "bwd" direction."""
    is_forward = direction == "fwd"
    packets = f"total_{direction}_packets"
    payload = f"total_length_{direction}_packets"
    inter_arrival_total = f"{direction}_iat_total"
    return [
        make_count(packets, "packets", attacker_adds=is_forward),
        make_count(payload, "payload bytes", attacker_adds=is_forward).with_upper_limits(
            format_max_bytes(packets)
        ),
        *_make_statistics(
            f"{direction}_packet_length", "payload bytes", total=payload, count=packets
        ),
        make_count(inter_arrival_total, "microseconds", attacker_adds=is_forward).with_upper_limits(
            "flow_duration", format_max_duration(packets)
        ),
        *_make_statistics(
            f"{direction}_iat", "microseconds", total=inter_arrival_total, count=f"{packets} - 1"
        ),
        *(
            make_count(f"{direction}_{flag}_flags", "packets")
            .with_upper_limits(packets)
            .as_tcp_only()
            for flag in ("psh", "urg", "rst")
        ),
        make_count(
            f"{direction}_header_length", "header bytes", attacker_adds=is_forward
        ).with_upper_limits(f"{MAX_TCP_HEADER_BYTES} * {packets}"),
        make_amount(
            f"{direction}_packets_s", "packets/s", formula=f"{packets} * 1e6 / flow_duration"
        ),
        make_amount(
            f"{direction}_segment_size_avg",
            "payload bytes",
            formula=f"{direction}_packet_length_mean",
        ),
        make_amount(f"{direction}_bytes_bulk_avg"),
        make_amount(f"{direction}_packets_bulk_avg"),
        make_amount(f"{direction}_bulk_rate_avg"),
        make_count(f"subflow_{direction}_packets", "packets").with_upper_limits(packets),
        make_count(f"subflow_{direction}_bytes", "payload bytes").with_upper_limits(payload),
        Column(f"{direction}_init_win_bytes", unit="bytes", low=-1, high=65535, integer=True),
    ]


_TOTAL_PAYLOAD = "(total_length_fwd_packets + total_length_bwd_packets)"
_TOTAL_PACKETS = "(total_fwd_packets + total_bwd_packets)"
_COLUMNS = (
    Column("id", "identity"),
    Column("flow_id", "identity"),
    *make_endpoints(),
    Column("protocol", "category", unit="protocol"),
    Column("timestamp", "time", unit="day-first"),
    make_count("flow_duration", "microseconds", attacker_adds=True).with_upper_limits(
        format_max_duration(_TOTAL_PACKETS)
    ),
    *_make_direction_columns("fwd"),
    *_make_direction_columns("bwd"),
    make_amount("flow_bytes_s", "bytes/s", formula=f"{_TOTAL_PAYLOAD} * 1e6 / flow_duration"),
    make_amount("flow_packets_s", "packets/s", formula=f"{_TOTAL_PACKETS} * 1e6 / flow_duration"),
    *_make_statistics(
        "flow_iat", "microseconds", total="flow_duration", count=f"{_TOTAL_PACKETS} - 1"
    ),
    *_make_statistics("packet_length", "payload bytes"),
    make_amount("packet_length_variance", formula="packet_length_std * packet_length_std"),
    *(
        make_count(f"{flag}_flag_count", "packets").with_upper_limits(_TOTAL_PACKETS).as_tcp_only()
        for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")
    ),
    make_amount("down_up_ratio"),
    make_amount("average_packet_size", "payload bytes"),
    make_count("fwd_act_data_packets", "packets").with_upper_limits("total_fwd_packets"),
    make_count("fwd_segment_size_min", "bytes"),
    *_make_statistics("active", "microseconds"),
    *_make_statistics("idle", "microseconds"),
    Column("icmp_code", low=-1, high=255, integer=True),
    Column("icmp_type", low=-1, high=255, integer=True),
    make_count("total_tcp_flow_time", "microseconds").as_tcp_only(),
    Column("label", "label", aliases=("class", "attack", "attack_type")),
    Column("attempted_category", "ignored"),
)


CIC_PROFILE = Profile(
    name="cicflowmeter", columns=_COLUMNS, labels=LabelVocabulary(families=_FAMILIES)
)
