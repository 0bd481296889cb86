import io
import os
import threading
from contextlib import suppress

import pytest

from flowvax.sensor.formats import create_json_formatter
from flowvax.sensor.sinks import (
    DeliveryError,
    Dispatcher,
    FileSink,
    NotificationSink,
    StreamSink,
    WebhookSink,
)
from flowvax.storage.database import StateError
from flowvax.storage.outbox import SinkQueue, list_sink_statuses
from tests.sensor.sinks.factories import (
    TIMEOUT_SECONDS,
    make_alert,
    make_alerts,
    parse_indices,
    wait_until,
)


class RecordingSink(NotificationSink):
    def __init__(self, name="first", min_severity="low", max_per_minute=0, is_down=False):
        super().__init__(name, min_severity, max_per_minute)
        self.is_down = is_down
        self.indices = []
        self.summaries = []

    def send_alert(self, alert):
        if self.is_down:
            raise DeliveryError("down")
        self.indices.append(int(alert.incident, 16))

    def send_summary(self, summary):
        self.summaries.append(summary)


def deliver_alerts(sink, alerts, database=None):
    with Dispatcher([sink], database, exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(alerts)
    return sink


def queue_undelivered_alerts(alerts, database, **options):
    sink = RecordingSink(is_down=True)
    with Dispatcher([sink], database, exit_timeout_seconds=0, **options) as dispatcher:
        for alert in alerts:
            dispatcher.write_alerts([alert])
        wait_until(lambda: dispatcher.list_statuses()[0].failure_count)


def make_ranked_alerts(*severities):
    return [make_alert(index, severity) for index, severity in enumerate(severities)]


def test_alerts_below_the_minimum_severity_are_not_sent():
    alerts = make_ranked_alerts("low", "high", "medium", "critical")
    assert deliver_alerts(RecordingSink(min_severity="high"), alerts).indices == [1, 3]


def test_most_severe_alerts_use_the_rate_cap_and_the_rest_is_summarised(database):
    alerts = make_ranked_alerts(*["low"] * 20, "medium", "high", "critical", "high")
    sink = deliver_alerts(RecordingSink(max_per_minute=2), alerts, database)
    assert sink.indices == [22, 21]
    (summary,) = sink.summaries
    assert list(summary.counts.items()) == [("high", 1), ("medium", 1), ("low", 20)]
    assert summary.top_alerts[:2] == [alerts[23], alerts[20]]
    (status,) = list_sink_statuses(database)
    assert (status.delivered_count, status.summarised_count, status.pending_count) == (2, 22, 0)


def test_alert_after_a_used_up_cap_is_sent_in_the_next_window(monkeypatch):
    monkeypatch.setattr("flowvax.sensor.sinks.rate_limit.WINDOW_SECONDS", 0.05)
    sink = RecordingSink(max_per_minute=1)
    with Dispatcher([sink], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        for alert in make_alerts(2):
            dispatcher.write_alerts([alert])
            wait_until(lambda: not dispatcher.list_statuses()[0].pending_count)
    assert (sink.indices, sink.summaries) == ([0, 1], [])


def test_alert_that_waits_for_the_cap_is_summarised_at_exit(monkeypatch):
    monkeypatch.setattr("flowvax.sensor.sinks.rate_limit.WINDOW_SECONDS", 3_600)
    sink = RecordingSink(max_per_minute=1)
    with Dispatcher([sink], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(1))
        wait_until(lambda: sink.indices)
        dispatcher.write_alerts(make_alerts(1, first_index=1))
    assert [summary.alert_count for summary in sink.summaries] == [1]


def test_hanging_sink_holds_up_neither_the_others_nor_the_exit(webhook_server, tmp_path):
    webhook_server.can_answer.clear()
    other_sink = RecordingSink()
    hanging_sink = WebhookSink(webhook_server.url, timeout_seconds=TIMEOUT_SECONDS)
    sinks = [hanging_sink, other_sink, FileSink(tmp_path / "alerts")]
    with (
        pytest.raises(OSError, match=r"webhook: did not finish within.* 3 lost at exit"),
        Dispatcher(sinks, exit_timeout_seconds=0) as dispatcher,
    ):
        dispatcher.write_alerts(make_alerts(3))
        wait_until(lambda: dispatcher.list_statuses()[1].delivered_count == 3)
    assert parse_indices((tmp_path / "alerts").read_text().splitlines()) == [0, 1, 2]


def test_undelivered_alerts_are_stated_and_sent_after_a_restart(database, caplog):
    queue_undelivered_alerts(make_alerts(2), database)
    assert "first: down. Undelivered alerts: 2 kept in the outbox" in caplog.text
    assert deliver_alerts(RecordingSink(), [], database).indices == [0, 1]
    assert deliver_alerts(RecordingSink(), [], database).indices == []


def test_sink_with_a_corrected_address_takes_over_the_queue(database):
    queue_undelivered_alerts(make_alerts(2), database)
    assert deliver_alerts(RecordingSink("second"), [], database).indices == [0, 1]
    assert [status.name for status in list_sink_statuses(database)] == ["second"]


def test_sink_that_one_run_omits_keeps_its_queue(database, tmp_path):
    queue_undelivered_alerts(make_alerts(2), database)
    deliver_alerts(FileSink(tmp_path / "alerts"), make_alerts(1, first_index=2), database)
    assert deliver_alerts(RecordingSink(), [], database).indices == [0, 1]


def test_full_outbox_drops_and_counts_the_least_severe_alerts(database):
    alerts = make_ranked_alerts("critical", "low", "high", "low", "medium")
    with pytest.raises(OSError, match="2 dropped from the full outbox"):
        queue_undelivered_alerts(alerts, database, max_pending=2)
    assert deliver_alerts(RecordingSink(), [], database).indices == [0, 2, 4]


def test_alerts_of_a_transaction_that_rolls_back_are_not_sent(database):
    sink = RecordingSink()
    with Dispatcher([sink], database, exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        with suppress(StateError), database.write_transaction():
            dispatcher.outbox.add_alerts(make_alerts(1))
            raise StateError("full")
        with database.write_transaction():
            dispatcher.outbox.add_alerts(make_alerts(1, first_index=1))
        dispatcher.deliver_alerts()
    assert sink.indices == [1]


def test_database_failure_after_a_send_does_not_repeat_it(monkeypatch):
    remove_entries = SinkQueue.remove_entries

    def fail_once(*_):
        monkeypatch.setattr(SinkQueue, "remove_entries", remove_entries)
        raise StateError("full")

    monkeypatch.setattr(SinkQueue, "remove_entries", fail_once)
    assert deliver_alerts(RecordingSink(), make_alerts(2)).indices == [0, 1]


def test_slow_stream_loses_no_alert_to_the_bound_of_the_outbox():
    class SlowStream(io.StringIO):
        def flush(self):
            threading.Event().wait(0.001)

    stream = SlowStream()
    sink = StreamSink(stream, create_json_formatter("eve"))
    with Dispatcher([sink], exit_timeout_seconds=0, max_pending=2) as dispatcher:
        for first_index in range(0, 20, 5):
            dispatcher.write_alerts(make_alerts(5, first_index))
    assert parse_indices(stream.getvalue().splitlines()) == list(range(20))


def test_closed_pipe_is_an_error_and_its_alert_is_delivered_after_a_restart(database):
    format_alerts = create_json_formatter("eve")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with (
        io.TextIOWrapper(io.FileIO(write_descriptor, "w"), write_through=True) as pipe,
        pytest.raises(OSError, match=r"standard output: its reader has exited.* 1 kept"),
    ):
        deliver_alerts(StreamSink(pipe, format_alerts), make_alerts(1), database)
    stream = io.StringIO()
    deliver_alerts(StreamSink(stream, format_alerts), [], database)
    assert parse_indices(stream.getvalue().splitlines()) == [0]
