"""What is known about ports on any network."""

from flowvax.schema.protocols import ICMP, ICMP6, PROTOCOL_NUMBERS, TCP

DNS_PORT = 53
NTP_PORT = 123
DHCP_PORTS = (67, 68, 546, 547)
FIRST_USER_PORT = 1_024

LOGIN_SERVICES = {
    21: "FTP",
    22: "SSH",
    23: "Telnet",
    110: "POP3",
    143: "IMAP",
    445: "SMB",
    465: "SMTP submission",
    587: "SMTP submission",
    993: "IMAP",
    995: "POP3",
    1433: "SQL Server",
    1521: "Oracle",
    2222: "SSH",
    2323: "Telnet",
    3306: "MySQL",
    3389: "RDP",
    5432: "PostgreSQL",
    5900: "VNC",
    5985: "WinRM",
    5986: "WinRM",
}
"""TCP services at which a password can be tried."""

CLIENT_PORTS = (53, 80, 110, 123, 143, 443, 465, 587, 853, 993, 995, 3478, 5222, 5223, 5228)
"""Where ordinary clients connect on the internet: web, DNS, time, mail, STUN and push services."""

MAILBOX_PORTS = (110, 143, 993, 995)

RISKY_PORTS = (23, 25, 135, 139, 445, 2323, 6667, 6697)
"""What a workstation has no reason to use on the internet: Telnet, SMTP relay, RPC, SMB and IRC."""

REMOTE_ACCESS_PORTS = (22, 23, 2222, 2323, 3389, 5900, 5985, 5986)

OFFICE_PORTS = (2869, 3128, 3268, 3269, 5357, 7680, 8008, 8009, 8080, 9100)
"""Ordinary local services above 1023: discovery, proxies, directories, updates, media, printing."""

_PROTOCOL_NAMES = {number: name for name, number in reversed(PROTOCOL_NUMBERS.items())}


def format_service(protocol: int | None, port: int | None) -> str:
    """Name a protocol and a port.

    >>> format_service(6, 22), format_service(1, None)
    ('TCP port 22', 'ICMP')
    """
    if protocol is None:
        return "an unknown service" if port is None else f"port {port}"
    name = _PROTOCOL_NAMES.get(ICMP if protocol == ICMP6 else protocol, f"protocol {protocol}")
    return name.upper() if port is None else f"{name.upper()} port {port}"


def format_endpoint(host: str, protocol: int | None, port: int | None) -> str:
    """Name a host with its port. TCP is implied.

    >>> format_endpoint("2001:db8::1", 6, 443), format_endpoint("192.0.2.1", 17, 123)
    ('[2001:db8::1]:443', '192.0.2.1:123 (UDP)')
    """
    if port is not None:
        host = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return host if protocol in (TCP, None) else f"{host} ({format_service(protocol, None)})"
