"""Factories of synthetic tables, flows and log files for tests."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

FAST_TRAINING_OPTIONS = {"population": 4, "generations": 1}
NOON = datetime(2025, 3, 3, 12, tzinfo=UTC)

_DEFAULT_FLOW = {
    "duration": 0.0,
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dst_ip": "10.0.0.2",
    "dst_port": 80,
    "protocol": 6,
    "src_packets": 3,
    "dst_packets": 2,
    "src_bytes": 300,
    "dst_bytes": 200,
}


def write_file(directory, content, name="input"):
    """Write text or bytes to `directory / name`, and return the path."""
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_table(row_count, seed=0, families=("flood", "probe")):
    """Return a generic labelled table in which about 30% of the rows belong to `families`.

    A "flood" has a large `size`, a "probe" has a short `wait`, and a "tunnel" has many `hops`.
    """
    rng = np.random.default_rng(seed)
    if families:
        probabilities = [0.7] + [0.3 / len(families)] * len(families)
        labels = rng.choice(["normal", *families], row_count, p=probabilities)
    else:
        labels = np.full(row_count, "normal")
    return pl.DataFrame(
        {
            "size": np.exp(rng.normal(np.where(labels == "flood", 8.5, 6), 0.5)).round(),
            "wait": np.exp(rng.normal(np.where(labels == "probe", -2.5, 0), 0.5)).round(4),
            "hops": rng.poisson(np.where(labels == "tunnel", 400, 8)),
            "service": rng.choice(["web", "dns", "mail"], row_count),
            "label": labels,
        }
    )


def drop_labels(rows):
    return rows.drop("label", "family", strict=False)


def mislabel_attacks(rows, fraction, seed=9):
    """Relabel about `fraction` of the attacks from `make_table` as "normal".

    Returns the rows and the mask of those that were changed.
    """
    is_attack = (rows["label"] != "normal").to_numpy()
    is_mislabelled = is_attack & (np.random.default_rng(seed).random(rows.height) < fraction)
    labels = rows["label"].set(pl.Series(is_mislabelled), "normal")
    return rows.with_columns(labels), is_mislabelled


def make_flows(*overrides):
    """Return one canonical flow for each dict of `overrides` to a default flow.

    The key "at" sets `start`, in seconds after `NOON`.
    """
    rows = []
    for override in overrides:
        row = _DEFAULT_FLOW | override
        start = NOON + timedelta(seconds=row.pop("at", 0))
        rows.append({"start": start, **row})
    return pl.DataFrame(rows)


def make_evadable_flows(row_count, seed=0, overlap=False):
    """Return canonical flows without addresses, whose attacks are short and small.

    Padding and delay remove those differences. Unless `overlap` is set, attacks also have a
    narrow range of `dst_bytes` to themselves, which an attacker cannot change.
    """
    rng = np.random.default_rng(seed)
    families = rng.choice(["benign", "probe", "flood"], row_count, p=[0.6, 0.2, 0.2])
    is_attack = families != "benign"
    src_packets = rng.integers(2, 5, row_count)
    src_packets += np.where(is_attack, 0, rng.integers(3, 9, row_count))
    dst_bytes = rng.integers(200, 900, row_count)
    if not overlap:
        benign_dst_bytes = np.where(dst_bytes < 500, dst_bytes, dst_bytes + 100)
        dst_bytes = np.where(is_attack, rng.integers(500, 600, row_count), benign_dst_bytes)
    durations = np.where(is_attack, rng.uniform(0, 0.02, row_count), rng.uniform(0.3, 9, row_count))
    dst_ports = np.where(families == "probe", 22, rng.choice([22, 80], row_count))
    payload_bytes = np.where(is_attack, 0, 200) + rng.integers(0, np.where(is_attack, 60, 760))
    return pl.DataFrame(
        {
            "duration": durations.round(6),
            "dst_port": dst_ports,
            "protocol": 6,
            "src_packets": src_packets,
            "dst_packets": 2,
            "src_bytes": 40 * src_packets + payload_bytes,
            "dst_bytes": dst_bytes,
            "label": np.where(is_attack, "attack", "benign"),
            "family": pl.Series(families).replace("benign", None),
        }
    )


def make_zeek_table(flows):
    """Convert canonical flows to the columns of Zeek's conn.log."""
    is_local = pl.col("src_ip").str.starts_with("10.")
    columns = {
        "ts": pl.col("start").dt.epoch("us") / 1e6,
        "uid": pl.format("C{}x", pl.int_range(pl.len())),
        "id.orig_h": "src_ip",
        "id.orig_p": "src_port",
        "id.resp_h": "dst_ip",
        "id.resp_p": "dst_port",
        "proto": pl.col("protocol").replace_strict({1: "icmp", 6: "tcp", 17: "udp"}),
        "service": pl.lit(None, pl.String),
        "duration": "duration",
        "conn_state": "state",
        "local_orig": pl.when(is_local).then(pl.lit("T")).otherwise(pl.lit("F")),
        "history": pl.lit("ShAdD"),
        "orig_pkts": "src_packets",
        "orig_ip_bytes": "src_bytes",
        "resp_pkts": "dst_packets",
        "resp_ip_bytes": "dst_bytes",
        "tunnel_parents": pl.lit(None, pl.String),
    }
    if "label" in flows.columns:
        columns["label"] = pl.col("label").replace({"attack": "Malicious", "benign": "Benign"})
        columns["detailed-label"] = "family"
    return flows.select(**columns)


