"""Adds each simulated attack to a site's own traffic, and records whether `detect` alerts."""

import logging
from typing import Any

import polars as pl

from flowvax.auditing.site.grid import ATTACKS, describe_attack
from flowvax.auditing.site.replay import DayReplay
from flowvax.auditing.site.results import AttackResult, AttackTrial, SiteAudit
from flowvax.behavior.baseline import BaselineSummary
from flowvax.behavior.units import format_duration
from flowvax.datasets.attacks import (
    ATTACK_WINDOW_SECONDS,
    AttackSimulator,
    AttackTraffic,
    select_web_flows,
)
from flowvax.errors import InputError
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.schema.flow import FLOW_SCHEMA, compute_end_time, get_column_or_null
from flowvax.sources.networks import NetworkSet
from flowvax.sources.rules import Rules

log = logging.getLogger("flowvax")

_MIN_DURATION_SECONDS = 3_600


def audit_site(
    model: Model, flows: Flows, allowlist: Rules, host_count: int, seed: int
) -> SiteAudit:
    """Run every attack of the grid on each of the `host_count` busiest hosts of `flows`."""
    if host_count < 1:
        raise InputError(f"hosts must be at least 1, got {host_count}")
    detector = FlowDetector(model, IncidentConfig(allowlist=allowlist))
    assert detector.site_baseline and detector.home_net
    day, notes = _read_day(detector, flows)
    duration_seconds = _measure_duration(day, flows.name)
    hosts = _rank_hosts(day, detector.home_net, flows.name)[:host_count]
    simulator = AttackSimulator(day)
    replay = DayReplay(detector, day, simulator.window_start)

    results = []
    for index, attack in enumerate(ATTACKS):
        log.info("Attack %d of %d: %s", index + 1, len(ATTACKS), describe_attack(attack))
        trials = (
            _run_trial(replay, simulator.simulate_attack(attack, host, [seed, index, host_index]))
            for host_index, host in enumerate(hosts)
        )
        results.append(AttackResult(attack, tuple(trials)))

    if simulator.window_seconds < ATTACK_WINDOW_SECONDS:
        notes.append(
            f"The input covers only {format_duration(duration_seconds)}, so the slow attacks were "
            f"cut short of their {format_duration(ATTACK_WINDOW_SECONDS)}. Audit a whole day."
        )
    if _resembles_training_traffic(day, detector.site_baseline.summary):
        notes.append(
            "The input has the flow count and duration of the training traffic. Nothing in that "
            "traffic is new to the model, so the results are too good; audit another day."
        )
    return SiteAudit(
        attacks=results,
        hosts=hosts,
        flow_count=day.height,
        duration_seconds=duration_seconds,
        window_seconds=simulator.window_seconds,
        incident_count=replay.count_incidents(),
        seed=seed,
        notes=notes,
    )


def _read_day(detector: FlowDetector, flows: Flows) -> tuple[pl.DataFrame, list[str]]:
    """Return the canonical flows with their names, and the notes on the input."""
    stream = detector.open_stream(flows)
    detector.check_columns(stream.flows)
    batches = (
        rows.select(
            *(get_column_or_null(rows, name, dtype) for name, dtype in FLOW_SCHEMA.items()),
            *(name for name in ENRICHMENT_COLUMNS if name in rows),
        )
        for rows in stream
    )
    return pl.concat(batches, how="diagonal"), stream.get_notes()


def _measure_duration(day: pl.DataFrame, input_name: str) -> float:
    span: Any = day.select(pl.col("start").max() - pl.col("start").min()).item()
    duration_seconds = span.total_seconds() if span else 0.0
    if duration_seconds < _MIN_DURATION_SECONDS:
        raise InputError(
            f"{input_name}: covers {format_duration(duration_seconds)}, and a site audit needs at "
            "least an hour of traffic, preferably a day"
        )
    return duration_seconds


def _resembles_training_traffic(day: pl.DataFrame, training: BaselineSummary) -> bool:
    span = compute_end_time(has_duration=True).max() - pl.col("start").dt.epoch("us").min()
    is_same_duration = abs(day.select(span).item() / 1e6 - training.duration_seconds) < 1
    return day.height == training.flow_count and is_same_duration


def _rank_hosts(day: pl.DataFrame, home_network: NetworkSet, input_name: str) -> list[str]:
    """Return the site's web clients, or its other sources if it has none, most flows first."""
    local_flows = day.filter(home_network.contains(day["src_ip"]))
    if local_flows.is_empty():
        raise InputError(
            f"{input_name}: no flow has its source in the model's home network, {home_network}, so "
            "there is no host to add attacks to"
        )
    web_flows = select_web_flows(local_flows)
    counts = (web_flows if web_flows.height else local_flows).group_by("src_ip").len()
    return counts.sort("len", "src_ip", descending=[True, False])["src_ip"].to_list()


def _run_trial(replay: DayReplay, traffic: AttackTraffic) -> AttackTrial:
    alert = replay.find_first_alert(traffic)
    return AttackTrial(
        host=traffic.host,
        flow_count=traffic.flows.height,
        seconds_to_detect=(alert.time - traffic.start).total_seconds() if alert else None,
        alert=alert.summary if alert else None,
    )
