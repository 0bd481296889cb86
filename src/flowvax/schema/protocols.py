"""IANA protocol numbers, TCP flags, and the connection states that the flags imply."""

import polars as pl

ICMP = 1
TCP = 6
UDP = 17
ICMP6 = 58
SCTP = 132

FIN = 0x01
SYN = 0x02
RST = 0x04
ACK = 0x10

# For each protocol, the type of the reply to each type of request. Other messages have no reply.
ICMP_REPLY_TYPES = {
    ICMP: {8: 0, 13: 14, 15: 16, 10: 9, 17: 18},
    ICMP6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}

_IPV4_HEADER_BYTES = 20
_IPV6_HEADER_BYTES = 40
_MIN_TRANSPORT_HEADER_BYTES = {TCP: 20, UDP: 8, ICMP: 8, ICMP6: 8}

# The keywords of the protocol numbers 0 to 142, in order. "-" marks a number that has none.
_IANA_KEYWORDS = """
hopopt icmp igmp ggp ipv4 st tcp cbt egp igp bbn-rcc nvp pup argus emcon xnet chaos udp mux dcn
hmp prm xns-idp trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp dccp 3pc
idpr xtp ddp idpr-cmtp tp++ il ipv6 sdrp ipv6-route ipv6-frag idrp rsvp gre dsr bna esp ah i-nlsp
swipe narp mobile tlsp skip ipv6-icmp ipv6-no ipv6-opts - cftp - sat-expak kryptolan rvd ippc -
sat-mon visa ipcv cpnx cphb wsn pvp br-sat-mon sun-nd wb-mon wb-expak iso-ip vmtp secure-vmtp
vines ttp nsfnet-igp dgp tcf eigrp ospf sprite-rpc larp mtp ax.25 - micp scc-sp etherip encap -
gmtp ifmp pnni pim aris scps qnx a/n ipcomp snp compaq-peer ipx-n-ip vrrp pgm - l2tp ddx iatp stp
srp uti smp sm ptp isis fire crtp crudp sccopmce iplt sps pipe sctp fc rsvp-e2e-ignore
mobility-header udplite mpls-in-ip manet hip shim6 wesp rohc
"""
# Other spellings by IANA, /etc/protocols, Suricata, nfdump and goflow2, and the newer numbers.
_OTHER_NAMES = {
    0: "ip6-hopopt",
    4: "ipip,ip-in-ip,ipencap,ip-encap",
    10: "bbn-rcc-mon",
    11: "nvp-ii",
    19: "dcn-meas",
    41: "ip6",
    50: "ipsec-esp",
    51: "ipsec-ah",
    55: "min-ipv4",
    ICMP6: "icmp6,icmpv6,icmp-ipv6",
    59: "ipv6-nonxt",
    71: "ipcu",
    84: "iptm",
    89: "ospfigp",
    94: "os,nos",
    111: "ipx-in-ip",
    124: "is-is,isis over ipv4",
    128: "sscopmce",
    135: "mobility,mobility header",
    136: "udp-lite",
    143: "ethernet",
    144: "aggfrag",
    145: "nsh",
}
PROTOCOL_NUMBERS = {
    **{name: number for number, name in enumerate(_IANA_KEYWORDS.split()) if name != "-"},
    **{name: number for number, names in _OTHER_NAMES.items() for name in names.split(",")},
}
# Every accepted lower-case text for a protocol, such as "tcp", "6", "006" and "6.0".
PROTOCOL_SPELLINGS = PROTOCOL_NUMBERS | {
    text: number for number in range(256) for text in (str(number), f"{number:03}", f"{number}.0")
}
_FLAG_LETTERS = "FSRPAUEC"  # from the least significant bit
_FLAG_NAMES = ["FIN", "SYN", "RST", "RESET", "PSH", "PUSH", "ACK", "URG", "ECE", "CWR"]
_STATE_ENUM = pl.Enum(["S0", "S1", "S2", "S3", "SF", "SH", "REJ", "RSTO", "RSTR", "RSTOS0", "OTH"])


def to_protocol_number(protocol: pl.Expr) -> pl.Expr:
    """Convert a protocol name or number to its IANA number. Others, such as ARP, become null."""
    text = protocol.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.replace_strict(PROTOCOL_SPELLINGS, default=None, return_dtype=pl.Int32)


