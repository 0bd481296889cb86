"""Public data sets, compared with the counts that their publishers and mirrors state."""

import json

import netflume
import polars as pl
import pytest

import flowvax
from flowvax.sources.community_id import compute_community_ids
from flowvax.sources.netflow.decoder import NetflowDecoder
from tests.factories import FAST_TRAINING_OPTIONS

# Each value is the format, followed by the benign, attack and unknown record counts.
DATA_SETS = {
    "nsl-kdd/KDDTrain+.txt.gz": ("kdd", 67343, 58630, 0),
    "nsl-kdd/KDDTrain+_20Percent.txt.gz": ("kdd", 13449, 11743, 0),
    "nsl-kdd/KDDTest+.txt.gz": ("kdd", 9711, 12833, 0),
    "nsl-kdd/KDDTest+.arff.gz": ("kdd", 9711, 12833, 0),
    "nsl-kdd/KDDTest-21.txt.gz": ("kdd", 2152, 9698, 0),
    "kdd99/corrected.gz": ("kdd", 60593, 250436, 0),
    "kdd99/kddcup.data_10_percent.gz": ("kdd", 97278, 396743, 0),
    "unsw-nb15/UNSW_NB15_testing-set.csv.gz": ("unsw-nb15", 37000, 45332, 0),
    "unsw-nb15/raw49_*": ("unsw-nb15", 3283, 117, 0),
    "cicids2017/glf85_*": ("cicflowmeter", 299, 0, 0),
    "cicids2017/mlcve79_10labels.csv.gz": ("cicflowmeter", 4000, 5971, 0),
    "cicids2017/mlcve79_friday*": ("cicflowmeter", 9998, 0, 0),
    "cicids2017/mlcve79_thursday*": ("cicflowmeter", 8000, 2180, 0),
    "cicids2017-corrected": ("cicflowmeter", 5000, 38419, 0),
    "cse-cic-ids2018": ("cicflowmeter", 40, 140, 0),
    "ugr16/april-week3-2016*": ("ugr16", 1366706, 669, 0),
    "ugr16/april-week3-first10k.csv.gz": ("ugr16", 9859, 140, 0),
    "ugr16/july*": ("ugr16", 4979, 21, 0),
    "ugr16/netshare*": ("netshare", 999, 1, 0),
    "iot23/capture-20-1*": ("zeek", 3193, 16, 0),
    "iot23/capture-34-1*": ("zeek", 1923, 21222, 0),
    "iot23/capture-44-1*": ("zeek", 211, 26, 0),
    "iot23/capture-8-1*": ("zeek", 2181, 8222, 0),
    "netflow-v2": ("nf-netflow", 1285, 277496, 0),
    "stratosphere/008*": ("zeek", 1402, 4201, 60),
    "stratosphere/010*": ("zeek", 1937, 3373, 37),
}
NON_FEATURE_COLUMNS = {
    "id",
    "flow_id",
    "uid",
    "src_ip",
    "dst_ip",
    "src_port",
    "timestamp",
    "start",
    "stime",
    "difficulty",
    "attack_cat",
    "attack",
    "label",
    "detailed_label",
    "attempted_category",
    "local_orig",
}
FIVE_TUPLE = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")
COUNT_COLUMNS = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
# One capture, as exported by several tools. Each value is the tolerance of the format's start
# times in seconds, and the columns that the format lacks.
WIKIPEDIA_EXPORTS = {
    "pcap/eth-wikipedia.pcap": (1e-6, ()),
    "suricata/wikipedia.7.0.10.eve.json": (1e-6, ()),
    "suricata/wikipedia.7.0.10.alerts-newyork.eve.json": (1e-6, ()),
    "argus/wikipedia.epoch.csv": (1e-6, ()),
    "argus/wikipedia.ctu13-columns.binetflow": (1e-6, COUNT_COLUMNS),
    "nfdump/wikipedia.1.6.25.csv": (1, ()),
    "nfdump/wikipedia.1.6.25.json": (2e-3, ()),
    "nfdump/wikipedia.1.7.1.csv": (1, ()),
    "nfdump/wikipedia.1.7.1.bidir.csv": (1, ("state",)),
    "nfdump/wikipedia.1.7.1.json": (1e-3, ()),
    "nfdump/wikipedia.1.7.8.csv": (1e-3, ("state",)),
    "nfdump/wikipedia.1.7.8.fast.csv": (1e-3, ()),
    "nfdump/wikipedia.1.7.8.json": (1e-3, ()),
    "nfdump/wikipedia.1.7.8.ndjson": (1e-3, ()),
    "netflow/softflowd/wikipedia.v5.pcap": (1e-3, ()),
    "netflow/softflowd/wikipedia.v9.pcap": (1, ()),
    "netflow/softflowd/wikipedia.v10.pcap": (2e-3, ()),
}
# The source port of the capture's one flow that consists of a single SYN-ACK.
LONE_SYN_ACK_PORT = 6705
# Each entry is the path, the format, the record count and the skipped line count.
SENSOR_LOGS = [
    ("argus/ctu-normal-2013.binetflow", "argus", 2380, 18),
    ("argus/ctu-normal-dns-2015.binetflow", "argus", 500, 0),
    ("argus/mixed.ctu13-columns.binetflow", "argus", 43, 12),
    ("suricata/mixed.7.0.10.eve.json", "suricata", 29, 41),
    ("aws-vpc/v2-default-noheader.log", "aws-vpc", 5, 2),
    ("aws-vpc/v3-custom-no-counters.log", "aws-vpc", 4, 0),
    ("aws-vpc/v3-custom-tcpflags.log", "aws-vpc", 8, 0),
    ("aws-vpc/v5-custom.log", "aws-vpc", 2, 0),
]
ROUTER_VENDORS = ("cisco_asr9k", "mikrotik", "netscaler", "openbsd", "paloalto", "ubnt", "yaf")


