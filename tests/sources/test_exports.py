"""The particulars of collectors, clouds, SIEM exports and data sets."""

import json
from copy import replace

import polars as pl
import pytest

import flowvax
from flowvax.pipeline.joining.members import expand_members
from tests.factories import FAST_TRAINING_OPTIONS, write_file
from tests.sources.export_factories import (
    ECS_RECORD,
    EXPORTS,
    JAVA_CIC_ROW,
    KYOTO_LINE,
    NFSTREAM_ROW,
    PYTHON_CIC_ROW,
    REPLY,
    REQUEST,
    ZEEK_RECORD,
    format_csv,
    format_json_lines,
    make_azure_log,
    make_azure_tuple,
    make_cidds_row,
    make_gcp_record,
    make_goflow_record,
    make_netflow_event,
    make_nprobe_record,
    make_pmacct_record,
    nest_keys,
)
from tests.sources.log_factories import CLIENT_IP, EVE_STATS_LINE, SERVER_IP, make_eve_line

COUNTS = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
PORTS = ("protocol", "src_port", "dst_port")
FTP_DATA_RECORDS = (
    (CLIENT_IP, SERVER_IP, 20, 5000, 1, 40),
    (SERVER_IP, CLIENT_IP, 5000, 20, 1, 40),
)
ICMP_RECORD = (CLIENT_IP, SERVER_IP, 0, 0, 1, 56)
CHECKSUM_RECORD = ZEEK_RECORD | {"orig_pkts": 0, "history": "^hCadCf"}
AZURE_SLICES = [
    make_azure_tuple(0, "B"),
    make_azure_tuple(300, "C", "40,4000,30,20000"),
    make_azure_tuple(390, "E", "10,1000,10,5000"),
]
AZURE_CONNECTION = [make_azure_tuple(400, "B"), make_azure_tuple(401, "E", "1,40,1,40")]

# For each case, its log, some columns, and their values in each flow.
CASES = {
    "goflow2 scales sampled counts": (
        format_json_lines(make_goflow_record(REQUEST, sampling_rate=100)),
        COUNTS,
        [(600, 0, 149_100, 0)],
    ),
    "goflow2 counts the frames of sflow": (
        format_json_lines(make_goflow_record(REQUEST, type="SFLOW_5", sampling_rate=10)),
        COUNTS,
        [(60, 0, 10 * (1491 - 6 * 14), 0)],
    ),
    "goflow2 has icmp in its own keys or in the port": (
        format_json_lines(
            make_goflow_record(ICMP_RECORD, proto="ICMP", icmp_type=3, icmp_code=1),
            make_goflow_record(ICMP_RECORD, proto="ICMP", dst_port=11 * 256),
        ),
        PORTS,
        [(1, 3, 1), (1, 11, 0)],
    ),
    "pmacct has an end in 1970 for a single packet": (
        format_json_lines(make_pmacct_record(REQUEST, timestamp_end="1970-01-01 05:30:00.0")),
        ("duration",),
        [(0,)],
    ),
    "pmacct lists flags by name": (
        format_json_lines(make_pmacct_record(REQUEST, tcp_flags=["ACK", "SYN"])),
        ("src_flags", "dst_flags"),
        [(0, 18)],  # a lone SYN-ACK is a reply
    ),
    "nprobe has a placeholder for the other ip version": (
        format_csv(
            make_nprobe_record(
                ("0.0.0.0", "0.0.0.0", *REQUEST[2:]),
                IPV6_SRC_ADDR="2001:db8::1",
                IPV6_DST_ADDR="2001:db8::2",
            )
        ),
        ("src_ip", "dst_ip"),
        [("2001:db8::1", "2001:db8::2")],
    ),
    "nprobe has the flags of both sides in one column": (
        format_csv(make_nprobe_record(REQUEST, IN_PKTS=1, OUT_PKTS=1, OUT_BYTES=40, TCP_FLAGS=22)),
        ("state",),
        [("REJ",)],
    ),
    "suricata logs the opener first": (
        format_json_lines(*map(make_netflow_event, FTP_DATA_RECORDS)),
        ("src_port", "dst_port"),
        [(20, 5000)],
    ),
    "suricata logs flow and netflow events of one connection": (
        EXPORTS["suricata-netflow"] + make_eve_line(),
        COUNTS,
        [(6, 4, 1491, 949)],
    ),
    "suricata logs two connections on the same ports": (
        format_json_lines(make_netflow_event(REQUEST), make_netflow_event(REPLY, flow_id=8)),
        ("dst_packets",),
        [(0,), (0,)],
    ),
    "gcp counts the payload of ipv6": (
        format_json_lines(make_gcp_record(("2001:db8::1", "2001:db8::2", *REQUEST[2:]))),
        ("src_payload", "src_bytes"),
        [(1251, 1251 + 6 * 60)],
    ),
    "gcp logs each direction at one end": (
        format_json_lines(make_gcp_record(REQUEST, "SRC"), make_gcp_record(REPLY, "DEST")),
        COUNTS,
        [(6, 4, 1491, 949)],
    ),
    "azure counts from the tuple before": (
        make_azure_log(*AZURE_SLICES),
        ("duration", *COUNTS),
        [(390, 50, 40, 5000, 25_000)],
    ),
    "azure logs a flow at both ends": (
        make_azure_log(*AZURE_SLICES, *(each.replace(",O,", ",I,") for each in AZURE_SLICES)),
        COUNTS,
        [(50, 40, 5000, 25_000)],
    ),
    "azure logs two connections on the same ports": (
        make_azure_log(*AZURE_SLICES, *AZURE_CONNECTION),
        ("src_packets",),
        [(50,), (1,)],
    ),
    "azure has no counts for a denied flow": (
        make_azure_log(make_azure_tuple(0, "D")),
        ("dst_port", *COUNTS),
        [(80, None, None, None, None)],
    ),
    "ecs has icmp in keys of its own": (
        format_json_lines(
            nest_keys(
                ECS_RECORD
                | {"network.transport": "icmp", "source.ip": "2001:db8::1"}
                | {"zeek.connection.icmp.type": 128, "zeek.connection.icmp.code": 0}
            )
        ),
        PORTS,
        [(58, 128, 0)],
    ),
    "ecs mixes flows with other events": (
        format_json_lines(
            ECS_RECORD | {"event.dataset": "zeek.dns"},
            ECS_RECORD | {"event.kind": "alert"},
            ECS_RECORD | {"flow.final": False},
            {"@timestamp": ECS_RECORD["@timestamp"], "message": "started"},
            ECS_RECORD | {"event.dataset": "zeek.connection"},
        ),
        COUNTS,
        [(6, 4, 1491, 949)],
    ),
    "ecs has the frame bytes of suricata": (
        format_json_lines(ECS_RECORD | {"suricata.eve.event_type": "flow", "source.bytes": 1575}),
        ("src_bytes",),
        [(1491,)],
    ),
    "cidds abbreviates bytes and labels both sides of an attack": (
        format_csv(
            make_cidds_row(REQUEST) | {"class": "attacker", "attackType": "portScan"},
            make_cidds_row(REPLY)
            | {"class": "victim", "attackType": "portScan", "Bytes": " 3.4 M"},
        ),
        ("dst_bytes", "label", "family"),
        [(3_400_000, "attack", "portscan")],
    ),
    "kyoto labels benign flows 1": (
        "".join(KYOTO_LINE.replace("\t0\t1\t", f"\t0\t{label}\t") for label in (1, -1, -2)),
        ("src_payload", "state", "label", "family"),
        [
            (1171, "SF", "benign", None),
            (1171, "SF", "attack", "known attack"),
            (1171, "SF", "attack", "unknown attack"),
        ],
    ),
    "nfstream has an empty count and a row of totals": (
        format_csv(NFSTREAM_ROW | {"dst2src_bytes": None}, {"src2dst_packets": 6}),
        COUNTS,
        [(6, 4, 1491, None)],
    ),
    "cicflowmeter marks rows without a label": (
        format_csv(*(JAVA_CIC_ROW | {"Label": each} for each in ("No Label", "NeedManualLabel"))),
        ("label",),
        [("unknown",), ("unknown",)],
    ),
}


