"""`detect` with a state directory, run again and again over files."""

import gzip
import json
import random
from collections import Counter
from datetime import timedelta

import polars as pl
import pytest

import flowvax
from flowvax.incidents.engine import IncidentEngine
from flowvax.sensor.committer import Committer
from flowvax.sensor.flagged_file import FlaggedFile
from flowvax.sensor.sinks import Dispatcher, FileSink
from flowvax.storage.outbox import Outbox
from tests import factories
from tests.behavior_factories import make_beacon, make_site_day, merge_flows
from tests.sensor.live_logs import append_bytes, get_totals, make_probes, split_zeek_log
from tests.sources.capture.packet_factories import make_dns_queries, pack_pcap, pack_pcapng
from tests.sources.names.name_factories import SERVER_IP, make_conn, make_dns, write_logs

BEACON = make_beacon(1)
INFECTED_DAY = merge_flows(make_site_day(1), BEACON)
HEADER, ROWS = split_zeek_log(make_probes(40))


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "archive").mkdir()
    return tmp_path / "archive"


@pytest.fixture
def run_once(sensitive_model, archive, tmp_path):
    """Run the sensor over the archive to its end, and return the run."""

    def run_to_end(model=sensitive_model, **options):
        run = flowvax.detect(model, archive, state=tmp_path / "state", **options)
        run.alerts = list(run)
        return run

    return run_to_end


def write_log(path, flows):
    path.write_bytes(gzip.compress(factories.make_zeek_log(flows).encode()))


def list_events(alerts):
    return [(alert.incident, alert.state) for alert in alerts if alert.state != "update"]


def test_second_run_reads_nothing(run_once, archive):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    assert [run_once().counters.flows for _ in range(2)] == [40, 0]


def test_finished_files_are_not_opened_again(run_once, archive, monkeypatch):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    append_bytes(archive / "weird.log", b"#separator \\x09\n#fields\tts\tname\n1\tx\n")
    run_once()
    monkeypatch.delattr("flowvax.sources.inputs.InputFile.open_raw")
    assert run_once().counters.records == 0


def test_grown_log_is_read_from_its_position(run_once, archive):
    append_bytes(archive / "conn.log", HEADER, *ROWS[:3])
    run_once()
    append_bytes(archive / "conn.log", *ROWS[3:])
    assert run_once().counters.records == 37


def test_log_that_was_rotated_and_compressed_is_read_from_its_position(run_once, archive):
    current = append_bytes(archive / "conn.log", HEADER, *ROWS[:10])
    run_once()
    (archive / "conn.1.log.gz").write_bytes(gzip.compress(b"".join([HEADER, *ROWS[:25]])))
    current.write_bytes(b"".join([HEADER, *ROWS[25:]]))
    assert run_once().counters.records == 30


def test_files_are_told_apart_although_their_header_is_very_long(run_once, archive):
    extra_columns = {f"unused_column_number_{index}": 0 for index in range(200)}
    flows = make_probes(40).with_columns(**extra_columns)
    flows[:30].write_csv(archive / "a.csv")
    flows[30:35].write_csv(archive / "b.csv")
    assert run_once().counters.records == 35
    append_bytes(archive / "a.csv", flows[35:].write_csv(include_header=False).encode())
    assert run_once().counters.records == 5


def test_half_written_line_is_read_once_it_is_complete(run_once, archive):
    append_bytes(archive / "conn.log", HEADER, *ROWS[:5], ROWS[5][:-2])
    first = run_once().counters
    append_bytes(archive / "conn.log", ROWS[5][-2:])
    second = run_once().counters
    assert (first.records, first.skipped) == (5, {"unfinished lines": 1})
    assert (second.records, second.skipped) == (1, {})


def test_log_that_has_only_its_header_is_read_once_it_has_rows(run_once, archive):
    append_bytes(archive / "conn.log", HEADER)
    assert run_once().counters.records == 0
    append_bytes(archive / "conn.log", *ROWS)
    assert run_once().counters.records == 40


def test_torn_line_in_a_file_is_counted_and_stops_nothing(run_once, archive):
    append_bytes(archive / "conn.log", HEADER, *ROWS[:5], ROWS[5][:20] + b"\n", *ROWS[6:])
    counters = run_once().counters
    assert (counters.records, counters.skipped) == (39, {"unreadable lines": 1})


