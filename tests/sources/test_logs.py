"""One connection in every format, and the particulars of Suricata, nfdump, Argus and AWS."""

import io
import json

import polars as pl
import pytest

import flowvax
from flowvax.schema.formats import KNOWN_FORMATS
from flowvax.sources.detection import Container, detect_container
from tests.factories import NOON, make_flows, write_file
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.sources.export_factories import EXPORTS
from tests.sources.log_factories import (
    AWS_LOG,
    CLIENT_IP,
    CTU_HEADER,
    EVE_STATS_LINE,
    NFDUMP_NEW_HEADER,
    NFDUMP_RECORDS,
    SAMPLE_LOGS,
    SERVER_IP,
    START_SECONDS,
    make_eve_line,
)

EXPECTED_COUNTS = {"src_packets": 6, "dst_packets": 4, "src_bytes": 1491, "dst_bytes": 949}
EXPECTED_FLOW = {
    "start": NOON,
    "duration": 2,
    "src_ip": CLIENT_IP,
    "src_port": 40000,
    "dst_ip": SERVER_IP,
    "dst_port": 80,
    "protocol": 6,
    **EXPECTED_COUNTS,
}
ALL_LOGS = SAMPLE_LOGS | EXPORTS
LINE_LOGS = [
    name
    for name, log in ALL_LOGS.items()
    if isinstance(log, str) and detect_container(log.encode()) is Container.LINES
]
LOGS_WITHOUT_TCP_FLAGS = {
    *("nfdump new csv", "aws-vpc default", "aws-vpc from cloudwatch", "aws-vpc in messages"),
    *("nfstream", "netshare"),
    *(name for name in EXPORTS if name.startswith(("gcp-vpc", "azure", "cicflowmeter"))),
}
# These have no packet counts, times or addresses, or are tested on their own rows.
FORMATS_WITHOUT_LOG = {"capture", "cic-iot-2023", "kdd", "kyoto", "nf-netflow", "unsw-nb15"}
CTU_RECORDS = (
    ("tcp", "1025", "80", "S_", "2,124,124", "From-Botnet-V42-TCP-Attempt"),
    ("icmp", "0x0103", "0x12d6", "URH", "1,90,90", "From-Normal-V42-Stribrek"),
    ("udp", "1026", "53", "CON", "2,240,76", "To-Background-CVUT-DNS-Server"),
    ("tcp", "1027", "80", "S_RA", "2,122,62", "To-Normal-V42"),
)
CTU_LOG = CTU_HEADER + "".join(
    f"2025/03/03 12:00:0{second}.5,0.1,{protocol},{CLIENT_IP},{src_port},  <->,{SERVER_IP},"
    f"{dst_port},{state},0,,{counts},flow={label}\n"
    for second, (protocol, src_port, dst_port, state, counts, label) in enumerate(CTU_RECORDS)
)
NFDUMP_ICMP_RECORD = {key: value for key, value in NFDUMP_RECORDS[0].items() if "port" not in key}
NFDUMP_ICMP_RECORD |= {"proto": 1, "icmp_type": 3, "icmp_code": 10}


def export_log(directory, log, **options):
    return pl.concat(flowvax.read(write_file(directory, log), **options).export())


@pytest.fixture(scope="module")
def exported_logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    return {name: export_log(directory, log) for name, log in ALL_LOGS.items()}


def test_every_format_has_a_log():
    names = {name.split()[0] for name in ALL_LOGS} | FORMATS_WITHOUT_LOG
    assert names == {log_format.name for log_format in KNOWN_FORMATS}


@pytest.mark.parametrize("name", ALL_LOGS)
def test_every_log_gives_the_same_flow(name, exported_logs):
    assert exported_logs[name].select(list(EXPECTED_FLOW)).to_dicts() == [EXPECTED_FLOW]


@pytest.mark.parametrize("name", ALL_LOGS)
def test_origin_names_the_format(name, exported_logs):
    assert exported_logs[name]["origin"].item() == name.split()[0]


@pytest.mark.parametrize("name", ALL_LOGS)
def test_state_is_null_only_without_tcp_flags(name, exported_logs):
    expected_state = None if name in LOGS_WITHOUT_TCP_FLAGS else "SF"
    assert exported_logs[name]["state"].item() == expected_state


