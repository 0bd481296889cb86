"""`detect --follow`. No test asserts a time; the sensor benchmark measures latency."""

from copy import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import flowvax
from flowvax.sources.live.background_reader import BackgroundReader
from tests import factories
from tests.sensor.live_logs import append_bytes, get_totals, make_probes, split_zeek_log
from tests.sources.capture.packet_factories import make_dns_queries, pack_pcap


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "conn.log"


def test_rotated_log_gives_same_incidents_as_whole_file(
    log_model, day, log_path, tmp_path, start_detection
):
    header, lines = split_zeek_log(day)
    sensor = start_detection(log_model, log_path, follow=True)
    append_bytes(log_path, header, *lines[:300], lines[300][:20])
    sensor.wait_for_counter("flows", 300)
    log_path.rename(tmp_path / "old.log")
    log_path.touch()
    append_bytes(tmp_path / "old.log", lines[300][20:], *lines[301:400], b"#close\tnow\n")
    append_bytes(log_path, header, *lines[400:700])
    sensor.wait_for_counter("flows", 700)
    log_path.write_bytes(b"".join(lines[700:1_200]))  # truncated, headerless and longer than before
    sensor.wait_for_counter("flows", 1_200)
    append_bytes(log_path, *lines[1_200:])
    sensor.wait_for_counter("flows", day.height)
    whole_path = append_bytes(tmp_path / "whole.log", header, *lines)
    assert get_totals(sensor.stop_run()) == get_totals(flowvax.detect(log_model, whole_path))


def test_incident_closes_by_wall_time_on_idle_link(sensitive_model, log_path, start_detection):
    header, lines = split_zeek_log(make_probes(1))
    append_bytes(log_path, header, *lines)
    sensor = start_detection(sensitive_model, log_path, follow=True, quiet=0.5)
    sensor.wait_until(lambda: len(sensor.alerts) == 2)
    assert [alert.state for alert in sensor.alerts] == ["open", "close"]


def test_link_that_is_never_caught_up_still_alerts(
    sensitive_model, log_path, start_detection, monkeypatch
):
    read_micro_batch = BackgroundReader.read_micro_batch
    monkeypatch.setattr(
        BackgroundReader, "read_micro_batch", lambda reader: (read_micro_batch(reader)[0], False)
    )
    shift = datetime.now(UTC) + timedelta(minutes=5) - factories.NOON
    header, lines = split_zeek_log(make_probes(3).with_columns(pl.col("start") + shift))
    sensor = start_detection(sensitive_model, append_bytes(log_path, header, *lines), follow=True)
    sensor.wait_until(lambda: sensor.alerts)
    assert sensor.alerts[0].state == "open"


def follow_interleaved_log(start_detection, model, flows, path, wait):
    """Log every other flow first and the rest afterwards. Returns the stopped sensor."""
    header, lines = split_zeek_log(flows)
    sensor = start_detection(model, append_bytes(path, header, *lines[::2]), follow=True, wait=wait)
    sensor.wait_for_counter("records", len(lines[::2]))
    append_bytes(path, *lines[1::2])
    sensor.wait_for_counter("records", len(lines))
    sensor.stop_run()
    return sensor


def test_wait_puts_late_flows_in_order(log_model, day, log_path, start_detection):
    sensor = follow_interleaved_log(start_detection, log_model, day[:180], log_path, wait=600)
    assert sensor.run.counters.late_flows == 0
    assert get_totals(sensor.alerts) == get_totals(flowvax.detect(log_model, log_path))


def test_late_flows_are_scored_and_reported(log_model, day, log_path, start_detection):
    run = follow_interleaved_log(start_detection, log_model, day[:180], log_path, wait=0).run
    assert run.counters.flows == 180
    assert run.counters.late_flows >= 89
    assert "--wait" in " ".join(run.notes())


def test_far_future_timestamp_makes_no_other_flow_late(log_model, day, log_path, start_detection):
    header, lines = split_zeek_log(day)
    append_bytes(log_path, header, *lines[:50], b"9" + lines[50][1:])
    sensor = start_detection(log_model, log_path, follow=True)
    sensor.wait_for_counter("flows", 51)
    append_bytes(log_path, *lines[51:])
    sensor.wait_for_counter("flows", day.height)
    assert sensor.run.counters.late_flows == 0
    assert "dated far ahead" in " ".join(sensor.run.notes())


