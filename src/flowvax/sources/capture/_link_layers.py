"""Helpers of the `_decoding` kernel that skip link headers and tags. Its conventions apply."""

# ruff: noqa: SIM109 (Numba compiles `in` as a loop)

from numpy.typing import NDArray

from flowvax.sources.capture import records
from flowvax.sources.capture._integers import read_u8, read_u16
from flowvax.sources.capture._jit import helper

# A `layer` is an EtherType...
_MAX_802_3_LENGTH = 1_500
_IPV4 = 0x0800
_ERSPAN3 = 0x22EB
ETHERNET = 0x6558
_VLAN = 0x8100
_IPV6 = 0x86DD
_PPP = 0x880B
_MPLS_UNICAST = 0x8847
_MPLS_MULTICAST = 0x8848
_PPPOE = 0x8864
_PROVIDER_VLAN = 0x88A8
ERSPAN2 = 0x88BE
_LEGACY_QINQ = 0x9100
# ...or one of these codes above the range of EtherTypes.
ANY_IP = 0x10000
_LOOPBACK = 0x10001
_LINUX_COOKED = 0x10002
_LINUX_COOKED2 = 0x10003
_CISCO_HDLC = 0x10004
NO_LAYER = 0x10005
_UNKNOWN_LINK = 0x10006


@helper
def get_link_layer(link_type: int) -> int:
    """Return the outermost layer for one of tcpdump.org's LINKTYPE_ values."""
    if link_type == 1:
        return ETHERNET
    # RAW, IPV4, IPV6, and the two values that DLT_RAW has on different systems
    if (
        link_type == 101
        or link_type == 228
        or link_type == 229
        or link_type == 12
        or link_type == 14
    ):
        return ANY_IP
    if link_type == 113:
        return _LINUX_COOKED
    if link_type == 276:
        return _LINUX_COOKED2
    if link_type == 0 or link_type == 108:  # NULL, LOOP
        return _LOOPBACK
    if link_type == 9 or link_type == 50:  # PPP, PPP_HDLC
        return _PPP
    if link_type == 51:
        return _PPPOE
    if link_type == 104:
        return _CISCO_HDLC
    return _UNKNOWN_LINK


@helper
def find_ip_header(data: NDArray, offset: int, layer: int) -> tuple[int, int]:
    """Skip link headers and tags. Returns a status and the offset of the IP header."""
    while layer != _IPV4 and layer != _IPV6 and layer != ANY_IP:
        if layer == _UNKNOWN_LINK:
            return records.UNKNOWN_LINK_TYPE, offset
        if offset + 4 > len(data):
            return records.TRUNCATED_LINK_HEADER, offset
        header_length = 4
        ether_type_offset = -1  # stays -1 if the header has no EtherType field
        if layer == ETHERNET:
            header_length = 14
            ether_type_offset = 12
        elif (
            layer == _VLAN
            or layer == _PROVIDER_VLAN
            or layer == _LEGACY_QINQ
            or layer == _CISCO_HDLC
        ):
            ether_type_offset = 2
        elif layer == _LINUX_COOKED:
            header_length = 16
            ether_type_offset = 14
        elif layer == _LINUX_COOKED2:
            header_length = 20
            ether_type_offset = 0
        elif layer <= _MAX_802_3_LENGTH and read_u16(data, offset) == 0xAAAA:  # LLC and SNAP
            header_length = 8
            ether_type_offset = 6
        elif layer == _MPLS_UNICAST or layer == _MPLS_MULTICAST:
            if read_u8(data, offset + 2) & 1:  # the bottom of the label stack
                # A pseudowire has a control word, whose first nibble is 0, and then Ethernet.
                if offset + 4 < len(data) and read_u8(data, offset + 4) < 16:
                    header_length = 8
                    layer = ETHERNET
                else:
                    layer = ANY_IP
        elif layer == _PPPOE:
            header_length = 6
            layer = _PPP
        elif layer == _PPP:
            if read_u16(data, offset) == 0xFF03:  # optional address and control fields
                offset += 2
            if read_u8(data, offset) & 1:  # a compressed protocol field
                header_length = 1
                ppp_protocol = read_u8(data, offset)
            else:
                header_length = 2
                ppp_protocol = read_u16(data, offset)
            layer = ANY_IP if ppp_protocol == 0x21 or ppp_protocol == 0x57 else NO_LAYER
        elif layer == _LOOPBACK:
            family = read_u8(data, offset) | read_u8(data, offset + 3)  # in either byte order
            # AF_INET, and the values of AF_INET6 on the BSDs and macOS
            is_ip = family == 2 or family == 24 or family == 28 or family == 30
            layer = ANY_IP if is_ip else NO_LAYER
        elif layer == ERSPAN2:
            header_length = 8
            layer = ETHERNET
        elif layer == _ERSPAN3:
            header_length = 12
            if offset + 12 <= len(data) and read_u8(data, offset + 11) & 1:
                header_length = 20  # with the platform-specific subheader
            layer = ETHERNET
        else:
            return records.NOT_IP, offset
        if layer == NO_LAYER:
            return records.NOT_IP, offset
        if offset + header_length > len(data):
            return records.TRUNCATED_LINK_HEADER, offset
        if ether_type_offset >= 0:
            layer = read_u16(data, offset + ether_type_offset)
        offset += header_length

    if offset + 20 > len(data):
        return records.TRUNCATED_IP_HEADER, offset
    version = read_u8(data, offset) >> 4
    is_expected_version = (version == 4 and layer != _IPV6) or (version == 6 and layer != _IPV4)
    return records.DECODED if is_expected_version else records.BAD_IP_VERSION, offset
