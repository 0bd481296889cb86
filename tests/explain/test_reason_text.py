from copy import replace

import polars as pl
import pytest

import flowvax
from flowvax.evaluation.baseline import BenignBaseline
from flowvax.explain.flow_terms import describe_icmp_message, format_flow_quantity
from flowvax.explain.reason_text import ColumnDescriber
from flowvax.explain.reasons import compute_reasons
from flowvax.report.sections.explanation import build_explanation_sections
from tests.factories import drop_labels, make_flows

ROUTER_SOLICITATION = {"protocol": 58, "src_port": 133, "dst_port": 134, "state": "OTH"}


@pytest.fixture(scope="module")
def training_flows():
    return drop_labels(flowvax.simulate(0, 0.1, attacks=False))


@pytest.fixture(scope="module")
def site_model(training_flows):
    return flowvax.train(training_flows, hold_out=False)


def read_feature_rows(model, flows):
    return pl.concat(model.create_input_stream(flows))


def describe_column(model, name, **values):
    """Return the reason for column `name` of a default flow whose features are set to `values`."""
    row = read_feature_rows(model, make_flows({"state": "SF"})).row(0, named=True) | values
    encoding = next(each for each in model.encoder.column_encodings if each.name == name)
    return ColumnDescriber(model, encoding).describe_value(row, model.baseline.examples[0])


@pytest.mark.parametrize(
    ("name", "value", "expected_start"),
    [
        ("src_bytes", 1.8e9, "sent 1.8 GB; normal is at most "),
        ("dst_packets", 4e6, "received 4,000,000 packets; normal is at most "),
        ("duration", 36_000.0, "lasted 10 h; normal is at most "),
        ("dst_port", 4444.0, "destination port 4444; uncommon in normal flows"),
        ("state", "REJ", "connection refused (state REJ); "),
        ("protocol", 47, "protocol: gre; not seen in the rows that the model was trained on"),
        ("src_probes_3600s", 412.0, "source: 412 distinct ports tried in 3600 s; the limit for "),
    ],
)
def test_reason_names_what_was_seen(name, value, expected_start, site_model):
    assert describe_column(site_model, name, **{name: value}).startswith(expected_start)


def test_common_port_is_not_a_reason_beside_an_unusual_value(site_model):
    upload = {"dst_port": 443, "state": "SF", "src_bytes": 1_800_000_000, "src_packets": 1_300_000}
    reasons = compute_reasons(site_model, read_feature_rows(site_model, make_flows(upload)))[0]
    assert reasons
    assert "dst_port" not in [reason.column for reason in reasons]


def test_port_is_not_compared_with_another_port(site_model):
    text = describe_column(site_model, "dst_port", dst_port=443.0)
    assert text.startswith("destination port 443; common in normal flows")


def test_regularity_is_described_by_the_variation_of_gaps(log_model):
    text = describe_column(log_model, "src_regularity_3600s", src_regularity_3600s=1 / 1.03)
    assert "recur on a schedule" in text
    assert text.endswith("(gaps ± 3% in 3600 s)")


def test_value_of_excluded_training_rows_is_not_called_unseen(site_model, training_flows):
    kept_rows = read_feature_rows(site_model, training_flows).filter(pl.col("state") != "REJ")
    model = replace(site_model, baseline=BenignBaseline.fit(kept_rows, site_model.encoder))
    assert "; seen in training, but" in describe_column(model, "state", state="REJ")


def test_icmp_type_is_not_called_a_port_in_a_reason(site_model):
    text = describe_column(site_model, "dst_port", **(ROUTER_SOLICITATION | {"dst_port": 134.0}))
    assert text == "ICMPv6 type 133 (router solicitation); uncommon in normal flows"


def test_icmp_type_is_not_called_a_port_in_an_explanation(site_model):
    flows = make_flows(ROUTER_SOLICITATION | {"src_bytes": 10**9, "duration": 9e4})
    explanation = flowvax.explain_model(site_model, flows)
    definitions = build_explanation_sections(explanation)[0].blocks[1]
    assert "dst_port" not in explanation.alerts[0].endpoints
    assert "10.0.0.2, ICMPv6 type 133 (router solicitation)" in repr(definitions)


def test_explanation_counts_flagged_flows_and_not_alerts(log_model):
    explanation = flowvax.explain_model(log_model, flowvax.simulate(1, 0.05), alerts=0, features=1)
    summary = build_explanation_sections(explanation)[0].blocks[0]
    assert summary == f"{explanation.alert_count:,} flagged flows."


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"protocol": 1, "src_port": 8.0}, "ICMP type 8 (echo request)"),
        ({"protocol": 1, "src_port": 40}, "ICMP type 40"),
        ({"protocol": 1, "src_port": None}, "ICMP"),
        ({"protocol": 6, "src_port": 8.0}, None),
    ],
)
def test_describe_icmp_message(row, expected):
    assert describe_icmp_message(row) == expected


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (1_400, "bytes", "1,400 bytes"),
        (25_000, "bytes", "25 kB"),
        (1, "packets", "1 packet"),
        (0.025, "seconds", "25 ms"),
        (0, "seconds", "0 s"),
        (300, "seconds", "5 min"),
        (0.985, "", "98.5%"),
    ],
)
def test_format_flow_quantity(value, unit, expected):
    assert format_flow_quantity(value, unit) == expected
