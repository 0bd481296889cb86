"""The demo's state directory: what the behavior detectors make of a simulated office."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.config import BehaviorConfig
from flowvax.datasets.attacks import Attack, AttackSimulator, Beacon, Shell, Sweep, Upload
from flowvax.datasets.simulator import simulate
from flowvax.incidents.behavior_monitor import BehaviorMonitor
from flowvax.model.incident_budget import IncidentBudget
from flowvax.schema.enrichment import DST_NAME
from flowvax.sources.networks import parse_home_net
from flowvax.storage.database import Database
from flowvax.storage.lock import SensorLock
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import HealthSample

_BUDGET = IncidentBudget(incidents_per_day=12)
_EVALUATION_INTERVAL_SECONDS = 2 * 3_600
_SITE_NAME = pl.format("www.site{}.example", pl.col("dst_ip").str.extract(r"^198\.51\.100\.(\d+)$"))
# The attacks of the last day, with their servers' documentation addresses and names.
_ATTACKS: tuple[tuple[Attack, str | None, str | None], ...] = (
    (Beacon(period_seconds=300, jitter=0.5), "192.0.2.66", "cdn.telemetry-sync.example"),
    (Beacon(period_seconds=900, jitter=0.2), "192.0.2.66", "cdn.telemetry-sync.example"),
    (Upload(byte_count=1.8e9, duration_seconds=1_500), "192.0.2.90", "drop.file-share.example"),
    (Shell(port=4_444), "192.0.2.130", None),
    (Sweep(), None, None),
)


def write_demo_state(directory: Path, home_net: str, seed: int, scale: float) -> None:
    """Learn a baseline from a day without attacks, and record the incidents of two more days."""
    first_day, second_day, third_day = (_simulate_day(index, seed, scale) for index in range(3))
    config = BehaviorConfig(home_network=parse_home_net(home_net))
    analyzer = BehaviorAnalyzer(config)
    analyzer.add(first_day)
    monitor = BehaviorMonitor(
        analyzer.build_baseline(), _BUDGET, config, interval_seconds=_EVALUATION_INTERVAL_SECONDS
    )
    days = (second_day, _add_attacks(third_day, seed))
    with SensorLock(directory), Database.open(directory, create=True) as database:
        recorder = StateRecorder(database)
        recorder.add_traffic(first_day)
        for flows in days:
            recorder.add_alerts(monitor.add_flows(flows) + monitor.evaluate_pending_flows())
            recorder.add_traffic(flows)
            recorder.write(monitor, is_final=True)
        counters = {
            "flows": sum(flows.height for flows in days),
            "incidents": monitor.correlator.incident_count,
            "open_incidents": monitor.correlator.open_count,
            "suppressed_findings": len(monitor.correlator.suppressed),
        }
        health = HealthSample(
            time=datetime.now(UTC),
            input_name="a simulated office network",
            event_time=monitor.analyzer.get_summary().last_seen,
            incidents_per_day=_BUDGET.incidents_per_day,
            counters=counters,
            evictions={"conversations": monitor.evicted_count},
            notes=("The traffic is simulated, with far more attacks than a real site has.",),
        )
        recorder.set_health(health)
        recorder.write()


def _simulate_day(day_index: int, seed: int, scale: float) -> pl.DataFrame:
    flows = simulate(3 * seed + day_index, scale, attacks=day_index > 0)
    # The simulator's scans get answers on random ports, each of which would be a new service.
    flows = flows.remove(pl.col("family") == "scan", pl.col("state").is_in(["SF", "RSTO"]))
    return flows.drop("label", "family").with_columns(
        pl.col("start") + pl.duration(days=day_index),
        _SITE_NAME.alias(DST_NAME),
        uid=pl.format("CSim{}x{}", day_index, pl.int_range(pl.len())),
    )


def _add_attacks(flows: pl.DataFrame, seed: int) -> pl.DataFrame:
    workstations = flows.filter(pl.col(DST_NAME).is_not_null())["src_ip"]
    busiest = workstations.value_counts().sort("count", "src_ip")["src_ip"].tail(3 * len(_ATTACKS))
    hosts = np.random.default_rng(seed).choice(busiest, len(_ATTACKS), replace=False).tolist()
    simulator = AttackSimulator(flows)
    frames = [flows]
    for index, (host, (attack, address, name)) in enumerate(zip(hosts, _ATTACKS, strict=True)):
        attack_flows = simulator.simulate_attack(attack, host, (seed, index)).flows
        frames.append(
            attack_flows.with_columns(
                pl.lit(name, pl.String).alias(DST_NAME),
                dst_ip=pl.lit(address) if address else pl.col("dst_ip"),
            )
        )
    return pl.concat(frames)