def test_detection_continues_after_clock_is_set_back(log_model, day, log_path, start_detection):
    header, lines = split_zeek_log(day)
    sensor = start_detection(log_model, append_bytes(log_path, header, *lines), follow=True)
    sensor.wait_for_counter("flows", day.height)
    flagged_count = sensor.run.counters.flagged_flows
    _, repeated_day = split_zeek_log(day.with_columns(pl.col("start") + timedelta(seconds=0.1)))
    append_bytes(log_path, *repeated_day)
    sensor.wait_for_counter("flows", 2 * day.height)
    assert sensor.run.counters.flagged_flows == pytest.approx(2 * flagged_count, rel=0.05)


def test_only_new_uses_existing_rows_for_context_alone(
    log_model, day, log_path, tmp_path, start_detection
):
    header, lines = split_zeek_log(day)
    append_bytes(log_path, header, *lines[:900])
    flagged_path = tmp_path / "flagged"
    sensor = start_detection(log_model, log_path, follow=True, only_new=True, flagged=flagged_path)
    sensor.wait_for_counter("records", 900)
    assert not sensor.alerts
    append_bytes(log_path, *lines[900:])
    sensor.wait_for_counter("flows", day.height - 900)
    sensor.stop_run()
    expected = log_model.score(log_path)[900:].filter("alert")["uid"]
    assert sorted(pl.read_ndjson(flagged_path)["uid"]) == sorted(expected)


@pytest.mark.parametrize("hole_size", [0, 5 << 20])
def test_log_truncated_before_the_start_takes_the_header_of_its_copy(
    sensitive_model, log_path, start_detection, hole_size
):
    header, lines = split_zeek_log(make_probes(9))
    append_bytes(log_path.with_name(f"{log_path.name}.1"), header, *lines[:3], lines[3][:40])
    append_bytes(log_path, bytes(hole_size), lines[3][40:], *lines[4:])
    sensor = start_detection(sensitive_model, log_path, follow=True)
    sensor.wait_for_counter("flows", 5)
    assert sensor.run.counters.skipped == {"unreadable lines": 1}


def test_first_line_after_a_hole_is_read(sensitive_model, log_path, start_detection):
    header, lines = split_zeek_log(make_probes(9))
    append_bytes(log_path, header, *lines[:3])
    sensor = start_detection(sensitive_model, log_path, follow=True)
    sensor.wait_for_counter("flows", 3)
    log_path.write_bytes(b"".join([bytes(5 << 20), *lines[3:]]))
    sensor.wait_until(lambda: sensor.run.counters.flows >= 8)
    sensor.stop_run()
    assert (sensor.run.counters.flows, sensor.run.counters.skipped) == (9, {})


def test_damaged_lines_are_skipped_and_counted(sensitive_model, log_path, start_detection, caplog):
    header, lines = split_zeek_log(make_probes(40))
    short_line = lines[0][:30] + b"\n"
    append_bytes(log_path, header, *lines[:9], short_line, *lines[9:20])
    sensor = start_detection(sensitive_model, log_path, follow=True)
    sensor.wait_for_counter("flows", 20)
    non_numeric_line = lines[0].replace(b"\t300\t", b"\tmany\t")
    overlong_line = b"x" * 3_000_000 + b"\n"
    append_bytes(log_path, non_numeric_line, *lines[20:30], b"\xff\xfe\n", overlong_line)
    append_bytes(log_path, *lines[30:], b"17")
    sensor.wait_for_counter("flows", 40)
    assert [flow_count for _, flow_count, _ in get_totals(sensor.stop_run())] == [40]
    assert sum(sensor.run.counters.skipped.values()) == 5
    assert "skipped and counted" in caplog.text


@pytest.fixture
def reloadable_sensor(sensitive_model, log_path, tmp_path, start_detection):
    """A sensor that has flagged 10 of 20 probes. Returns it with the lines of the other 10."""
    header, lines = split_zeek_log(make_probes(20))
    append_bytes(log_path, header, *lines[:10])
    allowlist_path = append_bytes(tmp_path / "allowlist")
    sensitive_model.save(tmp_path / "model.fvx")
    sensor = start_detection(tmp_path / "model.fvx", log_path, follow=True, allow=allowlist_path)
    sensor.wait_for_counter("flagged_flows", 10)
    return sensor, lines[10:]