def test_truncated_gzip_is_continued_once_it_is_complete(run_once, archive):
    header, rows = split_zeek_log(make_probes(3_000))
    data = gzip.compress(b"".join([header, *rows]))
    (archive / "conn.log.gz").write_bytes(data[: len(data) // 2])
    first_count = run_once().counters.records
    (archive / "conn.log.gz").write_bytes(data)
    assert 0 < first_count == 3_000 - run_once().counters.records < 3_000


def test_new_log_of_another_kind_is_not_taken_for_flows(run_once, archive):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    run_once()
    append_bytes(archive / "weird.log", b"#separator \\x09\n#fields\tts\tname\n1\tx\n")
    assert run_once().counters.records == 0


def test_snapshot_of_an_open_connection_does_not_hide_its_totals(run_once, archive):
    append_bytes(archive / "conn.1.log", HEADER, *ROWS[1:])
    write_log(archive / "open_conn.1.log.gz", make_probes(1).with_columns(duration=0.001))
    assert run_once().counters.flows == 39
    append_bytes(archive / "conn.2.log", HEADER, ROWS[0])
    assert run_once().counters.flows == 1


@pytest.mark.parametrize("pack_capture", [pack_pcap, pack_pcapng])
def test_grown_capture_is_read_from_its_last_whole_packet(pack_capture, run_once, archive):
    data = pack_capture(make_dns_queries(range(50_000, 50_100)))
    append_bytes(archive / "a.pcap", data[: len(data) // 2])
    first_count = run_once().counters.flows
    append_bytes(archive / "a.pcap", data[len(data) // 2 :])
    assert 0 < first_count == 100 - run_once().counters.flows < 100


def test_open_flows_of_a_meter_survive_a_crash(sensitive_model, archive, tmp_path, monkeypatch):
    monkeypatch.setattr(Committer, "is_commit_due", lambda *_: True)
    append_bytes(archive / "a.pcap", pack_pcap(make_dns_queries(range(50_000, 50_010))))
    with flowvax.detect(sensitive_model, archive, state=tmp_path / "state") as run:
        next(alerts for alerts in run.batches() if run.counters.packets)
    assert run.counters.flows == 0
    run = flowvax.detect(sensitive_model, archive, state=tmp_path / "state")
    list(run)
    assert (run.counters.packets, run.counters.flows) == (0, 10)


def test_name_from_an_earlier_run_reaches_a_later_flow(run_once, archive, tmp_path):
    allow = factories.write_file(tmp_path, "updates.example", "allow.txt")
    write_logs(archive, [make_dns("D", "updates.example", [SERVER_IP]), make_conn("C1", 1)])
    assert run_once(allow=allow).counters.allowed_flows == 1
    write_logs(archive, [make_conn("C1", 1), make_conn("C2", 60)])
    counters = run_once(allow=allow).counters
    assert (counters.flows, counters.allowed_flows) == (1, 1)


def test_run_that_finds_the_disk_full_is_repeated_by_the_next(sensitive_model, archive, tmp_path):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    options = {"state": tmp_path / "state", "close_incidents": True}
    with flowvax.detect(sensitive_model, archive, **options) as run:
        with run.database.read_transaction() as connection:
            connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(flowvax.InputError, match=r"state\.db .* the disk is full"):
            list(run)
    alerts = flowvax.detect(sensitive_model, archive, **options)
    assert get_totals(alerts) == get_totals(flowvax.detect(sensitive_model, archive))


def test_flagged_rows_that_could_not_be_written_are_written_by_the_next_run(
    run_once, archive, tmp_path
):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    flagged = tmp_path / "missing" / "flagged.jsonl"
    with pytest.raises(OSError, match=r"flagged\.jsonl"):
        run_once(flagged=flagged)
    flagged.parent.mkdir()
    run_once(flagged=flagged)
    run_once(flagged=flagged)
    assert len(flagged.read_text().splitlines()) == 40


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_other_formats_are_read_once(suffix, run_once, archive):
    flows = make_probes(40)
    writers = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}
    getattr(flows[:25], writers[suffix])(archive / f"a.{suffix}")
    first_count = run_once().counters.flows
    (archive / f"a.{suffix}").touch()
    getattr(flows[25:], writers[suffix])(archive / f"b.{suffix}")
    assert (first_count, run_once().counters.flows) == (25, 15)


def test_files_are_read_in_order_of_time_whatever_their_names(run_once, archive, monkeypatch):
    monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", 8)
    for number, offset in ((1, 30), (2, 15), (10, 0)):
        append_bytes(archive / f"conn.log.{number}", HEADER, *ROWS[offset : offset + 15])
    counters = run_once().counters
    assert (counters.flows, counters.late_flows) == (40, 0)


def test_logs_that_overlap_in_time_take_turns(run_once, archive, monkeypatch):
    monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", 100)
    monkeypatch.setattr("flowvax.sources.live.file_reading.BLOCK_BYTES", 2_000)
    monkeypatch.setattr("flowvax.sources.live.archive._SAMPLE_BYTES", 1_000)
    flows = make_probes(240)
    append_bytes(archive / "conn.a.log", factories.make_zeek_log(flows[::2]).encode())
    factories.make_zeek_table(flows[1::2]).write_ndjson(archive / "conn.b.log")
    counters = run_once().counters
    assert (counters.flows, counters.late_flows, counters.skipped) == (240, 0, {})


def test_beacon_across_runs_is_one_incident(run_once, archive, site_model):
    alerts = []
    period = (pl.col("start") - pl.col("start").min()).dt.total_hours() // 6
    for index, flows in enumerate(INFECTED_DAY.with_columns(period=period).partition_by("period")):
        write_log(archive / f"conn.{index}.log.gz", flows.drop("period"))
        alerts += run_once(site_model).alerts
    assert [state for _, state in list_events(alerts)] == ["open"]
    (closing,) = run_once(site_model, close_incidents=True).alerts
    assert (closing.incident, closing.flows) == (alerts[0].incident, BEACON.height)


def test_incident_closes_when_later_input_shows_that_it_ended(run_once, archive):
    write_log(archive / "conn.1.log.gz", make_probes(5))
    opened = run_once().alerts[0]
    later = make_probes(3).with_columns(pl.col("start") + timedelta(hours=1))
    write_log(archive / "conn.2.log.gz", later)
    assert (opened.incident, "close") in list_events(run_once().alerts)


def test_wrong_date_at_the_end_of_a_run_does_not_move_the_clock(run_once, archive):
    flows = make_probes(40)
    wrong_row = flows[:1].with_columns(pl.col("start") + timedelta(minutes=50))
    write_log(archive / "conn.1.log.gz", pl.concat([flows[:20], wrong_row]))
    alerts = run_once().alerts
    write_log(archive / "conn.2.log.gz", flows[20:])
    run = run_once()
    assert run.counters.late_flows == 0
    assert [state for _, state in list_events(alerts + run.alerts)] == ["open"]


def test_indicator_added_between_runs_matches_earlier_traffic(
    run_once, archive, site_model, tmp_path
):
    flows = make_site_day(1)
    write_log(archive / "conn.log.gz", flows)
    assert run_once(site_model).alerts == []
    indicators = factories.write_file(tmp_path, flows["dst_ip"][-1], "indicators.txt")
    assert "indicator" in {
        alert.kind for alert in run_once(site_model, indicators=indicators).alerts
    }


def test_frames_continue_the_incidents_of_earlier_frames(sensitive_model, tmp_path):
    flows = make_probes(20)
    alerts = list(flowvax.detect(sensitive_model, flows[:10], state=tmp_path))
    alerts += flowvax.detect(sensitive_model, flows[10:], state=tmp_path, close_incidents=True)
    assert get_totals(alerts) == get_totals(flowvax.detect(sensitive_model, flows))


def test_second_sensor_on_the_directory_is_refused(run_once, sensitive_model, archive, tmp_path):
    append_bytes(archive / "conn.log", HEADER, *ROWS)
    with (
        flowvax.detect(sensitive_model, archive, state=tmp_path / "state"),
        pytest.raises(flowvax.InputError, match="is in use by another"),
    ):
        run_once()
    assert run_once().counters.flows == 40


# Before a batch, inside the commit, and between the commit and each output.
CRASH_POINTS = [
    (IncidentEngine, "process_batch"),
    (Outbox, "add_alerts"),
    (FlaggedFile, "flush"),
    (Dispatcher, "deliver_alerts"),
]


class Crash(BaseException):
    """Ends a run with no chance to store anything, as SIGKILL does."""


def run_with_crashes(model, log_path, directory, crash_probability, monkeypatch):
    """Run until a pass ends undisturbed. Return the output's events, flagged rows and crashes."""
    generator = random.Random(0)
    crash_count = 0

    def inject_crash(function):
        def call_or_crash(*arguments, **keywords):
            if generator.random() < crash_probability:
                raise Crash
            return function(*arguments, **keywords)

        return call_or_crash

    with monkeypatch.context() as patch:
        patch.setattr(Committer, "is_commit_due", lambda *_: generator.random() < 0.7)
        for owner, name in CRASH_POINTS:
            patch.setattr(owner, name, inject_crash(getattr(owner, name)))
        options = {"state": directory / "state", "flagged": directory / "flagged.jsonl"}
        while True:
            try:
                with (
                    flowvax.detect(model, log_path, close_incidents=True, **options) as run,
                    Dispatcher([FileSink(directory / "alerts.jsonl")], run.database) as dispatcher,
                ):
                    run.write_alerts([dispatcher])
                break
            except Crash:
                crash_count += 1
    alerts = (directory / "alerts.jsonl").read_text().splitlines()
    flagged = (directory / "flagged.jsonl").read_text().splitlines()
    return [json.loads(line) for line in alerts], Counter(flagged), crash_count


@pytest.mark.parametrize("model_name", ["site_model", "log_model"])
def test_crashes_at_random_points_change_no_alert(model_name, request, day, tmp_path, monkeypatch):
    model = request.getfixturevalue(model_name)
    flows = INFECTED_DAY if model_name == "site_model" else day
    log_path = factories.write_file(tmp_path, factories.make_zeek_log(flows), "conn.log")
    monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", flows.height // 5)
    monkeypatch.setattr(
        "flowvax.sources.live.file_reading.BLOCK_BYTES", log_path.stat().st_size // 8
    )
    results = []
    for crash_probability in (0, 0.13):
        directory = tmp_path / str(crash_probability)
        directory.mkdir()
        results.append(run_with_crashes(model, log_path, directory, crash_probability, monkeypatch))
    (expected_alerts, expected_rows, _), (alerts, rows, crash_count) = results
    assert crash_count >= 3
    assert expected_alerts and expected_rows
    assert (alerts, rows) == (expected_alerts, expected_rows)
