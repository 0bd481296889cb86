"""Parsing rules, matching flows against them, and labelling flows with them."""

import ipaddress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowvax
from flowvax.sources.networks import NetworkSet
from flowvax.sources.rules import Rules
from tests.factories import make_flows, make_table, make_ugr_line, make_ugr_log, write_file

FLOWS = make_flows(
    {"src_ip": "192.0.2.7", "dst_port": 22},
    {"src_ip": "2001:DB8::5", "dst_port": 53, "protocol": 17, "at": 3600},
    {"dst_ip": "192.0.2.200", "dst_port": 8080, "at": 86_400, "duration": 100.0},
)
MATCHING_INDICES = {
    "src=192.0.2.0/24": [0],
    "192.0.2.0/24": [0, 2],
    "host = 192.0.2.100 - 192.0.2.250, 2001:db8::/32": [1, 2],
    "DST_PORT=1-1023 proto=UDP": [1],
    "port=22, 8080  # ssh and a proxy": [0, 2],
    "src=::/0": [1],
    "from=2025-03-03 12:30 to=2025-03-03 13:00": [1],
    'from="2025-03-04 12:01:00"': [2],
    "to=2025-03-03": [0, 1],
    "to=2025-03-03T13:30:00+01:00": [0],
}


def is_ipv4_mapped(address):
    return address.version == 6 and address.ipv4_mapped is not None


ADDRESSES = st.ip_addresses().filter(lambda address: not is_ipv4_mapped(address))


@pytest.mark.parametrize("line", MATCHING_INDICES)
def test_rule_matches_the_expected_flows(line):
    is_match = Rules.parse(line, labelled=False).match_flows(FLOWS)
    assert is_match.arg_true().to_list() == MATCHING_INDICES[line]


@pytest.mark.parametrize("line", MATCHING_INDICES)
def test_formatted_rule_parses_to_the_same_rule(line):
    rules = Rules.parse(line, labelled=False)
    assert Rules.parse(str(rules.rules[0]), labelled=False) == rules


@given(
    st.lists(st.tuples(ADDRESSES, st.integers(0, 32)), max_size=6),
    st.lists(ADDRESSES, max_size=20),
)
def test_network_set_agrees_with_the_standard_library(prefixes, random_addresses):
    networks = [ipaddress.ip_network(prefix, strict=False) for prefix in prefixes]
    boundary_addresses = [network[index] for network in networks for index in (0, -1)]
    addresses = random_addresses + boundary_addresses
    network_set = NetworkSet.parse(map(str, networks))
    is_contained = network_set.contains(pl.Series(map(str, addresses), dtype=str))
    expected = [any(address in network for network in networks) for address in addresses]
    assert is_contained.to_list() == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("scan src=10.0.0.300", "'10.0.0.300' is not an address"),
        ("scan 10.0.0.1/99", "is not an address"),
        ("scan port=70000", "is not a port"),
        ("scan protocol=http", "is not an IP protocol"),
        ("scan source=10.0.0.1", "no key 'source'"),
        ("scan src=", "has no value"),
        ("scan port=1 port=2", "twice"),
        ("scan from=01/02/2025", "is not a time"),
        ("scan from=1430", "is not a time"),
        ("scan from=2025-03-04 to=2025-03-03", "ends before it starts"),
        ("src=10.0.0.1", "no label"),
        ("scan src:10.0.0.6", "is not a label"),
        ("scan src: 10.0.0.6", "is not a label"),
        ("scan src 10.0.0.6", "is not a label"),
        ("scan port 22", "is not a label"),
        ("scan 22", "is not a label"),
        ("scan protocol tcp src=10.0.0.6", "is not a label"),
        ("// pentest", "is not a label"),
        ("Pentest in March\nscan src=10.0.0.6", "must be the last rule"),
    ],
)
def test_error_names_the_line_of_an_invalid_rule(line, cause, tmp_path):
    with pytest.raises(flowvax.InputError, match=f"input: line 3: .*{cause}"):
        flowvax.read(FLOWS, rules=write_file(tmp_path, f"# rules\n\n{line}\n"))


@pytest.mark.parametrize("label", ["port scan", "C&C", "DoS/DDoS", "wave 2", "Web Attack-XSS", "1"])
def test_ordinary_label_is_accepted(label):
    assert Rules.parse(f"{label} src=10.0.0.6").rules[0].label == label


@pytest.mark.parametrize("blank_row", [",,", ";", '""', '"","",""', " , ;\t", "'' # comment"])
@pytest.mark.parametrize("labelled", [False, True])
def test_blank_spreadsheet_row_is_not_a_rule(blank_row, labelled):
    assert len(Rules.parse(blank_row, labelled=labelled)) == 0


