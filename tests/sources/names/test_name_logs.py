"""Joining the names in Zeek's and Suricata's logs to flows."""

import gzip
from copy import replace
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.features.context.windows import ContextWindows
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.sources.names import index
from tests.factories import make_ugr_log, write_file
from tests.sources.container_factories import make_tar, make_zip
from tests.sources.names.name_factories import (
    CLIENT_IP,
    SERVER_IP,
    format_json,
    format_json_log,
    format_tsv_log,
    get_names,
    list_queries,
    make_conn,
    make_dns,
    make_event,
    make_flow_event,
    make_http,
    make_record,
    make_ssl,
    read_names,
    write_logs,
)

NO_NAME = (None, None)
RECORDS = [
    *(make_conn(uid, 10) for uid in ("Ctls", "Cquic", "Chttp", "Cproxy", "Cdns")),
    make_conn("Cnone", 10, server="192.0.2.99"),
    make_ssl("Ctls", "tls.example", 10),
    make_record("quic", "Cquic", 10, server_name="quic.example"),
    make_http("Chttp", "http.example", seconds=10),
    make_http("Cproxy", "proxy.example", "proxy.example:443", "CONNECT", 10),
    make_dns("Cquery", "dns.example", ["alias.example", SERVER_IP]),
]
EXPECTED_NAMES = {
    "Ctls": ("tls.example", "tls"),
    "Cquic": ("quic.example", "tls"),
    "Chttp": ("http.example", "http"),
    "Cproxy": ("proxy.example", "proxy"),
    "Cdns": ("dns.example", "dns"),
    "Cnone": NO_NAME,
}


def format_underscore_json(records):
    return format_json_log(records).replace('"id.', '"id_')


def format_nested_json(records):
    return format_json_log(
        {key: value for key, value in record.items() if not key.startswith("id.")}
        | {"id": {key[3:]: value for key, value in record.items() if key.startswith("id.")}}
        for record in records
    )


@pytest.mark.parametrize(
    "format_log",
    [format_tsv_log, format_json_log, format_json, format_underscore_json, format_nested_json],
)
def test_separate_logs_are_joined(format_log, tmp_path):
    assert read_names(write_logs(tmp_path, RECORDS, format_log)) == EXPECTED_NAMES


@pytest.mark.parametrize("step", [1, -1], ids=["flows first", "names first"])
def test_one_stream_is_joined_in_any_order(step, tmp_path):
    assert read_names(write_file(tmp_path, format_json(RECORDS[::step]))) == EXPECTED_NAMES


@pytest.mark.parametrize("make_archive", [partial(make_tar, "w:gz"), make_zip])
def test_logs_in_an_archive_are_joined(make_archive, tmp_path):
    members = {path.name: path.read_bytes() for path in write_logs(tmp_path, RECORDS).iterdir()}
    assert read_names(write_file(tmp_path, make_archive(**members), "archive")) == EXPECTED_NAMES


def test_logs_of_a_shell_glob_are_joined(tmp_path):
    assert read_names(*sorted(write_logs(tmp_path, RECORDS).iterdir())) == EXPECTED_NAMES


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([make_http("C", "Web.Example.:8080")], ("web.example", "http")),
        ([make_http("C", "other", "http://u@abs.example:81/a?b")], ("abs.example", "proxy")),
        ([make_http("C", "web.example", "/?to=http://a.example/")], ("web.example", "http")),
        ([make_http("C", None, "[2001:DB8::1]:443", "CONNECT")], ("2001:db8::1", "proxy")),
        (
            [make_http("C", "b.example"), make_http("C", "a.example", seconds=1)],
            ("b.example", "http"),
        ),
        ([make_http("C", "web.example"), make_ssl("C", "tls.example")], ("tls.example", "tls")),
        (
            [make_http("C", None, "far.example:443", "CONNECT"), make_ssl("C", "front.example")],
            ("far.example", "proxy"),
        ),
        (
            [make_http("C", None, "203.0.113.9:443", "CONNECT"), make_ssl("C", "tls.example")],
            ("tls.example", "proxy"),
        ),
        ([make_http("C", SERVER_IP)], NO_NAME),
        ([make_ssl("C", None)], NO_NAME),
    ],
    ids=[
        "port and dot",
        "absolute URL",
        "URL in the query",
        "CONNECT to an address",
        "first request",
        "TLS before HTTP",
        "CONNECT before TLS",
        "TLS before a proxied address",
        "address as host",
        "no server name",
    ],
)
def test_connection_gets_its_best_name(records, expected, tmp_path):
    assert read_names(write_logs(tmp_path, [make_conn("C"), *records]))["C"] == expected


