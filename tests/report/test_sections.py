import hashlib
from copy import replace
from datetime import timedelta

import polars as pl
import pytest

import flowvax
from flowvax.auditing.results import (
    DetectionRates,
    PoisoningResult,
    PoisoningTrial,
    RetrainingResult,
)
from flowvax.report.blocks import Chart, DefinitionList, MetricGroup, Notes, Section, Slider
from flowvax.report.formatting import format_percent
from flowvax.report.sections.audit import build_audit_sections
from flowvax.report.sections.evaluation import build_evaluation_sections
from flowvax.report.sections.explanation import build_explanation_sections
from flowvax.report.sections.inspection import build_inspection_sections
from tests import factories
from tests.report.rendering import render_terminal_lines

FAST_AUDIT_OPTIONS = {"rows": 30, "queries": 50, "time_limit": 0, "gan": False, "poisoning": False}


def find_blocks(report, block_type):
    blocks = (block for section in report.sections for block in section.blocks)
    return [block for block in blocks if isinstance(block, block_type)]


def build_verdict(*results):
    """Return the text of each term in the verdict on `results`."""
    definitions = find_blocks(flowvax.Report(*results), DefinitionList)[0]
    return {definition.term: definition.text for definition in definitions.items}


def build_verdict_metrics(*results):
    metrics = find_blocks(flowvax.Report(*results), MetricGroup)[0]
    return {metric.name: metric for metric in metrics.items}


def get_plotted_values(report, chart_title, series_name):
    (chart,) = (chart for chart in find_blocks(report, Chart) if chart.title == chart_title)
    return [row["y"] for row in chart.spec["data"]["values"] if row["series"] == series_name]


@pytest.fixture(scope="module")
def evaluation(table_model):
    """Its unseen family, "hidden", has the distribution of benign rows, and so is missed."""
    return table_model.evaluate(factories.make_table(900, 1, ("flood", "hidden")))


@pytest.fixture(scope="module")
def inspection():
    """Of rows in which the column "leak" is a copy of the label."""
    rows = factories.make_table(400, 1)
    return flowvax.inspect(rows.with_columns(leak=(pl.col("label") == "normal").cast(int)))


@pytest.fixture(scope="module")
def explanation(table_model):
    return flowvax.explain_model(table_model, factories.make_table(300, 1), alerts=1, features=1)


@pytest.fixture(scope="module")
def audit(log_model):
    """With a poisoning result in which the defence keeps recall at 90% instead of 20%."""
    audit = flowvax.audit(log_model, flowvax.simulate(1, 0.05), **FAST_AUDIT_OPTIONS)
    unaffected = RetrainingResult(DetectionRates(1, 1, 0), DetectionRates(1, 0.9, 0.01), 10)
    degraded = RetrainingResult(DetectionRates(0.8, 1, 0), DetectionRates(1, 0.2, 0.03), 0)
    trials = (
        PoisoningTrial(0, 0, undefended=unaffected, defended=unaffected),
        PoisoningTrial(0.25, 10, undefended=degraded, defended=unaffected),
    )
    return replace(audit, poisoning=PoisoningResult(40, 10, True, {"relabelled": trials}))


def test_verdict_names_families_with_high_recall(evaluation):
    assert "at least 95% of flood" in build_verdict(evaluation)["Catches"]


def test_verdict_counts_flows_of_unseen_attack_types(evaluation):
    row_count = evaluation.families["hidden"].rows
    assert f"never trained on ({row_count} flows)" in build_verdict(evaluation)["Catches"]


def test_verdict_lists_the_most_missed_family_first(evaluation):
    hidden = evaluation.families["hidden"]
    expected = f"first: hidden ({hidden.rows - hidden.detected} of {hidden.rows})"
    assert expected in build_verdict(evaluation)["Misses"]


def test_verdict_has_no_daily_volume_without_timestamps(evaluation):
    assert "no figure for a day" in build_verdict(evaluation)["False alarms"]


def test_verdict_has_no_evasion_result_without_an_audit(evaluation):
    assert build_verdict(evaluation)["Evasion"].startswith("Not measured")


