from contextlib import chdir
from pathlib import Path

import pytest

import flowvax
from tests.cli.runner import run_command


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module", autouse=True)
def demo(directory):
    with chdir(directory):
        yield run_command("demo -o demo --scale 0.15")


@pytest.mark.parametrize("expected_text", ["simulated", "audit", "Alerts from a capture", "close"])
def test_demo_prints_each_step(demo, expected_text):
    assert expected_text in demo.out


def test_demo_starts_with_the_findings_of_hunt(demo):
    findings = flowvax.hunt("demo/hunt.csv", home_net="10.0.0.0/16").findings
    finding = next(finding for finding in findings if "192.0.2.66" in finding.destinations)
    assert finding.kind == "beacon"
    assert demo.out.index(finding.summary) < demo.out.index("Training")
    assert "<h3>Timeline</h3>" in Path("demo/hunt.html").read_text("utf-8")


def test_detect_reproduces_the_demo_alerts():
    result = run_command("detect demo/model.fvx demo/capture.pcap --home-net 10.0.0.0/16")
    assert result.out
    assert result.out == Path("demo/alerts.json").read_text()


def test_demo_report_states_that_the_traffic_is_simulated():
    assert "simulated" in Path("demo/report.html").read_text("utf-8")


def test_demo_model_catches_most_attacks_but_not_all():
    assert 0.5 < flowvax.load("demo/model.fvx").evaluate("demo/day2.csv").recall < 1


def test_demo_leaves_a_varied_queue_and_prints_its_console_command(demo):
    assert "flowvax serve --state demo/state" in demo.out
    with flowvax.StateStore("demo/state") as store:
        assert {"beacon", "upload", "scan"} <= {each.alert.kind for each in store.iter_incidents()}
        assert store.get_destination("192.0.2.66").new_peer_count == 2