@pytest.mark.parametrize("name", LINE_LOGS)
def test_log_that_arrives_line_by_line_gives_the_flow_of_the_file(name, tmp_path):
    pipe = ManualPipe()
    lines = ALL_LOGS[name].encode().splitlines(keepends=True)
    batches = [batch for line in lines for batch in pipe.write_bytes(line)]
    rows = concatenate_batches(batches + pipe.close())
    expected = flowvax.read(write_file(tmp_path, ALL_LOGS[name]))
    names = ["src_ip", "dst_ip", *(column.name for column in expected.profile.features)]
    assert rows.select(names).rows() == expected.frame.select(names).rows()


@pytest.mark.parametrize("name", SAMPLE_LOGS)
def test_exported_log_is_a_complete_source(name, exported_logs):
    assert flowvax.read(exported_logs[name]).profile.complete


@pytest.mark.parametrize(
    "name", ["suricata", "nfdump csv", "argus", "netflow file", "ecs nested", "goflow2", "ton-iot"]
)
def test_log_gets_the_score_of_its_canonical_flow(name, tmp_path, log_model):
    flow = make_flows({**EXPECTED_COUNTS, "duration": 2.0, "state": "SF"})
    scores = log_model.score(write_file(tmp_path, ALL_LOGS[name]))["score"]
    assert set(scores) == {log_model.score(flow)["score"].item()}


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("suricata", {"events other than flows": 2}),
        ("nfdump csv", {"summary lines": 3}),
        ("argus", {"records that are not of IP": 1}),
        ("aws-vpc default", {"periods with no traffic": 1}),
    ],
)
def test_lines_that_are_not_flows_are_counted(name, expected_counts, tmp_path):
    assert flowvax.inspect(write_file(tmp_path, SAMPLE_LOGS[name])).skipped == expected_counts


@pytest.mark.parametrize("name", ["suricata", "nfdump new csv", "argus", "aws-vpc default"])
def test_half_written_last_line_is_counted(name, tmp_path):
    log = SAMPLE_LOGS[name]
    flows = flowvax.read(write_file(tmp_path, log + log.splitlines()[-1][:40]))
    assert len(flows) == 1
    assert flows.skipped["unfinished lines"] == 1


def test_unterminated_summary_line_is_not_an_unfinished_line(tmp_path):
    path = write_file(tmp_path, SAMPLE_LOGS["nfdump csv"].rstrip())
    assert flowvax.inspect(path).skipped == {"summary lines": 3}


def test_eve_flows_after_a_head_of_other_events_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.readers.text.HEAD_BYTES", 1000)
    ping_line = make_eve_line(
        src_ip="2001:0db8:0000:0000:0000:0000:0000:0001",
        src_port=None,
        dest_port=None,
        tcp=None,
        proto="IPv6-ICMP",
        icmp_type=128,
        icmp_code=0,
        vlan=[10, 20],
    )
    gre_line = make_eve_line(proto="047", src_port=None)
    flows = export_log(tmp_path, EVE_STATS_LINE * 100 + ping_line + gre_line)
    assert flows["src_ip", "src_port", "protocol", "src_bytes", "uid"].rows() == [
        ("2001:db8::1", 128, 58, 1575 - 6 * 22, str(2**50 + 1)),
        (CLIENT_IP, 0, 47, 1491, str(2**50 + 1)),
    ]


def test_eve_without_flow_events_exports_no_rows(tmp_path):
    assert export_log(tmp_path, EVE_STATS_LINE * 3).is_empty()


def test_eve_without_flow_events_cannot_be_inspected(tmp_path):
    with pytest.raises(flowvax.InputError, match=r"holds no flows.*events other than flows: 3"):
        flowvax.inspect(write_file(tmp_path, EVE_STATS_LINE * 3))


def test_row_number_in_an_error_includes_skipped_rows(tmp_path):
    with pytest.raises(flowvax.InputError, match="row 3, column 'src_port': 'x1'"):
        export_log(tmp_path, EVE_STATS_LINE * 2 + make_eve_line(src_port="x1"))


@pytest.mark.parametrize(
    "log",
    [
        NFDUMP_NEW_HEADER + f"{START_SECONDS},0,1,{CLIENT_IP},0,{SERVER_IP},3.10,1,84,1\n",
        NFDUMP_NEW_HEADER + f"{START_SECONDS},0,1,{CLIENT_IP},0,{SERVER_IP},778,1,84,1\n",
        json.dumps(NFDUMP_ICMP_RECORD),
    ],
    ids=["dotted", "packed", "json keys"],
)
def test_nfdump_icmp_type_and_code_become_ports(log, tmp_path):
    assert export_log(tmp_path, log)["src_port", "dst_port"].rows() == [(3, 10)]


