"""Simulated traffic of a small site and of attacks on it, for tests of behavior incidents."""

from copy import replace
from datetime import timedelta

import numpy as np
import polars as pl

from flowvax.behavior.finding import BehaviorFinding, ExampleFlow, get_severity
from tests.factories import NOON, make_flows

DAY_SECONDS = 86_400
INFECTED_HOST = "10.0.0.5"
COMMAND_SERVER = "203.0.113.77"
SITE_HOURS = 6

_WEB_FLOW = {
    "origin": "zeek",
    "dst_port": 443,
    "state": "SF",
    "src_packets": 10,
    "dst_packets": 10,
    "duration": 0.5,
}
_FINDING = BehaviorFinding(
    id="beacon",
    kind="beacon",
    score=0.6,
    severity="medium",
    summary=f"beacon: {INFECTED_HOST} to sync.beacon.example:443, every 60 s",
    technique="T1071",
    technique_name="Application Layer Protocol",
    direction="outbound",
    src_ip=INFECTED_HOST,
    sources=(INFECTED_HOST,),
    src_mac=None,
    sensor=None,
    destinations=(COMMAND_SERVER,),
    destination_count=1,
    name="sync.beacon.example",
    protocol=6,
    ports=(443,),
    first_seen=NOON,
    last_seen=NOON + timedelta(hours=1),
    flow_count=60,
    packet_count=1_200,
    src_bytes=60_000,
    dst_bytes=60_000,
    evidence={"period_seconds": 60.0, "jitter": None},
    reasons=("It connects every 60 s.",),
    example=ExampleFlow(NOON, "C1", INFECTED_HOST, 40_000, COMMAND_SERVER, 443, 6),
    is_standing=False,
)


def make_finding(score=0.6, **changes):
    """Return a beacon's finding with `score`, its severity, and `changes`."""
    return replace(_FINDING, score=score, severity=get_severity(score), **changes)


def make_site_day(day_index):
    """Return SITE_HOURS of irregular web traffic from 8 hosts to 6 servers, by start time."""
    rng = np.random.default_rng(day_index)
    offsets = np.sort(rng.uniform(0, SITE_HOURS * 3_600, 400)) + day_index * DAY_SECONDS
    return make_flows(
        *(
            _WEB_FLOW
            | {
                "at": offset,
                "src_ip": f"10.0.0.{rng.integers(1, 9)}",
                "src_port": 30_000 + index,
                "dst_ip": f"198.51.100.{rng.integers(1, 7)}",
                "src_bytes": int(rng.integers(800, 2_000)),
                "dst_bytes": int(rng.integers(2_000, 90_000)),
            }
            for index, offset in enumerate(offsets)
        )
    )


def make_beacon(day_index, dst_ip=COMMAND_SERVER):
    """Return one flow every two minutes from INFECTED_HOST to `dst_ip`, for SITE_HOURS."""
    flow = _WEB_FLOW | {"src_ip": INFECTED_HOST, "dst_ip": dst_ip, "dst_port": 4_444}
    flow |= {"src_bytes": 1_000, "dst_bytes": 3_000}
    return make_flows(
        *(
            flow | {"at": day_index * DAY_SECONDS + 120 * index, "src_port": 50_000 + index}
            for index in range(30 * SITE_HOURS)
        )
    )


def merge_flows(*frames):
    """Return the flows of all `frames`, by start time."""
    return pl.concat(frames, how="diagonal_relaxed").sort("start", maintain_order=True)


def select_closed(alerts):
    return [alert for alert in alerts if alert.state == "close"]
