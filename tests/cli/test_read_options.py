import json
from pathlib import Path

import polars as pl

NFDUMP_RECORD = {
    "first": "2025-03-03T12:00:00.000",
    "last": "2025-03-03T12:00:02.000",
    "proto": 6,
    "in_packets": 6,
    "in_bytes": 1491,
    "tcp_flags": "...AP.SF",
    "src_port": 40000,
    "dst_port": 80,
    "src4_addr": "10.0.0.1",
    "dst4_addr": "10.0.0.2",
}
NFDUMP_LOG = json.dumps([NFDUMP_RECORD], indent="\t")


def test_time_zone_applies_to_times_without_an_offset(run):
    Path("nfdump.json").write_text(NFDUMP_LOG)
    run("flows nfdump.json -o out.csv --time-zone +02:00")
    assert pl.read_csv("out.csv")["start"].to_list() == ["2025-03-03T10:00:00.000000Z"]


def test_rules_files_apply_in_order_and_in_the_time_zone(run):
    Path("nfdump.json").write_text(NFDUMP_LOG)
    Path("first").write_text("exfil dst_port=80 from=2025-03-03 12:00:01 to=2025-03-03 12:05")
    Path("second").write_text("benign")
    run("flows nfdump.json -o out.csv --rules first --rules second --time-zone +02:00")
    assert pl.read_csv("out.csv")["family"].to_list() == ["exfil"]


def test_active_timeout_splits_flows(run, shared):
    capture_path = shared / "formats/pcap/eth-wikipedia.pcap"
    run(f"flows {capture_path} -o default.csv")
    run(f"flows {capture_path} -o split.csv --active-timeout 1")
    assert pl.read_csv("split.csv").height > pl.read_csv("default.csv").height == 34
