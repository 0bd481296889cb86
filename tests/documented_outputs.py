"""Assertions on what the manual's commands and Python examples print and write.

A command's check gets its parsed `arguments`, by parameter name, and its `CommandResult`. It
compares the output with what the library computes from the same files.
"""

import json
import re
import tomllib
from pathlib import Path

import polars as pl
import pytest

import flowvax
from flowvax.datasets import catalogue
from flowvax.model.threshold import parse_fraction
from flowvax.report.formatting import format_percent


def read_table(path):
    return pl.read_parquet(path) if str(path).endswith(".parquet") else pl.read_csv(path)


def count_flows(arguments):
    return flowvax.read(arguments["inputs"], format=arguments.get("format")).frame.height


def check_report(path, expected_titles):
    if path is not None:
        titles = re.findall("<h2>(.*?)</h2>", Path(path).read_text("utf-8"))
        assert set(titles) >= {"Verdict", *expected_titles}


def check_written_model(arguments, result):
    model = flowvax.load(arguments["output"])
    assert f"Threshold: {model.threshold:.4g}," in result.out
    assert f"Wrote {arguments['output']}." in result.err
    return model


def check_demo(arguments, result):
    directory = Path(arguments["output_directory"])
    evaluation = flowvax.load(directory / "model.fvx").evaluate(directory / "day2.csv")
    assert f"Caught {format_percent(evaluation.recall)} of" in result.out
    check_report(directory / "report.html", ["Threshold", "Findings", "Reasons"])


def check_hunt(arguments, result):
    if arguments["as_json"]:
        assert json.loads(result.out)["flow_count"] == count_flows(arguments)
    else:
        assert result.out.startswith(f"Read {count_flows(arguments):,} flows")
        assert re.search(r"^1\. \w+ 0\.\d\d: ", result.out, re.MULTILINE)
    if arguments["report_path"]:
        assert "<h3>Timeline</h3>" in Path(arguments["report_path"]).read_text("utf-8")


def check_incidents(_arguments, result):
    if result.out.startswith("{"):
        document = json.loads(result.out)
        assert len(document["incidents"]) == document["total_count"]
    else:
        assert re.search(r"Matching incidents: \d|Wrote [1-9]", result.out + result.err)


def check_inspect(arguments, result):
    if arguments["print_format"]:
        assert "src_ip" in tomllib.loads(result.out)["flow"]
        return
    if arguments["print_profile"]:
        assert "src_bytes" in tomllib.loads(result.out)["columns"]
        return
    assert f"{count_flows(arguments):,} rows" in result.unwrapped_out
    assert re.search(r"benign [\d,]+", result.unwrapped_out)
    if arguments["rules"]:
        assert "No labels" not in result.out


def check_flows(arguments, result):
    flows = read_table(arguments["output"])
    assert flows.height == count_flows(arguments) > 0
    assert "community_id" in flows.columns
    assert f"Wrote {flows.height:,} flows" in result.err


def check_train(arguments, result):
    model = check_written_model(arguments, result)
    assert model.budget == parse_fraction(arguments["false_alarms"] or "0.1%")
    assert f"Method: {arguments['method']}," in result.out
    assert "Held-out results" in result.out


def check_calibrate(arguments, result):
    check_written_model(arguments, result)
    assert "The old threshold" in result.out
    if arguments["incidents_per_day"]:
        assert f"a budget of {arguments['incidents_per_day']:g} a day" in result.unwrapped_out


def check_evaluate(arguments, result):
    evaluation = flowvax.load(arguments["model_path"]).evaluate(arguments["inputs"])
    if arguments["as_json"]:
        assert json.loads(result.out) == evaluation.to_dict()
    else:
        assert f"Caught {format_percent(evaluation.recall)} of" in result.out
        assert f"False alarms on {format_percent(evaluation.false_alarm_rate)} of" in result.out
    check_report(arguments["report_path"], ["Threshold", "Attack families"])


def check_score(arguments, result):
    scores = read_table(arguments["output"])
    expected = flowvax.load(arguments["model_path"]).score(arguments["inputs"])
    assert scores["alert"].equals(expected["alert"])
    assert f"Scored {scores.height:,} records; {scores['alert'].sum():,} raise" in result.err


def check_detect(arguments, result):
    assert f"Flows: {count_flows(arguments):,}." in result.err
    alert_count = int(re.search(r"Alerts: ([\d,]+)", result.err)[1].replace(",", ""))
    incident_count = int(re.search(r"Incidents: ([\d,]+)", result.err)[1].replace(",", ""))
    text = Path(arguments["output"]).read_text() if arguments["output"] else result.out
    if arguments["alerts"] == "table":
        # With a state directory, incidents stay open for the next run.
        states = "open|update|close" if arguments["state"] else "close"
        assert len(set(re.findall(rf" ([0-9a-f]{{12}})  (?:{states}) ", text))) == incident_count
    else:
        expected_key = "flowvax" if arguments["alerts"] == "ecs" else "alert"
        documents = [json.loads(line) for line in text.splitlines()]
        assert len(documents) == alert_count
        assert all(expected_key in document for document in documents)


