"""UNSW-NB15: the 49 columns of the raw files, and the 45 of the official split."""

from flowvax.schema.column_factories import (
    make_amount,
    make_bounded,
    make_count,
    make_endpoints,
    make_ip_bytes,
)
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.profile import Column, Profile

RAW_COLUMN_NAMES = """
src_ip src_port dst_ip dst_port proto state dur sbytes dbytes sttl dttl sloss dloss service sload
dload spkts dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime
ltime sinpkt dinpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login
ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm
ct_dst_src_ltm attack_cat label
"""

_COLUMNS = (
    Column("id", "identity"),
    *make_endpoints(src_ip="srcip", src_port="sport", dst_ip="dstip", dst_port="dsport"),
    Column("stime", "time"),
    Column("ltime", "time"),
    make_amount("dur", "seconds", attacker_adds=True),
    Column("proto", "category", unit="protocol name"),
    Column("service", "category"),
    Column("state", "category"),
    make_count("spkts", "packets", attacker_adds=True),
    make_count("dpkts", "packets"),
    make_ip_bytes("sbytes", "spkts", attacker_adds=True),
    make_ip_bytes("dbytes", "dpkts"),
    make_amount("rate", "packets/s", formula="(spkts + dpkts - 1) / dur"),
    make_bounded("sttl", 255),
    make_bounded("dttl", 255),
    make_bounded("swin", 255).as_tcp_only(),
    make_bounded("dwin", 255).as_tcp_only(),
    make_amount("sload", "bits/s", formula="8 * (sbytes - smean) / dur"),
    make_amount("dload", "bits/s", formula="8 * (dbytes - dmean) / dur"),
    make_count("sloss", "packets").with_upper_limits("spkts"),
    make_count("dloss", "packets").with_upper_limits("dpkts"),
    make_amount("sinpkt", "milliseconds", aliases=("sintpkt",)),
    make_amount("dinpkt", "milliseconds", aliases=("dintpkt",)),
    make_amount("sjit", "milliseconds"),
    make_amount("djit", "milliseconds"),
    # Initial sequence numbers are random, so they identify a connection without describing it.
    Column("stcpb", "identity"),
    Column("dtcpb", "identity"),
    make_amount("tcprtt", "seconds", formula="synack + ackdat"),
    make_amount("synack", "seconds").as_tcp_only(),
    make_amount("ackdat", "seconds").as_tcp_only(),
    make_count("smean", "bytes", aliases=("smeansz",), formula="sbytes / spkts"),
    make_count("dmean", "bytes", aliases=("dmeansz",), formula="dbytes / dpkts"),
    make_count("trans_depth"),
    make_count("response_body_len", "bytes", aliases=("res_bdy_len",)),
    *(make_count(name) for name in RAW_COLUMN_NAMES.split() if name.startswith(("ct_", "is_"))),
    Column("attack_cat", "label"),
    Column("label", "label"),
)


UNSW_PROFILE = Profile(
    name="unsw-nb15",
    columns=_COLUMNS,
    labels=LabelVocabulary(detail="attack_cat", families={"backdoor": ("backdoor*",)}),
)
