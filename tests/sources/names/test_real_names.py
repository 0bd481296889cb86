"""The names of real and reported logs, against a join that is written here in plain Python."""

import gzip
import ipaddress
from collections import defaultdict
from urllib.parse import urlsplit

import polars as pl
import pytest

import flowvax
from tests.sources.names.name_factories import get_names, list_queries


def read_log(directory, log_name):
    records = []
    for path in sorted(directory.glob(f"{log_name}.*")):
        for line in gzip.decompress(path.read_bytes()).decode().splitlines():
            if line.startswith("#fields"):
                names = line.split("\t")[1:]
            elif not line.startswith("#"):
                cells = zip(names, line.split("\t"), strict=True)
                records.append({k: v for k, v in cells if v not in ("-", "(empty)")})
    return sorted(records, key=lambda record: float(record["ts"]))


def is_address(text):
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def escape_name(name):
    return "".join(
        character if character.isalnum() or character in "._:*-\\" else f"\\x{ord(character):02x}"
        for character in name.lower().rstrip(".")
    )


def parse_host(authority):
    return escape_name(urlsplit(f"//{authority}").hostname or "")


def read_unicast_queries(directory):
    return [
        record
        for record in read_log(directory, "dns")
        if "query" in record and record["id.resp_p"] not in ("137", "5353", "5355")
    ]


def join_names(directory):
    candidates = defaultdict(dict)
    for record in read_log(directory, "ssl"):
        if "server_name" in record and not is_address(record["server_name"]):
            candidates[record["uid"]].setdefault("tls", parse_host(record["server_name"]))
    for record in read_log(directory, "http"):
        uri = record.get("uri", "")
        if record.get("method") == "CONNECT":
            candidates[record["uid"]].setdefault("proxy", parse_host(uri))
        elif uri.startswith(("http://", "https://")):
            candidates[record["uid"]].setdefault("proxy", parse_host(uri.split("/")[2]))
        elif (host := parse_host(record.get("host", ""))) and not is_address(host):
            candidates[record["uid"]].setdefault("http", host)
    answers = defaultdict(list)
    for record in read_unicast_queries(directory):
        for address in record.get("answers", "").split(","):
            answer = (float(record["ts"]), escape_name(record["query"]))
            answers[record["id.orig_h"], address].append(answer)
    names = {}
    for record in read_log(directory, "conn") + read_log(directory, "open_conn"):
        by_source = candidates[record["uid"]]
        earlier = [
            answer
            for answer in answers[record["id.orig_h"], record["id.resp_h"]]
            if 0 <= float(record["ts"]) - answer[0] <= 86_400
        ]
        if earlier:
            by_source["dns"] = max(earlier)[1]
        source = next((s for s in ("proxy", "tls", "http", "dns") if s in by_source), None)
        names[record["uid"]] = (by_source.get(source), source)
    return names


@pytest.mark.parametrize(
    "path",
    [
        "data/sites/rita-server/2024-04-20",
        "data/sites/m57-office/2009-11-18",
        "data/sites/sme-workstation/2023-02-25",
        "data/infections/proxy-beacon",
    ],
)
def test_real_site_equals_an_independent_join(path, shared):
    flows = flowvax.read(shared / path).with_names().frame
    expected_names = join_names(shared / path)
    assert flows["_dst_name"].count() > 400
    assert get_names(flows) == {uid: expected_names[uid] for uid in flows["uid"]}
    expected_queries = defaultdict(list)
    for record in read_unicast_queries(shared / path):
        query = (escape_name(record["query"]), record.get("rcode", "0") != "0")
        expected_queries[record["uid"]].append(query)
    assert list(map(sorted, list_queries(flows))) == [
        sorted(expected_queries[uid]) for uid in flows["uid"]
    ]


@pytest.mark.parametrize(
    ("case", "source", "flow_count", "address_count"),
    [("hunt-proxy", "proxy", 290, 1), ("hunt-cdn-name", "tls", 279, 30)],
)
def test_reported_beacon_gets_its_name(case, source, flow_count, address_count, shared):
    flows = flowvax.read(shared / "cases/reports" / case).with_names().frame
    beacon = flows.filter(_dst_name="sync.beacon.example", _name_source=source)
    assert (beacon.height, beacon["dst_ip"].n_unique()) == (flow_count, address_count)


def test_reported_flows_keep_their_sensors(shared):
    flows = flowvax.read(shared / "cases/reports/hunt-two-sites.log.gz").with_names().frame
    sensors = flows.filter(src_ip="10.1.0.14", dst_ip="45.61.130.7")["_sensor"]
    assert dict(sensors.value_counts().rows()) == {"branch-a": 144, "branch-b": 200}


def test_reported_device_keeps_its_mac_address(shared):
    flows = flowvax.read(shared / "cases/reports/hunt-dhcp.log.gz").with_names().frame
    beacon = flows.filter(pl.col("dst_ip") == "45.61.130.7")
    assert beacon["_src_mac"].to_list() == ["02:00:00:00:00:99"] * 58
