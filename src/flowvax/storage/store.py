"""`StateStore`: the incidents, verdicts and history of a state directory."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import batched
from typing import Self

from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.incidents.verdict_scope import create_scope, describe_scope
from flowvax.storage import incidents, verdicts
from flowvax.storage.database import IN_LIST, Database, encode_list
from flowvax.storage.flows import read_flows_and_charts
from flowvax.storage.health import read_health, read_sensor_status
from flowvax.storage.history import read_destination_history, read_host_history
from flowvax.storage.records import (
    Health,
    HealthSample,
    Incident,
    IncidentDetail,
    IncidentFilter,
    IncidentPage,
    Order,
    QueueCounts,
    StoredVerdict,
    TrafficHistory,
)
from flowvax.storage.times import get_wall_time
from flowvax.storage.traffic import count_traffic_rows

_QUEUE = IncidentFilter()
_BATCH_SIZE = 1_000
_MAX_INTEGER = 2**63 - 1
_IS_IN_BATCH = f"batch_id {IN_LIST}"  # unlike a parameter, JSON takes an integer of any size
_IS_SUPPRESSION = f"label = 'benign' AND {verdicts.IS_IN_FORCE}"


class StateStore:
    """Reads a state directory and records verdicts in it, also while a sensor runs.

    Use it as a context manager, or call `close`. Threads may share one.

    Parameters
    ----------
    directory
        A directory that `detect` or `hunt` has written.

    Raises
    ------
    InputError
        If `directory` is not a state directory, is damaged, or is from a newer release.
    """

    def __init__(self, directory: PathLike) -> None:
        self.database = Database.open(directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def list_incidents(
        self,
        filter: IncidentFilter = _QUEUE,
        order: Order = "rank",
        limit: int = 50,
        offset: int = 0,
    ) -> IncidentPage:
        """Return up to `limit` of the incidents that match `filter`, from `offset` on.

        `order` is "rank", which is by severity and then by score, "newest" or "oldest".
        """
        _check_page(limit, offset)
        with self.database.read_transaction() as connection:
            incident_ids = incidents.select_incident_ids(connection, filter, order, limit, offset)
            total_count = len(incident_ids)
            if offset or total_count == limit:
                total_count = incidents.count_matches(connection, filter)
            page = incidents.read_incidents(connection, incident_ids)
            return IncidentPage(tuple(page), total_count)

    def iter_incidents(
        self, filter: IncidentFilter = _QUEUE, order: Order = "rank"
    ) -> Iterator[Incident]:
        """Yield every incident that matches `filter`. No transaction stays open in between."""
        with self.database.read_transaction() as connection:
            incident_ids = incidents.select_incident_ids(connection, filter, order)
        for batch in batched(incident_ids, _BATCH_SIZE, strict=False):
            with self.database.read_transaction() as connection:
                page = incidents.read_incidents(connection, batch)
            yield from page

    def count_incidents(self) -> QueueCounts:
        """Count the incidents and findings of each status."""
        with self.database.read_transaction() as connection:
            return incidents.count_by_status(connection)

    def get_incident(self, incident_id: str, *, include_other_hosts: bool = True) -> IncidentDetail:
        """Return an incident with its history, charts and flows. Raise InputError if it is gone.

        Finding the other hosts of its destination reads all stored traffic. Without
        `include_other_hosts`, that is skipped, and `other_host_count` is None.
        """
        with self.database.read_transaction() as connection:
            incident = incidents.read_incident(connection, incident_id)
            alerts = incidents.read_raised_alerts(connection, incident_id)
            alert = incident.alert
            flows, charts = read_flows_and_charts(connection, alert)
            verdict_history = verdicts.read_verdicts(connection, "incident_id = ?", incident_id)
            scope = create_scope(alert)
            destination = alert.name or next(iter(alert.destinations.top), None)
            others = None
            if destination and include_other_hosts:
                others = read_destination_history(connection, destination, scope.sources)
        other_host_count = others.peer_count if others else 0
        return IncidentDetail(
            incident=incident,
            alerts=alerts,
            verdicts=tuple(verdict_history),
            scope_description=describe_scope(scope),
            charts=charts,
            flows=tuple(flows),
            omitted_flow_count=max(0, alert.flows - len(flows)),
            destination=destination,
            other_hosts=others.new_peers + others.usual_peers if others else (),
            other_host_count=other_host_count if include_other_hosts else None,
        )

    def count_traffic_rows(self) -> int:
        """Count the hourly totals that `get_host` and `get_destination` have to read."""
        with self.database.read_transaction() as connection:
            return count_traffic_rows(connection)

    def get_host(self, address: str) -> TrafficHistory | None:
        """Return the connections that `address` opened, or None if none is stored."""
        with self.database.read_transaction() as connection:
            return read_host_history(connection, address)

    def get_destination(self, destination: str) -> TrafficHistory | None:
        """Return the connections to an address, or to a name and its subdomains, or None."""
        with self.database.read_transaction() as connection:
            return read_destination_history(connection, destination)

    def get_health(self) -> Health:
        """Return the sensor's counters over time, and its incidents per day."""
        return read_health(self.database)

    def get_sensor_status(self) -> tuple[bool, HealthSample | None]:
        """Return `is_running` and `latest` of `get_health`, at a fraction of its cost."""
        return read_sensor_status(self.database)

    def add_verdicts(
        self,
        incident_ids: str | Iterable[str],
        verdict: str,
        *,
        comment: str = "",
        expires_at: datetime | None = None,
        versions: Mapping[str, int] | None = None,
    ) -> list[StoredVerdict]:
        """Record one verdict on each incident, or on none if any ID is invalid.

        Parameters
        ----------
        incident_ids
            One ID or several. A verdict replaces the incident's previous one.
        verdict
            "benign", "attack", "attack:FAMILY" or "unknown", or a triage tool's word for one.
        comment
            The reason, for whoever reviews it later.
        expires_at
            When the verdict stops applying. A time without a zone is in UTC.
        versions
            The `Incident.version` that the analyst saw, by ID. The verdict covers that version, and
            by default the latest.
        """
        unique_ids = dict.fromkeys(
            [incident_ids] if isinstance(incident_ids, str) else incident_ids
        )
        with self.database.write_transaction() as connection:
            seen_alerts = (
                incidents.read_version(connection, incident_id, (versions or {}).get(incident_id))
                for incident_id in unique_ids
            )
            added = verdicts.insert_verdicts(connection, seen_alerts, verdict, comment, expires_at)
            _update_review_states(connection, added)
        return added

    def get_batch(self, batch_id: int) -> list[StoredVerdict]:
        """Return the verdicts of one `add_verdicts` call, or none if `batch_id` is unknown."""
        with self.database.read_transaction() as connection:
            return verdicts.read_verdicts(connection, _IS_IN_BATCH, encode_list([batch_id]))

    def undo_verdicts(self, verdict_ids: Iterable[int]) -> list[StoredVerdict]:
        """Undo verdicts, and return those undone now. An earlier verdict then applies again."""
        return self._undo_matching(f"id {IN_LIST}", encode_list(verdict_ids))

    def undo_incident_verdicts(self, incident_ids: Iterable[str]) -> list[StoredVerdict]:
        """Undo the current verdict of each incident. Raise InputError if one has none."""
        incident_ids = list(incident_ids)
        with self.database.write_transaction() as connection:
            verdict_ids = {
                incident.id: incident.verdict.id
                for incident in incidents.read_incidents(connection, incident_ids)
                if incident.verdict
            }
            if missing_ids := [each for each in incident_ids if each not in verdict_ids]:
                raise InputError(f"there is no verdict on {format_name_list(missing_ids)}")
            return self.undo_verdicts(verdict_ids.values())

    def undo_batch(self, batch_id: int | None = None) -> list[StoredVerdict]:
        """Undo the verdicts of one `add_verdicts` call, by default the latest that remains."""
        if batch_id is not None:
            return self._undo_matching(_IS_IN_BATCH, encode_list([batch_id]))
        latest_id = "SELECT max(batch_id) FROM verdicts WHERE undone_at IS NULL"
        return self._undo_matching(f"batch_id = ({latest_id})")

    def list_suppressions(self, limit: int | None = None, offset: int = 0) -> list[StoredVerdict]:
        """Return the benign verdicts that are in force, newest first."""
        limit = _MAX_INTEGER if limit is None else limit
        _check_page(limit, offset)
        with self.database.read_transaction() as connection:
            parameters = (get_wall_time(), limit, offset)
            order = "id DESC LIMIT ? OFFSET ?"
            return verdicts.read_verdicts(connection, _IS_SUPPRESSION, *parameters, order=order)

    def count_suppressions(self) -> int:
        with self.database.read_transaction() as connection:
            query = f"SELECT count(*) FROM verdicts WHERE {_IS_SUPPRESSION}"
            return connection.execute(query, (get_wall_time(),)).fetchone()[0]

    def _undo_matching(self, condition: str, *parameters: str) -> list[StoredVerdict]:
        with self.database.write_transaction() as connection:
            undone = verdicts.mark_verdicts_undone(connection, condition, *parameters)
            _update_review_states(connection, undone)
        return undone


def _check_page(limit: int, offset: int) -> None:
    for name, value in (("limit", limit), ("offset", offset)):
        if not 0 <= value <= _MAX_INTEGER:
            raise InputError(f"{name} must be at least 0 and below 2**63, got {value}")


def _update_review_states(connection: sqlite3.Connection, changed: list[StoredVerdict]) -> None:
    for incident in incidents.read_incidents(connection, [each.incident_id for each in changed]):
        verdicts.update_review_state(connection, incident.alert)