def export_flows(path, format=None):
    return pl.concat(flowvax.read(path, format=format).export()).sort("community_id")


def read_input_columns(path):
    return flowvax.read(path).frame.select(pl.exclude("^_.*$"))


def get_feature_names(profile):
    return {column.name for column in profile.features}


def decode_with_flowvax(paths):
    decoder = NetflowDecoder()
    for path in paths:  # in sorted order, data comes before its template
        decoder.decode_datagram(path.read_bytes(), "router", 0)
    return decoder.take_records()["src_ip", "dst_ip", "protocol", "src_bytes"].rows()


def decode_with_netflume(paths):
    decoder = netflume.Decoder()
    for path in paths:
        if "tpl" in path.name:
            decoder.decode(path.read_bytes(), "router")
    records = []
    for path in paths:
        if "data" in path.name:
            for flow in decoder.flows(path.read_bytes(), "router"):
                byte_count = flow.get("octets", flow.get("octets_total"))
                dst_ip = flow.get("post_nat_dst_addr", flow["dst_addr"])
                records.append((flow["src_addr"], dst_ip, flow["proto"], byte_count))
    return records


@pytest.fixture(scope="module", params=DATA_SETS)
def inspected_data_set(request, shared):
    return request.param, flowvax.inspect(shared / "data" / request.param)


@pytest.fixture(scope="module")
def unsw_inspection(shared):
    return flowvax.inspect(shared / "data/unsw-nb15/UNSW_NB15_testing-set.csv.gz")


@pytest.fixture(scope="module")
def nsl_kdd_model(shared):
    path = shared / "data/nsl-kdd/KDDTrain+_20Percent.txt.gz"
    return flowvax.train(path, 0.01, hold_out=False, **FAST_TRAINING_OPTIONS)


@pytest.fixture(scope="module")
def nsl_kdd_test_rows(shared):
    return read_input_columns(shared / "data/nsl-kdd/KDDTest+.txt.gz")


@pytest.fixture(scope="module")
def nsl_kdd_evaluation(nsl_kdd_model, nsl_kdd_test_rows):
    return nsl_kdd_model.evaluate(nsl_kdd_test_rows)


@pytest.fixture(scope="module", params=WIKIPEDIA_EXPORTS)
def wikipedia_export(request, shared):
    """The name of an export, its flows, and Zeek's flows for the same capture."""
    name = request.param
    expected = export_flows(shared / "formats/zeek/wikipedia.zeek-3.0.conn.log")
    if ".v5." in name:  # NetFlow v5 has no IPv6
        expected = expected.filter(~pl.col("src_ip").str.contains(":"))
    format = "netflow" if name.startswith("netflow") else None
    return name, export_flows(shared / "formats" / name, format), expected


def test_data_set_has_published_format_and_label_counts(inspected_data_set):
    name, inspection = inspected_data_set
    assert (inspection.format, *inspection.labels.values()) == DATA_SETS[name]


def test_identifiers_and_labels_are_not_features(inspected_data_set):
    _, inspection = inspected_data_set
    assert not NON_FEATURE_COLUMNS & get_feature_names(inspection.profile)


def test_every_cicflowmeter_variant_has_the_original_features(shared):
    names = [
        name
        for name, (format, *_) in DATA_SETS.items()
        if format == "cicflowmeter" and "glf85" not in name
    ]
    original, *variants = (
        get_feature_names(flowvax.read(shared / "data" / name).profile) for name in names
    )
    assert len(original) == 77
    assert all(original <= variant for variant in variants)


def test_zeek_versions_give_same_flows_for_one_capture(shared):
    paths = sorted((shared / "formats/zeek").glob("wikipedia*"))
    assert len(paths) > 1
    for path in paths:
        flows = export_flows(path)
        flow = flows.filter(src_port=49996).select("dst_ip", *COUNT_COLUMNS, "duration").row(0)
        assert flows.height == 34
        assert flow == ("208.80.152.3", 6, 4, 1491, 949, 0.218501)


