"""Incidents as a table."""

from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import Any

import polars as pl

from flowvax.pipeline.writers import format_csv
from flowvax.schema.parsing import UTC_DATETIME
from flowvax.storage.records import Incident

_BATCH_SIZE = 5_000
_SCHEMA: dict[str, Any] = {
    "incident": pl.String,
    "verdict": pl.String,
    "comment": pl.String,
    "status": pl.String,
    "severity": pl.String,
    "score": pl.Float64,
    "kind": pl.String,
    "start": UTC_DATETIME,
    "end": UTC_DATETIME,
    "sources": pl.String,
    "destinations": pl.String,
    "name": pl.String,
    "ports": pl.String,
    "flows": pl.Int64,
    "bytes": pl.Int64,
    "summary": pl.String,
}


def tabulate_incidents(incidents: Iterable[Incident]) -> Iterator[pl.DataFrame]:
    """Yield one row for each incident, in at least one frame."""
    for batch in chain([()], batched(incidents, _BATCH_SIZE, strict=False)):
        yield pl.DataFrame([_build_row(incident) for incident in batch], _SCHEMA, orient="row")


def format_incidents_csv(incidents: Iterable[Incident]) -> Iterator[str]:
    """Yield CSV in which no cell is a spreadsheet formula."""
    for index, rows in enumerate(tabulate_incidents(incidents)):
        yield format_csv(rows, include_header=index == 0)


def _build_row(incident: Incident) -> tuple:
    alert = incident.alert
    verdict = incident.verdict if incident.is_reviewed else None
    return (
        incident.id,
        verdict.text if verdict else None,
        verdict.comment if verdict else None,
        incident.status,
        alert.severity_name,
        alert.score,
        alert.kind,
        alert.start,
        alert.end,
        " ".join(alert.sources.top),
        " ".join(alert.destinations.top),
        alert.name,
        " ".join(alert.ports.top),
        alert.flows,
        alert.bytes,
        alert.summary,
    )
