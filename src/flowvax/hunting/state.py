"""Stores the result of a hunt in a state directory."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from flowvax.behavior.analyzer import EVICTED_CONVERSATIONS, EVICTED_QUERIES
from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.partitions import PartitionedAnalyzer
from flowvax.hunting.results import Hunt
from flowvax.incidents.alert import Alert
from flowvax.storage.database import Database
from flowvax.storage.flows import write_finding_details
from flowvax.storage.health import write_health
from flowvax.storage.incidents import write_hunted_finding
from flowvax.storage.records import HealthSample, Status
from flowvax.storage.retention import RetentionPolicy, prune_database
from flowvax.storage.times import get_wall_time
from flowvax.storage.traffic import merge_hunted_traffic, summarize_traffic


def write_hunt(
    database: Database, hunt: Hunt, analyzer: PartitionedAnalyzer, input_name: str
) -> None:
    """Add the findings and the traffic of `hunt`, of which earlier runs may have stored some."""
    evicted_count = analyzer.counts[EVICTED_CONVERSATIONS] + analyzer.counts[EVICTED_QUERIES]
    health = HealthSample(
        time=datetime.now(UTC),
        origin="hunt",
        input_name=input_name,
        event_time=hunt.traffic.last_seen,
        counters={"flows": hunt.traffic.flow_count, "findings": len(hunt.findings)},
        evictions={"conversations": evicted_count},
        notes=tuple(hunt.notes),
    )
    with database.write_transaction() as connection:
        alerts = [
            alert
            for finding, status in _list_findings(hunt)
            if (alert := write_hunted_finding(connection, finding, status))
        ]
        write_finding_details(connection, analyzer.multi_source_analyzer, alerts)
        _write_partitions(connection, analyzer, alerts)
        write_health(connection, health)
        prune_database(connection, RetentionPolicy(), get_wall_time())


def _write_partitions(
    connection: sqlite3.Connection, analyzer: PartitionedAnalyzer, alerts: list[Alert]
) -> None:
    """Store the traffic of each partition, and the charts and flows of its `alerts`."""
    policy = RetentionPolicy()
    pending: list[pl.DataFrame] = []
    for partition in analyzer.load_partitions():
        write_finding_details(connection, partition, alerts)
        if sum(map(len, pending)) >= policy.max_traffic_row_count:
            merge_hunted_traffic(connection, pl.concat(pending))
            prune_database(connection, policy, get_wall_time())  # the next merge loads what is left
            pending = []
        store = partition.flows.store
        pending.append(summarize_traffic([store.history.join(store.identities, on="key")]))
    merge_hunted_traffic(connection, pl.concat(pending))


def _list_findings(hunt: Hunt) -> Iterator[tuple[BehaviorFinding, Status]]:
    for finding in hunt.findings:
        yield finding, "standing" if finding.is_standing and finding.severity == "low" else "closed"
    for finding in hunt.silenced_findings:
        yield finding, "silenced"