def test_community_ids_match_published_vectors(shared):
    path = shared / "formats/community-id/baseline_deflt.json"
    vectors = pl.DataFrame(json.loads(path.read_text()))
    flows = vectors.select(
        src_ip="saddr", dst_ip="daddr", src_port="sport", dst_port="dport", protocol="proto"
    )
    assert compute_community_ids(flows).to_list() == vectors["communityid"].to_list()


def test_community_ids_match_suricata_including_icmp(shared):
    flows = export_flows(shared / "formats/suricata/mixed.7.0.10.eve.json")
    assert flows["protocol"].is_in([1, 58]).any()
    assert compute_community_ids(flows).equals(flows["community_id"])


def test_inspect_finds_duplicates_in_unsw_nb15(unsw_inspection):
    assert unsw_inspection.duplicates / unsw_inspection.rows == pytest.approx(0.345, abs=0.001)


def test_inspect_finds_label_leakage_in_unsw_nb15(unsw_inspection):
    assert "id" in [leak.column for leak in unsw_inspection.label_leaks]


def test_nsl_kdd_budget_holds_on_held_out_rows(nsl_kdd_model, shared):
    # The training file is a prefix of this one.
    rows = read_input_columns(shared / "data/nsl-kdd/KDDTrain+.txt.gz").tail(10_000)
    evaluation = nsl_kdd_model.evaluate(rows)
    assert evaluation.training_rows < 0.01 * evaluation.rows
    assert evaluation.false_alarm_rate < 0.018


def test_nsl_kdd_test_set_accuracy(nsl_kdd_evaluation):
    assert nsl_kdd_evaluation.accuracy > 0.88


def test_nsl_kdd_test_set_has_drift(nsl_kdd_evaluation):
    assert nsl_kdd_evaluation.drift


def test_nsl_kdd_test_set_has_unseen_attack_type(nsl_kdd_evaluation):
    assert not nsl_kdd_evaluation.attacks["mscan"].seen


def test_nsl_kdd_budget_holds_on_test_set_after_calibration(nsl_kdd_model, nsl_kdd_test_rows):
    model = flowvax.calibrate(nsl_kdd_model, nsl_kdd_test_rows[::2])
    assert model.evaluate(nsl_kdd_test_rows[1::2]).false_alarm_rate < 0.016


def test_model_transfers_between_zeek_captures(shared):
    training_path, test_path = sorted((shared / "data/stratosphere").glob("*.labeled.gz"))
    evaluation = flowvax.train(training_path, 0.01).evaluate(test_path)
    assert evaluation.recall > 0.99
    assert evaluation.false_alarm_rate < 0.02


def test_export_has_same_connections_as_zeek(wikipedia_export):
    _, flows, expected = wikipedia_export
    assert flows["community_id"].equals(expected["community_id"])


def test_export_has_same_times_as_zeek(wikipedia_export):
    name, flows, expected = wikipedia_export
    start_tolerance, _ = WIKIPEDIA_EXPORTS[name]
    assert (flows["start"] - expected["start"]).abs().max().total_seconds() <= start_tolerance
    assert (flows["duration"] - expected["duration"]).abs().max() < 1e-3


def test_export_has_same_total_bytes_as_zeek(wikipedia_export):
    _, flows, expected = wikipedia_export
    total_bytes = pl.col("src_bytes") + pl.col("dst_bytes")
    assert flows.select(total_bytes).equals(expected.select(total_bytes))


def test_export_has_same_directions_counts_and_states_as_zeek(wikipedia_export):
    name, flows, expected = wikipedia_export
    _, missing_columns = WIKIPEDIA_EXPORTS[name]
    if name.startswith(("suricata", "argus")) or name.endswith("1.7.8.csv"):
        # These formats have no TCP flags for the lone SYN-ACK, so its direction is not corrected.
        is_comparable = expected["src_port"] != LONE_SYN_ACK_PORT
        flows = flows.filter(is_comparable)
        expected = expected.filter(is_comparable)
    columns = [
        column for column in (*FIVE_TUPLE, *COUNT_COLUMNS, "state") if column not in missing_columns
    ]
    assert flows.select(columns).equals(expected.select(columns))


@pytest.mark.parametrize(("name", "format", "record_count", "skipped_count"), SENSOR_LOGS)
def test_every_log_line_is_read_or_counted_as_skipped(
    name, format, record_count, skipped_count, shared
):
    path = shared / "formats" / name
    inspection = flowvax.inspect(path)
    assert inspection.format == format
    assert inspection.rows == record_count
    assert sum(inspection.skipped.values()) == skipped_count
    header_line_count = len(path.read_text().splitlines()) - record_count - skipped_count
    assert header_line_count in (0, 1)


def test_router_datagrams_decode_as_in_netflume(shared):
    record_count = 0
    for vendor in ROUTER_VENDORS:
        paths = sorted((shared / "formats/netflow/raw-datagrams").glob(f"*{vendor}*"))
        records = decode_with_flowvax(paths)
        assert sorted(records) == sorted(decode_with_netflume(paths)), vendor
        record_count += len(records)
    assert record_count > 100
