"""Finding the offload features with which a Linux interface merges packets before capture."""

import ctypes
import socket
import struct
import sys
lazy import fcntl

_SIOCETHTOOL = 0x8946
# Each feature's name in `ethtool -K`, the ETHTOOL command that reads it, and its bit in the answer.
_FEATURES = {"gro": (0x2B, 1), "lro": (0x25, 1 << 15), "tso": (0x1E, 1), "gso": (0x23, 1)}
_INTERFACE_REQUEST = struct.Struct("16sP16x")


def list_offload_features(interface: str) -> list[str]:
    """Return the features that are on. The result is empty if the system cannot tell."""
    if sys.platform != "linux":
        return []
    enabled_features = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control_socket:
        for name, (command, mask) in _FEATURES.items():
            value = (ctypes.c_uint32 * 2)(command, 0)
            request = _INTERFACE_REQUEST.pack(interface.encode(), ctypes.addressof(value))
            try:
                fcntl.ioctl(control_socket, _SIOCETHTOOL, request)
            except OSError:
                continue
            if value[1] & mask:
                enabled_features.append(name)
    return enabled_features


def describe_offload(interface: str) -> str | None:
    """Return a note on the merged packets of `interface`, or None if it merges none."""
    features = list_offload_features(interface)
    if not features:
        return None
    settings = " ".join(f"{name} off" for name in features)
    return (
        f"{interface} has segmentation offload on, which merges packets before they are captured, "
        f"so packet counts are lower than on the wire. Run: ethtool -K {interface} {settings}"
    )