def read_log(directory, log):
    return flowvax.read(write_file(directory, log))


def get_feature_names(flows):
    return {column.name for column in flows.profile.features}


@pytest.mark.parametrize("case", CASES)
def test_flows_have_the_expected_values(case, tmp_path):
    log, column_names, expected_rows = CASES[case]
    flows = pl.concat(read_log(tmp_path, log).export())
    assert sorted(flows.select(column_names).rows(), key=str) == sorted(expected_rows, key=str)


@pytest.mark.parametrize(
    ("times", "expected_hours"),
    [(("11:59", "12:30", "3:56"), [11, 12, 15]), (("3:56", "15:56"), [3, 15])],
    ids=["12 hours", "24 hours"],
)
def test_cicids_afternoon_follows_the_morning(times, expected_hours, tmp_path):
    log = format_csv(*(JAVA_CIC_ROW | {"timestamp": f"7/7/2017 {each}"} for each in times))
    assert read_log(tmp_path, log).frame["timestamp"].dt.hour().to_list() == expected_hours


@pytest.mark.parametrize(
    ("log", "expected_note"),
    [
        (format_json_lines(CHECKSUM_RECORD, ZEEK_RECORD | {"uid": "C2"}), "bad checksums.*: 1"),
        (format_csv(PYTHON_CIC_ROW | {"protocol": 2048}), "protocol, '2048', is not an IP .*: 1"),
        (make_eve_line(proto="pigeon") * 2, "protocol, 'pigeon', is not an IP .*: 2"),
        (format_csv(NFSTREAM_ROW | {"dst_port": 70_000}), "dst_port above 65535: 1"),
        (format_csv(NFSTREAM_ROW | {"bidirectional_duration_ms": -5}), "duration below 0: 1"),
    ],
    ids=["checksums", "ethertype", "protocol name", "port", "duration"],
)
def test_doubtful_records_are_counted_and_named(log, expected_note, tmp_path):
    flows = read_log(tmp_path, log)
    list(flows.export())
    assert pl.Series(flows.get_notes(), dtype=pl.String).str.contains(expected_note).any()


