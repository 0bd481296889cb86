import gzip
import os
import shutil
import signal
from copy import replace
from itertools import pairwise

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax import Cluster, InputError
from flowvax.counters import RECORDS
from flowvax.features.context.tracker import HostContextTracker
from flowvax.features.context.windows import ContextWindows
from flowvax.papers import assiri
from flowvax.pipeline.cluster import chunks
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.schema.records import to_builtins
from tests import factories
from tests.hunting import traffic
from tests.papers import factories as paper_factories
from tests.pipeline.zeek_factories import copy_for_worker, format_log, make_connections

CHEAP_TRAINING = {"method": "tree", "harden": False, "hold_out": False}


def export_flows(data, cluster=None):
    return pl.concat(flowvax.export(data, cluster))


def join_context_columns(model, rows, predictions):
    """Show every context column, since a score may not depend on them all."""
    names = [column.name for column in model.windows.columns]
    return rows.select(context=pl.concat_str(names, separator=" ")).to_series()


def score_annotated(model, data, cluster=None, annotator=join_context_columns):
    return pl.concat(model.score_batches(data, annotator, cluster))


def test_scores_and_context_equal_one_process(ugr_model, ugr_path, cluster, caplog):
    with caplog.at_level("INFO", "flowvax"):
        scores = score_annotated(ugr_model, ugr_path, cluster)
    assert_frame_equal(scores, score_annotated(ugr_model, ugr_path), check_exact=True)
    for step in ("Reading", "Assembling flows", "Processing flows"):
        assert f"{step}: 3 of" in caplog.text  # otherwise no task boundary was crossed


def test_finished_job_deletes_its_work_directory(ugr_path, scheduler_address, tmp_path):
    export_flows(ugr_path, Cluster(scheduler_address, tmp_path / ".flowvax-work"))
    assert not list(tmp_path.iterdir())


def test_export_equals_one_process(ugr_path, cluster):
    assert_frame_equal(export_flows(ugr_path, cluster), export_flows(ugr_path), check_exact=True)


def test_evaluation_equals_one_process(ugr_model, ugr_path, cluster):
    assert ugr_model.evaluate(ugr_path, cluster).to_dict() == ugr_model.evaluate(ugr_path).to_dict()


def test_training_draws_same_sample_as_one_process(ugr_path, cluster):
    expected = flowvax.train(ugr_path, 0.05, max_rows=200, **CHEAP_TRAINING)
    model = flowvax.train(ugr_path, 0.05, cluster=cluster, max_rows=200, **CHEAP_TRAINING)
    assert "random sample" in expected.notes[0]
    assert model.site_baseline.summary.flow_count > 200
    assert model.compute_digest() == expected.compute_digest()


@pytest.mark.parametrize("copied_count", [0, 2, 300])
def test_zeek_duplicates_give_same_output_as_one_process(
    copied_count, cluster, log_model, tmp_path
):
    connections = make_connections(300)
    records = pl.concat([connections, copy_for_worker(connections.head(copied_count), 1)])
    path = factories.write_file(tmp_path, format_log(records))
    assert_frame_equal(export_flows(path, cluster), export_flows(path), check_exact=True)
    assert_frame_equal(log_model.score(path, cluster), log_model.score(path), check_exact=True)


def test_slices_are_stitched_across_tasks(cluster, tmp_path):
    lines = ["StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes"]
    for second in range(0, 500, 5):
        lines += [
            f"2011/08/10 09:{second // 60:02}:{second % 60:02}.000000,4.9,udp,10.0.0.{host},"
            f"{1024 + (second // (25 * host))},<->,10.0.1.1,53,CON,4,400,200"
            for host in range(1, 9)
        ]
    path = factories.write_file(tmp_path, "\n".join(lines))
    expected = export_flows(path)
    assert 8 < expected.height < 100
    assert_frame_equal(export_flows(path, cluster), expected, check_exact=True)


def test_every_file_type_gives_its_rows_once_and_in_order(cluster, tmp_path):
    rows = factories.drop_labels(flowvax.simulate(0, 0.012)).with_columns(note=pl.lit("plain"))
    rows.write_parquet(tmp_path / "a.parquet")
    rows.write_ndjson(tmp_path / "b.jsonl")
    text = rows.write_csv()
    factories.write_file(tmp_path, "A title\r\n" + text.replace("\n", "\r\n\r\n"), "c.csv")
    factories.write_file(tmp_path, gzip.compress(text.encode()), "d.csv.gz")
    factories.write_file(tmp_path, text.replace("plain", '"a' + "\n-" * 200 + '"'), "e.csv")
    factories.write_file(tmp_path, text.encode("utf-16"), "f.csv")
    local_flows = flowvax.read(*sorted(tmp_path.iterdir()), rows)
    cluster_flows = flowvax.read(*sorted(tmp_path.iterdir()), rows)
    expected = export_flows(local_flows)
    assert_frame_equal(export_flows(cluster_flows, cluster), expected, check_exact=True)
    assert cluster_flows.counts == local_flows.counts
    assert local_flows.counts[RECORDS] == 7 * rows.height


