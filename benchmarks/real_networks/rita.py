"""RITA's beacon score in pandas, written from the definition in RITA 5 with its default settings.

The score of an outbound pair of addresses is the mean of four subscores: regular intervals, regular
sizes, a flat histogram of connections, and a long duration. RITA's modifiers (prevalence, first
seen and others) and its other analyses are not included.

This file imports nothing from flowvax, so that it can be timed as a whole process:

    python benchmarks/real_networks/rita.py conn.log 10.0.0.0/8
"""

import ipaddress
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd

MIN_TIMESTAMP_COUNT = 4
MIN_INTERQUARTILE_RANGE = 10
BIN_COUNT = 24
MODE_SENSITIVITY = 0.05
BIMODAL_OUTLIER_COUNT = 1
BIMODAL_MIN_BIN_COUNT = 11
DURATION_MIN_BIN_COUNT = 6
DURATION_IDEAL_BIN_COUNT = 12

ZEEK_COLUMNS = {
    "ts": "timestamp",
    "id.orig_h": "src_ip",
    "id.resp_h": "dst_ip",
    "orig_ip_bytes": "src_bytes",
}


def rank_beacons(connections: pd.DataFrame, home_network: str) -> pd.DataFrame:
    """Return `src_ip`, `dst_ip` and `score` of each outbound pair, highest score first.

    `connections` has `timestamp` in seconds, `src_ip`, `dst_ip` and `src_bytes`.
    """
    connections = connections.assign(timestamp=connections["timestamp"].astype(np.int64))
    time_range = (connections["timestamp"].min(), connections["timestamp"].max())
    outbound = _select_outbound(connections, home_network).sort_values("timestamp")
    timestamp_counts = outbound.groupby(["src_ip", "dst_ip"])["timestamp"].transform("nunique")
    candidates = outbound[timestamp_counts >= MIN_TIMESTAMP_COUNT]
    timestamps = candidates["timestamp"].to_numpy()
    sizes = candidates["src_bytes"].fillna(0).to_numpy()
    scores = [
        (*pair, compute_beacon_score(timestamps[indices], sizes[indices], time_range))
        for pair, indices in candidates.groupby(["src_ip", "dst_ip"]).indices.items()
    ]
    ranking = pd.DataFrame(scores, columns=["src_ip", "dst_ip", "score"])
    return ranking.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def compute_beacon_score(
    timestamps: np.ndarray, sizes: np.ndarray, time_range: tuple[int, int]
) -> float:
    """Return the score, from 0 to 1, of one pair's ascending `timestamps` and sent `sizes`."""
    intervals = np.diff(timestamps)
    histogram, _ = np.histogram(timestamps, BIN_COUNT, time_range)
    coverage = (timestamps[-1] - timestamps[0]) / (time_range[1] - time_range[0])
    subscores = (
        compute_regularity_score(intervals[intervals > 0], zero_median_score=1),
        compute_regularity_score(sizes, zero_median_score=0),
        compute_histogram_score(histogram),
        compute_duration_score(histogram, coverage),
    )
    return round(sum(subscores) / len(subscores), 3)


def compute_regularity_score(values: np.ndarray, zero_median_score: float) -> float:
    """Return the mean of the scores for Bowley skewness and median absolute deviation."""
    values = np.sort(values)
    half_count = len(values) // 2
    lower = _get_median(values[:half_count])
    median = _get_median(values)
    upper = _get_median(values[-half_count:])
    skewness = 0.0
    if upper - lower >= MIN_INTERQUARTILE_RANGE and lower < median < upper:
        skewness = (lower + upper - 2 * median) / (upper - lower)
    dispersion_score = zero_median_score
    if median >= 1:
        dispersion_score = max(0.0, 1 - _get_median(np.sort(np.abs(values - median))) / median)
    return (1 - abs(skewness) + dispersion_score) / 2


def compute_histogram_score(histogram: np.ndarray) -> float:
    """Return the higher of the scores for one flat level and for two flat levels."""
    flatness = max(0.0, 1 - histogram.std() / histogram.mean())
    heights = histogram[histogram > 0]
    if len(heights) < BIMODAL_MIN_BIN_COUNT:
        return flatness
    level_counts = np.bincount(heights // math.ceil(heights.max() * MODE_SENSITIVITY))
    bimodal_fit = np.sort(level_counts)[-2:].sum() / (len(heights) - BIMODAL_OUTLIER_COUNT)
    return max(flatness, min(1.0, bimodal_fit))


def compute_duration_score(histogram: np.ndarray, coverage: float) -> float:
    """Return the higher of `coverage` and the score of the longest circular run of active bins."""
    if np.count_nonzero(histogram) < DURATION_MIN_BIN_COUNT:
        return 0.0
    empty_indices = np.flatnonzero(histogram == 0)
    if not len(empty_indices):
        return 1.0
    longest_run = np.diff(empty_indices, append=empty_indices[0] + len(histogram)).max() - 1
    return min(1.0, max(coverage, longest_run / DURATION_IDEAL_BIN_COUNT))


def read_zeek_log(path: Path) -> pd.DataFrame:
    """Read the columns that the score needs from an uncompressed, tab-separated conn log."""
    with path.open() as file:
        header = next(line for line in file if line.startswith("#fields"))
    connections = pd.read_csv(
        path,
        sep="\t",
        comment="#",
        names=header.split()[1:],
        usecols=list(ZEEK_COLUMNS),
        na_values="-",
    )
    return connections.rename(columns=ZEEK_COLUMNS)


def _get_median(sorted_values: np.ndarray) -> float:
    """On short arrays, this is many times faster than `np.median`."""
    count = len(sorted_values)
    return (sorted_values[(count - 1) // 2] + sorted_values[count // 2]) / 2


def _select_outbound(connections: pd.DataFrame, home_network: str) -> pd.DataFrame:
    network = ipaddress.ip_network(home_network)
    sources = {text: ipaddress.ip_address(text) for text in connections["src_ip"].unique()}
    destinations = {text: ipaddress.ip_address(text) for text in connections["dst_ip"].unique()}
    internal = [text for text, address in sources.items() if address in network]
    external = [
        text
        for text, address in destinations.items()
        if address.is_global and not address.is_multicast and address not in network
    ]
    return connections[connections["src_ip"].isin(internal) & connections["dst_ip"].isin(external)]


if __name__ == "__main__":
    print(rank_beacons(read_zeek_log(Path(sys.argv[1])), sys.argv[2]).head(20).to_string())
