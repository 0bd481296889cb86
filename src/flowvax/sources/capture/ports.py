"""The well-known ports that affect a flow's direction and timeout, as they do in Zeek."""

import numpy as np
from numpy.typing import NDArray

# If no SYN identifies a flow's originator, the endpoint with a server port is the responder.
TCP_SERVER = 1
UDP_SERVER = 2
INTERACTIVE_SESSION = 4  # has a longer idle timeout

_PORTS_BY_ROLE = {
    TCP_SERVER: """21 22 25 53 80 81 88 135 139 143 389 443 445 502 563 585 587 614 631 636 989 990
        992 993 995 1080 1434 1883 2811 3128 3268 3306 3389 5222 5223 5269 5432 6379 6666 6667
        6668 6669 8000 8080 8888 20000""",
    UDP_SERVER: """53 67 88 123 137 161 162 389 443 514 1812 2123 2152 3389 3544 4789 5060 5072
        5353 5355 6081 20000""",
    INTERACTIVE_SESSION: "21 22 23 513",
}


def _build_role_table() -> NDArray[np.uint8]:
    roles = np.zeros(65_536, np.uint8)
    for role, ports in _PORTS_BY_ROLE.items():
        roles[[int(port) for port in ports.split()]] |= role
    return roles


PORT_ROLES = _build_role_table()  # the role bits of each port number