def test_flow_gets_the_latest_earlier_answer_to_its_own_client(tmp_path):
    records = [
        make_dns("D1", "first.example", [SERVER_IP], 10),
        make_dns("D2", "second.example", [SERVER_IP], 30),
        make_conn("Cearly", 5),
        make_conn("Cfirst", 20, duration=100.0),
        make_conn("Csecond", 40),
        make_conn("Cother", 40, client="10.0.0.2"),
        make_conn("Cexpired", 31 + 86_400),
    ]
    assert read_names(write_logs(tmp_path, records)) == {
        "Cearly": NO_NAME,
        "Cfirst": ("first.example", "dns"),
        "Csecond": ("second.example", "dns"),
        "Cother": NO_NAME,
        "Cexpired": NO_NAME,
    }


def test_answer_holds_only_at_its_own_sensor(tmp_path):
    records = [
        make_dns("D", "a.example", [SERVER_IP], agent_hostname="branch-a"),
        make_conn("Ca", 1, agent_hostname="branch-a"),
        make_conn("Cb", 2, agent_hostname="branch-b"),
    ]
    assert read_names(write_logs(tmp_path, records)) == {"Ca": ("a.example", "dns"), "Cb": NO_NAME}


def test_answer_without_a_sensor_holds_at_every_sensor(tmp_path):
    records = [make_dns("D", "a.example", [SERVER_IP]), make_conn("C", 1, agent_hostname="a")]
    assert read_names(write_logs(tmp_path, records)) == {"C": ("a.example", "dns")}


def test_queries_are_listed_on_the_flow_that_carried_them(tmp_path):
    records = [
        make_conn("Cdns", port=53),
        make_conn("Cnetbios", port=137),
        make_dns("Cdns", "missing.example", seconds=0.2, rcode=3),
        make_dns("Cdns", "Found.example", seconds=0.1),
        make_dns("Cdns", "unanswered.example", seconds=0.3, rcode=None),
        make_dns("Cnetbios", "WORKGROUP", port=137),
    ]
    assert list_queries(flowvax.read(write_logs(tmp_path, records)).with_names().frame) == [
        [("found.example", False), ("missing.example", True), ("unanswered.example", False)],
        [],
    ]


def test_queries_past_the_limit_of_a_flow_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_RECORDS_PER_FLOW", 3)
    queries = [make_dns("C", f"{number}.example", seconds=number) for number in range(5)]
    flows = flowvax.read(write_logs(tmp_path, [make_conn("C"), *queries])).with_names()
    assert len(list_queries(flows.frame)[0]) == 3
    assert "DNS records left out because their flow has too many: 2." in flows.get_notes()


def test_copy_of_a_name_log_is_read_once(tmp_path):
    write_logs(tmp_path, [make_conn("C"), make_dns("C", "a.example")])
    write_file(tmp_path, gzip.compress((tmp_path / "dns.log").read_bytes()), "dns.log.gz")
    assert list_queries(flowvax.read(tmp_path).with_names().frame) == [[("a.example", False)]]


@pytest.mark.parametrize(
    ("server_name", "expected"),
    [
        ("a\x1b[2J.example", r"a\x1b\x5b2j.example"),
        ("<b>\u202e.example", r"\x3cb\x3e\xe2\x80\xae.example"),
        ("x" * 5_000 + ".example", "x" * 245 + ".example"),
        ("\x01" * 250 + ".example", (r"\x01" * 250 + ".example")[-253:]),
    ],
    ids=["terminal escape", "markup", "long", "long once escaped"],
)
def test_untrusted_name_is_escaped_and_bounded(server_name, expected, tmp_path):
    write_logs(tmp_path, [make_conn("C"), make_ssl("C", server_name)], format_json_log)
    assert read_names(tmp_path)["C"] == (expected, "tls")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"agent_uuid": "0-1", "agent_hostname": "Branch-A"}, "Branch-A"),
        ({"agent_uuid": "0-1", "agent_hostname": None}, "0-1"),
        ({"_system_name": "tap\x1b" + "x" * 99}, "tap?" + "x" * 60),
    ],
)
def test_sensor_is_carried(fields, expected, tmp_path):
    write_logs(tmp_path, [make_conn("C", **fields)], format_json_log)
    assert flowvax.read(tmp_path).with_names().frame["_sensor"].to_list() == [expected]