def compute_min_header_bytes(address: pl.Expr, protocol: pl.Expr) -> pl.Expr:
    """Return the size of a packet's IP and transport headers without options."""
    is_ipv6 = address.str.contains(":", literal=True)
    ip_header_bytes = pl.when(is_ipv6).then(_IPV6_HEADER_BYTES).otherwise(_IPV4_HEADER_BYTES)
    return ip_header_bytes + protocol.replace_strict(_MIN_TRANSPORT_HEADER_BYTES, default=0)


def parse_flag_letters(letters: pl.Expr) -> pl.Expr:
    """Convert text such as "...AP.SF" or "FSPA" to a bit mask of TCP flags."""
    upper_case = letters.str.to_uppercase()
    bits = (
        upper_case.str.contains(letter, literal=True).cast(pl.Int64) * (1 << bit_index)
        for bit_index, letter in enumerate(_FLAG_LETTERS)
    )
    return pl.sum_horizontal(bits, ignore_nulls=False)


def parse_flags(flags: pl.Expr) -> pl.Expr:
    """Convert TCP flags as a decimal or 0x number, as letters, or as names such as "SYN,ACK"."""
    text = flags.str.strip_chars().str.to_uppercase()
    decimal = text.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    hexadecimal = text.str.extract("^0X([0-9A-F]+)$").str.to_integer(base=16, strict=False)
    letters = text.str.replace_many(_FLAG_NAMES, [name[0] for name in _FLAG_NAMES])
    return pl.coalesce(decimal, hexadecimal, parse_flag_letters(letters))


def has_any_flag(flags: pl.Expr, mask: int) -> pl.Expr:
    """Return whether `flags` has any bit of `mask` set. Null counts as no flags."""
    return (flags.cast(pl.Int64, strict=False).fill_null(0) & mask) != 0


def infer_flow_state(has_response: pl.Expr, has_one_sided_flags: bool = False) -> pl.Expr:
    """Return the connection state of canonical flows, or null for TCP flows without flags.

    Where `dst_flags` is null, `src_flags` is taken to cover both directions. With
    `has_one_sided_flags` it may be the source's alone, and the destination's are estimated.
    """
    src_flags = pl.col("src_flags")
    dst_flags = src_flags
    if has_one_sided_flags:  # a client that never acknowledged the answer to its SYN was refused
        is_refused = has_response & ~has_any_flag(src_flags, ACK | RST)
        dst_flags = pl.when(is_refused).then(RST).otherwise(src_flags)
    dst_flags = pl.coalesce("dst_flags", dst_flags)
    state = infer_state_from_flags(src_flags, dst_flags, pl.col("protocol"), has_response)
    if has_one_sided_flags:  # the destination may have reset a connection that seems open
        state = pl.when(pl.col("dst_flags").is_not_null() | (state != "S1")).then(state)
    return pl.when(src_flags.is_not_null() | (pl.col("protocol") != TCP)).then(state)


def infer_state_from_flags(
    src_flags: pl.Expr, dst_flags: pl.Expr, protocol: pl.Expr, has_response: pl.Expr
) -> pl.Expr:
    """Approximate Zeek's `conn_state` from the bitwise OR of the TCP flags in each direction.

    `has_response` is whether the destination sent a packet, which determines the state for UDP.
    """
    has_src_syn = has_any_flag(src_flags, SYN)
    is_unaccepted = has_src_syn & ~has_any_flag(dst_flags, SYN)
    cases = [  # the first match applies
        ((protocol == UDP) & has_response, "SF"),
        (protocol == UDP, "S0"),
        (protocol != TCP, "OTH"),
        (is_unaccepted & has_any_flag(dst_flags, RST), "REJ"),
        (is_unaccepted & has_any_flag(src_flags, RST), "RSTOS0"),
        (is_unaccepted & has_any_flag(src_flags, FIN), "SH"),
        (is_unaccepted, "S0"),
        (~has_src_syn, "OTH"),
        (has_any_flag(src_flags, FIN) & has_any_flag(dst_flags, FIN), "SF"),
        (has_any_flag(src_flags, RST), "RSTO"),
        (has_any_flag(dst_flags, RST), "RSTR"),
        (has_any_flag(src_flags, FIN), "S2"),
        (has_any_flag(dst_flags, FIN), "S3"),
    ]
    # Selecting among enum codes is several times faster than among strings.
    state = pl.lit("S1", _STATE_ENUM)
    for condition, name in reversed(cases):
        state = pl.when(condition).then(pl.lit(name, _STATE_ENUM)).otherwise(state)
    return state.cast(pl.String)
