"""A simulated day of twelve hosts that browse, and the traffic that tests add to it."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from tests import factories
from tests.pipeline.zeek_factories import format_log

DAY_SECONDS = 86_400
VICTIM = "10.1.0.14"
SERVER = "45.61.130.7"
BEACON_NAME = "sync.beacon.example"
HOSTS = [f"10.1.0.{number}" for number in range(10, 22)]
SITES = [f"93.184.{number}.10" for number in range(30)]

_MIDNIGHT_SECONDS = datetime(2025, 3, 3, tzinfo=UTC).timestamp()


def make_flows(seconds, src_ip=VICTIM, dst_ip=SERVER, **columns):
    """Return an HTTPS flow at each of `seconds` after midnight. `columns` override the defaults."""
    defaults = {
        "duration": 0.4,
        "src_port": 32_768 + np.arange(len(seconds)) % 28_000,
        "dst_port": 443,
        "protocol": 6,
        "src_packets": 9,
        "dst_packets": 8,
        "src_bytes": 1_200,
        "dst_bytes": 3_400,
        "state": "SF",
    }
    start = ((_MIDNIGHT_SECONDS + np.asarray(seconds)) * 1e6).astype(np.int64)
    flows = pl.DataFrame({"start": start, "src_ip": src_ip, "dst_ip": dst_ip} | defaults | columns)
    return flows.cast({"start": pl.Datetime("us", "UTC")})


def draw_periodic_times(period, jitter=0.0, seed=0):
    """Return a day of times whose gaps are within the fraction `jitter` of `period`."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(period * rng.uniform(1 - jitter, 1 + jitter, 2 * DAY_SECONDS // period))
    return times[times < DAY_SECONDS] + 0.25


def make_beacon(period=300, jitter=0.0, **columns):
    return make_flows(draw_periodic_times(period, jitter), **columns)


def make_browsing(seed=0):
    """Return 1,800 flows in office hours, from every host to popular sites."""
    rng = np.random.default_rng(seed)
    flow_count = 1_800
    return make_flows(
        rng.uniform(8 * 3_600, 18 * 3_600, flow_count),
        rng.choice(HOSTS, flow_count),
        rng.choice(SITES, flow_count),
        duration=rng.lognormal(0.5, 1, flow_count),
        src_bytes=500 + rng.lognormal(7, 1, flow_count).astype(int),
        dst_bytes=500 + rng.lognormal(8, 0.5, flow_count).astype(int),
    )


def make_day(*extra_flows, seed=0):
    """Return the browsing and `extra_flows`, in order of start."""
    return pl.concat([make_browsing(seed), *extra_flows], how="diagonal_relaxed").sort("start")


def make_conn_table(flows, *extra_names):
    """Return the columns of Zeek's conn.log, and the columns `extra_names` of `flows`."""
    return factories.make_zeek_table(flows).with_columns(flows[name] for name in extra_names)


def write_log(directory, records, log_name="conn"):
    return factories.write_file(directory, format_log(records, log_name), f"{log_name}.log")


def write_named_day(directory, name=BEACON_NAME, **beacon_columns):
    """Write conn.log and ssl.log for a day with a beacon to `name`, and return the beacon."""
    beacon = make_beacon(300, 0.5, server_name=name, **beacon_columns)
    site_names = pl.format("www.site{}.example", pl.col("dst_ip").str.split(".").list.get(2))
    day = make_day(beacon).with_columns(pl.col("server_name").fill_null(site_names))
    records = make_conn_table(day, "server_name")
    write_log(directory, records.drop("server_name"))
    write_log(directory, records.select("ts", "uid", "^id\\..*$", "server_name"), "ssl")
    return beacon
