"""The connection of `log_factories` as collectors, clouds, SIEMs and data sets export it."""

import csv
import io
import json

from tests.sources.log_factories import AWS_LOG, CLIENT_IP, SERVER_IP, START_SECONDS

START_TEXT = "2025-03-03T12:00:00.000000Z"
END_TEXT = "2025-03-03T12:00:02.000000Z"
# The source, destination, their ports, the packets and the IP bytes of each direction.
REQUEST = (CLIENT_IP, SERVER_IP, 40000, 80, 6, 1491)
REPLY = (SERVER_IP, CLIENT_IP, 80, 40000, 4, 949)
ENDPOINTS = {"src_ip": CLIENT_IP, "src_port": 40000, "dst_ip": SERVER_IP, "dst_port": 80}


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_csv(*records, separator=",", has_header=True):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), delimiter=separator, lineterminator="\n")
    if has_header:
        writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def nest_keys(record):
    """Turn the dotted keys of `record` into nested objects."""
    nested = {}
    for name, value in record.items():
        *parent_keys, key = name.split(".")
        parent = nested
        for parent_key in parent_keys:
            parent = parent.setdefault(parent_key, {})
        parent[key] = value
    return nested


def name_direction(names, direction):
    return dict(zip(names.split(), direction, strict=True))


def make_goflow_record(direction, **overrides):
    return {
        "type": "IPFIX",
        "time_received_ns": (START_SECONDS + 20) * 10**9,
        "sequence_num": 7,
        "sampling_rate": 0,
        "sampler_address": "10.0.0.254",
        "time_flow_start_ns": START_SECONDS * 10**9,
        "time_flow_end_ns": (START_SECONDS + 2) * 10**9,
        **name_direction("src_addr dst_addr src_port dst_port packets bytes", direction),
        "proto": "TCP",
        "tcp_flags": 27,
        "icmp_type": 0,
        "icmp_code": 0,
        "as_path": [],
    } | overrides


def make_old_goflow_record(direction):
    return {
        "Type": "NETFLOW_V9",
        "TimeReceived": START_SECONDS + 20,
        "SamplingRate": 1,
        "TimeFlowStart": START_SECONDS,
        "TimeFlowEnd": START_SECONDS + 2,
        "TimeFlowStartMs": 0,
        "TimeFlowEndMs": 0,
        **name_direction("SrcAddr DstAddr SrcPort DstPort Packets Bytes", direction),
        "Proto": 6,
        "TCPFlags": 27,
    }


def make_pmacct_record(direction, **overrides):
    return {
        "event_type": "purge",
        "peer_ip_src": "10.0.0.254",
        **name_direction("ip_src ip_dst port_src port_dst packets bytes", direction),
        "tcp_flags": "27",
        "ip_proto": "tcp",
        "tos": 0,
        "sampling_rate": 0,
        "timestamp_start": "2025-03-03 12:00:00.000000",
        "timestamp_end": "2025-03-03 12:00:02.000000",
    } | overrides


def make_pmacct_row(direction):
    return {
        **name_direction("SRC_IP DST_IP SRC_PORT DST_PORT PACKETS BYTES", direction),
        "TCP_FLAGS": 27,
        "PROTOCOL": "tcp",
        "TIMESTAMP_START": f"{START_SECONDS}.000000",
        "TIMESTAMP_END": f"{START_SECONDS + 2}.000000",
    }


def make_nprobe_record(direction, **overrides):
    names = "IPV4_SRC_ADDR IPV4_DST_ADDR L4_SRC_PORT L4_DST_PORT IN_PKTS IN_BYTES"
    return {
        **name_direction(names, direction),
        "IPV6_SRC_ADDR": "::",
        "IPV6_DST_ADDR": "::",
        "FIRST_SWITCHED": START_SECONDS,
        "LAST_SWITCHED": START_SECONDS + 2,
        "TCP_FLAGS": 27,
        "PROTOCOL": 6,
    } | overrides


