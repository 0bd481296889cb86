"""Writes a day of a large office as one Zeek log, from copies of the real office days."""

from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

import flowvax
from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.real_networks.scenarios import OFFICE_PREFIX, SITE_DAYS

HOME_NETWORK = "10.0.0.0/8"
BEACON_HOST = "10.255.255.14"

_DAY_SECONDS = 86_400
_FIRST_TIMESTAMP = 1_740_960_000  # 2025-03-03
_DAYS = (("m57-office", 0), ("m57-office", 1), ("sme-workstation", 0), ("sme-workstation", 1))
# The site and the index of the day of each copy. This mix has about 1,400 hosts in 2 million rows.
_ROTATION = (*_DAYS, *_DAYS, ("m57-office", 1))
# Each field of the log, with its Zeek type and its value.
_FIELDS = {
    "ts": ("time", pl.col("timestamp")),
    "uid": (
        "string",
        pl.format("C{}", pl.struct("timestamp", "src_ip", pl.int_range(pl.len())).hash() % 10**17),
    ),
    "id.orig_h": ("addr", pl.col("src_ip")),
    "id.orig_p": ("port", pl.col("src_port")),
    "id.resp_h": ("addr", pl.col("dst_ip")),
    "id.resp_p": ("port", pl.col("dst_port")),
    "proto": ("enum", pl.col("protocol").replace_strict({6: "tcp", 17: "udp"}, default="icmp")),
    "service": ("string", pl.col("service")),
    "duration": ("interval", pl.col("duration")),
    "orig_bytes": ("count", pl.col("src_payload")),
    "resp_bytes": ("count", pl.col("dst_payload")),
    "conn_state": ("string", pl.col("state")),
    "local_orig": ("bool", pl.lit(None, pl.String)),
    "local_resp": ("bool", pl.lit(None, pl.String)),
    "missed_bytes": ("count", pl.col("missed_bytes")),
    "history": ("string", pl.col("history")),
    "orig_pkts": ("count", pl.col("src_packets")),
    "orig_ip_bytes": ("count", pl.col("src_bytes")),
    "resp_pkts": ("count", pl.col("dst_packets")),
    "resp_ip_bytes": ("count", pl.col("dst_bytes")),
    "tunnel_parents": ("set[string]", pl.lit(None, pl.String)),
}


def write_large_log(path: Path, row_count: int, day_offset: int = 0, office_index: int = 0) -> int:
    """Write `row_count` rows in order of end time, and return the number of source hosts.

    Each copy has its own /24 in `HOME_NETWORK`, new uids, and a random rotation of the time of day.
    Outside addresses are kept. With `day_offset` 1, each /24 has the other day of its site.
    Logs of up to 2 million rows with different `office_index`, from 0 to 127, share no /24.
    """
    rng = np.random.default_rng(day_offset + 2 * office_index)
    copies = []
    remaining_count = row_count
    for copy_index in count():
        site, day_index = _ROTATION[copy_index % len(_ROTATION)]
        day = _load_day(site, (day_index + day_offset) % 2).head(remaining_count)
        prefix = f"10.{2 * office_index + copy_index // 256}.{copy_index % 256}."
        time_of_day = (pl.col("timestamp") + rng.uniform(0, _DAY_SECONDS)) % _DAY_SECONDS
        copies.append(
            day.with_columns(
                pl.col("src_ip", "dst_ip").str.replace(OFFICE_PREFIX, prefix, literal=True),
                timestamp=_FIRST_TIMESTAMP + time_of_day,
            )
        )
        remaining_count -= day.height
        if not remaining_count:
            break
    flows = pl.concat(copies).sort(pl.col("timestamp") + pl.col("duration"))
    rows = flows.select(
        (value.cast(pl.Int64) if zeek_type in ("port", "count") else value).alias(name)
        for name, (zeek_type, value) in _FIELDS.items()
    )
    with path.open("wb") as file:
        file.write(_format_header().encode())
        rows.write_csv(
            file, include_header=False, separator="\t", null_value="-", float_precision=6
        )
    return flows["src_ip"].n_unique()


def append_slow_beacon(paths: list[Path]) -> None:
    """Add a simulated beacon of `BEACON_HOST` over the day, with one flow in each of `paths`."""
    for index, path in enumerate(paths):
        timestamp = _FIRST_TIMESTAMP + index * _DAY_SECONDS / len(paths)
        line = (
            f"{timestamp:.6f} Cbeacon{index} {BEACON_HOST} {40_000 + index} 45.61.130.7 443 tcp "
            "ssl 0.4 800 3000 SF - - 0 ShADadFf 9 1200 8 3400 -"
        )
        with path.open("a") as file:
            print(*line.split(), sep="\t", file=file)


@cache
def _load_day(site: str, day_index: int) -> pl.DataFrame:
    """Return the flows that the site's hosts opened on one day."""
    directory = DATA_DIRECTORY / "sites" / site / SITE_DAYS[site][day_index]
    flows = flowvax.read(*directory.glob("conn.*")).frame
    columns = {name for _, value in _FIELDS.values() for name in value.meta.root_names()}
    flows = flows.filter(pl.col("src_ip").str.starts_with(OFFICE_PREFIX))
    return flows.with_columns(timestamp=pl.col("start").dt.epoch("us") / 1e6).select(
        sorted(columns)
    )


def _format_header() -> str:
    lines = (
        r"#separator \x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        "#path\tconn",
        "\t".join(["#fields", *_FIELDS]),
        "\t".join(["#types", *(zeek_type for zeek_type, _ in _FIELDS.values())]),
    )
    return "".join(f"{line}\n" for line in lines)
