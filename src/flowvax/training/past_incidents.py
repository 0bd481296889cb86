"""Reads past incidents, their flows and their verdicts from files or from a state directory."""

import io
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import replace
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import polars as pl

from flowvax.errors import InputError, format_name_list, quote_name
from flowvax.files import PathLike
from flowvax.incidents.finding import UNKNOWN_FAMILY
from flowvax.incidents.flow_annotations import BUDGET_KEY, SCOPE_KEY
from flowvax.incidents.verdict_scope import create_flow_scope, create_scope
from flowvax.incidents.verdict_words import parse_verdict
from flowvax.model.site_budget import SiteBudget
from flowvax.model.verdict import Verdict, VerdictScope
from flowvax.schema.flow import get_column_or_null
from flowvax.schema.labels import ParsedLabel
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.sources.inputs import expand_source
from flowvax.sources.readers import open_table
from flowvax.storage.flows import read_training_rows
from flowvax.storage.health import read_sensor_status
from flowvax.storage.records import QUEUE_STATUSES, STATUSES, IncidentFilter
from flowvax.storage.store import StateStore
from flowvax.storage.verdicts import read_active_verdicts

FIVE_TUPLE = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")
FLOW_KEY = ("start", *FIVE_TUPLE)

_UNREVIEWED = ParsedLabel("unknown")


@dataclass(frozen=True)
class PastIncident:
    """`label` is the training label of the incident's flows. They are left out if it is unknown."""

    id: str
    label: ParsedLabel
    scope: VerdictScope
    start: datetime | None
    end: datetime | None


@dataclass(frozen=True, eq=False)
class IncidentHistory:
    """What the source `name` says about past incidents.

    `flows` have the columns of the flagged file. `budget` is the one that `detect` last ran with.
    """

    name: str
    incidents: list[PastIncident]
    flows: pl.DataFrame
    verdicts: list[Verdict]
    budget: SiteBudget | None


def read_flagged_file(flagged: PathLike, verdicts: PathLike | Mapping[str, str]) -> IncidentHistory:
    """Read the file of `detect --flagged`, and a table or mapping of verdicts on its incidents."""
    if isinstance(verdicts, Mapping):
        verdicts_name = "the verdicts"
        verdict_rows = list(verdicts.items())
    else:
        verdicts_name = str(verdicts)
        table = _read_table(verdicts, ("incident", "verdict"))
        verdict_rows = table.select("incident", "verdict").rows()
    flows = _parse_start_times(_read_table(flagged, ("incident", *FLOW_KEY)))
    families = set(flows.select(get_column_or_null(flows, "family", pl.String)).to_series())
    labels = _parse_verdicts(verdict_rows, families, verdicts_name)
    missing_ids = labels.keys() - set(flows["incident"])
    if missing_ids:
        raise InputError(
            f"{flagged}: has no flow of the incidents {format_name_list(sorted(missing_ids))}"
        )
    incidents = [
        PastIncident(
            row["incident"],
            labels.get(row["incident"], _UNREVIEWED),
            _create_scope(row, str(flagged)),
            row["start"],
            row["end"],
        )
        for row in _summarize_incidents(flows).iter_rows(named=True)
    ]
    decided = [
        Verdict(
            incident=incident.id,
            label="benign" if incident.label.label_class == "benign" else "attack",
            scope=incident.scope,
            family=incident.label.family,
        )
        for incident in incidents
        if incident.id in labels
    ]
    return IncidentHistory(
        str(flagged), incidents, flows, decided, _get_budget(flows, str(flagged))
    )


def read_state_directory(directory: PathLike) -> IncidentHistory:
    """Read the incidents in the queue, and the findings that have a verdict."""
    with StateStore(directory) as store, store.database.read_transaction():
        verdicts = {verdict.incident: verdict for verdict in read_active_verdicts(store.database)}
        incidents = []
        for incident in store.iter_incidents(IncidentFilter(statuses=STATUSES)):
            verdict = verdicts.get(incident.id)
            if verdict or incident.status in QUEUE_STATUSES:
                alert = incident.alert
                label = _get_label(verdict) if verdict and incident.is_reviewed else _UNREVIEWED
                scope = create_scope(alert)
                incidents.append(PastIncident(incident.id, label, scope, alert.start, alert.end))
        lines = "\n".join(read_training_rows(store.database))
        _, health = read_sensor_status(store.database)
    flows = pl.DataFrame(schema=dict.fromkeys(("incident", *FLOW_KEY), pl.String))
    if lines:
        flows = pl.read_ndjson(io.StringIO(lines), infer_schema_length=None)
    return IncidentHistory(
        str(directory),
        incidents,
        _parse_start_times(flows),
        [replace(verdict, is_from_state=True) for verdict in verdicts.values()],
        (health and health.site_budget) or _get_budget(flows, str(directory)),
    )


