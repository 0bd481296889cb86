import errno
import gzip
import shutil
import stat
from contextlib import suppress

import pytest

from flowvax.sensor.sinks import Dispatcher, FileSink, LineAppender, WebhookSink, append_text
from flowvax.sensor.sinks.senders import BatchSender
from flowvax.storage.outbox import Outbox, SinkQueue
from tests.sensor.sinks.factories import TIMEOUT_SECONDS, make_alerts, parse_indices, wait_until


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def interrupted_path(database, tmp_path, monkeypatch):
    """A file with alerts 0 to 4, whose writer was killed before it had recorded 2 to 4."""
    path = tmp_path / "alerts.json"
    sink = FileSink(path)
    outbox = Outbox(database)
    outbox.register_sinks([sink])
    sender = BatchSender(sink, outbox.get_queue(sink.name))
    outbox.add_alerts(make_alerts(2))
    sender.send_next(is_closing=False)
    outbox.add_alerts(make_alerts(3, first_index=2))

    def kill_process(*_):
        raise SimulatedKill

    with monkeypatch.context() as patch, suppress(SimulatedKill):
        patch.setattr(SinkQueue, "remove_entries", kill_process)
        sender.send_next(is_closing=False)
    assert sender.queue.count_entries() == 3
    return path


def restart_with_one_alert(path, database):
    with Dispatcher([FileSink(path)], database) as dispatcher:
        dispatcher.write_alerts(make_alerts(1, first_index=5))
    assert dispatcher.list_statuses()[0].delivered_count == 6
    return parse_indices(path.read_text().splitlines())


@pytest.mark.parametrize("written_fraction", [0, 0.1, 0.5, 0.999, 1])
def test_kill_during_append_writes_each_alert_once(interrupted_path, database, written_fraction):
    lines = interrupted_path.read_bytes().splitlines(keepends=True)
    appended = b"".join(lines[2:])
    written_size = int(len(appended) * written_fraction)
    interrupted_path.write_bytes(b"".join(lines[:2]) + appended[:written_size])
    assert restart_with_one_alert(interrupted_path, database) == list(range(6))


def test_failed_sync_writes_each_alert_once(database, tmp_path, monkeypatch):
    errors = [OSError(errno.ENOSPC, "No space left on device")]

    def fail_once(_descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr("os.fsync", fail_once)
    path = tmp_path / "alerts.json"
    with Dispatcher([FileSink(path)], database, exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(3))
    assert not errors
    assert parse_indices(path.read_text().splitlines()) == [0, 1, 2]


def test_kill_before_the_last_line_end_writes_each_alert_once(interrupted_path, database):
    interrupted_path.write_bytes(interrupted_path.read_bytes()[:-1])
    assert restart_with_one_alert(interrupted_path, database) == list(range(6))


@pytest.mark.parametrize("method", ["rename", "copytruncate", "compress"])
def test_rotation_after_a_kill_repeats_no_alert(interrupted_path, database, method):
    if method == "rename":
        interrupted_path.rename(f"{interrupted_path}.1")
    elif method == "copytruncate":
        shutil.copy(interrupted_path, interrupted_path.with_name("alerts-20250304.json"))
        interrupted_path.write_text("")
    else:
        with gzip.open(f"{interrupted_path}.1.gz", "wb") as file:
            file.write(interrupted_path.read_bytes())
        interrupted_path.unlink()
    assert restart_with_one_alert(interrupted_path, database) == [5]


def test_new_file_is_created_after_rotation(tmp_path):
    path = tmp_path / "alerts"
    sink = FileSink(path)
    sink.write_alerts(make_alerts(1))
    path.rename(tmp_path / "alerts.1")
    sink.write_alerts(make_alerts(1, first_index=1))
    assert parse_indices(path.read_text().splitlines()) == [1]


def test_new_file_is_not_world_readable(tmp_path):
    FileSink(tmp_path / "alerts").write_alerts(make_alerts(1))
    assert not (tmp_path / "alerts").stat().st_mode & stat.S_IRWXO


def test_full_disk_leaves_whole_lines_and_the_file_catches_up(full_file, webhook_server):
    full_file.set_free_bytes(2_000)
    sinks = [FileSink(full_file.path), WebhookSink(webhook_server.url)]
    with Dispatcher(sinks, exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(6))
        wait_until(lambda: len(webhook_server.accepted_documents) == 6)
        wait_until(lambda: dispatcher.list_statuses()[0].failing_since)
        assert 0 < dispatcher.list_statuses()[0].delivered_count < 6
        full_file.remove_limit()
        wait_until(lambda: not dispatcher.list_statuses()[0].pending_count)
    assert parse_indices(full_file.read_appended_text().splitlines()) == list(range(6))


def test_full_disk_at_exit_is_an_error_that_names_the_file(full_file):
    full_file.set_free_bytes(10)
    with (
        pytest.raises(OSError, match=r"full\.json: File too large.* 2 lost at exit"),
        Dispatcher([FileSink(full_file.path)], exit_timeout_seconds=0) as dispatcher,
    ):
        dispatcher.write_alerts(make_alerts(2))


def test_failed_append_leaves_no_torn_line(full_file):
    full_file.set_free_bytes(10)
    with pytest.raises(OSError, match=r"full\.json: cannot be written"):
        append_text(full_file.path, "first\nsecond\n")
    assert full_file.read_appended_text() == "first\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a":1}\n{"b":', '{"a":1}\nnew\n'),
        ('{"a":1}', '{"a":1}\nnew\n'),
        ("a note", "a note\nnew\n"),
    ],
)
def test_append_starts_a_new_line_and_removes_only_torn_json(tmp_path, content, expected):
    path = tmp_path / "file"
    path.write_text(content)
    append_text(path, "new\n")
    assert path.read_text() == expected


def test_line_appender_catches_up_when_space_returns(full_file, caplog):
    full_file.set_free_bytes(10)
    appender = LineAppender(full_file.path)
    appender.append_text("first\nsecond\n")
    appender.append_text("third\n")
    full_file.remove_limit()
    appender.close()
    assert full_file.read_appended_text() == "first\nsecond\nthird\n"
    assert len(caplog.messages) == 1


def test_line_appender_counts_the_lines_past_its_backlog(full_file, monkeypatch):
    monkeypatch.setattr("flowvax.sensor.sinks.line_file.MAX_BACKLOG_BYTES", 5)
    full_file.set_free_bytes(0)
    appender = LineAppender(full_file.path)
    appender.append_text("first\n")
    appender.append_text("second\nthird\n")
    full_file.remove_limit()
    with pytest.raises(OSError, match="lines lost: 2"):
        appender.close()
    assert full_file.read_appended_text() == "first\n"
