"""Parsing the address that a server listens on."""

import re

from flowvax.errors import InputError

_LOOPBACK_HOST = "127.0.0.1"
_ADDRESS_PATTERN = re.compile(r"(?:\[(?P<ipv6_host>.+)\]:|(?P<host>[^:]*):)?(?P<port>[0-9]{1,5})")


def parse_listen_address(address: str) -> tuple[str, int]:
    """Split "PORT", "HOST:PORT" or "[IPV6]:PORT" into host and port; loopback by default."""
    match = _ADDRESS_PATTERN.fullmatch(address.strip())
    if not match or int(match["port"]) > 65_535:
        raise InputError(f"{address[:60]!r} is not a PORT or HOST:PORT to listen on")
    return match["ipv6_host"] or match["host"] or _LOOPBACK_HOST, int(match["port"])
