"""`flowvax demo`."""

from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory, mkdtemp

import typer
lazy import polars as pl

import flowvax
from flowvax.cli import options
from flowvax.cli.state_options import describe_console_command
lazy from flowvax.auditing.runner import Audit
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.cli.demo_state import write_demo_state
lazy from flowvax.datasets.attacks import AttackSimulator, Beacon
lazy from flowvax.pipeline.writers import write_table
lazy from flowvax.report.alerts import create_alert_formatter
lazy from flowvax.report.blocks import Section
lazy from flowvax.report.sections.audit import describe_evasion
lazy from flowvax.report.sections.evaluation import build_evaluation_sections
lazy from flowvax.report.sections.hunt import build_brief_section
lazy from flowvax.report.sections.model import build_model_sections
lazy from flowvax.sources.capture.simulated import write_capture
lazy from flowvax.storage.database import DATABASE_FILE_NAME

_UNSEEN_FAMILY = "password guessing"
_HOME_NET = "10.0.0.0/16"
_WORKSTATION_PREFIX = "10.0.1."
_BEACON_SERVER = "192.0.2.66"  # reserved for documentation, like the simulator's outside hosts
_BEACON_DURATION_SECONDS = 23 * 3_600
_MODEL_FILE_NAME = "model.fvx"
_MAX_PRINTED_FINDINGS = 5
_MAX_PRINTED_INCIDENTS = 6
# The capture's packet count is kept below this multiple of the day's flow count, where possible.
_MAX_CAPTURE_PACKETS_PER_FLOW = 15


def run_demo(
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Write the reports, flows, capture, model, alerts and state directory here. By "
            "default, only a state directory is kept, in the temporary directory.",
        ),
    ] = None,
    scale: Annotated[
        float,
        typer.Option(
            min=0.05,
            max=100,
            metavar="X",
            help="The size of the simulated network. At 1, a day has about 36,000 flows.",
        ),
    ] = 1.0,
    seed: options.Seed = 0,
    report_path: options.ReportPath = None,
) -> None:
    """Hunt, train, test, audit and raise alerts on a simulated network. Needs no download."""
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
        report_path = report_path or output_directory / "report.html"
    outputs.check_file_path(report_path, (), "--report")
    training_day = flowvax.simulate(2 * seed, scale)
    training_day = training_day.filter(pl.col("family").ne_missing(_UNSEEN_FAMILY))
    test_day = flowvax.simulate(2 * seed + 1, scale)

    print("Hunting in a simulated day of a small office, with no model and no labels.", flush=True)
    with progress.show_progress():
        hunted_day = _add_beacon(test_day.drop("label", "family"), seed)
        hunt = flowvax.hunt(hunted_day, home_net=_HOME_NET)
    _print_step(build_brief_section(hunt, _MAX_PRINTED_FINDINGS), wrap=False)

    print(
        f"\nTraining on one simulated day: {training_day.height:,} labelled flows, with no "
        f"{_UNSEEN_FAMILY}.",
        flush=True,
    )
    with progress.show_progress():
        model = flowvax.train(training_day, "0.5%", seed=seed, hold_out=False)
        evaluation = model.evaluate(test_day)
    title = f"A second simulated day, with other hosts attacking, and {_UNSEEN_FAMILY} too"
    _print_step(*build_model_sections(model), *build_evaluation_sections(evaluation, title=title))

    with progress.show_progress():
        audit = flowvax.audit(
            model, test_day, seed=seed, rows=60, queries=200, gan=False, poisoning=False
        )
    assert isinstance(audit, Audit)  # the day is labelled
    _print_step(
        Section("A short audit; `flowvax audit` does more", [describe_evasion(audit.evasion)])
    )

    with TemporaryDirectory(prefix="flowvax-") as temporary_directory:
        capture_path = Path(output_directory or temporary_directory, "capture.pcap")
        alerts = _run_detection(model, test_day, capture_path)

    explanation = None
    if report_path:
        with progress.show_progress():
            explanation = flowvax.explain_model(model, test_day, alerts=5)
            inspection = flowvax.inspect(training_day)
        results = (evaluation, audit, explanation, model, inspection)
        outputs.write_report(report_path, *results, title="Demo on a simulated office network")

    if not output_directory:
        console.print_messages("`flowvax demo -o DIR` also writes reports and keeps the files.")
        _leave_state_directory(Path(mkdtemp(prefix="flowvax-demo-")), seed, scale)
        return
    outputs.write_report(output_directory / "hunt.html", hunt, title="Hunt in a simulated office")
    write_table([hunted_day], output_directory / "hunt.csv")
    write_table([training_day], output_directory / "day1.csv")
    write_table([test_day], output_directory / "day2.csv")
    with progress.show_progress():
        write_table(model.score_batches(test_day), output_directory / "day2-scores.csv")
    model.save(output_directory / _MODEL_FILE_NAME)
    format_eve = create_alert_formatter("eve", _MODEL_FILE_NAME, live=False)
    outputs.write_text(output_directory / "alerts.json", "".join(format_eve(alerts)))
    if explanation and explanation.lattice:
        outputs.write_text(output_directory / "lattice.svg", explanation.lattice.to_svg())
    console.print_messages(
        f"Wrote the flows, capture, model, scores, alerts and lattice to {output_directory}."
    )
    _leave_state_directory(output_directory / "state", seed, scale)