def make_netflow_event(direction, **overrides):
    *endpoints, packet_count, byte_count = direction
    return {
        "timestamp": END_TEXT,
        "flow_id": 7,
        "event_type": "netflow",
        **name_direction("src_ip dest_ip src_port dest_port", endpoints),
        "proto": "TCP",
        "netflow": {
            "pkts": packet_count,
            "bytes": byte_count + 14 * packet_count,
            "start": START_TEXT,
            "end": END_TEXT,
        },
        "tcp": {"tcp_flags": "1b", "syn": True},
    } | overrides


def make_gcp_record(direction, reporter="SRC"):
    *endpoints, packet_count, byte_count = direction
    connection = name_direction("src_ip dest_ip src_port dest_port", endpoints) | {"protocol": 6}
    payload = {
        "bytes_sent": str(byte_count - 40 * packet_count),
        "connection": connection,
        "packets_sent": str(packet_count),
        "reporter": reporter,
        "start_time": START_TEXT,
        "end_time": END_TEXT,
    }
    return {"insertId": "a", "jsonPayload": payload, "timestamp": "2031-01-01T00:00:00Z"}


def make_azure_tuple(seconds, state, counts="0,0,0,0", direction="O"):
    endpoints = f"{CLIENT_IP},{SERVER_IP},40000,80"
    return f"{(START_SECONDS + seconds) * 1000},{endpoints},6,{direction},{state},NX,{counts}"


def make_azure_log(*tuples, indent=None):
    groups = [{"rule": "allow", "flowTuples": list(tuples)}]
    record = {"flowLogVersion": 4, "flowRecords": {"flows": [{"flowGroups": groups}]}}
    return json.dumps({"records": [record]}, indent=indent)


def make_cidds_row(direction):
    return {
        "Date first seen": "2025-03-03 12:00:00.000",
        "Duration": "    2.000",
        "Proto": "TCP  ",
        **name_direction("Src_IP_Addr Dst_IP_Addr Src_Pt Dst_Pt Packets Bytes", direction),
        "Flags": ".AP.SF",
        "class": "normal",
        "attackType": "---",
    }


