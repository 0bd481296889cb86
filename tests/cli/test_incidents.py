import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from flowvax.storage.database import Database
from tests.cli.runner import run_command
from tests.storage.factories import make_alert, record_alerts

UNTRUSTED_NAME = "\x1b[2J\nforged[bold].example"


@pytest.fixture(autouse=True)
def create_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Database.open("state", create=True) as database:
        untrusted = make_alert("b", 0.9, "close", name=UNTRUSTED_NAME, summary=UNTRUSTED_NAME)
        record_alerts(database, make_alert("a"), untrusted, make_alert("a", ports=(443, 80)))


def run_incidents(arguments):
    return run_command(f"incidents {arguments} --state state")


def read_json(arguments):
    return json.loads(run_incidents(f"{arguments} --json").out)


def list_ids(options=""):
    return [incident["id"] for incident in read_json(f"list {options}")["incidents"]]


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        ("", ["b", "a"]),
        ("--limit 1", ["b"]),
        ("--status open --status standing", ["a"]),
        ("--status all --min-severity high --kind beacon", ["b"]),
        ("--search sync --host 10.0.0.5 --until 1h", ["a"]),
        ("--since 2100-01-01", []),
    ],
)
def test_list_applies_its_options(options, expected_ids):
    assert list_ids(options) == expected_ids


def test_list_says_when_it_is_cut_short():
    assert "Matching incidents: 2. These are the first 1" in run_incidents("list --limit 1").out


def test_list_writes_csv():
    rows = csv.DictReader(io.StringIO(run_incidents("list -o -").out))
    assert [(row["incident"], row["severity"]) for row in rows] == [
        ("b", "critical"),
        ("a", "medium"),
    ]


@pytest.mark.parametrize("arguments", ["list", "show b", "verdict b benign"])
def test_traffic_strings_are_escaped(arguments):
    output = run_incidents(arguments).out
    assert r"\x1b[2J\nforged[bold].example" in output
    assert "\x1b" not in output and "\nforged" not in output


def test_verdict_becomes_a_suppression_that_expires():
    run_incidents("verdict a benign --comment backup --expires 30d")
    (suppression,) = read_json("suppressions")["suppressions"]
    assert (suppression["incident"], suppression["comment"]) == ("a", "backup")
    duration = datetime.fromisoformat(suppression["expires_at"]) - datetime.now(UTC)
    assert round(duration / timedelta(days=1)) == 30
    assert list_ids("--verdict unreviewed") == ["b"]


def test_verdict_on_an_earlier_version_leaves_the_incident_in_the_queue():
    run_incidents("verdict a@1 benign")
    assert "changed since the verdict benign" in run_incidents("list --verdict unreviewed").out


@pytest.mark.parametrize(("arguments", "expected_ids"), [("undo", ["b", "a"]), ("undo a", ["a"])])
def test_undo_returns_incidents_to_the_queue(arguments, expected_ids):
    run_incidents("verdict a b attack:scan")
    run_incidents(arguments)
    assert list_ids("--verdict unreviewed") == expected_ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show c", "no incident has the ID 'c'"),
        ("verdict a maybe", "is unclear"),
        ("verdict a benign --expires soon", "--expires must be a time"),
        ("verdict a benign --expires 9999999999d", "--expires must be a time"),
        ("undo", "no verdict to undo"),
        ("undo a", "no verdict on 'a'"),
        ("list --status new", "status must be one of"),
        ("list --json -o -", "not both"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, message):
    result = run_incidents(arguments)
    assert result.status == 2
    assert message in result.err