def make_zeek_log(flows):
    """Convert canonical flows to the text of a tab-separated conn.log."""
    table = make_zeek_table(flows)
    fields = "\t".join(table.columns)
    body = table.write_csv(separator="\t", include_header=False, null_value="-", float_precision=6)
    return f"#separator \\x09\n#unset_field\t-\n#path\tconn\n#fields\t{fields}\n{body}#close\tnow\n"


def make_ugr_line(
    end_seconds,
    src_ip,
    src_port,
    dst_ip,
    dst_port,
    flags=".AP.SF",
    packets=5,
    size=500,
    label="background",
    protocol="TCP",
):
    """Return a one-way UGR'16 record of `size` bytes that ends `end_seconds` after `NOON`."""
    end = NOON + timedelta(seconds=end_seconds)
    return (
        f"{end:%Y-%m-%d %H:%M:%S},1.0,{src_ip},{dst_ip},{src_port},{dst_port},{protocol},{flags},"
        f"0,0,{packets},{size},{label}\n"
    )


def make_ugr_log(connection_count, seed=0):
    """Return shuffled UGR'16 records. Every fifth connection is an unanswered scan."""
    rng = np.random.default_rng(seed)
    lines = []
    for index in range(connection_count):
        end_seconds = int(rng.integers(600))
        client = (f"10.0.0.{rng.integers(1, 20)}", 2000 + index)
        if index % 5:
            server = ("10.0.1.1", 443)
            reply_end_seconds = end_seconds + index % 3
            lines += [
                make_ugr_line(end_seconds, *client, *server, size=rng.integers(400, 900)),
                make_ugr_line(reply_end_seconds, *server, *client, size=rng.integers(900, 9000)),
            ]
        else:
            lines.append(make_ugr_scan_line(end_seconds, src_port=2000 + index, dst_port=index))
    return "".join(rng.permutation(lines))


def make_ugr_scan_line(end_seconds, src_port, dst_port):
    """Return a UGR'16 record of one SYN packet, labelled "scan11"."""
    endpoints = ("10.9.9.9", src_port, "10.0.1.1", dst_port)
    return make_ugr_line(
        end_seconds, *endpoints, flags="....S.", packets=1, size=44, label="scan11"
    )


def make_kdd_line(label="normal", size=181):
    """Return a KDD record whose `src_bytes` is `size`."""
    return f"0,tcp,http,SF,{size},5450,{'0,' * 16}8,8,{'0.00,' * 7}9,9,{'0.00,' * 8}{label}\n"
