import json
import os
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest

import flowvax
from flowvax.report.formatting import format_percent
from tests import factories
from tests.behavior_factories import make_beacon, make_site_day, merge_flows
from tests.cli.runner import run_command


def train_in_directory(directory, rows, options=""):
    """Run `train` on `rows`, and return the command's result and the model that it wrote."""
    with chdir(directory):
        rows.write_csv("rows.csv")
        result = run_command(f"train rows.csv -o model.fvx {options}")
        assert result.status == 0, result.err
        return result, flowvax.load("model.fvx")


@pytest.fixture(scope="module")
def labelled_training(tmp_path_factory):
    rows = factories.make_table(600, 1)
    options = "--false-alarms 5% --method forest"
    return train_in_directory(tmp_path_factory.mktemp("labelled"), rows, options)


@pytest.fixture(scope="module")
def unlabelled_training(tmp_path_factory):
    rows = factories.drop_labels(factories.make_table(600))
    return train_in_directory(tmp_path_factory.mktemp("unlabelled"), rows)


def test_false_alarms_sets_the_budget(labelled_training):
    result, model = labelled_training
    assert model.budget == 0.05
    assert "the budget is 5%" in result.unwrapped_out


def test_train_prints_the_label_mapping(labelled_training):
    result, model = labelled_training
    assert f"benign {model.training.rows['benign']} normal" in result.unwrapped_out


def test_train_prints_held_out_results(labelled_training):
    result, model = labelled_training
    assert "Held-out results" in result.out
    assert f"Caught {format_percent(model.held_out.recall)} of" in result.unwrapped_out


def test_json_contains_held_out_results(run):
    result = run("train rows.csv -o new.fvx --method tree --json")
    assert json.loads(result.out)["held_out"]["rows"] > 0


def test_unlabelled_training_notes_that_it_is_an_anomaly_detector(unlabelled_training):
    result, _ = unlabelled_training
    assert "anomaly detector" in result.err


def test_unlabelled_training_reports_an_alert_rate_not_false_alarms(unlabelled_training):
    result, _ = unlabelled_training
    assert "alert rate" in result.out
    assert "false" not in result.out.lower()


def test_suspects_file_lists_the_mislabelled_rows(run):
    rows, is_mislabelled = factories.mislabel_attacks(factories.make_table(3000), 0.25)
    rows.write_csv("table.csv")
    run("train table.csv -o new.fvx --method tree --suspects suspects.csv")
    row_indices = pl.read_csv("suspects.csv")["row"].to_numpy() - 1
    assert is_mislabelled[row_indices].mean() > 0.9


def test_train_accepts_an_edited_profile(run):
    profile = run("inspect rows.csv --print-profile").out
    profile = profile.replace('[columns.hops]\nrole = "number"', '[columns.hops]\nrole = "ignored"')
    Path("edited.toml").write_text(profile)
    run("train rows.csv -o new.fvx --method tree --profile edited.toml")
    encodings = flowvax.load("new.fvx").encoder.column_encodings
    assert {encoding.name for encoding in encodings} == {"size", "wait", "service"}


def test_retraining_keeps_the_budget_of_a_model_calibrated_after_the_last_incident(run, site_model):
    flows = merge_flows(make_site_day(1), make_beacon(1))
    flows.write_parquet("day.parquet")
    alert, *_ = flowvax.detect(site_model, flows, flagged="flagged.jsonl")
    os.utime("flagged.jsonl", (0, 0))
    flowvax.calibrate(site_model, flows, "4%").save("site.fvx")
    Path("verdicts.csv").write_text(f"incident,verdict\n{alert.incident},ok\n")
    run("train day.parquet -o site.fvx --flagged flagged.jsonl --verdicts verdicts.csv")
    model = flowvax.load("site.fvx")
    assert (model.budget, len(model.verdicts)) == (0.04, 1)
