"""`flowvax compare`, and the formats that it writes."""

import csv
import hashlib
import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from sklearn.naive_bayes import GaussianNB

import flowvax
from tests import factories
from tests.cli.runner import run_command

MODULE_SOURCE = """
import os
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB

def bayes():
    print("from Python")
    os.write(1, b"from native code")
    return GaussianNB(var_smoothing=0.001)

constant = DummyClassifier()
"""
COMMAND = "compare rows.csv --method none --seeds 2 --false-alarms 5% --estimator my_models:bayes"
SPECIAL_NAME = r"=1+1 <b>&\input{a_b}"


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    factories.make_table(600, 1).write_csv("rows.csv")
    Path("my_models.py").write_text(MODULE_SOURCE)
    yield
    sys.modules.pop("my_models", None)


@pytest.fixture(scope="module")
def special_comparison():
    return flowvax.compare({SPECIAL_NAME: GaussianNB()}, factories.make_table(300), seeds=1)


def test_json_has_the_runs_of_the_library():
    document = json.loads(run_command(f"{COMMAND} --json").out)
    models = {"bayes": GaussianNB(var_smoothing=0.001)}
    expected = flowvax.compare(models, "rows.csv", seeds=2, false_alarms=0.05)
    assert document["runs"] == expected.to_dict()["runs"]
    assert {"model", "seed", "recall", "false_alarm_rate"} <= set(document["runs"][0])


def test_json_has_what_repeats_the_run():
    document = json.loads(run_command(f"{COMMAND} --seeds 4,9 --json").out)
    assert document["settings"]["seeds"] == [4, 9]
    assert document["models"][0]["parameters"]["var_smoothing"] == "0.001"
    digest = hashlib.sha256(Path("rows.csv").read_bytes()).hexdigest()
    assert list(document["datasets"][0]["files"].values()) == [digest]
    assert document["versions"]["scikit-learn"] == version("scikit-learn")


def test_output_of_an_estimator_goes_to_standard_error(capfd):
    result = run_command(COMMAND)
    assert "from Python" in result.err
    assert capfd.readouterr() == ("", "from native code")


def test_terminal_states_a_real_difference():
    result = run_command(f"{COMMAND} --estimator blind=my_models:constant")
    assert result.status == 0
    assert "bayes has higher recall than blind" in result.out
    assert "blind gives its top score to more benign rows" in result.err


def test_failed_import_exits_1_after_writing_the_other_results():
    result = run_command(f"{COMMAND} --estimator my_models:absent --csv runs.csv --latex table.tex")
    assert result.status == 1
    assert "absent: could not be created" in result.out
    assert len(Path("runs.csv").read_text().splitlines()) == 3
    assert "    bayes & " in Path("table.tex").read_text()


def test_successful_run_leaves_no_work_directory():
    assert run_command(COMMAND).status == 0
    assert not Path(".flowvax-work").exists()


def test_cross_dataset_tests_on_the_second_input():
    factories.make_table(200, 2).write_csv("other.csv")
    result = run_command(f"{COMMAND} other.csv --protocol cross-dataset --json")
    assert {(run["split"], run["test_rows"]) for run in json.loads(result.out)["runs"]} == {
        ("other.csv", 200)
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--csv rows.csv", "is also an input"),
        ("--seeds many", "--seeds must be a number"),
        ("--estimator bayes=my_models:constant", "two models have the name"),
        ("--estimator my_models", "neither module:factory"),
    ],
)
def test_invalid_option_exits_2(options, message):
    result = run_command(f"{COMMAND} {options}")
    assert result.status == 2
    assert message in result.err


def test_report_has_plots_and_settings():
    run_command(f"{COMMAND} --estimator my_models:constant --report report.html")
    page = Path("report.html").read_text("utf-8")
    titles = re.findall(r"<h2>([\w ]+)</h2>", page)
    assert titles == [
        "Comparison",
        "Differences",
        "Breakdown",
        "Models and settings",
        "Repeat this run",
    ]
    assert "Recall at each false-alarm rate" in page


def test_csv_has_no_formula(special_comparison):
    (row,) = csv.DictReader(special_comparison.to_csv().splitlines())
    assert row["model"] == f"'{SPECIAL_NAME}"
    assert float(row["recall"]) == special_comparison.runs[0].recall


def test_latex_escapes_names_and_percent_signs(special_comparison):
    latex = special_comparison.to_latex()
    assert r"=1+1 \textless{}b\textgreater{}\&\textbackslash{}input\{a\_b\} & " in latex
    assert not re.search(r"[^\\]%", latex)


def test_report_escapes_names(special_comparison):
    assert "<b>&" not in flowvax.Report(special_comparison).to_html()
