"""What the state directory's queries take and return. Every time is in UTC."""

from datetime import date, datetime
from typing import Literal, get_args

from msgspec import field

from flowvax.behavior.finding import FindingCharts, Histogram
from flowvax.incidents.alert import Alert
from flowvax.incidents.finding import Flow
from flowvax.model.site_budget import SiteBudget
from flowvax.model.verdict import VerdictScope
from flowvax.schema.records import Record

# An incident is open or closed. A finding that opened none is under the budget, recurring noise,
# or covered by a benign verdict.
Status = Literal["open", "closed", "suppressed", "standing", "silenced"]
Origin = Literal["detect", "hunt"]
Order = Literal["rank", "newest", "oldest"]

STATUSES: tuple[Status, ...] = get_args(Status)
QUEUE_STATUSES: tuple[Status, ...] = ("open", "closed")
UNREVIEWED = "unreviewed"


class StoredVerdict(Record, frozen=True):
    """An analyst's verdict on `incident_version` of an incident, which `summary` describes.

    The verdicts of one bulk action share a `batch_id`. `scope_description` says what it covers.
    """

    id: int = field(name="id")
    batch_id: int = field(name="batch_id")
    incident_id: str = field(name="incident")
    incident_version: int = field(name="incident_version")
    summary: str = field(name="summary")
    label: Literal["benign", "attack", "unknown"] = field(name="verdict")
    family: str | None = field(name="family")
    comment: str = field(name="comment")
    created_at: datetime = field(name="created_at")
    expires_at: datetime | None = field(name="expires_at")
    undone_at: datetime | None = field(name="undone_at")
    scope: VerdictScope = field(name="scope")
    scope_description: str = field(name="scope_description")

    @property
    def text(self) -> str:
        """The verdict as it is typed, such as "benign" or "attack:scan"."""
        return f"{self.label}:{self.family}" if self.family else self.label


class Incident(Record, frozen=True):
    """An incident, or a finding that opened none, with its latest `alert`.

    `version` identifies what an analyst saw. `verdict` is the latest that is not undone.
    `is_reviewed` is false without one, and when the incident has grown beyond what it covers.
    """

    id: str = field(name="id")
    status: Status = field(name="status")
    version: int = field(name="version")
    origin: Origin = field(name="origin")
    alert: Alert = field(name="alert")
    verdict: StoredVerdict | None = field(name="verdict")
    is_reviewed: bool = field(name="is_reviewed")


class IncidentFilter(Record, frozen=True, kw_only=True):
    """Selects the incidents that meet every condition. An empty field selects any value.

    `verdicts` holds "unreviewed", "benign", "attack" or "unknown". `host` is an address or a name
    at either end. Each word of `search` must occur in the ID, summary, addresses, names or ports,
    in any letter case. An incident must have traffic from `since` to `until`.
    """

    statuses: tuple[Status, ...] = field(name="statuses", default=QUEUE_STATUSES)
    verdicts: tuple[str, ...] = field(name="verdicts", default=())
    min_severity: str | None = field(name="min_severity", default=None)
    kinds: tuple[str, ...] = field(name="kinds", default=())
    host: str | None = field(name="host", default=None)
    since: datetime | None = field(name="since", default=None)
    until: datetime | None = field(name="until", default=None)
    search: str = field(name="search", default="")


class IncidentPage(Record, frozen=True):
    incidents: tuple[Incident, ...] = field(name="incidents")
    total_count: int = field(name="total_count")


class QueueCounts(Record, frozen=True):
    """The rows of each status, the unreviewed ones among them, and the kinds that occur."""

    by_status: dict[Status, int] = field(name="by_status")
    unreviewed_by_status: dict[Status, int] = field(name="unreviewed_by_status")
    kinds: tuple[str, ...] = field(name="kinds")


class Peer(Record, frozen=True):
    """The other end of some conversations: an address or, for a destination, its name.

    `ports` are destination ports, the busiest first. `host_count` counts the hosts that use the
    destination. `is_new` means first seen in the last day of a history that is longer than a day.
    """

    endpoint: str = field(name="endpoint")
    ports: tuple[int, ...] = field(name="ports")
    flow_count: int = field(name="flow_count")
    src_bytes: int = field(name="src_bytes")
    dst_bytes: int = field(name="dst_bytes")
    first_seen: datetime = field(name="first_seen")
    last_seen: datetime = field(name="last_seen")
    host_count: int = field(name="host_count")
    is_new: bool = field(name="is_new")


