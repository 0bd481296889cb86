"""The state of the queue, which is all in its URL: the view, filters, order and page."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, time
from typing import Self, cast, get_args

from flowvax.errors import InputError, format_name_list, quote_name
from flowvax.incidents.alert import SEVERITY_NAMES
from flowvax.storage.records import (
    QUEUE_STATUSES,
    STATUSES,
    UNREVIEWED,
    IncidentFilter,
    Order,
    QueueCounts,
    Status,
)
from flowvax.web.forms import parse_integer
from flowvax.web.urls import build_url

_VERDICT_LABELS = ("benign", "attack", "unknown")


@dataclass(frozen=True)
class View:
    """A tab of the queue. `is_reviewed` is None if it lists rows with and without a verdict."""

    label: str
    statuses: tuple[Status, ...]
    is_reviewed: bool | None
    description: str = ""

    def count_rows(self, counts: QueueCounts) -> int:
        total_count = sum(counts.by_status[status] for status in self.statuses)
        unreviewed_count = sum(counts.unreviewed_by_status[status] for status in self.statuses)
        if self.is_reviewed is None:
            return total_count
        return total_count - unreviewed_count if self.is_reviewed else unreviewed_count

    @property
    def verdicts(self) -> tuple[str, ...]:
        if self.is_reviewed is None:
            return ()
        return _VERDICT_LABELS if self.is_reviewed else (UNREVIEWED,)


VIEWS = {
    "review": View("To review", QUEUE_STATUSES, is_reviewed=False),
    "under-budget": View(
        "Under the budget",
        ("suppressed",),
        is_reviewed=False,
        description="These findings scored too low to open an incident, so no alert was sent. "
        "Look through the strongest when the queue is empty.",
    ),
    "standing": View(
        "Recurring noise",
        ("standing",),
        is_reviewed=False,
        description="Each entry stands for noise that keeps recurring, such as the internet's "
        "scanning of a public server. It alerts only when it changes or succeeds.",
    ),
    "silenced": View(
        "Silenced",
        ("silenced",),
        is_reviewed=None,
        description="These findings raised no alert, because a benign verdict covers them.",
    ),
    "reviewed": View("Reviewed", STATUSES, is_reviewed=True),
    "all": View("All", STATUSES, is_reviewed=None),
}


@dataclass(frozen=True)
class QueueQuery:
    """The fields are the URL's parameters. `since` and `until` are whole days in UTC."""

    view: str = "review"
    q: str = ""
    severity: str = ""
    kind: str = ""
    status: str = ""
    verdict: str = ""
    host: str = ""
    since: date | None = None
    until: date | None = None
    order: Order = "rank"
    page: int = 1

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> Self:
        """Read the parameters of a URL. Raise InputError for an invalid value."""
        return cls(
            view=_parse_choice(parameters, "view", VIEWS) or cls.view,
            q=parameters.get("q", "").strip(),
            severity=_parse_choice(parameters, "severity", SEVERITY_NAMES),
            kind=parameters.get("kind", ""),
            status=_parse_choice(parameters, "status", QUEUE_STATUSES),
            verdict=_parse_choice(parameters, "verdict", (UNREVIEWED, *_VERDICT_LABELS)),
            host=parameters.get("host", "").strip(),
            since=_parse_date(parameters, "since"),
            until=_parse_date(parameters, "until"),
            order=cast(Order, _parse_choice(parameters, "order", get_args(Order))) or cls.order,
            page=parse_page(parameters),
        )

    @property
    def has_filters(self) -> bool:
        return replace(self, page=1) != self.clear_filters()

    def clear_filters(self) -> QueueQuery:
        return QueueQuery(view=self.view, order=self.order)

    def to_filter(self) -> IncidentFilter:
        view = VIEWS[self.view]
        return IncidentFilter(
            statuses=(cast(Status, self.status),) if self.status else view.statuses,
            verdicts=(self.verdict,) if self.verdict else view.verdicts,
            min_severity=self.severity or None,
            kinds=(self.kind,) if self.kind else (),
            host=self.host or None,
            since=datetime.combine(self.since, time.min, UTC) if self.since else None,
            until=datetime.combine(self.until, time.max, UTC) if self.until else None,
            search=self.q,
        )

    def to_url(self, path: str = "/", **changes: object) -> str:
        """Return `path` with those parameters, after `changes`, that differ from the defaults."""
        defaults = asdict(QueueQuery())
        parameters = asdict(self) | changes
        return build_url(
            path, {name: value for name, value in parameters.items() if value != defaults.get(name)}
        )


def parse_page(parameters: Mapping[str, str]) -> int:
    return parse_integer(parameters.get("page") or "1", "page", minimum=1)


def _parse_choice(parameters: Mapping[str, str], name: str, choices: Collection[str]) -> str:
    value = parameters.get(name, "").lower()
    if value and value not in choices:
        raise InputError(
            f"{name} must be one of {format_name_list(choices)}, got {quote_name(value)}"
        )
    return value


def _parse_date(parameters: Mapping[str, str], name: str) -> date | None:
    text = parameters.get(name)
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(
            f"{name} must be a date such as 2026-01-31, got {quote_name(text)}"
        ) from None