ZEEK_RECORD = {
    "ts": START_SECONDS,
    "uid": "C1",
    "id.orig_h": CLIENT_IP,
    "id.orig_p": 40000,
    "id.resp_h": SERVER_IP,
    "id.resp_p": 80,
    "proto": "tcp",
    "duration": 2.0,
    "conn_state": "SF",
    "history": "ShADadFf",
    "orig_pkts": 6,
    "orig_ip_bytes": 1491,
    "resp_pkts": 4,
    "resp_ip_bytes": 949,
}
_ZEEK_WITHOUT_TIME = {key: value for key, value in ZEEK_RECORD.items() if key != "ts"}
_ECS_ENDPOINTS = {
    "@timestamp": START_TEXT,
    "source.ip": CLIENT_IP,
    "source.port": 40000,
    "destination.ip": SERVER_IP,
    "destination.port": 80,
    "network.transport": "tcp",
}
ECS_RECORD = _ECS_ENDPOINTS | {
    "event.duration": 2 * 10**9,
    "source.packets": 6,
    "source.bytes": 1491,
    "destination.packets": 4,
    "destination.bytes": 949,
    "zeek.connection.state": "SF",
    "log.offset": 6156,
}
_KIBANA_TIME = {"@timestamp": "Mar 3, 2025 @ 12:00:00.000"}
_KIBANA_ROW = {
    name: f"{value:,}" if isinstance(value, int) else value for name, value in ECS_RECORD.items()
}
_SEARCH_HIT = {"_index": "zeek", "_id": "a", "_source": nest_keys(ECS_RECORD)}
PYTHON_CIC_ROW = ENDPOINTS | {
    "protocol": 6,
    "timestamp": "2025-03-03 12:00:00",
    "flow_duration": 2.0,
    "flow_pkts_s": 5.0,
    "tot_fwd_pkts": 6,
    "tot_bwd_pkts": 4,
    "totlen_fwd_pkts": 1575,
    "totlen_bwd_pkts": 1005,
    "fwd_pkt_len_min": 66,
}
JAVA_CIC_ROW = PYTHON_CIC_ROW | {
    "timestamp": "03/03/2025 12:00:00 PM",
    "flow_duration": 2_000_000,
    "totlen_fwd_pkts": 1251,
    "totlen_bwd_pkts": 789,
    "fwd_pkt_len_min": 0,
    "fwd_header_len": 120,
    "bwd_header_len": 80,
}
NFSTREAM_ROW = ENDPOINTS | {
    "protocol": 6,
    "bidirectional_first_seen_ms": START_SECONDS * 1000,
    "bidirectional_duration_ms": 2000,
    "src2dst_packets": 6,
    "src2dst_bytes": 1575,
    "dst2src_first_seen_ms": START_SECONDS * 1000 + 1,
    "dst2src_packets": 4,
    "dst2src_bytes": 1005,
}
_NFSTREAM_FLAG_COUNTS = {
    f"{direction}_{flag}_packets": 0 if flag == "rst" else 2
    for direction in ("src2dst", "dst2src")
    for flag in ("fin", "syn", "rst", "psh", "ack")
}
_BOT_IOT_HEADER = (
    "pkSeqID,stime,flgs,proto,saddr,sport,daddr,dport,pkts,bytes,state,ltime,seq,dur,mean,stddev,"
    "smac,dmac,sum,min,max,soui,doui,sco,dco,spkts,dpkts,sbytes,dbytes,rate,srate,drate,attack,"
    "category,subcategory \n"
)
_BOT_IOT_LINE = (
    f"1,{START_SECONDS},e,tcp,{CLIENT_IP},40000,{SERVER_IP},80,10,2580,FIN,{START_SECONDS + 2},9,2,"
    "2,0,,,2,2,2,,,,,6,4,1575,1005,4.5,2.5,1.5,0,Normal,Normal\n"
)
KYOTO_LINE = (
    "2.000000\thttp\t1171\t733\t5\t0.50\t0.00\t0.10\t17\t39\t0.00\t0.00\t0.00\tSF\t0\t0\t0\t1\t"
    f"{CLIENT_IP}\t40000\t{SERVER_IP}\t80\t12:00:00\ttcp\n"
)
_NPROBE_NUMBERS = {"22": START_SECONDS, "21": START_SECONDS + 2, "4": 6, "6": 27}
_NSG_ENDPOINTS = f"{CLIENT_IP},{SERVER_IP},40000,80,T,O,A"
_DIRECTIONS = (REQUEST, REPLY)