def test_mac_address_is_carried_from_the_files_that_have_it(tmp_path):
    write_file(tmp_path, format_tsv_log([make_conn("C1", orig_l2_addr="02:00:00:00:00:AB")]), "a")
    write_file(tmp_path, format_tsv_log([make_conn("C2")]), "b")
    macs = flowvax.read(tmp_path).with_names().frame["_src_mac"]
    assert macs.to_list() == ["02:00:00:00:00:ab", None]


@pytest.mark.parametrize("log", [make_ugr_log(20), format_tsv_log([make_conn("C")])], ids=len)
def test_input_without_names_is_unchanged(log, tmp_path):
    flows = flowvax.read(write_file(tmp_path, log))
    assert_frame_equal(pl.concat(flows.with_names().batches()), pl.concat(flows.batches()))


def test_names_survive_a_profile_and_host_context(tmp_path):
    flows = flowvax.read(write_logs(tmp_path, RECORDS)).with_names()
    flows = flows.apply_profile(replace(flows.profile, name="other")).drop_unused_columns()
    assert get_names(pl.concat(FeatureStream(flows, ContextWindows()))) == EXPECTED_NAMES


def test_device_columns_survive_dropping_unused_columns(tmp_path):
    conn = make_conn("C", agent_uuid="a", orig_l2_addr="02:00:00:00:00:01", history="S")
    flows = flowvax.read(write_logs(tmp_path, [conn])).with_names().drop_unused_columns()
    assert flows.frame["_sensor", "_src_mac"].row(0) == ("a", "02:00:00:00:00:01")


def test_only_unused_logs_are_reported_as_skipped(tmp_path, caplog):
    write_logs(tmp_path, [*RECORDS, make_record("software", "C", host=CLIENT_IP)])
    flows = flowvax.read(tmp_path)
    assert len(flows.with_names()) == len(flows)
    assert caplog.messages == ["Skipped files that are not flow logs: 'software.log'."]


def test_only_unused_records_of_a_stream_are_counted_as_skipped(tmp_path):
    path = write_file(tmp_path, format_json([*RECORDS, make_record("weird", "C")]))
    flows = flowvax.read(path).with_names()
    assert len(flows) == 6
    assert flows.skipped == {"records of other Zeek logs": 1}


@pytest.mark.parametrize(
    ("format_log", "damaged_line"),
    [
        (format_tsv_log, "1741000000\tC1\t10.0.0.1"),
        (format_tsv_log, "soon\tC1\t10.0.0.1\t1\t192.0.2.7\t443\tx.example"),
        (format_json_log, '{"ts": 1741000000, "uid": "C1", "server_name": "x.exa'),
        (format_json_log, '{"ts": 1741000000, "uid" "C1"}'),
        (format_json_log, '{"a":' * 5_000 + "1" + "}" * 5_000),
    ],
    ids=["short", "bad time", "truncated", "invalid", "deep"],
)
def test_damaged_line_is_counted_and_skipped(format_log, damaged_line, tmp_path):
    write_logs(tmp_path, [make_conn("C1"), make_conn("C2")])
    first_log = format_log([make_ssl("C1", "a.example")])
    last_line = format_log([make_ssl("C2", "b.example")]).splitlines()[-1]
    path = write_file(tmp_path, f"{first_log}{damaged_line}\n{last_line}\n", "ssl.log")
    flows = flowvax.read(tmp_path).with_names()
    assert flows.frame["_dst_name"].to_list() == ["a.example", "b.example"]
    assert f"{path}: skipped damaged name lines: 1." in flows.get_notes()


def test_truncated_name_log_gives_its_complete_lines(tmp_path):
    write_logs(tmp_path, [make_conn("C0"), make_conn("C1")])
    log = format_tsv_log([make_ssl("C0", "a.example"), make_ssl("C1", "b.example")])
    path = write_file(tmp_path, gzip.compress(log.encode(), 0)[:-12], "ssl.log.gz")
    flows = flowvax.read(tmp_path).with_names()
    assert flows.frame["_dst_name"].to_list() == ["a.example", None]
    assert any(note.startswith(str(path)) for note in flows.get_notes())


