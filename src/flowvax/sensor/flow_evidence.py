"""What an analyst gets to see of flagged flows: their reasons, and the `--flagged` file."""

import polars as pl

from flowvax.explain.reasons import compute_reasons
from flowvax.incidents.correlation import to_optional_datetime
from flowvax.incidents.finding import UNKNOWN_FAMILY, Evidence, Flow
from flowvax.incidents.flow_detector import P_VALUE_COLUMN, SCORE_COLUMN
from flowvax.model.model import Model
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.schema.flow import FLOW_SCHEMA, get_column_or_null
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.schema.parsing import ISO_TIME_FORMAT
from flowvax.sources.community_id import fill_community_ids
from flowvax.training.feedback import NAME_KEYS

_FLOW_COLUMNS = [name for name in Flow.__struct_fields__ if name not in ("start", "end")]


def explain_rows(model: Model, flagged: pl.DataFrame) -> list[Evidence]:
    """Return the evidence of each of the `flagged` rows."""
    columns = [get_column_or_null(flagged, name, FLOW_SCHEMA[name]) for name in _FLOW_COLUMNS]
    records = fill_community_ids(flagged.select(columns)).iter_rows(named=True)
    details = flagged.select(FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN, P_VALUE_COLUMN).iter_rows()
    reasons_by_row = compute_reasons(model, flagged)
    evidence = []
    for record, detail, reasons in zip(records, details, reasons_by_row, strict=True):
        first_seen, last_seen, p_value = detail
        flow = Flow(
            start=to_optional_datetime(first_seen), end=to_optional_datetime(last_seen), **record
        )
        evidence.append(Evidence(tuple(reason.text for reason in reasons), flow, p_value))
    return evidence


def format_flagged_rows(flagged: pl.DataFrame, incident_ids: list[str]) -> str:
    """Return JSON Lines with every feature, so that training needs no log for these flows."""
    names = [pl.col(name).alias(key) for name, key in NAME_KEYS.items() if name in flagged]
    rows = flagged.select(
        pl.Series("incident", incident_ids),
        pl.exclude("^_.*$", "incident", "score", "family"),
        *names,
        score=SCORE_COLUMN,
        family=pl.col(FAMILY_COLUMN).fill_null(UNKNOWN_FAMILY),  # null if it was not flagged
    )
    integer_names = [name for name in flagged.columns if FLOW_SCHEMA.get(name) == pl.Int64]
    return rows.with_columns(
        pl.col(integer_names).cast(pl.Int64, strict=False),
        pl.col(pl.Datetime).dt.strftime(ISO_TIME_FORMAT),
    ).write_ndjson()
