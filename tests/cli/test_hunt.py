import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import flowvax
from tests.hunting import traffic
from tests.hunting.traffic import BEACON_NAME, SERVER, make_beacon, make_day


@pytest.fixture(autouse=True)
def logs(run):
    """conn.log with three beacons, in the working directory."""
    beacons = [
        make_beacon(),
        make_beacon(900, 0.3, src_ip="10.1.0.11", dst_ip="45.70.1.1"),
        make_beacon(1_200, 0.3, src_ip="10.1.0.12", dst_ip="45.80.1.1"),
    ]
    traffic.write_log(Path(), traffic.make_conn_table(make_day(*beacons)))


def list_ranks(output):
    return [int(rank) for rank in re.findall(r"^(\d+)\. ", output, re.MULTILINE)]


def test_each_finding_starts_with_one_whole_line(run):
    finding = flowvax.hunt("conn.log").findings[0]
    result = run("hunt conn.log")
    assert result.status == 0
    line = rf"^1\. {finding.severity} {str(finding.score)[:4]}0?: {re.escape(finding.summary)}$"
    assert re.search(line, result.out, re.MULTILINE)


def test_output_has_the_reasons_and_the_technique(run):
    finding = flowvax.hunt("conn.log").findings[0]
    output = run("hunt conn.log").out
    assert all(text in output for text in (*finding.reasons, f"ATT&CK {finding.technique}"))


def test_output_says_which_home_network_was_inferred(run):
    assert flowvax.hunt("conn.log").home_network.description in run("hunt conn.log").out


def test_top_limits_the_findings_and_says_how_to_see_more(run):
    output = run("hunt conn.log --top 2").out
    assert list_ranks(output) == [1, 2]
    assert "These are the first 2; --top" in output


def test_json_has_every_finding_whatever_top_is(run):
    assert json.loads(run("hunt conn.log --json --top 1").out) == flowvax.hunt("conn.log").to_dict()


def test_no_finding_gets_a_message_and_status_0(run):
    result = run("hunt conn.log --min-score 0.999")
    assert result.status == 0
    assert "No finding has a score of 0.999 or more" in result.out


def test_allowed_finding_is_counted_and_not_shown(run):
    Path("allow.txt").write_text(f"dst={SERVER}\n")
    output = run("hunt conn.log --allow allow.txt").out
    assert SERVER not in output
    assert "The allowlist hid 1 finding." in output


def test_indicator_files_add_up(run):
    Path("first.txt").write_text("45.70.1.1\n")
    Path("second.txt").write_text("45.80.0.0/16\n")
    output = run("hunt conn.log --indicators first.txt --indicators second.txt --json").out
    matches = [
        finding for finding in json.loads(output)["findings"] if finding["kind"] == "indicator"
    ]
    assert {finding["src_ip"] for finding in matches} == {"10.1.0.11", "10.1.0.12"}


def test_report_has_a_section_for_each_shown_finding(run):
    run("hunt conn.log --top 2 --report hunt.html")
    titles = re.findall("<h2>([^$]*?)</h2>", Path("hunt.html").read_text("utf-8"))
    assert titles[:2] == ["Ranking", f"1. Beacon, {flowvax.hunt('conn.log').findings[0].src_ip}"]
    assert len(titles) == 4


def test_control_characters_in_a_name_do_not_reach_the_terminal(run):
    traffic.write_named_day(Path(), f"\x1b[2J[red]{BEACON_NAME}")
    output = run("hunt conn.log ssl.log").out
    assert BEACON_NAME in output
    assert "\x1b" not in output


def test_report_does_not_overwrite_a_name_log(run):
    traffic.write_named_day(Path())
    assert "also an input" in run("hunt conn.log ssl.log --report ssl.log").err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("rows.csv", "rows.csv: lacks"),
        ("conn.log --model model.fvx", "model.fvx: has no site baseline"),
        ("conn.log --report conn.log", "also an input"),
        ("conn.log --allow absent.txt", "absent.txt"),
        ("conn.log --work parts", "requires --cluster"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, arguments, expected_message):
    result = run(f"hunt {arguments}")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert expected_message in result.err


def test_hunt_without_a_model_imports_no_machine_learning_library():
    command = [sys.executable, "-X", "importtime", "-m", "flowvax", "hunt", "conn.log"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(sklearn|jax|scipy|jinja2)$", imports, re.MULTILINE)
