import json
from contextlib import chdir

import joblib
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from tests import factories
from tests.cli.runner import run_command

FAST_OPTIONS = "--no-gan --no-poisoning --queries 50"
AUDIT = f"audit model.fvx flows.csv {FAST_OPTIONS} --fail-under 90%"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Contains flows.csv, and two classifiers that can be evaded: model.fvx and tree.joblib."""
    directory = tmp_path_factory.mktemp("audit")
    rows = factories.make_evadable_flows(600, overlap=True)
    tree = DecisionTreeClassifier()
    tree.fit(factories.drop_labels(rows).to_numpy(), rows["label"].to_list())
    with chdir(directory):
        rows.write_csv("flows.csv")
        joblib.dump(tree, "tree.joblib")
        run_command("train flows.csv -o model.fvx --method tree --no-harden --false-alarms 2%")
    return directory


@pytest.fixture(autouse=True)
def working_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


@pytest.fixture(scope="module")
def failed_audit(directory):
    with chdir(directory):
        return run_command(f"{AUDIT} --json --examples evading.csv")


@pytest.fixture(scope="module")
def weak_attacker_audit(directory):
    limits = "--attacker seconds=0.001 --attacker packets=0 --attacker Payload=2"
    with chdir(directory):
        return run_command(f"{AUDIT} {limits}")


def test_json_reports_recall_under_attack(failed_audit):
    evasion = json.loads(failed_audit.out)["evasion"]
    assert evasion["certified_recall"] <= evasion["attacked_recall"] < 0.9 < evasion["clean_recall"]


def test_audit_exits_1_below_fail_under(failed_audit):
    assert failed_audit.status == 1
    assert "must be at least 90.00%" in failed_audit.err


def test_audit_exits_0_above_fail_under(weak_attacker_audit):
    assert weak_attacker_audit.status == 0


@pytest.mark.usefixtures("failed_audit")
def test_examples_have_the_input_columns():
    examples = pl.read_csv("evading.csv")
    assert examples.height > 0
    assert examples.columns == pl.read_csv("flows.csv").columns


def test_attacker_options_change_the_budget(weak_attacker_audit):
    assert "up to 0.001 s and 2 payload bytes" in weak_attacker_audit.unwrapped_out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--attacker 5", "--attacker must be NAME=MOST or COLUMN=LOW..HIGH"),
        ("--attacker seconds=many", "got 'seconds=many'"),
        ("--examples flows.csv", "is also an input or output; give --examples another file"),
        ("--fail-under 150%", "--fail-under must be a fraction, such as 90% or 0.9, got '150%'"),
    ],
)
def test_invalid_option_exits_2(arguments, expected_message):
    result = run_command(f"{AUDIT} {arguments}")
    assert result.status == 2
    assert expected_message in result.err


def test_pickle_is_rejected_without_trust_pickle():
    assert run_command("audit tree.joblib flows.csv").status == 2


def test_trust_pickle_audits_a_pickled_classifier():
    result = run_command(f"audit tree.joblib flows.csv --trust-pickle {FAST_OPTIONS}")
    assert "DecisionTreeClassifier" in result.out
