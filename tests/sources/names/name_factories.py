"""Zeek records and Suricata events that carry names."""

import json
from datetime import UTC, datetime

import polars as pl

import flowvax
from tests.factories import write_file

START_SECONDS = 1_741_000_000
CLIENT_IP = "10.0.0.1"
SERVER_IP = "192.0.2.7"


def make_record(log_name, uid, seconds=0, client=CLIENT_IP, server=SERVER_IP, port=443, **fields):
    endpoints = {
        "id.orig_h": client,
        "id.orig_p": 40_000 + int.from_bytes(uid.encode()) % 19_997,
        "id.resp_h": server,
        "id.resp_p": port,
    }
    return {"_path": log_name, "ts": START_SECONDS + seconds, "uid": uid, **endpoints, **fields}


def make_conn(uid, seconds=0, **fields):
    counts = {"orig_pkts": 5, "orig_ip_bytes": 300, "resp_pkts": 3, "resp_ip_bytes": 620}
    defaults = {"proto": "tcp", "duration": 1.0, "conn_state": "SF", **counts}
    return make_record("conn", uid, seconds, **(defaults | fields))


def make_dns(uid, query, answers=(), seconds=0, **fields):
    defaults = {"server": "10.0.0.53", "port": 53, "rcode": 0}
    return make_record("dns", uid, seconds, query=query, answers=answers, **(defaults | fields))


def make_ssl(uid, server_name, seconds=0):
    return make_record("ssl", uid, seconds, server_name=server_name)


def make_http(uid, host, uri="/", method="GET", seconds=0):
    return make_record("http", uid, seconds, method=method, host=host, uri=uri)


def format_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_json_log(records):
    """Return JSON without `_path`, as Zeek writes it to separate files."""
    return format_json({k: v for k, v in record.items() if k != "_path"} for record in records)


def format_tsv_log(records):
    def format_cell(value):
        if isinstance(value, list | tuple):
            return ",".join(value) or "-"
        return "-" if value is None else str(value)

    names = list(dict.fromkeys(key for record in records for key in record if key != "_path"))
    header = f"#separator \\x09\n#path\t{records[0]['_path']}\n#fields\t{'\t'.join(names)}\n"
    lines = ("\t".join(format_cell(record.get(name)) for name in names) for record in records)
    return header + "".join(line + "\n" for line in lines)


def write_logs(directory, records, format_log=format_tsv_log):
    """Write one file for each kind of record, and return `directory`."""
    for log_name in {record["_path"] for record in records}:
        log_records = [record for record in records if record["_path"] == log_name]
        write_file(directory, format_log(log_records), f"{log_name}.log")
    return directory


def format_eve_time(seconds):
    return datetime.fromtimestamp(START_SECONDS + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


def make_event(event_type, flow_id, content, seconds=0, **fields):
    endpoints = {"src_ip": CLIENT_IP, "src_port": 40_000, "dest_ip": SERVER_IP, "dest_port": 443}
    common = {"timestamp": format_eve_time(seconds), "flow_id": flow_id, "event_type": event_type}
    return common | endpoints | {"proto": "TCP", event_type: content} | fields


def make_flow_event(flow_id, seconds=0, **fields):
    content = {
        "pkts_toserver": 5,
        "pkts_toclient": 3,
        "bytes_toserver": 370,
        "bytes_toclient": 662,
        "start": format_eve_time(seconds),
        "end": format_eve_time(seconds + 1),
    }
    return make_event("flow", flow_id, content, seconds + 60, **fields)


def get_names(flows: pl.DataFrame):
    """Return the name and its source for each `uid`."""
    return {
        uid: (name, source)
        for uid, name, source in flows["uid", "_dst_name", "_name_source"].rows()
    }


def read_names(*sources):
    return get_names(flowvax.read(*sources).with_names().frame)


def list_queries(flows: pl.DataFrame):
    """Return the (name, is_failed) pairs of each flow."""
    return [
        [(query["name"], query["is_failed"]) for query in queries or ()]
        for queries in flows["_dns_queries"].to_list()
    ]
