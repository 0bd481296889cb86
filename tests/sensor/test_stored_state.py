"""A state directory of schema version 1 opens and resumes. Never regenerate its fixture."""

import tarfile
from pathlib import Path

import pytest

import flowvax

FIXTURES = Path(__file__).parents[1] / "fixtures"
INCIDENT_ID = "58bb39d54c09"


@pytest.fixture
def directory(tmp_path):
    """A simulated log of 760 rows, and a sensor that crashed with 595 read and 529 scored."""
    with tarfile.open(FIXTURES / "state-1-interrupted.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_sensor_resumes_with_its_buffered_flows_and_open_incident(directory):
    run = flowvax.detect(
        FIXTURES / "format-2-site.fvx",
        directory / "conn.log",
        state=directory / "state",
        close_incidents=True,
    )
    events = [(alert.state, alert.flows) for alert in run if alert.incident == INCIDENT_ID]
    assert events == [("close", 180)]
    assert (run.counters.records, run.counters.flows) == (760 - 595, 760 - 529)


def test_incident_keeps_its_flows_and_its_verdict(directory):
    with flowvax.StateStore(directory / "state") as store:
        detail = store.get_incident(INCIDENT_ID)
    assert [verdict.comment for verdict in detail.verdicts] == ["Confirmed"]
    assert len(detail.flows) == 123