def check_audit(arguments, result):
    summary = re.search(
        r"It catches ([\d.]+)% .* Against an attacker with .*?, it catches ([\d.]+)%",
        result.unwrapped_out,
    )
    clean_percent, attacked_percent = map(float, summary.groups())
    assert attacked_percent <= clean_percent
    min_recall = parse_fraction(arguments["fail_under"] or "0")
    assert result.status == (1 if attacked_percent < 100 * min_recall else 0)
    check_report(arguments["report_path"], ["Findings", "Evasion"])


def check_explain(arguments, result):
    assert len(re.findall(r"Row [\d,]+, score", result.out)) == arguments["alerts"]
    assert "Rules and lattice" in result.out
    check_report(arguments["report_path"], ["Reasons", "Rules and lattice"])


def check_synth(arguments, result):
    rows = read_table(arguments["output"])
    assert f"Wrote {rows.height:,} synthetic rows." in result.err
    assert "Valid rows 100.00%" in result.unwrapped_out
    if arguments["balance"]:
        real_counts = flowvax.Generator.load(arguments["generator"]).families
        for family, count in rows["family"].value_counts().rows():
            assert real_counts[family] + count == arguments["rows"]
    else:
        assert rows.height == arguments["rows"]
    if arguments["save_path"]:
        assert flowvax.Generator.load(arguments["save_path"]).quality is not None
    check_report(arguments["report_path"], ["Real against generated"])


def check_datasets(arguments, result):
    """The manual lists either every data set as text, or only UGR'16 as JSON."""
    if result.out.startswith("{"):
        (data_set,) = json.loads(result.out)["datasets"]
        assert data_set["name"] == "ugr16"
    else:
        for data_set in catalogue.DATA_SETS:
            assert f"{data_set.name}: {data_set.title}" in result.unwrapped_out


def check_compare_example(variables, output):
    comparison = variables["comparison"]
    assert comparison.failures == []
    assert output.splitlines() == [each.conclusion for each in comparison.differences]
    assert variables["runs"].height == 6
    assert "<h2>Differences</h2>" in Path("comparison.html").read_text("utf-8")
    family_count = variables["flows"]["family"].drop_nulls().n_unique()
    split_counts = [len(variables[name]["test_score"]) for name in ("folds", "unseen", "later")]
    assert split_counts == [5, family_count, 5]


COMMAND_CHECKS = {
    "audit": check_audit,
    "calibrate": check_calibrate,
    "datasets": check_datasets,
    "demo": check_demo,
    "detect": check_detect,
    "evaluate": check_evaluate,
    "explain": check_explain,
    "flows": check_flows,
    "hunt": check_hunt,
    "incidents": check_incidents,
    "inspect": check_inspect,
    "score": check_score,
    "synth": check_synth,
    "train": check_train,
}


def check_audit_example(variables, output):
    evasion = variables["audit"].evasion
    assert 0 <= evasion.attacked_recall < evasion.clean_recall
    assert output.startswith(f"{evasion.attacked_recall} [")


def check_captures_example(variables, output):
    assert variables["flows"].height == flowvax.read("office.pcap").frame.height > 0
    assert "packets" in output


def check_defenders_example(variables, output):
    counters = variables["run"].counters
    *incident_lines, summary_line = output.splitlines()
    assert len(incident_lines) == counters.incidents > 0
    assert summary_line.startswith(f"{counters.flagged_flows} [")


def check_deployment_example(variables, output):
    alert_count = len(Path("events.json").read_text().splitlines())
    assert alert_count == variables["run"].counters.alerts > 0
    assert output.endswith(f"events.json {alert_count} 0\n")


def check_hunt_example(variables, output):
    findings = variables["result"].findings
    assert findings
    assert output.splitlines() == [f"{each.severity} {each.summary}" for each in findings[:5]]
    assert "<h3>Timeline</h3>" in Path("findings.html").read_text("utf-8")


def check_reference_example(variables, output):
    family_line, rate_line, *alert_lines = output.splitlines()
    held_out_recall, false_alarm_rate = map(float, rate_line.split())
    assert "'scan': " in family_line
    assert held_out_recall > 0.5
    assert false_alarm_rate < 0.1
    assert len(alert_lines) == 2
    assert variables["alerts"].height > 0
    assert flowvax.load("office.fvx").budget == pytest.approx(0.01)
    check_report("office.html", ["Threshold", "Findings", "Model"])


def check_researchers_example(variables, output):
    scan = variables["scan"]
    assert output.startswith(f"False {scan.recall} {scan.interval}")
    check_report("study.html", ["Model", "Leave one family out"])
    assert "<h3>Without scans</h3>" in Path("study.html").read_text("utf-8")


def check_state_example(variables, output):
    assert output.startswith("scan: ")
    assert [each.incident_id for each in variables["suppressions"]] == [variables["incident"].id]


def check_synthesis_example(variables, output):
    assert variables["scans"]["family"].to_list() == ["scan"] * 500
    assert variables["violations"].select("row", "column").rows() == [(1, "packet_length_max")]


# Each gets the global variables and the printed output of all the examples on its page.
EXAMPLE_CHECKS = {
    "compare.md": check_compare_example,
    "audit.md": check_audit_example,
    "captures.md": check_captures_example,
    "defenders.md": check_defenders_example,
    "deployment.md": check_deployment_example,
    "hunt.md": check_hunt_example,
    "reference.md": check_reference_example,
    "researchers.md": check_researchers_example,
    "state.md": check_state_example,
    "synthesis.md": check_synthesis_example,
}