@pytest.fixture
def rules_path(tmp_path):
    """The first two rules match flow 0, the second matches flow 2, and the third matches none."""
    text = "SSH Guessing dst_port=22\r\nbenign 192.0.2.0/24\r\nscan port=1\r\n"
    return write_file(tmp_path, text.encode("utf-16"))


def test_first_matching_rule_overrides_the_label(rules_path):
    flows = flowvax.read(FLOWS.with_columns(label=pl.lit("flood")), rules=rules_path)
    assert pl.concat(flows.export())["family"].to_list() == ["ssh guessing", "flood", None]


def test_unmatched_flow_without_a_label_is_unknown(rules_path):
    summary = flowvax.inspect(flowvax.read(FLOWS, rules=rules_path))
    assert summary.labels == {"benign": 1, "attack": 1, "unknown": 1}


def test_rule_that_matches_no_flow_is_reported(rules_path):
    flows = flowvax.read(FLOWS, rules=rules_path)
    list(flows.export())
    assert flows.get_notes() == [
        f"The rule at {rules_path}: line 3 (scan port=1) labelled no flow."
    ]


def test_rule_times_use_the_time_zone(tmp_path):
    path = write_file(tmp_path, "scan from=2025-03-03 13:59 to=2025-03-03 14:01")
    flows = flowvax.read(FLOWS, rules=path, time_zone="Europe/Prague")
    assert flows.frame["_label"].to_list() == ["unknown", "attack", "unknown"]


@pytest.mark.parametrize(("host", "label"), [("10.0.0.1", "attack"), ("10.0.0.2", "benign")])
def test_src_is_the_initiator_of_paired_records(host, label, tmp_path):
    client = ("10.0.0.1", 40000)
    server = ("10.0.0.2", 443)
    log = make_ugr_line(0, *server, *client) + make_ugr_line(0, *client, *server)
    flows = flowvax.read(write_file(tmp_path, log), rules=Rules.parse(f"attack src={host}\nbenign"))
    assert flowvax.inspect(flows).labels[label] == 1


def test_input_without_the_columns_of_a_rule_is_refused():
    with pytest.raises(flowvax.InputError, match=r"has no 'src_ip', which rules: line 1 needs"):
        flowvax.read(make_table(20), rules=Rules.parse("scan src=10.0.0.1"))


@pytest.fixture
def unlabelled_log(tmp_path):
    return write_file(tmp_path, make_ugr_log(400).replace("scan11", "").replace("background", ""))


def test_training_without_a_benign_rule_is_refused(unlabelled_log):
    with pytest.raises(flowvax.InputError, match="a last line `benign`"):
        flowvax.train(flowvax.read(unlabelled_log, rules=Rules.parse("sweep src=10.9.9.9")))


def test_model_trains_on_labels_from_rules(unlabelled_log):
    flows = flowvax.read(unlabelled_log, rules=Rules.parse("sweep src=10.9.9.9\nbenign"))
    model = flowvax.train(flows, 0.02, method="tree", hold_out=False)
    assert model.families == ("sweep",)
    assert model.training.rows == {"benign": 320, "attack": 80, "unknown": 0}
    assert model.evaluate(flows).recall == 1


NAMED_FLOWS = pl.DataFrame(
    {
        "_dst_name": ["example.com", "a.b.example.com", "badexample.com", "example.com.test", None],
        "_direction": ["outbound", "inbound", "internal", "outbound", None],
        "_kind": ["beacon", "dns_tunnel", None, "scan", "beacon"],
    }
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("domain=example.com", [0, 1]),
        ("*.Example.COM.", [0, 1]),
        ("b.example.com, badexample.com", [1, 2]),
        ("direction=Inbound,internal", [1, 2]),
        ("kind=dns-tunnel", [1]),
        ("example.com kind=beacon direction=outbound", [0]),
    ],
)
def test_allowlist_rule_matches_domain_direction_and_kind(line, expected):
    rules = Rules.parse(line, labelled=False)
    assert rules.match_flows(NAMED_FLOWS).arg_true().to_list() == expected
    assert Rules.parse(str(rules.rules[0]), labelled=False) == rules


def test_domain_rule_matches_no_flow_of_input_without_names():
    assert not Rules.parse("example.com", labelled=False).match_flows(FLOWS).any()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("domain=https://example.com/", "is not a domain"),
        ("domain=10.0.0.1", "is not a domain"),
        ("direction=up", "no direction 'up'"),
        ("backup", "neither an address"),
    ],
)
def test_invalid_allowlist_rule_is_rejected(line, cause):
    with pytest.raises(flowvax.InputError, match=f"line 1: .*{cause}"):
        Rules.parse(line, labelled=False)


def test_label_rule_cannot_test_a_domain():
    with pytest.raises(flowvax.InputError, match="no key 'domain'"):
        Rules.parse("benign domain=example.com")