def test_flow_rate_is_estimated_from_timestamps(log_model):
    rows = flowvax.simulate(1, 0.05)
    day_count = (rows["start"].max() - rows["start"].min()) / timedelta(days=1)
    expected_rate = (rows["label"] == "benign").sum() / day_count
    assert log_model.evaluate(rows).benign_per_day == pytest.approx(expected_rate, rel=0.15)


def test_sample_has_no_flow_rate(log_model):
    flows = flowvax.read(flowvax.simulate(1, 0.05))
    sample = flowvax.read(flowvax.simulate(1, 0.05), profile=replace(flows.profile, complete=False))
    assert log_model.evaluate(sample).benign_per_day is None


def test_daily_false_alarms_are_the_rate_times_the_daily_flows(evaluation):
    evaluation = replace(evaluation, benign_per_day=50_000, false_alarm_rate=0.02)
    assert build_verdict_metrics(evaluation)["False alarms a day"].value == "1,000"


def test_verdict_flags_an_exceeded_budget(table_model):
    rows = factories.make_table(900, 1).with_columns(pl.col("label").replace("flood", "normal"))
    evaluation = table_model.evaluate(rows)
    assert "times the budget of 1%" in build_verdict(evaluation)["False alarms"]
    assert build_verdict_metrics(evaluation)["False alarms"].tone == "bad"


def test_verdict_of_a_model_uses_its_held_out_results(table_model):
    expected = f"{table_model.held_out.rows:,} flows held out"
    assert build_verdict(table_model)["Tested on"].startswith(expected)


def test_verdict_of_a_model_without_held_out_results_is_not_measured(table_model):
    assert "Not measured" in build_verdict(replace(table_model, held_out=None))


def test_report_of_an_unlabelled_model_has_alerts_but_no_false_alarms():
    model = flowvax.train(factories.drop_labels(factories.make_table(400, families=())), 0.05)
    assert "Alerts" in build_verdict(model)
    assert "False alarms" not in flowvax.Report(model).to_html()


@pytest.mark.parametrize(
    ("label", "unmeasured_term"), [("normal", "Catches"), ("flood", "False alarms")]
)
def test_single_class_leaves_one_rate_and_the_curves_undefined(table_model, label, unmeasured_term):
    evaluation = table_model.evaluate(factories.make_table(300, 1).filter(label=label))
    assert build_verdict(evaluation)[unmeasured_term].startswith("Not measured")
    assert find_blocks(flowvax.Report(evaluation), Slider) == []


def test_verdict_warns_of_label_leakage(table_model, inspection):
    leaking_model = replace(table_model, profile=inspection.profile)
    assert "(leak)" in build_verdict(leaking_model, inspection)["Data"]


def test_verdict_does_not_warn_of_a_leak_that_the_model_leaves_out(table_model, inspection):
    assert "Data" not in build_verdict(table_model, inspection)


def test_verdict_states_recall_under_attack(audit):
    assert format_percent(audit.evasion.attacked_recall) in build_verdict(audit)["Evasion"]


def test_verdict_does_not_claim_robustness_that_was_not_measured(table_model):
    # The attacker controls none of this table's columns.
    audit = flowvax.audit(table_model, factories.make_table(300, 1), **FAST_AUDIT_OPTIONS)
    verdict = build_verdict(audit)
    assert verdict["Evasion"].startswith("Not measured")
    assert verdict["Poisoning"].startswith("Not measured")


def test_evasion_chart_plots_the_recall_curve(audit):
    title = "Recall as the attacker's budget grows"
    values = get_plotted_values(flowvax.Report(audit), title, "All attacks")
    assert values == list(audit.evasion.curve)


@pytest.mark.parametrize(
    ("series_name", "expected"), [("Without", [0.9, 0.2]), ("With the defence", [0.9, 0.9])]
)
def test_poisoning_chart_plots_test_recall(audit, series_name, expected):
    report = flowvax.Report(audit)
    assert get_plotted_values(report, "Attacks relabelled benign", series_name) == expected


def test_terminal_prints_each_poisoning_trial(audit):
    lines = render_terminal_lines(build_audit_sections(audit))
    assert "25% 80.00% / 100.00% 20.00% / 90.00% 3.00% / 1.00% 0 / 10" in lines