class TrafficHistory(Record, frozen=True):
    """The recorded traffic from a host, or to a destination.

    `usual_peers` and `new_peers` list the busiest of `peer_count` peers, of which `new_peer_count`
    are new. `new_since` is None if the history is too short to call any new. `aliases` are the
    addresses of a destination name, or the names of a destination address. `timeline` counts flows
    by start, in seconds since 1970.
    """

    endpoint: str = field(name="endpoint")
    aliases: tuple[str, ...] = field(name="aliases")
    flow_count: int = field(name="flow_count")
    src_bytes: int = field(name="src_bytes")
    dst_bytes: int = field(name="dst_bytes")
    first_seen: datetime = field(name="first_seen")
    last_seen: datetime = field(name="last_seen")
    timeline: Histogram = field(name="timeline")
    peer_count: int = field(name="peer_count")
    new_peer_count: int = field(name="new_peer_count")
    new_since: datetime | None = field(name="new_since")
    usual_peers: tuple[Peer, ...] = field(name="usual_peers")
    new_peers: tuple[Peer, ...] = field(name="new_peers")


class IncidentDetail(Record, frozen=True):
    """Everything that is stored about an incident.

    `alerts`, which the sensor raised, and `verdicts` are oldest first. `omitted_flow_count` counts
    the flows that `flows` lacks; the `charts` of a flow incident lack them too. `other_hosts` are
    the busiest of the `other_host_count` other hosts that use `destination`, its name or busiest
    address. `scope_description` says what a verdict would cover.
    """

    incident: Incident = field(name="incident")
    alerts: tuple[Alert, ...] = field(name="alerts")
    verdicts: tuple[StoredVerdict, ...] = field(name="verdicts")
    scope_description: str = field(name="scope_description")
    charts: FindingCharts = field(name="charts")
    flows: tuple[Flow, ...] = field(name="flows")
    omitted_flow_count: int = field(name="omitted_flow_count")
    destination: str | None = field(name="destination")
    other_hosts: tuple[Peer, ...] = field(name="other_hosts")
    other_host_count: int | None = field(name="other_host_count")


class HealthSample(Record, frozen=True, kw_only=True):
    """A sensor's condition at the wall time `time`, which is also its heartbeat.

    `event_time` is the end of the latest flow. `input_lag_seconds` is None unless the input is
    live. `counters` has totals such as "flows". `incidents_per_day` is the budget, if there is one.
    """

    time: datetime = field(name="time")
    origin: Origin = field(name="origin", default="detect")
    input_name: str = field(name="input", default="")
    model_name: str = field(name="model", default="")
    event_time: datetime | None = field(name="event_time", default=None)
    input_lag_seconds: float | None = field(name="input_lag_seconds", default=None)
    incidents_per_day: float | None = field(name="incidents_per_day", default=None)
    site_budget: SiteBudget | None = field(name="site_budget", default=None)
    counters: dict[str, int] = field(name="counters", default_factory=dict)
    drops: dict[str, int] = field(name="drops", default_factory=dict)
    evictions: dict[str, int] = field(name="evictions", default_factory=dict)
    skipped: dict[str, int] = field(name="skipped", default_factory=dict)
    notes: tuple[str, ...] = field(name="notes", default=())


class DailyCount(Record, frozen=True):
    """The incidents that opened on `day` of the traffic's time, and the findings under budget."""

    day: date = field(name="day")
    incident_count: int = field(name="incident_count")
    suppressed_count: int = field(name="suppressed_count")


class Health(Record, frozen=True):
    """`history` and `days` are oldest first. `pruned` counts what retention removed, by name."""

    is_running: bool = field(name="is_running")
    latest: HealthSample | None = field(name="latest")
    history: tuple[HealthSample, ...] = field(name="history")
    days: tuple[DailyCount, ...] = field(name="days")
    database_bytes: int = field(name="database_bytes")
    pruned: dict[str, int] = field(name="pruned")
