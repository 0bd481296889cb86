import re

import polars as pl
import pytest

import flowvax
from flowvax.explain.reasons import compute_reasons
from tests import factories


def make_attacks(family):
    return flowvax.read(factories.make_table(300, 1, [family]).filter(label=family)).frame


def parse_number(text):
    return float(text.replace(",", ""))


@pytest.mark.parametrize(
    ("family", "column"), [("flood", "size"), ("probe", "wait"), ("tunnel", "hops")]
)
def test_first_reason_is_the_column_that_distinguishes_the_family(family, column, table_model):
    rows = make_attacks(family)
    first_columns = [reasons[0].column for reasons in compute_reasons(table_model, rows)]
    assert first_columns.count(column) > 0.95 * rows.height


@pytest.mark.parametrize(
    ("family", "column", "comparison", "quantile"),
    [
        ("flood", "size", "at most", 0.995),
        ("probe", "wait", "at least", 0.005),
        ("tunnel", "hops", "at most", 0.995),
    ],
)
def test_reason_states_the_value_and_the_normal_limit(
    family, column, comparison, quantile, table_model
):
    row = make_attacks(family).head(1)
    text = compute_reasons(table_model, row)[0][0].text
    value, limit = re.fullmatch(rf"{column}: (\S+); normal is {comparison} (\S+)", text).groups()
    expected_limit = factories.make_table(2000).filter(label="normal")[column].quantile(quantile)
    assert parse_number(value) == pytest.approx(row[column].item(), rel=0.03)
    assert parse_number(limit) == pytest.approx(expected_limit, rel=0.03)


def test_reason_reports_a_category_that_no_training_row_has(table_model):
    table = factories.make_table(20, 1, []).with_columns(service=pl.lit("Telnet"))
    reasons = compute_reasons(table_model, flowvax.read(table).frame)
    assert (
        reasons[0][0].text == "service: telnet; not seen in the rows that the model was trained on"
    )


def test_reason_states_host_context_with_its_unit_and_window(log_model):
    unanswered = {"dst_packets": 0, "dst_bytes": 0, "state": "S0"}
    port_scan = factories.make_flows(
        *(unanswered | {"at": i / 20, "dst_port": 1000 + i} for i in range(412))
    )
    alert = flowvax.explain_model(log_model, port_scan, alerts=1).alerts[0]
    pattern = r"(source|destination): \d+ .* in \d+ s; normal is at most \d+"
    assert any(re.fullmatch(pattern, reason.text) for reason in alert.reasons)