def test_terminal_prints_the_recall_curve(audit):
    evasion = audit.evasion
    curve = " ".join(map(format_percent, [*evasion.curve, evasion.certified_recall]))
    assert f"all {evasion.row_count} {curve}" in render_terminal_lines(build_audit_sections(audit))


def test_terminal_prints_the_confusion_matrix(evaluation):
    lines = render_terminal_lines(build_evaluation_sections(evaluation))
    assert "Attack {true_positives} {false_negatives}".format(**evaluation.confusion) in lines
    assert "Benign {false_positives} {true_negatives}".format(**evaluation.confusion) in lines


@pytest.mark.parametrize(
    ("title", "name"), [("Families seen in training", "flood"), ("Families not seen", "hidden")]
)
def test_terminal_groups_families_by_whether_training_saw_them(evaluation, title, name):
    lines = render_terminal_lines(build_evaluation_sections(evaluation))
    family = evaluation.families[name]
    first_row = lines[lines.index(title) + 2]
    assert first_row.startswith(f"{name} {family.rows} {format_percent(family.recall)}")


def test_terminal_prints_data_quality_issues(inspection):
    lines = render_terminal_lines(build_inspection_sections(inspection))
    assert "Leaks that train leaves out 'leak' (the label or attack type, encoded)" in lines


def test_terminal_prints_reasons_and_selected_features(explanation):
    lines = render_terminal_lines(build_explanation_sections(explanation))
    ((feature_name, accuracy),) = explanation.features.items()
    assert explanation.alerts[0].reasons[0].text in lines
    assert f"{feature_name} {format_percent(accuracy)}" in lines


def test_explained_alerts_have_distinct_endpoints_first(log_model):
    rows = flowvax.simulate(1, 0.05)
    alerts = flowvax.explain_model(log_model, rows, alerts=12, features=1).alerts
    scan_endpoints = [tuple(alert.endpoints.values()) for alert in alerts if alert.family == "scan"]
    assert len(set(scan_endpoints)) == len(scan_endpoints) > 1


def test_report_records_the_command_input_digest_and_versions(tmp_path, table_model):
    input_path = tmp_path / "rows.csv"
    input_path.write_bytes(b"a,b\n")
    report = flowvax.Report(table_model, command="flowvax train --seed 7", inputs=[input_path])
    html = report.to_html()
    assert "flowvax train --seed 7" in html
    assert hashlib.sha256(b"a,b\n").hexdigest() in html
    assert pl.__version__ in html


def test_default_title_does_not_depend_on_the_order_of_results(table_model, evaluation):
    assert flowvax.Report(table_model, evaluation).title == "Evaluation"
    assert flowvax.Report(evaluation, table_model).title == "Evaluation"


def test_report_shows_a_repeated_note_once():
    report = flowvax.Report(Section("", [Notes(["a"])]), Section("", [Notes(["a", "b"])]))
    assert [notes.items for notes in find_blocks(report, Notes)] == [["a"], ["b"]]


def test_report_dispatches_on_type_not_on_class_name():
    class Evaluation:
        pass

    with pytest.raises(TypeError, match="got Evaluation"):
        flowvax.Report(Evaluation())


def test_unsupported_result_raises_and_writes_no_file(tmp_path):
    with pytest.raises(TypeError, match="got dict"):
        flowvax.write_report(tmp_path / "report.html", {})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("fixture_name", "section_title"),
    [
        ("table_model", "Model"),
        ("evaluation", "Threshold"),
        ("inspection", "Data"),
        ("explanation", "Reasons"),
        ("audit", "Findings"),
    ],
)
def test_notebook_displays_the_sections_of_a_result(request, fixture_name, section_title):
    result = request.getfixturevalue(fixture_name)
    assert f"&lt;h2&gt;{section_title}&lt;/h2&gt;" in result._repr_html_()


def test_notebook_displays_a_lattice_as_svg(explanation):
    lattice = explanation.lattice
    assert lattice._repr_mimebundle_()["image/svg+xml"] == lattice.to_svg()
