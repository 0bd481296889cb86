"""A defender's terms for the columns of a canonical flow."""

from typing import Any

from flowvax.schema.protocols import ICMP, ICMP6, PROTOCOL_NUMBERS

# Reversed, so that a number with several names maps to the first one.
PROTOCOL_NAMES = {str(number): name for name, number in reversed(PROTOCOL_NUMBERS.items())}

# The templates' field is the value with its unit.
QUANTITY_TEMPLATES = {
    "duration": "lasted {}",
    "src_bytes": "sent {}",
    "dst_bytes": "received {}",
    "src_packets": "sent {}",
    "dst_packets": "received {}",
    "src_packet_size": "sent packets of {} on average",
    "dst_packet_size": "received packets of {} on average",
    "src_byte_share": "the source sent {} of the bytes",
}

# Zeek's connection states, which every flow source is mapped to.
STATE_MEANINGS = {
    "s0": "no reply",
    "s1": "established and never closed",
    "s2": "closed by the source only",
    "s3": "closed by the destination only",
    "sf": "completed normally",
    "rej": "connection refused",
    "rsto": "reset by the source",
    "rstr": "reset by the destination",
    "rstos0": "reset by the source before any reply",
    "rstrh": "accepted and reset, with no request seen",
    "sh": "closed by the source before any reply",
    "shr": "accepted and closed, with no request seen",
    "oth": "no handshake seen",
}

_ICMP_VERSION_NAMES = {ICMP: "ICMP", ICMP6: "ICMPv6"}
_ICMP_TYPE_NAMES = {
    (ICMP, 0): "echo reply",
    (ICMP, 3): "destination unreachable",
    (ICMP, 5): "redirect",
    (ICMP, 8): "echo request",
    (ICMP, 11): "time exceeded",
    (ICMP, 13): "timestamp request",
    (ICMP6, 1): "destination unreachable",
    (ICMP6, 3): "time exceeded",
    (ICMP6, 128): "echo request",
    (ICMP6, 129): "echo reply",
    (ICMP6, 133): "router solicitation",
    (ICMP6, 134): "router advertisement",
    (ICMP6, 135): "neighbor solicitation",
    (ICMP6, 136): "neighbor advertisement",
}
_BYTE_UNITS = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
_MIN_BYTES_FOR_PREFIX = 10_000
_TIME_UNITS = ((3600, "h"), (60, "min"))


def describe_icmp_message(row: dict[str, Any]) -> str | None:
    """Return a text such as "ICMP type 8 (echo request)", or None if `row` is not ICMP."""
    protocol = row.get("protocol")
    if protocol not in _ICMP_VERSION_NAMES:
        return None
    text = _ICMP_VERSION_NAMES[protocol]
    message_type = row.get("src_port")
    if not isinstance(message_type, int | float) or not message_type.is_integer():
        return text
    text += f" type {message_type:.0f}"
    type_name = _ICMP_TYPE_NAMES.get((protocol, int(message_type)))
    return f"{text} ({type_name})" if type_name else text


def format_number(value: float) -> str:
    """Format `value` as an integer from 100 up to 1e15, and otherwise to 3 significant digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def format_flow_quantity(value: float, unit: str) -> str:
    """Format `value` with its `unit`, which is "bytes", "seconds", "packets" or "" (a fraction)."""
    if not unit:
        return f"{100 * value:.3g}%"
    if unit == "seconds":
        for seconds, symbol in _TIME_UNITS:
            if value >= 2 * seconds:
                return f"{format_number(value / seconds)} {symbol}"
        return f"{format_number(1000 * value)} ms" if 0 < value < 1 else f"{format_number(value)} s"
    if unit == "bytes" and value >= _MIN_BYTES_FOR_PREFIX:
        size, symbol = next(each for each in _BYTE_UNITS if value >= each[0])
        return f"{format_number(value / size)} {symbol}"
    number = format_number(value)
    return f"{number} {unit.removesuffix('s') if number == '1' else unit}"