def test_unreadable_name_log_is_noted(tmp_path):
    write_logs(tmp_path, [make_conn("C")])
    path = write_file(tmp_path, gzip.compress(b"x")[:10] + b"\xff" * 50, "dns.log.gz")
    flows = flowvax.read(*tmp_path.iterdir()).with_names()
    assert len(flows) == 1
    (note,) = flows.get_notes()
    assert note.startswith(str(path))


def test_suricata_events_are_joined_by_flow_id(tmp_path):
    connect = {"http_method": "CONNECT", "url": "proxy.example:443", "hostname": "proxy.example"}
    events = [
        make_event("tls", 2**60 + 1, {"sni": "tls.example"}),
        make_event("quic", 2, {"sni": "quic.example"}),
        make_event("http", 3, {"http_method": "GET", "url": "/", "hostname": "http.example"}),
        make_event("http", 4, connect),
        make_event("alert", 5, {}, tls={"sni": "alert.example"}),
        *map(make_flow_event, (2**60 + 1, 2, 3, 4, 5)),
    ]
    flows = flowvax.read(write_file(tmp_path, format_json(events))).with_names()
    assert list(get_names(flows.frame).values()) == [
        ("tls.example", "tls"),
        ("quic.example", "tls"),
        ("http.example", "http"),
        ("proxy.example", "proxy"),
        NO_NAME,
    ]
    assert flows.skipped == {"events other than flows": 1}


EXPANDED_IP6 = "2001:0db8:0000:0000:0000:0000:0000:0007"
DETAILED_ANSWERS = {"answers": [{"rrtype": "AAAA", "rdata": EXPANDED_IP6}]}
TO_SERVER = {"dest_ip": "10.0.0.53", "dest_port": 53}
FROM_SERVER = {"src_ip": "10.0.0.53", "src_port": 53, "dest_ip": CLIENT_IP, "dest_port": 40_000}


@pytest.mark.parametrize(
    ("content", "endpoints"),
    [
        ({"type": "answer", "rrname": "a.example", **DETAILED_ANSWERS}, TO_SERVER),
        ({"type": "answer", "rrname": "a.example", "grouped": {"AAAA": [EXPANDED_IP6]}}, TO_SERVER),
        (
            {"type": "response", "queries": [{"rrname": "a.example"}], **DETAILED_ANSWERS},
            FROM_SERVER,
        ),
    ],
    ids=["version 2", "grouped", "version 3"],
)
def test_suricata_answer_names_a_later_flow(content, endpoints, tmp_path):
    events = [
        make_event("dns", 1, content, **endpoints),
        make_flow_event(2, 1, dest_ip=EXPANDED_IP6),
    ]
    assert read_names(write_file(tmp_path, format_json(events))) == {"2": ("a.example", "dns")}


def test_suricata_request_and_response_are_one_query(tmp_path):
    events = [
        make_event("dns", 1, {"type": "query", "id": 7, "rrname": "a.example"}),
        make_event(
            "dns", 1, {"type": "answer", "id": 7, "rrname": "a.example", "rcode": "NXDOMAIN"}
        ),
        make_event("dns", 1, {"type": "query", "id": 8, "rrname": "a.example"}, 0.5),
        make_flow_event(1),
    ]
    flows = flowvax.read(write_file(tmp_path, format_json(events))).with_names()
    assert list_queries(flows.frame) == [[("a.example", True), ("a.example", False)]]


def test_suricata_sensor_and_mac_address_are_carried(tmp_path):
    event = make_flow_event(1, host="edge", ether={"src_macs": ["02:00:00:00:00:01"]})
    flows = flowvax.read(write_file(tmp_path, format_json([event]))).with_names()
    assert flows.frame["_sensor", "_src_mac"].row(0) == ("edge", "02:00:00:00:00:01")


def test_asking_for_names_does_not_change_the_original_flows(tmp_path):
    flows = flowvax.read(write_file(tmp_path, format_json([make_flow_event(1, host="edge")])))
    expected = pl.concat(flows.batches())
    assert len(flows.with_names()) == 1
    assert_frame_equal(pl.concat(flows.batches()), expected)
    assert set(ENRICHMENT_COLUMNS).isdisjoint(expected.columns)