def count_flagged_after_reload(reloadable_sensor, log_path, counter_name, model=None):
    sensor, lines = reloadable_sensor
    sensor.run.reload(model)
    sensor.wait_for_counter(counter_name, 1)
    append_bytes(log_path, *lines)
    sensor.wait_for_counter("flows", 20)
    ((_, flow_count, _),) = get_totals(sensor.stop_run())
    return flow_count


def test_reload_keeps_old_model_if_file_is_damaged(reloadable_sensor, log_path, tmp_path):
    (tmp_path / "model.fvx").write_text("x")
    assert count_flagged_after_reload(reloadable_sensor, log_path, "failed_reloads") == 20


def test_reload_keeps_old_model_if_input_lacks_columns(reloadable_sensor, log_path, table_model):
    counter_name = "failed_reloads"
    assert count_flagged_after_reload(reloadable_sensor, log_path, counter_name, table_model) == 20


def test_reload_reads_model_file_again(reloadable_sensor, log_path, log_model, tmp_path):
    calibration = replace(log_model.calibration, min_threshold=1.0)
    replace(log_model, calibration=calibration).save(tmp_path / "model.fvx")
    assert count_flagged_after_reload(reloadable_sensor, log_path, "reloads") == 10


def test_reload_reads_allowlist_again(reloadable_sensor, log_path, tmp_path):
    (tmp_path / "allowlist").write_text("dst_port=110-112")
    assert count_flagged_after_reload(reloadable_sensor, log_path, "reloads") == 17


@pytest.mark.parametrize("has_state", [False, True])
def test_reloaded_domain_rule_takes_effect(sensitive_model, log_path, start_detection, has_state):
    connections = factories.make_zeek_table(make_probes(20))
    handshakes = connections.select("ts", "uid", server_name=pl.lit("backup.example"))
    handshakes.write_ndjson(log_path.with_name("ssl.log"))
    connections[:10].write_ndjson(log_path)
    allowlist_path = append_bytes(log_path.with_name("allowlist"))
    state = log_path.with_name("state") if has_state else None
    sensor = start_detection(
        sensitive_model, log_path, follow=True, allow=allowlist_path, state=state
    )
    sensor.wait_for_counter("flows", 10)
    allowlist_path.write_text("backup.example")
    sensor.run.reload()
    sensor.wait_for_counter("reloads", 1)
    append_bytes(log_path, connections[10:].write_ndjson().encode())
    sensor.wait_for_counter("flows", 20)
    sensor.stop_run()
    assert sensor.run.counters.allowed_flows == 10


def test_reload_warns_if_the_names_of_packets_need_a_restart(
    sensitive_model, tmp_path, start_detection, caplog
):
    path = append_bytes(tmp_path / "live.pcap", pack_pcap(make_dns_queries([50_000])))
    allowlist_path = append_bytes(tmp_path / "allowlist")
    sensor = start_detection(sensitive_model, path, follow=True, allow=allowlist_path)
    sensor.wait_for_counter("packets", 1)
    allowlist_path.write_text("backup.example")
    sensor.run.reload()
    sensor.wait_for_counter("reloads", 1)
    sensor.stop_run()
    assert "Restart to read them" in caplog.text


def test_health_names_the_reloaded_model(sensitive_model, log_path, tmp_path, start_detection):
    sensitive_model.save(tmp_path / "new.fvx")
    sensor = start_detection(sensitive_model, log_path, follow=True, state=tmp_path / "state")
    sensor.run.reload(tmp_path / "new.fvx")
    sensor.wait_for_counter("reloads", 1)
    sensor.stop_run()
    with flowvax.StateStore(tmp_path / "state") as store:
        assert store.get_health().latest.model_name == "new.fvx"


def test_reload_keeps_host_context(log_model, day, log_path, start_detection):
    header, lines = split_zeek_log(day)
    sensor = start_detection(log_model, append_bytes(log_path, header, *lines[:900]), follow=True)
    sensor.wait_for_counter("flows", 900)
    sensor.run.reload()
    sensor.wait_for_counter("reloads", 1)
    append_bytes(log_path, *lines[900:])
    sensor.wait_for_counter("flows", day.height)
    assert get_totals(sensor.stop_run()) == get_totals(flowvax.detect(log_model, log_path))
