import gzip
import logging
import zipfile

import pytest

import flowvax
from flowvax.sources.capture.simulated import write_capture
from tests import factories

LOG = factories.make_zeek_log(flowvax.simulate(0, 0.02)).encode()


@pytest.fixture
def record_progress(caplog, small_batches):
    """A function that reads its arguments, and returns each (completed, total) that was logged."""
    small_batches()

    def read_with_progress(*paths):
        with caplog.at_level(logging.DEBUG, "flowvax.progress"):
            len(flowvax.read(*paths))
        return [record.progress for record in caplog.records if hasattr(record, "progress")]

    return read_with_progress


def test_progress_rises_to_the_size_of_all_files(record_progress, tmp_path):
    paths = [
        factories.write_file(tmp_path, LOG, "a.log"),
        factories.write_file(tmp_path, gzip.compress(LOG.replace(b"10.0.", b"10.9.")), "b.log.gz"),
    ]
    progress = record_progress(*paths)
    total = sum(path.stat().st_size for path in paths)
    assert progress == sorted(progress)
    assert 0 < progress[0][0] < len(LOG)
    assert progress[-1] == (total, total)


def test_members_of_an_archive_share_its_size(record_progress, tmp_path):
    path = tmp_path / "logs.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.log", LOG)
        archive.writestr("b.log", LOG.replace(b"10.0.", b"10.9."))
    progress = record_progress(path)
    assert {total for _, total in progress} == {path.stat().st_size}
    assert progress[0][0] < progress[-1][0]


def test_capture_reports_its_size(record_progress, tmp_path):
    path = tmp_path / "day.pcap"
    write_capture(factories.make_flows({"state": "SF"}), path)
    assert record_progress(path)[-1] == (path.stat().st_size, path.stat().st_size)
