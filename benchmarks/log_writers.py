"""Simulated traffic of any size, and functions that write it in each format."""

import gzip
import zipfile

import polars as pl

import flowvax
from benchmarks.datasets import END_TIME

STDIN_FORMAT = "gzip on standard input"
_PROTOCOL_NAMES = {1: "icmp", 6: "tcp", 17: "udp"}
_EVE_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.6f%z"
_ROWS_PER_ROTATED_LOG = 10_000


def simulate_flows(row_count):
    """Return `row_count` flows: one simulated day, repeated back to back."""
    day = flowvax.simulate(0, 1).drop("family", "origin", "community_id", "uid", strict=False)
    day_length = day["start"].max() - day["start"].min()
    days = [
        day.with_columns(pl.col("start") + index * day_length)
        for index in range(row_count // len(day) + 1)
    ]
    return pl.concat(days).head(row_count)


def _to_zeek_records(flows):
    return flows.select(
        (pl.col("start").dt.epoch("us") / 1e6).alias("ts"),
        pl.col("src_ip").alias("id.orig_h"),
        pl.col("src_port").alias("id.orig_p"),
        pl.col("dst_ip").alias("id.resp_h"),
        pl.col("dst_port").alias("id.resp_p"),
        proto=pl.col("protocol").replace_strict(_PROTOCOL_NAMES),
        duration="duration",
        conn_state="state",
        orig_pkts="src_packets",
        orig_ip_bytes="src_bytes",
        resp_pkts="dst_packets",
        resp_ip_bytes="dst_bytes",
        label="label",
    )


def _to_eve_records(flows):
    start = pl.col("start").dt.strftime(_EVE_TIME_FORMAT)
    end = END_TIME.dt.strftime(_EVE_TIME_FORMAT)
    return flows.select(
        "src_ip",
        "src_port",
        "label",
        timestamp=end,
        flow_id=pl.int_range(pl.len()),
        event_type=pl.lit("flow"),
        dest_ip="dst_ip",
        dest_port="dst_port",
        proto=pl.col("protocol").replace_strict(_PROTOCOL_NAMES).str.to_uppercase(),
        flow=pl.struct(
            pkts_toserver="src_packets",
            pkts_toclient="dst_packets",
            bytes_toserver="src_bytes",
            bytes_toclient="dst_bytes",
            start=start,
            end=end,
        ),
    )


def _to_nfdump_records(flows):
    """Return the earliest `len(flows)` unidirectional records."""

    def select_direction(sender, receiver):
        return flows.filter(pl.col(f"{sender}_packets") > 0).select(
            firstSeen=pl.col("start").dt.strftime("%Y-%m-%d %H:%M:%S%.3f"),
            duration="duration",
            proto="protocol",
            srcAddr=f"{sender}_ip",
            srcPort=f"{sender}_port",
            dstAddr=f"{receiver}_ip",
            dstPort=f"{receiver}_port",
            flags=pl.lit("...AP.SF"),
            packets=f"{sender}_packets",
            bytes=f"{sender}_bytes",
            label="label",
        )

    records = pl.concat([select_direction("src", "dst"), select_direction("dst", "src")])
    return records.sort("firstSeen").head(len(flows))


def _write_gzip(flows, path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(flows.write_csv().encode())


def _write_zip(flows, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("flows.csv", flows.write_csv())


def _write_rotated_logs(flows, directory):
    directory.mkdir()
    for index, records in enumerate(_to_zeek_records(flows).iter_slices(_ROWS_PER_ROTATED_LOG)):
        records.write_csv(directory / f"{index:05}.log", separator="\t")


WRITERS = {
    "csv": lambda flows, path: flows.write_csv(path),
    "gzip": _write_gzip,
    STDIN_FORMAT: _write_gzip,
    "zip": _write_zip,
    "parquet": lambda flows, path: flows.write_parquet(path),
    "json array": lambda flows, path: flows.write_json(path),
    "zeek json": lambda flows, path: _to_zeek_records(flows).write_ndjson(path),
    "directory of zeek logs": _write_rotated_logs,
    "suricata": lambda flows, path: _to_eve_records(flows).write_ndjson(path),
    "nfdump": lambda flows, path: _to_nfdump_records(flows).write_csv(path),
}