def test_nfdump_local_times_use_the_time_zone(tmp_path):
    flows = export_log(tmp_path, SAMPLE_LOGS["nfdump json"], time_zone="Europe/Prague")
    assert flows["start"][0].hour == 11


def test_ctu13_columns_map_to_canonical_flows(tmp_path):
    columns = ("src_port", "dst_port", "src_bytes", "dst_bytes", "state", "label", "family")
    assert export_log(tmp_path, CTU_LOG)[columns].rows() == [
        (1025, 80, 96, 0, "S0", "attack", "botnet"),
        (3, 1, 76, 0, "OTH", "benign", None),
        (1026, 53, 62, 150, "SF", "unknown", None),
        (1027, 80, 48, 46, "REJ", "unknown", None),
    ]


def test_ctu13_uses_the_total_packet_count_as_a_feature(tmp_path):
    profile = flowvax.read(write_file(tmp_path, CTU_LOG)).profile
    feature_names = {column.name for column in profile.features}
    assert "packets" in feature_names
    assert "src_packets" not in feature_names


@pytest.mark.parametrize(
    ("transitions", "packet_counts", "expected_state"),
    [
        ("sSEfF", "6,4", "SF"),
        ("s", "1,0", "S0"),
        ("sR", "1,1", "REJ"),
        ("sSR", "2,1", "RSTO"),
        ("sSER", "3,3", "RSTR"),
        ("sSER", "4,2", "RSTO"),
        ("f", "1,0", "OTH"),
    ],
)
def test_argus_transitions_give_the_state(transitions, packet_counts, expected_state, tmp_path):
    log = SAMPLE_LOGS["argus"].replace("FSPA_FSPA,6,4", f"{transitions},{packet_counts}")
    assert export_log(tmp_path, log)["state"].item() == expected_state


def test_suricata_protocol_names_have_numbers(tmp_path):
    numbers = {"IP-in-IP": 4, "IPv6-NoNxt": 59, "Mobility": 135, "NVP-II": 11, "IS-IS": 124}
    log = "".join(make_eve_line(proto=name) for name in numbers)
    assert export_log(tmp_path, log)["protocol"].to_list() == list(numbers.values())


def test_nfdump_text_is_refused_with_the_option_for_csv(tmp_path):
    text = "Date first seen    Duration Proto  Src IP Addr:Port\nSummary: flows: 8, bytes: 3\n"
    with pytest.raises(flowvax.InputError, match="nfdump -o csv"):
        export_log(tmp_path, text)


def test_argus_service_names_become_ports(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.getservbyname", {"http": 80, "": None}.get)
    flows = export_log(tmp_path, SAMPLE_LOGS["argus"].replace(",80,", ",http,"))
    assert flows["dst_port"].item() == 80


def test_argus_times_without_a_date_are_refused(tmp_path):
    with pytest.raises(flowvax.InputError, match=r"no date.*ra -u"):
        export_log(tmp_path, SAMPLE_LOGS["argus"].replace(f"{START_SECONDS}.0", "12:00:00.5"))


def test_aws_records_of_two_interfaces_are_not_joined(tmp_path):
    flows = export_log(tmp_path, AWS_LOG + AWS_LOG.replace("eni-0a1b", "eni-0c2d"))
    assert flows["src_bytes", "dst_bytes"].rows() == [(1491, 949)] * 2


def test_aws_skipdata_is_counted(tmp_path):
    path = write_file(tmp_path, AWS_LOG.replace("NODATA", "SKIPDATA"))
    assert flowvax.inspect(path).skipped == {"periods whose records AWS lost (SKIPDATA)": 1}


def test_aws_parquet_gives_the_flows_of_the_text(tmp_path, exported_logs):
    text = SAMPLE_LOGS["aws-vpc custom"].replace("  ", " ")
    rows = pl.read_csv(io.StringIO(text), separator=" ")
    rows.rename(lambda name: name.replace("-", "_")).write_parquet(tmp_path / "log")
    flows = pl.concat(flowvax.read(tmp_path / "log").export())
    assert flows.equals(exported_logs["aws-vpc custom"])


def test_aws_custom_format_without_a_header_is_refused(tmp_path):
    with pytest.raises(flowvax.InputError, match="custom format with no header"):
        export_log(tmp_path, AWS_LOG.replace("2 123456789010", "3"))