def _leave_state_directory(directory: Path, seed: int, scale: float) -> None:
    if (directory / DATABASE_FILE_NAME).exists():  # it may hold verdicts
        text = f"Kept the existing state directory {directory}."
    else:
        with progress.show_progress():
            write_demo_state(directory, _HOME_NET, seed, scale)
        text = f"The incidents of two more simulated days are in {directory}."
    _print_step(Section("Triage", [text, describe_console_command(directory)]), wrap=False)


def _add_beacon(flows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Add a beacon with jitter, whose single flows are copies of its host's own browsing."""
    local_flows = flows.filter(pl.col("src_ip").str.starts_with(_WORKSTATION_PREFIX))
    host = local_flows["src_ip"].mode().sort()[0]
    simulator = AttackSimulator(flows, window_seconds=_BEACON_DURATION_SECONDS)
    beacon = simulator.simulate_attack(Beacon(period_seconds=300, jitter=0.5), host, seed)
    beacon_flows = beacon.flows.with_columns(dst_ip=pl.lit(_BEACON_SERVER))
    return pl.concat([flows, beacon_flows]).sort("start", maintain_order=True)


def _print_step(*sections: Section, wrap: bool = True) -> None:
    print()
    console.print_sections(sections, wrap)


def _run_detection(
    model: flowvax.Model, flows: pl.DataFrame, capture_path: Path
) -> list[flowvax.Alert]:
    """Write part of `flows` as packets, print the most severe incidents, and return every alert."""
    with progress.show_progress():
        packet_count = write_capture(_select_capture_flows(flows), capture_path)
        run = flowvax.detect(model, capture_path, home_net=_HOME_NET)
        alerts = list(run)
    incidents = [alert for alert in alerts if alert.state == "close"]
    incidents.sort(key=lambda alert: (alert.severity, -alert.flows))
    counters = run.counters
    summary = (
        f"Its {packet_count:,} simulated packets make {counters.flows:,} flows. "
        f"Flagged: {counters.flagged_flows:,}. Incidents: {counters.incidents:,}."
    )
    if len(incidents) > _MAX_PRINTED_INCIDENTS:
        summary += " The most severe:"
    _print_step(Section("Alerts from a capture of part of the second day", [summary]))
    format_table = create_alert_formatter("table", _MODEL_FILE_NAME, live=False)
    print()
    print("".join(format_table(incidents[:_MAX_PRINTED_INCIDENTS])), flush=True)
    return alerts


def _select_capture_flows(flows: pl.DataFrame) -> pl.DataFrame:
    """Select the half hour with the most varied attacks. A whole day's packets take 500 MB."""
    window_start = pl.col("start").dt.truncate("30m").alias("window_start")
    packet_count = (pl.col("src_packets") + pl.col("dst_packets")).sum()
    windows = flows.group_by(window_start).agg(
        is_small=packet_count < _MAX_CAPTURE_PACKETS_PER_FLOW * flows.height,
        attack_diversity=pl.col("family").drop_nulls().unique_counts().sqrt().sum(),
    )
    best_start = windows.sort("is_small", "attack_diversity", "window_start")["window_start"][-1]
    return flows.filter(window_start == best_start)