# The first word of each key is the name of the format.
EXPORTS = {
    "zeek json": format_json_lines(ZEEK_RECORD),
    "zeek with a nested id": format_json_lines(nest_keys(ZEEK_RECORD)),
    "zeek from a shipper": format_json_lines(
        {"@timestamp": "2031-01-01T00:00:00Z", "agent": {"type": "x"}, "json": ZEEK_RECORD}
    ),
    "zeek from splunk json": format_json_lines(
        {"preview": False, "result": _ZEEK_WITHOUT_TIME | {"_time": "2025-03-03 12:00:00.000 UTC"}}
    ),
    "zeek from splunk csv": format_csv(
        {name.replace(".", "_"): value for name, value in sorted(_ZEEK_WITHOUT_TIME.items())}
        | {"_time": "2025-03-03T13:00:00.000+0100", "sourcetype": "bro:conn:json"}
    ),
    "zeek in splunk's raw field": format_json_lines({"result": {"_raw": json.dumps(ZEEK_RECORD)}}),
    "zeek in a splunk response": json.dumps({"init_offset": 0, "results": [ZEEK_RECORD]}),
    "zeek from kibana": format_csv(_KIBANA_TIME | _ZEEK_WITHOUT_TIME | {"id.orig_p": "40,000"}),
    "zeek in kibana's message": format_csv(_ECS_ENDPOINTS | {"message": json.dumps(ZEEK_RECORD)}),
    "ecs flat": json.dumps([ECS_RECORD], indent=1),
    "ecs nested": format_json_lines(nest_keys(ECS_RECORD)),
    "ecs from kibana": format_csv(_KIBANA_ROW | _KIBANA_TIME),
    "ecs hits": format_json_lines(_SEARCH_HIT),
    "ecs fields": format_json_lines({"fields": {key: [each] for key, each in ECS_RECORD.items()}}),
    "ecs in two responses": "".join(
        json.dumps({"timed_out": False, "hits": {"total": {"value": 1}, "hits": hits}}, indent=2)
        for hits in ([_SEARCH_HIT], [])
    ),
    "security-onion": format_json_lines(
        _ECS_ENDPOINTS
        | {"event.duration": 2.0, "connection.state": "SF", "client.bytes": 1171}
        | {"client.packets": 6, "client.ip_bytes": 1491}
        | {"server.packets": 4, "server.ip_bytes": 949}
    ),
    "goflow2": format_json_lines(*map(make_goflow_record, _DIRECTIONS)),
    "goflow2 version 1": format_json_lines(*map(make_old_goflow_record, _DIRECTIONS)),
    "pmacct json": format_json_lines(*map(make_pmacct_record, _DIRECTIONS)),
    "pmacct csv": format_csv(*map(make_pmacct_row, _DIRECTIONS)),
    "nprobe one way": format_csv(*map(make_nprobe_record, _DIRECTIONS), separator="|"),
    "nprobe both ways": format_json_lines(make_nprobe_record(REQUEST, OUT_PKTS=4, OUT_BYTES=949)),
    "nprobe with numbered keys": format_json_lines(
        *(name_direction("8 12 7 11 2 1", each) | _NPROBE_NUMBERS for each in _DIRECTIONS)
    ),
    "nfstream": format_csv(NFSTREAM_ROW),
    "nfstream with statistics": format_csv(NFSTREAM_ROW | _NFSTREAM_FLAG_COUNTS),
    "suricata-netflow": format_json_lines(*map(make_netflow_event, _DIRECTIONS)),
    "aws-firewall": format_json_lines(
        *({"firewall_name": "edge", "event": make_netflow_event(each)} for each in _DIRECTIONS)
    ),
    "aws-vpc in messages": format_json_lines(*({"message": x} for x in AWS_LOG.splitlines())),
    "gcp-vpc": format_json_lines(*map(make_gcp_record, _DIRECTIONS)),
    "gcp-vpc from both ends": format_json_lines(
        *(make_gcp_record(each, reporter) for each in _DIRECTIONS for reporter in ("SRC", "DEST"))
    ),
    "azure": make_azure_log(make_azure_tuple(0, "B"), make_azure_tuple(2, "E", "6,1491,4,949")),
    "azure security group": make_azure_log(
        f"{START_SECONDS},{_NSG_ENDPOINTS},B,,,,",
        f"{START_SECONDS + 2},{_NSG_ENDPOINTS},E,6,1491,4,949",
        indent=2,
    ),
    "cicflowmeter": format_csv(JAVA_CIC_ROW),
    "cicflowmeter-python in seconds": format_csv(PYTHON_CIC_ROW),
    "cicflowmeter-python in microseconds": format_csv(PYTHON_CIC_ROW | {"flow_duration": 2e6}),
    "ton-iot": format_csv(
        {"ts": START_SECONDS, **ENDPOINTS, "proto": "tcp", "duration": 2, "conn_state": "SF"}
        | {"src_bytes": 1171, "src_pkts": 6, "src_ip_bytes": 1491}
        | {"dst_bytes": 733, "dst_pkts": 4, "dst_ip_bytes": 949, "label": 0, "type": "normal"}
    ),
    "bot-iot": _BOT_IOT_HEADER + _BOT_IOT_LINE,
    "bot-iot without a header": _BOT_IOT_LINE,
    "cidds": format_csv(*map(make_cidds_row, _DIRECTIONS)).replace("_", " "),
    "ugr16": "".join(
        f"2025-03-03 12:00:02,2.0,{src},{dst},{src_port},{dst_port},TCP,.AP.SF,0,0,{packets},"
        f"{size},background\n"
        for src, dst, src_port, dst_port, packets, size in _DIRECTIONS
    ),
    "netshare": format_csv(
        *(
            name_direction("srcip dstip srcport dstport pkt byt", each)
            | {"proto": "TCP", "ts": START_SECONDS * 10**6, "td": 2}
            for each in _DIRECTIONS
        )
    ),
}
