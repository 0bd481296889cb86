"""The University of Queensland's NF-* NetFlow data sets, versions 1 to 3."""

from flowvax.schema.column_factories import (
    make_amount,
    make_bounded,
    make_count,
    make_endpoints,
    make_ip_bytes,
)
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.profile import Column, Profile

_DIRECTIONS = ("src_to_dst", "dst_to_src")
_PACKET_SIZE_RANGES = ("up_to_128", "128_to_256", "256_to_512", "512_to_1024", "1024_to_1514")
_COLUMNS = (
    Column("flow_start_milliseconds", "time"),
    Column("flow_end_milliseconds", "time"),
    *make_endpoints(
        src_ip="ipv4_src_addr",
        src_port="l4_src_port",
        dst_ip="ipv4_dst_addr",
        dst_port="l4_dst_port",
    ),
    Column("protocol", "category", unit="protocol"),
    Column("l7_proto", "category"),
    make_ip_bytes("in_bytes", "in_pkts", attacker_adds=True),
    make_count("in_pkts", "packets", attacker_adds=True),
    make_ip_bytes("out_bytes", "out_pkts"),
    make_count("out_pkts", "packets"),
    Column("tcp_flags", "category").as_tcp_only(),
    Column("client_tcp_flags", "category").as_tcp_only(),
    Column("server_tcp_flags", "category").as_tcp_only(),
    make_count("flow_duration_milliseconds", "milliseconds"),
    make_count("duration_in", "milliseconds", attacker_adds=True),
    make_count("duration_out", "milliseconds"),
    make_bounded("min_ttl", 255).with_upper_limits("max_ttl"),
    make_bounded("max_ttl", 255),
    make_count("longest_flow_pkt", "bytes"),
    make_count("shortest_flow_pkt", "bytes").with_upper_limits("longest_flow_pkt"),
    make_count("min_ip_pkt_len", "bytes").with_upper_limits("max_ip_pkt_len"),
    make_count("max_ip_pkt_len", "bytes"),
    *(make_amount(f"{direction}_second_bytes", "bytes/s") for direction in _DIRECTIONS),
    make_count("retransmitted_in_bytes", "bytes").with_upper_limits("in_bytes"),
    make_count("retransmitted_out_bytes", "bytes").with_upper_limits("out_bytes"),
    make_count("retransmitted_in_pkts", "packets").with_upper_limits("in_pkts"),
    make_count("retransmitted_out_pkts", "packets").with_upper_limits("out_pkts"),
    *(make_amount(f"{direction}_avg_throughput", "bits/s") for direction in _DIRECTIONS),
    *(make_count(f"num_pkts_{sizes}_bytes", "packets") for sizes in _PACKET_SIZE_RANGES),
    make_bounded("tcp_win_max_in", 65535).as_tcp_only(),
    make_bounded("tcp_win_max_out", 65535).as_tcp_only(),
    make_bounded("icmp_type", 65535),
    make_bounded("icmp_ipv4_type", 255),
    Column("dns_query_id", "identity"),
    Column("dns_query_type", "category"),
    make_count("dns_ttl_answer", "seconds"),
    make_count("ftp_command_ret_code"),
    *(
        make_amount(f"{direction}_iat_{statistic}", "milliseconds")
        for direction in _DIRECTIONS
        for statistic in ("min", "max", "avg", "stddev")
    ),
    Column("label", "label"),
    Column("attack", "label"),
    Column("dataset", "ignored"),
)


NF_PROFILE = Profile(name="nf-netflow", columns=_COLUMNS, labels=LabelVocabulary(detail="attack"))
