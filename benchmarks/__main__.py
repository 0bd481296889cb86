"""The command line: `python -m benchmarks [--seeds N] all | NAME...`."""

import argparse
import logging
import sys

from benchmarks import (
    added_packet,
    balancing,
    capture,
    console,
    datasets,
    detection,
    entry_points,
    formats,
    novelty,
    reliability,
    robustness,
    scale,
    sensor,
    sensor_state,
    speed,
    synthesis,
    transfer,
    wide_tables,
)
from benchmarks.real_networks import large_networks, runs, verdicts

TIMING_BENCHMARKS = (
    "start_up",
    "commands",
    "each_format",
    "score_peers",
    "reading_speed",
    "netflow_speed",
    "capture_speed",
    "training",
    "scoring",
    "distances",
    "search",
    "immune",
    "reproductions",
)


def run_timing_benchmarks():
    """Every timing of the docs' Speed section. Takes about 15 minutes."""
    for name in TIMING_BENCHMARKS:
        print(f"\n## {name}", flush=True)
        BENCHMARKS[name]()


# The docs cite these names. The first line of a function's docstring is its description.
BENCHMARKS = {
    "capture_flood": capture.measure_flood_memory,
    "capture_fuzz": capture.run_capture_fuzzer,
    "capture_names": capture.time_capture_names,
    "capture_speed": capture.time_packet_meter,
    "console": console.time_console_pages,
    "budget": detection.measure_held_out_false_alarms,
    "drift": detection.evaluate_calibration_under_drift,
    "drift_unlabelled": detection.evaluate_unlabelled_calibration,
    "iot23": detection.evaluate_iot23_captures,
    "kdd99": detection.evaluate_kdd99,
    "nsl": detection.evaluate_nsl_kdd,
    "zeek": detection.evaluate_zeek_logs,
    "commands": entry_points.time_commands,
    "each_format": entry_points.time_each_format,
    "reproductions": entry_points.time_reproductions,
    "score_peers": entry_points.time_score_against_peer,
    "start_up": entry_points.time_startup,
    "timings": run_timing_benchmarks,
    "netflow_speed": formats.time_netflow_decoding,
    "reading_memory": formats.measure_reading_memory,
    "reading_speed": formats.time_reading,
    "evolution": novelty.evaluate_detector_evolution,
    "unlabelled": novelty.evaluate_unlabelled_training,
    "unlabelled_heavy": novelty.evaluate_heavy_contamination,
    "unseen": novelty.evaluate_unseen_families,
    "real_networks": runs.evaluate_real_networks,
    "verdicts": verdicts.evaluate_verdicts,
    "ugr16_incidents": large_networks.count_ugr16_incidents,
    "hunt_speed": large_networks.time_large_log,
    "hunt_scale": large_networks.measure_hunt_at_scale,
    "burst_coverage": reliability.measure_burst_coverage,
    "coverage": reliability.measure_held_out_coverage,
    "wrong_labels": reliability.evaluate_wrong_labels,
    "added_packet": added_packet.evaluate_added_packet,
    "evasion_search": robustness.compare_evasion_searches,
    "padded": robustness.evaluate_padding,
    "padded_gan": robustness.evaluate_padding_with_gan_hardening,
    "relabelled": robustness.evaluate_label_poisoning,
    "cost_per_row": scale.measure_cpu_per_row,
    "scale": scale.measure_memory_at_scale,
    "alert_delay": sensor.measure_alert_latency,
    "detect_speed": sensor.time_detect,
    "incident_budget": sensor.evaluate_incident_budget,
    "incidents": sensor.count_events_per_flagged_flow,
    "late_flows": sensor.count_late_flow_changes,
    "replay": sensor.measure_replay_memory,
    "restart": sensor.measure_restart_false_alarms,
    "state_week": sensor_state.replay_week,
    "distances": speed.time_distances,
    "immune": speed.time_immune_detectors,
    "immune_memory": speed.measure_immune_memory,
    "scoring": speed.time_forest_prediction,
    "search": speed.time_genetic_search,
    "training": speed.time_training,
    "auto_balance": balancing.evaluate_auto_balance,
    "balancing": balancing.compare_balancing_methods,
    "ctgan": synthesis.evaluate_ctgan,
    "synthetic": synthesis.evaluate_generator,
    "transfer": transfer.evaluate_portable_models,
    "wide_synth": wide_tables.measure_wide_synthesis,
    "wide_train": wide_tables.measure_categorical_training,
}


def get_description(name):
    return BENCHMARKS[name].__doc__.splitlines()[0]


def main(arguments):
    """Run the benchmarks that the command line `arguments` name, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a benchmark, or all")
    parser.add_argument("--seeds", type=int, default=len(datasets.SEEDS), help="the seed count")
    options = parser.parse_intermixed_args(arguments)
    if options.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {options.seeds}")
    datasets.SEEDS[:] = range(options.seeds)
    names = options.names
    if names == ["all"]:
        names = [name for name in BENCHMARKS if name != "timings"]  # which only runs others
    unknown_names = [name for name in names if name not in BENCHMARKS]
    if unknown_names:
        print(f"unknown benchmarks: {', '.join(unknown_names)}", file=sys.stderr)
    if unknown_names or not names:
        print(parser.format_usage())
        for name in BENCHMARKS:
            print(f"  {name:18}{get_description(name)}")
        return 2 if unknown_names else 0
    logging.getLogger("flowvax").setLevel(logging.ERROR)
    for name in names:
        print(f"\n# {name}: {get_description(name)}", flush=True)
        BENCHMARKS[name]()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
