"""Incidents on the UGR'16 day, and the speed of the commands on a large Zeek log."""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import flowvax
from benchmarks.datasets import UGR_DAY
from benchmarks.measurement import FLOWVAX_COMMAND, measure_process
from benchmarks.real_networks import rita
from benchmarks.real_networks.large_log import (
    BEACON_HOST,
    HOME_NETWORK,
    append_slow_beacon,
    write_large_log,
)
from benchmarks.reporting import format_ratio, print_result

_UGR_NOON = b"2016-04-11 12:00:00"
_GROUP_BY_SCRIPT = """
import sys
import polars as pl
rows = pl.scan_csv(
    sys.argv[1], separator="\\t", comment_prefix="#", has_header=False, null_values="-"
)
names = rows.collect_schema().names()
print(rows.group_by(names[2], names[4], names[5]).agg(pl.len(), pl.sum(names[17])).collect().height)
"""
_OFFICE_ROW_COUNT = 2_000_000
# Takes the path for standard output, and then the command.
_REDIRECT_COMMAND = ("sh", "-c", 'exec "$@" > "$0"')


def count_ugr16_incidents():
    """Incidents a day on UGR'16, trained before noon and run after noon."""
    with TemporaryDirectory() as directory:
        morning_path = Path(directory, "morning.csv")
        afternoon_path = Path(directory, "afternoon.csv")
        _split_ugr16_day(morning_path, afternoon_path)
        model = flowvax.train(morning_path)
        run = flowvax.detect(model, afternoon_path)
        last_alerts = {alert.incident: alert for alert in run}.values()
    print_result(
        "detect, 12 hours",
        flows=run.counters.flows,
        incidents=len(last_alerts),
        incidents_a_day=2 * len(last_alerts),
        hosts=len({alert.sources.top[0] for alert in last_alerts}),
    )
    print_result("by kind", **Counter(alert.kind for alert in last_alerts))
    print_result("by severity", **Counter(alert.severity_name for alert in last_alerts))


def time_large_log(row_count=2_000_000, repeats=3):
    """`hunt`, `detect` and `flows` on 2 million Zeek rows, against RITA's score in pandas."""
    with TemporaryDirectory() as directory:
        log_path = Path(directory, "conn.log")
        training_path = Path(directory, "training.log")
        model_path = Path(directory, "site.fvx")
        output_path = Path(directory, "flows.parquet")
        print_result("log", rows=row_count, hosts=write_large_log(log_path, row_count))
        write_large_log(training_path, row_count, day_offset=1)

        peer_command = (sys.executable, rita.__file__, log_path, HOME_NETWORK)
        peer_seconds = _time_command("RITA's score in pandas", peer_command, repeats)
        hunt_seconds = _time_command("hunt", (*FLOWVAX_COMMAND, "hunt", log_path), repeats)
        print_result("hunt against the peer", speedup=format_ratio(peer_seconds / hunt_seconds))

        train_command = (*FLOWVAX_COMMAND, "train", training_path, "-o", model_path)
        _time_command("train on the other day", train_command, 1)
        detect_command = (*FLOWVAX_COMMAND, "detect", model_path, log_path)
        detect_seconds = _time_command("detect", detect_command, repeats)
        print_result("detect against the peer", speedup=format_ratio(peer_seconds / detect_seconds))

        group_by_command = (sys.executable, "-c", _GROUP_BY_SCRIPT, log_path)
        group_by_seconds = _time_command("one Polars group-by", group_by_command, repeats)
        flows_command = (*FLOWVAX_COMMAND, "flows", log_path, "-o", output_path)
        flows_seconds = _time_command("flows", flows_command, repeats)
        print_result(
            "flows against the group-by", time=format_ratio(flows_seconds / group_by_seconds)
        )


def measure_hunt_at_scale(office_count=50):
    """`hunt` on 100 million Zeek rows, in one process and on a local cluster."""
    with TemporaryDirectory() as directory:
        log_paths = [Path(directory, f"conn.{index}.log") for index in range(office_count)]
        host_count = sum(
            write_large_log(path, _OFFICE_ROW_COUNT, office_index=index)
            for index, path in enumerate(log_paths)
        )
        append_slow_beacon(log_paths)
        print_result("logs", rows=office_count * _OFFICE_ROW_COUNT, hosts=host_count)
        output_path = Path(directory, "hunt.json")
        command = (*_REDIRECT_COMMAND, output_path, *FLOWVAX_COMMAND, "hunt", *log_paths, "--json")
        cluster_options = ("--cluster=local", "--work", Path(directory, "work"))
        results = []
        for title, options in (("one process", ()), ("local cluster", cluster_options)):
            _time_command(title, (*command, *options), 1)
            results.append(json.loads(output_path.read_text()))
            findings = results[-1]["findings"]
            print_result(
                title,
                flows=results[-1]["flow_count"],
                findings=len(findings),
                beacon_flows=sum(
                    each["flow_count"] for each in findings if each["src_ip"] == BEACON_HOST
                ),
            )
        print_result("both", are_equal=results[0] == results[1])


def _time_command(title, command, repeats):
    """Print the usage of the fastest of `repeats` whole processes, and return its seconds."""
    usage = measure_process(*command, repeats=repeats)
    print_result(title, seconds=f"{usage.seconds:.1f}", peak_megabytes=usage.peak_megabytes)
    return usage.seconds


def _split_ugr16_day(morning_path, afternoon_path):
    """Split by end time, the first field. The few `blacklist` rows stay, labelled as background."""
    with (
        gzip.open(UGR_DAY) as lines,
        morning_path.open("wb") as morning_file,
        afternoon_path.open("wb") as afternoon_file,
    ):
        for line in lines:
            file = morning_file if line < _UGR_NOON else afternoon_file
            file.write(line.replace(b"blacklist", b"background"))