def test_error_names_line_number_within_whole_file(cluster, tmp_path, table_model):
    lines = factories.make_table(2_500).write_csv().splitlines()
    lines[2_400] = "1,2"
    with pytest.raises(InputError, match="line 2401: has 2 fields"):
        table_model.score(factories.write_file(tmp_path, "\n".join(lines)), cluster)


def test_killed_worker_loses_and_duplicates_no_row(ugr_model, ugr_path, cluster, tmp_path):
    pid_path = tmp_path / "killed"

    def kill_worker_once(model, rows, predictions):
        if (rows["_row"] == 500).any() or (rows["_reply_row"] == 500).any():
            if not pid_path.exists():
                pid_path.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            assert pid_path.read_text() != str(os.getpid())
        return predictions["score"].alias("annotation")

    scores = score_annotated(ugr_model, ugr_path, cluster, kill_worker_once)
    assert int(pid_path.read_text()) != os.getpid()
    assert_frame_equal(scores.drop("annotation"), ugr_model.score(ugr_path), check_exact=True)


@pytest.fixture
def interrupted_job(ugr_model, ugr_path, cluster, tmp_path):
    """Interrupt scoring of `path`. Returns a function that scores again, and gives the fraction
    of flows that it had to process."""
    path = tmp_path / "input"
    shutil.copy(ugr_path, path)
    interrupt_path = tmp_path / "interrupt"
    progress_path = tmp_path / "progress"
    last_start = flowvax.read(path).frame["start"].max()

    def record_progress(model, rows, predictions):
        if interrupt_path.exists() and (rows["start"] == last_start).any():
            raise KeyError("interrupted")
        with progress_path.open("a") as file:
            file.write("." * rows.height)
        return predictions["score"].alias("annotation")

    def measure_processed_fraction(model, data):
        progress_path.write_text("")
        scores = score_annotated(model, data, cluster, record_progress).drop("annotation")
        assert_frame_equal(scores, model.score(data), check_exact=True)
        return len(progress_path.read_text()) / scores["flow_id"].n_unique()

    interrupt_path.touch()
    with pytest.raises(KeyError):
        score_annotated(ugr_model, path, cluster, record_progress)
    for worker in cluster.client.nthreads():  # wait for the tasks that had started
        cluster.client.submit(int, workers=[worker], pure=False).result()
    interrupt_path.unlink()
    return measure_processed_fraction


def test_interrupted_job_resumes_from_checkpoints(interrupted_job, ugr_model, tmp_path):
    assert 0 < interrupted_job(ugr_model, tmp_path / "input") < 1


def test_checkpoints_are_not_used_for_other_model_or_options(interrupted_job, ugr_model, tmp_path):
    other_model = replace(ugr_model, calibration=replace(ugr_model.calibration, min_threshold=1))
    assert interrupted_job(other_model, tmp_path / "input") == 1
    assert interrupted_job(ugr_model, flowvax.read(tmp_path / "input", time_zone="+02:00")) == 1


