"""The message that stands for the alerts past a sink's rate cap."""

from dataclasses import dataclass
from typing import Any

from flowvax.incidents.alert import Alert

MAX_LISTED_ALERTS = 10


@dataclass(frozen=True)
class OverflowSummary:
    """`counts` maps each severity to its number of alerts. Both fields are most severe first."""

    counts: dict[str, int]
    top_alerts: list[Alert]

    @property
    def alert_count(self) -> int:
        return sum(self.counts.values())

    @property
    def severity_name(self) -> str:
        return next(iter(self.counts))

    @property
    def message(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        return f"Alerts over the rate cap: {self.alert_count:,} ({counts})"

    def to_dict(self) -> dict[str, Any]:
        top_alerts = [
            {
                "incident": alert.incident,
                "state": alert.state,
                "severity": alert.severity_name,
                "summary": alert.summary,
            }
            for alert in self.top_alerts
        ]
        overflow = {"alerts": self.alert_count, "severities": self.counts, "top": top_alerts}
        return {"message": self.message, "flowvax": {"overflow": overflow}}
