"""Selecting a diverse set of high-scoring alerts from a stream, and explaining them."""

from typing import Any

import polars as pl
from msgspec import field

from flowvax.explain.flow_terms import describe_icmp_message
from flowvax.explain.reasons import Reason, compute_reasons
from flowvax.model.model import Model
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.schema.records import Record

_SCORE_COLUMN = "_score"
_PREDICTED_FAMILY_COLUMN = "_predicted_family"
_ADDRESS_COLUMNS = ("src_ip", "dst_ip")
_PORT_COLUMN = "dst_port"


class AlertExplanation(Record, frozen=True):
    """One alert with its `reasons`.

    `row` is the number of its input record, counted from 1. `endpoints` has those of `src_ip`,
    `dst_ip` and `dst_port` that the input has. An ICMP flow has its message type as `icmp`, and no
    `dst_port`.
    """

    row: int = field(name="row")
    score: float = field(name="score")
    family: str = field(name="family")
    endpoints: dict[str, Any] = field(name="endpoints")
    reasons: list[Reason] = field(name="reasons")


class TopAlertCollector:
    """Counts the alerts in batches of predictions, and keeps up to `max_count` of them.

    Alerts are taken from the predicted families in round-robin order. Within a family they are
    taken by decreasing score, but distinct endpoints come before any repeated ones.
    """

    def __init__(self, max_count: int) -> None:
        self.alert_count = 0
        self._max_count = max_count
        self._alerts = pl.DataFrame()

    def add_batch(self, rows: pl.DataFrame, predictions: pl.DataFrame) -> None:
        new_alerts = rows.with_columns(
            predictions["score"].alias(_SCORE_COLUMN),
            predictions["family"].alias(_PREDICTED_FAMILY_COLUMN),
        ).filter(predictions["alert"])
        self.alert_count += new_alerts.height

        alerts = pl.concat([self._alerts, new_alerts])
        endpoint_names = [name for name in (*_ADDRESS_COLUMNS, _PORT_COLUMN) if name in alerts]
        rank = pl.int_range(pl.len())
        self._alerts = (
            alerts.sort(_SCORE_COLUMN, ROW_INDEX_COLUMN, descending=[True, False])
            .sort(rank.over(_PREDICTED_FAMILY_COLUMN, *endpoint_names), maintain_order=True)
            .sort(rank.over(_PREDICTED_FAMILY_COLUMN), maintain_order=True)
            .head(self._max_count)
        )

    def explain_alerts(self, model: Model) -> list[AlertExplanation]:
        """Return the kept alerts with the reasons that `model` gives for them."""
        rows = self._alerts.iter_rows(named=True)
        return [
            AlertExplanation(
                row=row[ROW_INDEX_COLUMN] + 1,
                score=row[_SCORE_COLUMN],
                family=row[_PREDICTED_FAMILY_COLUMN],
                endpoints=_get_endpoints(row),
                reasons=reasons,
            )
            for row, reasons in zip(rows, compute_reasons(model, self._alerts), strict=True)
        ]


def _get_endpoints(row: dict[str, Any]) -> dict[str, Any]:
    endpoints = {name: row[name] for name in _ADDRESS_COLUMNS if name in row}
    port = row.get(_PORT_COLUMN)
    if icmp_message := describe_icmp_message(row):
        endpoints["icmp"] = icmp_message
    elif isinstance(port, float) and port.is_integer():
        endpoints[_PORT_COLUMN] = int(port)
    return endpoints