def test_checkpoints_are_not_used_after_input_changes(interrupted_job, ugr_model, tmp_path):
    path = tmp_path / "input"
    status = path.stat()
    path.write_text(path.read_text().replace(",443,", ",444,"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert interrupted_job(ugr_model, path) == 1


def test_rules_are_part_of_cache_key(ugr_path):
    def describe_options(network):
        rules = flowvax.Rules.parse(f"scan src={network}\nbenign")
        return repr(flowvax.read(ugr_path, rules=rules).options)

    description = describe_options("10.9.0.0/16")
    assert description == describe_options("10.9.0.0/16") != describe_options("10.8.0.0/16")
    assert "0x" not in description


@pytest.mark.parametrize("capacity", [16, 1024])
def test_replayed_context_equals_uninterrupted_context(ugr_path, capacity):
    flows = pl.concat(flowvax.read(ugr_path).batches())
    windows = ContextWindows(10, 100)
    uninterrupted = HostContextTracker(windows, capacity)
    expected = uninterrupted.add_context_columns(flows)
    merged = HostContextTracker(windows, capacity)
    end_times = flows[END_TIME_COLUMN]
    boundaries = [end_times[0], end_times[200], end_times[400], end_times[-1] + 1]
    batches = []
    for start, end in pairwise(boundaries):
        tracker = HostContextTracker(windows, capacity)
        replay_start = start - 2 * windows.long_seconds * 10**6
        earlier = flows.filter(end_times.is_between(replay_start, start, "left"))
        tracker.replay_flows([earlier], boundaries[0], replay_start)
        current = flows.filter(end_times.is_between(start, end, "left"))
        batches.append(tracker.add_context_columns(current))
        merged.merge_state(tracker.get_state())
    assert_frame_equal(pl.concat(batches), expected, check_exact=True)
    assert merged.get_state() == uninterrupted.get_state()
    assert bool(uninterrupted.evicted_count) == (capacity == 16)


@pytest.mark.parametrize(("length", "max_rows", "expected"), [(25, 1_000, 55), (70, 25, 50)])
def test_replay_start_is_limited_by_length_and_capacity(length, max_rows, expected):
    index = pl.DataFrame(
        {"min_key": range(0, 100, 10), "max_key": range(9, 100, 10), "row_count": 10}
    )
    assert chunks.find_replay_start(index, 80, length, max_rows) == expected


def test_poisoning_audit_equals_one_process(cluster):
    model = flowvax.train(factories.make_table(300), 0.05, **CHEAP_TRAINING)
    rows = factories.make_table(300, 1)
    options = {"rows": 2, "queries": 2, "time_limit": 0, "gan": False}
    expected = flowvax.audit(model, rows, **options).poisoning
    assert expected
    poisoning = flowvax.audit(model, rows, cluster=cluster, **options).poisoning
    assert to_builtins(poisoning) == to_builtins(expected)


def test_reproduction_equals_one_process(cluster, tmp_path, monkeypatch):
    monkeypatch.setitem(assiri.CONFIG_BY_EFFORT, "quick", assiri.AssiriConfig(2, 0, 2))
    paper_factories.write_unsw_file(tmp_path, "unsw.csv", 60)
    expected = flowvax.reproduce("assiri-2021", tmp_path, seeds=1, effort="quick")
    result = flowvax.reproduce("assiri-2021", tmp_path, seeds=1, effort="quick", cluster=cluster)
    assert result.to_dict()["results"] == expected.to_dict()["results"]


def test_interrupted_sweep_resumes_only_with_same_cache_key(cluster, tmp_path):
    progress_path = tmp_path / "progress"

    def compute_square(number):
        with progress_path.open("a") as file:
            file.write(str(number))
        return {"square": number * number}

    def run_sweeps(cache_key, is_interrupted=False):
        progress_path.write_text("")
        with cluster.open_sweep(cache_key) as sweep:
            assert sweep("Squares", compute_square, [(1,), (2,)]) == [{"square": 1}, {"square": 4}]
            if is_interrupted:
                raise KeyError("interrupted")
            assert sweep("More", compute_square, [(3,)]) == [{"square": 9}]
        return "".join(sorted(progress_path.read_text()))

    with pytest.raises(KeyError):
        run_sweeps("first", is_interrupted=True)
    assert [run_sweeps(key) for key in ("other", "first", "first")] == ["123", "3", "123"]


def get_listening_addresses():
    process = psutil.Process()
    return {
        connection.laddr
        for member in (process, *process.children(recursive=True))
        for connection in member.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


def test_local_cluster_listens_only_on_loopback_with_tls(s3_port):
    before = get_listening_addresses()
    with Cluster("local") as local:
        assert {address.ip for address in get_listening_addresses() - before} == {"127.0.0.1"}
        assert local.client.scheduler.address.startswith("tls://")
        assert local.client.submit(os.getpid).result() != os.getpid()
    assert get_listening_addresses() <= before


@pytest.mark.parametrize("uses_model", [False, True])
def test_hunt_above_the_conversation_limit_equals_one_process(
    uses_model, cluster, site_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster, "part_rows", 1_500)
    monkeypatch.setattr("flowvax.behavior.analyzer.MAX_BUFFERED_FLOWS", 500)
    flows = traffic.make_day(traffic.make_beacon())
    flows = flows.with_columns(pl.col("start").dt.truncate("1m"), duration=1.0)  # equal end times
    path = traffic.write_log(tmp_path, traffic.make_conn_table(flows))
    options = {"model": site_model if uses_model else None, "max_conversations": 100}
    expected = flowvax.hunt(path, **options)
    assert expected.findings
    assert expected.traffic.conversation_count > options["max_conversations"]
    assert flowvax.hunt(path, **options, cluster=cluster).to_dict() == expected.to_dict()


@pytest.mark.parametrize("uses_model", [False, True])
def test_hunt_equals_one_process(uses_model, cluster, site_model, tmp_path):
    traffic.write_named_day(tmp_path)
    options = {"model": site_model if uses_model else None, "min_score": 0.1}
    expected = flowvax.hunt(tmp_path, **options)
    result = flowvax.hunt(tmp_path, **options, cluster=cluster)
    assert traffic.BEACON_NAME in [finding.name for finding in expected.findings]
    assert result.to_dict() == expected.to_dict()
    assert result.get_charts(result.findings[0]) == expected.get_charts(expected.findings[0])
