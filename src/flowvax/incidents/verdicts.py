"""A set of verdicts, and which findings its benign ones cover."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

import msgspec

from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.units import SECOND
from flowvax.incidents.alert import Alert
from flowvax.incidents.finding import Finding
from flowvax.incidents.verdict_scope import (
    create_scope,
    get_pool_network,
    get_volume_limits,
    infer_direction,
    list_address_pools,
)
from flowvax.model.verdict import Verdict, VerdictScope
lazy from flowvax.behavior.config import ConfirmedAttack
lazy from flowvax.behavior.learning import list_destinations

_KINDS_WITH_VICTIMS = ("scan", "password_guessing")


class VerdictSet:
    """Verdicts, indexed for matching. Of several on one incident, the last one counts.

    Times are in microseconds since 1970. Where a benign verdict and a confirmed attack both cover a
    finding, the attack decides.
    """

    def __init__(self, verdicts: Iterable[Verdict] = ()) -> None:
        self.by_incident = {verdict.incident: verdict for verdict in verdicts}
        self._by_kind_and_source: dict[tuple[str, str | None], list[Verdict]] = {}
        for _, verdict in sorted(self.by_incident.items()):
            scope = verdict.scope
            for source in (None,) if scope.any_source or not scope.sources else scope.sources:
                self._by_kind_and_source.setdefault((scope.kind, source), []).append(verdict)

    def __len__(self) -> int:
        return len(self.by_incident)

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.by_incident.values())

    def compute_digest(self) -> str:
        """Return a text that changes when the verdicts do."""
        return blake2b(msgspec.json.encode(self.by_incident, order="deterministic")).hexdigest()

    def get_benign_verdict(self, incident_id: str) -> Verdict | None:
        verdict = self.by_incident.get(incident_id)
        return verdict if verdict and verdict.label == "benign" else None

    def list_confirmed_attacks(self) -> list[ConfirmedAttack]:
        """Return the attacks that have outside destinations of their own, unlike a sweep."""
        attacks = []
        for verdict in self:
            scope = verdict.scope
            is_tunnel = scope.kind == "dns_tunnel"
            is_outbound = scope.direction in ("outbound", "external")
            is_victim = scope.any_destination or scope.kind in _KINDS_WITH_VICTIMS
            if verdict.label == "attack" and (is_tunnel or (is_outbound and not is_victim)):
                attacks.append(
                    ConfirmedAttack(
                        verdict.incident, scope.sources, scope.names, scope.destinations, is_tunnel
                    )
                )
        return attacks

    def list_confirmed_destinations(self) -> list[str]:
        """Return what must stay out of the site baseline, as `list_destinations` does."""
        scopes = (verdict.scope for verdict in self if verdict.label == "attack")
        return [value for scope in scopes for value in list_scope_destinations(scope)]

    def match_behavior(self, finding: BehaviorFinding, now: int) -> Verdict | None:
        """Return the benign verdict that covers all of `finding` at the time `now`, if any."""
        candidates = self._list_candidates(finding.kind, (finding.src_ip, *finding.sources), now)
        if not candidates:
            return None
        seen = create_scope(finding)
        matches = [each for each in candidates if _covers_behavior(each.scope, seen, finding)]
        return next(iter(_select_benign(matches)), None)

    def match_flow(self, finding: Finding) -> list[Verdict]:
        """Return the benign verdicts that cover a flow. The caller applies the volume limits."""
        candidates = self._list_candidates(finding.kind, (finding.src_ip,), finding.event_time)
        return _select_benign([each for each in candidates if _covers_flow(each.scope, finding)])

    def _list_candidates(self, kind: str, sources: Iterable[str | None], now: int) -> list[Verdict]:
        return [
            verdict
            for source in dict.fromkeys((*sources, None))
            for verdict in self._by_kind_and_source.get((kind, source), ())
            if is_active(verdict, now)
        ]


def covers_alert(scope: VerdictScope, alert: Alert) -> bool:
    """Return whether `scope`, from one version of an incident, covers its version `alert`."""
    seen = create_scope(alert)
    if alert.finding:
        return _covers_behavior(scope, seen, alert.finding)
    return (
        {*seen.variants} <= {*scope.variants}
        and (scope.any_source or {*seen.sources} <= {*scope.sources})
        and (scope.any_destination or _covers_addresses(scope, seen.destinations))
        and (scope.any_port or {*seen.ports} <= {*scope.ports})
        and _covers_volume(scope, seen)
    )


def list_scope_destinations(scope: VerdictScope) -> list[str]:
    """Return the destinations of `scope`, as `list_destinations` does. A sweep has none."""
    if scope.any_destination or scope.any_port:
        return []
    is_local = scope.direction in ("internal", "inbound")
    return list_destinations(scope.kind, is_local, scope.names, scope.destinations, scope.ports)


def is_active(verdict: Verdict, now: int) -> bool:
    """Return whether `verdict` has not expired by `now`, in microseconds since 1970."""
    return verdict.expires_at is None or now < round(verdict.expires_at.timestamp() * SECOND)


def _select_benign(matches: list[Verdict]) -> list[Verdict]:
    return [] if any(verdict.label == "attack" for verdict in matches) else matches


def _covers_behavior(scope: VerdictScope, seen: VerdictScope, finding: BehaviorFinding) -> bool:
    return (
        scope.direction == seen.direction
        and scope.sensor == seen.sensor
        and set(seen.variants) <= set(scope.variants)
        and (
            scope.any_port or (scope.protocol == seen.protocol and {*seen.ports} <= {*scope.ports})
        )
        and (scope.any_destination or _covers_destinations(scope, seen, finding))
        and _covers_volume(scope, seen)
    )


def _covers_volume(scope: VerdictScope, seen: VerdictScope) -> bool:
    max_flows, max_bytes = get_volume_limits(scope, seen.span_seconds)
    return seen.flow_count <= max_flows and seen.src_bytes <= max_bytes


def _covers_destinations(scope: VerdictScope, seen: VerdictScope, finding: BehaviorFinding) -> bool:
    """A name decides where both have one, since unrelated sites share a CDN or a proxy."""
    if not (scope.names and seen.names):
        return _covers_addresses(scope, seen.destinations)
    return {*seen.names} <= {*scope.names} and (
        not seen.destinations or _covers_addresses(scope, finding.unnamed_destinations)
    )


def _covers_addresses(scope: VerdictScope, addresses: Iterable[str]) -> bool:
    return all(
        address in scope.destinations or get_pool_network(address) in list_address_pools(scope)
        for address in addresses
    )


def _covers_flow(scope: VerdictScope, finding: Finding) -> bool:
    if finding.family not in scope.variants:
        return False
    if finding.src_ip is None or not finding.destinations:
        # Without addresses, nothing but the family and the port describes a flow.
        return not scope.sources and {*finding.ports} <= {*scope.ports}
    is_listed_source = finding.src_ip in scope.sources
    is_listed_destination = _covers_addresses(scope, finding.destinations)
    if not (is_listed_source and is_listed_destination):
        # A scope that was made without a home network has an inferred direction.
        directions = (finding.direction, infer_direction(finding.src_ip, finding.destinations[0]))
        if scope.direction not in directions or not (is_listed_source or scope.any_source):
            return False
        # An exchange of data with a new outside destination is never part of a sweep.
        is_swept = scope.any_destination and (
            scope.direction == "internal" or not finding.has_payload
        )
        if not (is_listed_destination or is_swept):
            return False
    if not finding.ports:
        return scope.has_portless_flows
    is_scanned = scope.any_port and (is_listed_source or not finding.has_payload)
    return is_scanned or finding.ports[0] in scope.ports
