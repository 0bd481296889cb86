"""Simulated canonical flows for the behavior tests. Times are seconds since `START`."""

from datetime import UTC, datetime
from functools import cache

import numpy as np
import polars as pl

from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.config import BehaviorConfig
from flowvax.schema.enrichment import DNS_QUERIES, ENRICHMENT_SCHEMA

START = datetime(2025, 3, 3, tzinfo=UTC)
START_TIME = int(START.timestamp()) * 1_000_000
HOUR = 3_600
DAY = 24 * HOUR
HOST = "10.1.0.14"
SERVER = "45.61.130.7"
PUBLIC_HOST = "64.20.5.9"
UNANSWERED = {"state": "S0", "src_packets": 1, "dst_packets": 0, "src_bytes": 60, "dst_bytes": 0}

_DEFAULTS = {
    "duration": 0.5,
    "src_ip": HOST,
    "dst_ip": SERVER,
    "dst_port": 443,
    "protocol": 6,
    "src_packets": 10,
    "dst_packets": 8,
    "src_bytes": 1_500,
    "dst_bytes": 9_000,
    "state": "SF",
}


def make_flows(offsets, **columns):
    """Return one flow for each of `offsets`. A column is one value, or one for each flow."""
    times = START_TIME + (np.asarray(offsets, float) * 1e6).astype(np.int64)
    return pl.DataFrame(
        {
            "start": pl.Series(times).cast(pl.Datetime("us", "UTC")),
            "src_port": 40_000 + np.arange(len(times)) % 20_000,
            "uid": [f"C{time}" for time in times],
            **_DEFAULTS,
            **columns,
        }
    )


def make_offsets(period, duration=DAY, jitter=0.0, first=0.0, seed=0):
    """Return times that are `period` ± `jitter` apart, for `duration` seconds."""
    factors = 1 + jitter * np.random.default_rng(seed).uniform(-1, 1, int(2 * duration / period))
    offsets = np.concatenate([[0], np.cumsum(period * factors)])
    return first + offsets[offsets < duration]


def make_beacon(period=300, duration=DAY, jitter=0.0, first=0.0, **columns):
    return make_flows(make_offsets(period, duration, jitter, first), **columns)


def make_queries(names, is_failed=False, **columns):
    queries = pl.Series(
        [[{"name": name, "is_failed": is_failed}] for name in names],
        dtype=ENRICHMENT_SCHEMA[DNS_QUERIES],
    )
    columns = {"dst_ip": "10.1.0.1", "dst_port": 53, "protocol": 17, **columns}
    return make_flows(np.arange(len(names)) * 2.0, **{DNS_QUERIES: queries}, **columns)


@cache
def make_browsing(seed=0):
    """Return a day of twelve hosts that visit forty sites in short sessions."""
    rng = np.random.default_rng(seed)
    session_count = 150
    flows_per_session = 8
    offsets = np.repeat(rng.uniform(0, DAY, session_count), flows_per_session)
    hosts = np.repeat(np.arange(session_count) % 12, flows_per_session)
    sites = np.repeat(rng.integers(40, size=session_count), flows_per_session)
    return make_flows(
        offsets + rng.exponential(20, len(offsets)),
        src_ip=[f"10.1.0.{10 + host}" for host in hosts],
        dst_ip=[f"151.{site}.2.3" for site in sites],
        src_bytes=rng.lognormal(7, 1, len(offsets)).astype(np.int64),
        dst_bytes=rng.lognormal(10, 1, len(offsets)).astype(np.int64),
    )


def make_internet_noise(flow_count=3_000, seed=0):
    """Return a day of scans of `PUBLIC_HOST`, by 200 sources."""
    rng = np.random.default_rng(seed)
    return make_flows(
        rng.uniform(0, DAY, flow_count),
        src_ip=[f"80.{source}.1.1" for source in rng.integers(200, size=flow_count)],
        dst_ip=PUBLIC_HOST,
        dst_port=rng.integers(1, 2_000, flow_count),
        **UNANSWERED,
    )


def concat_flows(*parts):
    return pl.concat(parts, how="diagonal_relaxed")


def create_analyzer(*parts, baseline=None, **settings):
    analyzer = BehaviorAnalyzer(BehaviorConfig(**settings), baseline)
    for part in parts:
        analyzer.add(part)
    return analyzer


def find_behavior(*parts, baseline=None, **settings):
    """Return the findings of `parts` in a day of browsing."""
    return create_analyzer(make_browsing(), *parts, baseline=baseline, **settings).get_findings()


def build_baseline(*parts):
    """Return the baseline of `parts` in another day of browsing."""
    return create_analyzer(make_browsing(1), *parts).build_baseline()


def select_kind(findings, kind):
    return [finding for finding in findings if finding.kind == kind]
