"""Factories for the kinds of column that recur in flow formats."""

from flowvax.schema.profile import Column

MIN_IP_HEADER_BYTES = 20
MAX_IP_PACKET_BYTES = 65535
MAX_PORT = 65535


def make_count(
    name: str,
    unit: str = "",
    *,
    aliases: tuple[str, ...] = (),
    formula: str = "",
    attacker_adds: bool = False,
) -> Column:
    """Return a column of non-negative integers."""
    return Column(
        name,
        unit=unit,
        low=0,
        integer=True,
        attacker_adds=attacker_adds,
        formula=formula,
        aliases=aliases,
    )


def make_amount(
    name: str,
    unit: str = "",
    *,
    aliases: tuple[str, ...] = (),
    formula: str = "",
    attacker_adds: bool = False,
) -> Column:
    """Return a column of non-negative real numbers."""
    return Column(
        name, unit=unit, low=0, attacker_adds=attacker_adds, formula=formula, aliases=aliases
    )


def make_bounded(name: str, high: int, *, aliases: tuple[str, ...] = ()) -> Column:
    """Return a column of integers from 0 to `high`."""
    return Column(name, low=0, high=high, integer=True, aliases=aliases)


def make_ip_bytes(
    name: str, packet_column: str, *, aliases: tuple[str, ...] = (), attacker_adds: bool = False
) -> Column:
    """Return a column of IP bytes, limited by the packet count in `packet_column`."""
    return (
        make_count(name, "bytes", aliases=aliases, attacker_adds=attacker_adds)
        .with_lower_limits(f"{MIN_IP_HEADER_BYTES} * {packet_column}")
        .with_upper_limits(format_max_bytes(packet_column))
    )


def make_endpoints(
    *, src_ip: str = "", src_port: str = "", dst_ip: str = "", dst_port: str = ""
) -> tuple[Column, ...]:
    """Return the four address and port columns. Each keyword gives an alias for its column."""

    def to_aliases(alias: str) -> tuple[str, ...]:
        return (alias,) if alias else ()

    return (
        Column("src_ip", "identity", unit="address", aliases=to_aliases(src_ip)),
        Column("src_port", "identity", unit="port", aliases=to_aliases(src_port)),
        Column("dst_ip", "identity", unit="address", aliases=to_aliases(dst_ip)),
        Column(
            "dst_port",
            unit="port",
            low=0,
            high=MAX_PORT,
            integer=True,
            aliases=to_aliases(dst_port),
        ),
    )


def format_max_bytes(packet_count: str) -> str:
    """Return the formula of the largest size of `packet_count` IP packets."""
    return f"{MAX_IP_PACKET_BYTES} * {packet_count}"


def format_max_duration(packet_count: str) -> str:
    """Return a formula that is 0 for a single packet, and effectively unlimited for more."""
    return f"1e15 * ({packet_count} - 1)"
