import json
from pathlib import Path

import polars as pl
import pytest

import flowvax
from tests import factories


def test_evaluate_json_has_the_documented_keys(run):
    document = json.loads(run("evaluate model.fvx rows.csv --json").out)
    expected_keys = {"accuracy", "precision", "f1", "false_alarm_rate", "mcc", "roc_auc", "pr_auc"}
    assert document.keys() >= expected_keys | {"families"}


def test_evaluate_json_equals_the_library_result(run, table_model):
    document = json.loads(run("evaluate model.fvx rows.csv --json").out)
    assert document == table_model.evaluate("rows.csv").to_dict()


def test_inspect_json_counts_rows_and_labels(run):
    document = json.loads(run("inspect rows.csv --json").out)
    assert document["format"] == "table"
    assert document["rows"] == 600
    assert sum(document["labels"].values()) == 600


def test_inspect_escapes_markup_and_control_characters_in_labels(run):
    Path("labels.csv").write_text("x,label\n1,normal\n2,[/red]\x1b[2Jboom\n")
    assert r"[/red]\x1b[2jboom" in run("inspect labels.csv").out


def test_explain_json_contains_rules(run):
    assert json.loads(run("explain model.fvx rows.csv --json").out)["rules"]


def test_explain_prints_rules(run):
    assert "Rules for attacks" in run("explain model.fvx rows.csv --features 1").out


def test_explain_writes_the_lattice_diagram(run):
    run("explain model.fvx rows.csv --features 1 --svg lattice.svg")
    assert Path("lattice.svg").read_text().startswith("<svg")


@pytest.mark.parametrize(
    ("file_name", "read_table"),
    [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet), ("out.jsonl", pl.read_ndjson)],
)
def test_score_writes_a_row_with_reasons_for_each_record(file_name, read_table, run, table_model):
    assert run(f"score model.fvx rows.csv -o {file_name} --reasons").status == 0
    scores = read_table(file_name)
    assert scores["alert"].equals(table_model.score("rows.csv")["alert"])
    assert scores.filter("alert")["reasons"].str.contains("normal").all()


def test_flows_converts_a_zeek_log(run):
    day = flowvax.simulate(0, 0.02)
    Path("conn.log").write_text(factories.make_zeek_log(day))
    flows = pl.read_csv(run("flows conn.log").out.encode())
    assert flows["src_bytes"].equals(day["src_bytes"])
    assert flows["community_id"].str.starts_with("1:").sum() == day.height


def test_calibrate_prints_the_old_and_new_thresholds(run, table_model):
    output = run("calibrate model.fvx rows.csv -o new.fvx --false-alarms 5%").out
    assert f"The old threshold, {table_model.threshold:.4g}," in output
    assert f"Threshold: {flowvax.load('new.fvx').threshold:.4g}," in output


def test_calibrate_can_overwrite_its_model(run):
    run("calibrate model.fvx rows.csv -o model.fvx --false-alarms 5%")
    evaluation = flowvax.load("model.fvx").evaluate("rows.csv")
    assert evaluation.false_alarm_rate == pytest.approx(0.05, abs=0.005)
