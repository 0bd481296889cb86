"""The flows and charts of incidents."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator

import msgspec
import polars as pl

from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.charts import compute_charts
from flowvax.behavior.finding import FindingCharts
from flowvax.behavior.observations import convert_flows
from flowvax.counters import Counts
from flowvax.incidents.alert import Alert
from flowvax.incidents.finding import Flow
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.schema.flow import FLOW_SCHEMA, get_column_or_null
from flowvax.schema.parsing import ISO_TIME_FORMAT, UTC_DATETIME
from flowvax.sources.community_id import fill_community_ids
from flowvax.storage.database import IN_LIST, Database, encode_list

MAX_FLOWS_PER_INCIDENT = 500

_FLOW_SCHEMA = {name: FLOW_SCHEMA.get(name, UTC_DATETIME) for name in Flow.__struct_fields__}
_MAX_TIME = 250_000_000_000_000_000  # `datetime` can still hold it

# Takes scored rows and the ID of each row's incident, and returns one line of JSON for each.
type RowFormatter = Callable[[pl.DataFrame, list[str]], str]


def limit_flows(
    rows: pl.DataFrame, incident_ids: list[str], flow_counts: Counter[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Drop the rows past each incident's limit, and add the others to its `flow_counts`."""
    indices = []
    for index, incident_id in enumerate(incident_ids):
        if flow_counts[incident_id] < MAX_FLOWS_PER_INCIDENT:
            flow_counts[incident_id] += 1
            indices.append(index)
    return rows[indices], [incident_ids[index] for index in indices]


def write_flows(
    connection: sqlite3.Connection,
    rows: pl.DataFrame,
    incident_ids: list[str],
    format_training_rows: RowFormatter | None,
) -> None:
    """Add scored `rows` to their stored incidents, up to MAX_FLOWS_PER_INCIDENT each."""
    stored_counts = connection.execute(
        f"SELECT id, flow_count FROM incidents WHERE id {IN_LIST}", (encode_list({*incident_ids}),)
    )
    flow_counts = Counter(dict(stored_counts))
    rows, incident_ids = limit_flows(rows, incident_ids, flow_counts)
    if rows.is_empty():
        return
    flows = _split_lines(_format_flows(rows, FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN))
    training_rows: list[str] | list[None] = [None] * len(flows)
    if format_training_rows:
        training_rows = _split_lines(format_training_rows(rows, incident_ids))
    connection.executemany(
        "INSERT INTO incident_flows SELECT number, ?, ? FROM incidents WHERE id = ?",
        zip(flows, training_rows, incident_ids, strict=True),
    )
    connection.executemany(
        "UPDATE incidents SET flow_count = ? WHERE id = ?",
        ((flow_counts[incident_id], incident_id) for incident_id in set(incident_ids)),
    )


def write_finding_details(
    connection: sqlite3.Connection, analyzer: BehaviorAnalyzer, alerts: list[Alert]
) -> None:
    """Store the charts and latest flows of behavior `alerts`, as far as `analyzer` holds them."""
    if not alerts:
        return
    histories = analyzer.get_histories([alert.finding for alert in alerts if alert.finding])
    for alert, history in zip(alerts, histories, strict=True):
        if history.height:
            _write_history(connection, alert, history)


def _write_history(connection: sqlite3.Connection, alert: Alert, history: pl.DataFrame) -> None:
    flows = history.filter(pl.col("flow_count") == 1).sort("first_seen", "src_port")
    is_complete = history["flow_count"].sum() >= alert.flows  # or else it has partly expired
    connection.execute(
        f"INSERT OR {'REPLACE' if is_complete else 'IGNORE'} INTO finding_details "
        "SELECT number, ?, ? FROM incidents WHERE id = ?",
        (
            msgspec.json.encode(compute_charts(history)),
            _format_flows(flows.tail(MAX_FLOWS_PER_INCIDENT), "first_seen", "last_seen"),
            alert.incident,
        ),
    )


def read_flows_and_charts(
    connection: sqlite3.Connection, alert: Alert
) -> tuple[list[Flow], FindingCharts]:
    """Return the stored flows of the incident of `alert`, in order of start, and its charts."""
    condition = "incident = (SELECT number FROM incidents WHERE id = ?)"
    parameters = (alert.incident,)
    rows = connection.execute(f"SELECT data FROM incident_flows WHERE {condition}", parameters)
    recorded_lines = "\n".join(line for (line,) in rows)
    details = connection.execute(
        f"SELECT charts, flows FROM finding_details WHERE {condition}", parameters
    ).fetchone()
    charts, latest_lines = details or (None, "")
    flows = msgspec.json.Decoder(Flow).decode_lines(latest_lines or recorded_lines)
    flows.sort(key=lambda flow: flow.start or alert.time)
    return (
        flows or ([alert.flow] if alert.flow else []),
        msgspec.json.decode(charts, type=FindingCharts) if charts else _compute_flow_charts(flows),
    )


def read_training_rows(database: Database) -> Iterator[str]:
    """Yield the flows of all incidents as lines of the `--flagged` file, without line ends."""
    with database.read_transaction() as connection:
        query = "SELECT training_row FROM incident_flows WHERE training_row IS NOT NULL"
        for (line,) in connection.execute(query):
            yield line


def _format_flows(rows: pl.DataFrame, start_column: str, end_column: str) -> str:
    """Return one `Flow` for each of `rows`, as JSON Lines."""
    flows = rows.select(
        get_column_or_null(rows, name, dtype)
        for name, dtype in _FLOW_SCHEMA.items()
        if dtype != UTC_DATETIME
    )
    times = rows.select(start=start_column, end=end_column).select(
        pl.when(pl.all().is_between(0, _MAX_TIME))
        .then(pl.all())
        .cast(UTC_DATETIME)
        .dt.strftime(ISO_TIME_FORMAT)
    )
    return fill_community_ids(flows).hstack(times).write_ndjson()


def _split_lines(text: str) -> list[str]:
    return text.split("\n")[:-1]  # `splitlines` would also split at U+2028 within a string


def _compute_flow_charts(flows: list[Flow]) -> FindingCharts:
    rows = pl.DataFrame(
        [msgspec.structs.astuple(flow) for flow in flows], _FLOW_SCHEMA, orient="row"
    )
    return compute_charts(convert_flows(rows, Counts()).with_columns(key=0))