def _get_label(verdict: Verdict) -> ParsedLabel:
    if verdict.label == "attack":
        return ParsedLabel("attack", verdict.family or "attack", verdict.family or "attack")
    # A model cannot forget flows when their verdict expires.
    return _UNREVIEWED if verdict.expires_at else ParsedLabel("benign")


def _parse_verdicts(
    verdicts: Collection[tuple[Any, Any]], families: Collection[str], source_name: str
) -> dict[str, ParsedLabel]:
    """Map incident IDs to labels. `verdicts` holds (ID, verdict); undecided ones are skipped."""
    if not any(str(verdict or "").strip() for _, verdict in verdicts):
        raise InputError(f"{source_name}: has no verdicts")
    labels: dict[str, ParsedLabel] = {}
    for raw_id, verdict in verdicts:
        incident_id = str(raw_id or "").strip().lower()
        location = f"{source_name}: incident {quote_name(incident_id)}"
        try:
            label = parse_verdict(verdict, families)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        if label != _UNREVIEWED and labels.setdefault(incident_id, label) != label:
            raise InputError(f"{location} has two different verdicts")
    return labels


def _summarize_incidents(flows: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each incident, with what `_create_scope` needs."""

    def list_values(name: str) -> pl.Expr:
        values = pl.col(name).drop_nulls()
        return values.unique(maintain_order=True).sort_by(
            values.unique_counts(), descending=True, maintain_order=True
        )

    is_icmp = get_column_or_null(flows, "protocol").is_in([ICMP, ICMP6]).fill_null(False)
    flows = flows.with_columns(
        get_column_or_null(flows, SCOPE_KEY, pl.String),
        get_column_or_null(flows, "family", pl.String).fill_null(UNKNOWN_FAMILY),
        dst_port=pl.when(~is_icmp).then(get_column_or_null(flows, "dst_port")),
        src_bytes=get_column_or_null(flows, "src_bytes"),
        dst_bytes=get_column_or_null(flows, "dst_bytes"),
    )
    # A second run of `detect` on the same log appends the same flows again.
    is_new = pl.struct(FLOW_KEY).is_first_distinct()
    return flows.group_by("incident", maintain_order=True).agg(
        *map(list_values, ("src_ip", "dst_ip", "dst_port", "family")),
        pl.col("src_bytes", "dst_bytes").filter(is_new).sum(),
        pl.col(SCOPE_KEY).filter(pl.col(SCOPE_KEY) != "").last(),
        has_portless_flows=pl.col("dst_port").has_nulls(),
        flow_count=is_new.sum(),
        start=pl.col("start").min(),
        end=pl.col("start").max(),
    )


def _create_scope(summary: dict[str, Any], source_name: str) -> VerdictScope:
    if summary[SCOPE_KEY]:
        return _decode_record(summary[SCOPE_KEY], VerdictScope, f"{source_name}: {SCOPE_KEY}")
    return create_flow_scope(
        families=summary["family"],
        direction=None,
        sources=summary["src_ip"],
        destinations=summary["dst_ip"],
        ports=summary["dst_port"],
        has_portless_flows=summary["has_portless_flows"],
        flow_count=summary["flow_count"],
        byte_count=summary["src_bytes"] + summary["dst_bytes"],
        src_bytes=summary["src_bytes"],
    )


def _get_budget(flows: pl.DataFrame, source_name: str) -> SiteBudget | None:
    text = flows.select(get_column_or_null(flows, BUDGET_KEY, pl.String).drop_nulls().last()).item()
    return _decode_record(text, SiteBudget, f"{source_name}: {BUDGET_KEY}") if text else None


def _decode_record[T](text: str, record_type: type[T], location: str) -> T:
    try:
        return msgspec.json.decode(text, type=record_type)
    except msgspec.DecodeError as error:
        raise InputError(f"{location} is invalid: {error}") from None


def _parse_start_times(flows: pl.DataFrame) -> pl.DataFrame:
    start = get_column_or_null(flows, "start", pl.String).cast(pl.String)
    return flows.with_columns(
        start.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
    )


def _read_table(path: PathLike, required_columns: Iterable[str]) -> pl.DataFrame:
    """Read a table as strings. `required_columns` are matched in any case, and get lower case."""
    batches = []
    for table in map(open_table, expand_source(path)):
        renames = {
            name: name.lower() for name in table.sample.columns if name.lower() in required_columns
        }
        missing_columns = [name for name in required_columns if name not in renames.values()]
        if missing_columns:
            raise InputError(f"{table.name}: lacks the columns {format_name_list(missing_columns)}")
        # An earlier release may have begun the file.
        new_keys = [key for key in (SCOPE_KEY, BUDGET_KEY) if key not in table.sample]
        table = table.expect_columns(new_keys, unused=())
        batches.append(table.sample.clear().rename(renames).cast(pl.String))
        for rows in table.read_batches((), Counter()):
            batches.append(rows.rename(renames).cast(pl.String))
    return pl.concat(batches, how="diagonal")