def test_impossible_count_of_a_data_set_is_named(tmp_path):
    flows = read_log(tmp_path, format_csv(PYTHON_CIC_ROW | {"tot_fwd_pkts": -1}))
    assert "tot_fwd_pkts below 0: 1" in flowvax.inspect(flows).notes[0]


@pytest.mark.parametrize("name", ["ecs flat", "goflow2", "nfstream", "pmacct json", "azure"])
def test_collector_has_only_canonical_features(name, tmp_path):
    canonical_names = get_feature_names(flowvax.read(flowvax.simulate(0, 0.001)))
    assert get_feature_names(read_log(tmp_path, EXPORTS[name])) <= canonical_names


def test_bot_iot_sequence_numbers_and_label_copies_are_not_features(tmp_path):
    feature_names = get_feature_names(read_log(tmp_path, EXPORTS["bot-iot"]))
    assert {"stddev", "srate"} <= feature_names
    assert feature_names.isdisjoint({"pkSeqID", "seq", "LastTime", "category", "subcategory"})


def test_kyoto_verdicts_of_other_detectors_are_not_features(tmp_path):
    feature_names = get_feature_names(read_log(tmp_path, KYOTO_LINE))
    assert "serror_rate" in feature_names
    assert not any(name.endswith("_detection") for name in feature_names)


def test_cic_iot_labels_need_no_option(tmp_path):
    row = {"Header_Length": 54, "Protocol Type": 16.8, "fin_flag_number": 0, "syn_flag_number": 1}
    log = format_csv(*(row | {"label": label} for label in ("BenignTraffic", "DDoS-ICMP_Flood")))
    inspection = flowvax.inspect(read_log(tmp_path, log))
    assert inspection.label_values == {"benigntraffic": "benign", "ddos-icmp_flood": "ddos"}


def test_model_of_the_java_meter_refuses_the_units_of_the_python_meter(tmp_path):
    java_rows = [JAVA_CIC_ROW | {"flow_duration": 1000 + index % 7} for index in range(200)]
    for row in java_rows:
        del row["fwd_header_len"], row["bwd_header_len"]
    java_flows = flowvax.read(write_file(tmp_path, format_csv(*java_rows), "java"))
    model = flowvax.train(java_flows, hold_out=False, **FAST_TRAINING_OPTIONS)
    with pytest.raises(flowvax.InputError, match=r"is in seconds, but the model .* microseconds"):
        model.score(read_log(tmp_path, format_csv(PYTHON_CIC_ROW)))


def test_flow_logged_at_both_ends_keeps_all_its_records(tmp_path):
    flows = read_log(tmp_path, EXPORTS["gcp-vpc from both ends"])
    (rows,) = flows.batches()
    assert expand_members(rows, ["src_ip", "dst_ip", "src_port", "dst_port"]).height == 4


def test_azure_tuples_may_cross_the_chunks_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.BLOCK_BYTES", 7)
    flows = read_log(tmp_path, make_azure_log(*AZURE_SLICES, indent=1))
    assert flows.frame["src_packets"].to_list() == [50]


@pytest.mark.parametrize(
    ("log", "expected_message"),
    [
        (EXPORTS["azure"][:-20], "truncated"),
        (make_azure_log("1,2,3"), "'1,2,3' has fewer than 13 fields"),
        (json.dumps({"timed_out": False, "hits": {"hits": [ECS_RECORD] * 2}})[:-30], "truncated"),
    ],
    ids=["truncated azure log", "short azure tuple", "truncated search response"],
)
def test_damaged_document_is_refused(log, expected_message, tmp_path):
    with pytest.raises(flowvax.InputError, match=expected_message):
        len(read_log(tmp_path, log))


def test_structs_of_a_frame_are_read_like_nested_json():
    flows = flowvax.read(pl.DataFrame([nest_keys(ECS_RECORD)]))
    assert flows.frame.select(COUNTS).rows() == [(6, 4, 1491, 949)]


def test_model_of_a_known_format_that_was_read_as_a_plain_table_reads_it_so_again(tmp_path):
    path = write_file(tmp_path, EXPORTS["ton-iot"])
    profile = flowvax.read(path, format="flows").profile
    assert flowvax.read(path).apply_profile(profile).frame["src_bytes"].item() == 1171


def test_unit_of_start_in_a_profile_settles_the_order_of_a_logs_dates(tmp_path):
    path = write_file(tmp_path, EXPORTS["cidds"].replace("2025-03-03", "01/02/2025"))
    profile = flowvax.read(path).profile
    start = replace(profile["start"], unit="day-first")
    profile = replace(profile, columns=(start, *profile.columns[1:]))
    assert flowvax.read(path, profile=profile).frame["start"].item().month == 2


def test_netflow_events_after_a_head_of_other_events_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 1000)
    flows = read_log(tmp_path, EVE_STATS_LINE * 100 + EXPORTS["suricata-netflow"])
    assert flows.frame.select(COUNTS).rows() == [(6, 4, 1491, 949)]
