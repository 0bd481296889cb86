"""A benign verdict covers what the analyst saw, and nothing else."""

from copy import replace
from datetime import timedelta

import pytest

from flowvax.incidents.verdict_scope import create_scope, describe_scope
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.verdict import Verdict, VerdictScope
from flowvax.schema.records import from_builtins, to_builtins
from tests.behavior_factories import make_finding
from tests.factories import NOON

NOW = round(NOON.timestamp() * 1e6)
GIGABYTE = 10**9
BEACON = make_finding()
UNNAMED_BEACON = make_finding(name=None)
ROTATION = make_finding(name=None, names=("a.example", "b.example"))
BACKUP = make_finding(kind="upload", src_bytes=GIGABYTE)
SWEEP = make_finding(
    kind="scan",
    name=None,
    direction="internal",
    destinations=tuple(f"10.0.1.{index}" for index in range(64)),
    destination_count=254,
    ports=(445,),
    evidence={"pattern": "horizontal"},
)
PORT_SCAN = replace(
    SWEEP, destinations=("10.0.1.1",), ports=tuple(range(64)), evidence={"pattern": "vertical"}
)
POOL = make_finding(name=None, destinations=("203.0.113.1", "203.0.113.2"))
GUESSING = make_finding(kind="password_guessing", evidence={"session_bytes": None})
TUNNEL = make_finding(kind="dns_tunnel", destinations=("10.0.0.53",))


def make_verdict(finding, label="benign", **changes):
    return Verdict(incident=label, label=label, scope=create_scope(finding), **changes)


def is_covered(seen, changes):
    verdicts = VerdictSet([make_verdict(seen)])
    return verdicts.match_behavior(replace(seen, **changes), NOW) is not None


@pytest.mark.parametrize(
    ("seen", "changes"),
    [
        (BEACON, {"destinations": ("198.51.100.9",)}),
        (BEACON, {"flow_count": 1_800, "last_seen": NOON + timedelta(hours=30)}),
        (BEACON, {"src_ip": "10.0.0.6", "sources": ("10.0.0.6", BEACON.src_ip)}),
        (BACKUP, {"destinations": ("198.51.100.9",), "src_bytes": 3 * GIGABYTE}),
        (SWEEP, {"destinations": ("10.0.9.9",)}),
        (PORT_SCAN, {"destinations": ("10.0.9.9",), "ports": tuple(range(100, 164))}),
        (POOL, {"destinations": ("203.0.113.200",)}),
        (ROTATION, {"name": "b.example"}),
        (TUNNEL, {"destinations": ("10.0.0.54",)}),
    ],
)
def test_benign_verdict_covers_the_same_pattern(seen, changes):
    assert is_covered(seen, changes)


@pytest.mark.parametrize(
    ("seen", "changes"),
    [
        (BEACON, {"kind": "upload"}),
        (BEACON, {"name": "other.beacon.example"}),
        (BEACON, {"ports": (8_443,)}),
        (BEACON, {"protocol": 17}),
        (BEACON, {"src_ip": "10.0.0.6", "sources": ("10.0.0.6",)}),
        (BEACON, {"sensor": "branch"}),
        (BEACON, {"flow_count": 6_000}),
        (BEACON, {"src_bytes": GIGABYTE}),
        (UNNAMED_BEACON, {"destinations": ("203.0.113.78",)}),
        (UNNAMED_BEACON, {"destinations": (*BEACON.destinations, "198.51.100.9")}),
        (POOL, {"destinations": ("203.0.114.1",)}),
        (ROTATION, {"names": ("a.example", "c.example")}),
        (ROTATION, {"unnamed_destinations": ("198.51.100.9",)}),
        (BACKUP, {"src_bytes": 5 * GIGABYTE, "last_seen": NOON + timedelta(hours=5)}),
        (SWEEP, {"ports": (22,)}),
        (SWEEP, {"direction": "outbound"}),
        (PORT_SCAN, {"ports": (22,), "evidence": {"pattern": "horizontal"}}),
        (GUESSING, {"evidence": {"session_bytes": 90_000}}),
        (TUNNEL, {"name": "other.example"}),
    ],
)
def test_benign_verdict_does_not_cover_what_the_analyst_did_not_see(seen, changes):
    assert not is_covered(seen, changes)


def test_verdict_applies_until_it_expires():
    verdicts = VerdictSet([make_verdict(BEACON, expires_at=NOON)])
    assert verdicts.match_behavior(BEACON, NOW - 1)
    assert not verdicts.match_behavior(BEACON, NOW)


def test_confirmed_attack_overrides_benign_verdict_on_the_same_traffic():
    verdicts = VerdictSet([make_verdict(BEACON, "attack"), make_verdict(BEACON)])
    assert not verdicts.match_behavior(BEACON, NOW)


def test_scope_survives_serialization():
    scope = create_scope(SWEEP)
    assert from_builtins(VerdictScope, to_builtins(scope), "scope") == scope


@pytest.mark.parametrize(
    ("finding", "expected"),
    [
        (
            BEACON,
            "beacon findings from 10.0.0.5 to sync.beacon.example on TCP port 443, "
            "up to about 14,000 flows and 10 MB sent a day",
        ),
        (SWEEP, "scan findings (horizontal) from 10.0.0.5 to any local address on TCP port 445,"),
        (POOL, "beacon findings from 10.0.0.5 to 203.0.113.0/24 on TCP port 443,"),
    ],
)
def test_scope_is_described_in_words(finding, expected):
    assert describe_scope(create_scope(finding)).startswith(expected)
