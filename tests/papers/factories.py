"""Factories of small synthetic files in the formats of the papers' data sets."""

import numpy as np
import polars as pl

from tests.factories import make_ugr_line, make_ugr_scan_line, write_file

_CICIDS_RANDOM_COLUMNS = (
    " Flow Duration",
    " Total Fwd Packets",
    " Idle Max",
    " Active Max",
    " Down/Up Ratio",
)


def write_kdd_file(directory, name, label_counts, seed=0, is_nsl=False, repeat_count=1):
    """Write KDD99 or NSL-KDD rows. Attacks have high rates, but "mailbomb" has benign rates."""
    rng = np.random.default_rng(seed)
    suffix = ",20" if is_nsl else "."  # the difficulty column, or KDD99's trailing period
    lines = []
    for label, row_count in label_counts.items():
        min_rate = 0 if label in ("normal", "mailbomb") else 0.9
        for _ in range(row_count):
            rates = [f"{rate:.2f}" for rate in min_rate + rng.uniform(0, 0.02, 15)]
            prefix = f"0,tcp,http,SF,{rng.integers(10**6)},5450,{'0,' * 16}8,8"
            fields = [prefix, *rates[:7], "9,9", *rates[7:], label + suffix]
            lines.append(",".join(fields) + "\n")
    return write_file(directory, "".join(rng.permutation(lines * repeat_count)), name)


def write_unsw_file(directory, name, row_count, seed=0):
    """Write UNSW-NB15 rows. Every second row is an attack, which only `sttl` reveals."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    columns = {
        "id": range(row_count),
        "proto": "tcp",
        "sttl": np.where(labels, 254, 31),
        "dttl": 29,
        **{name: rng.integers(100, 10**5, row_count) for name in ("sbytes", "dbytes", "spkts")},
        "ct_srv_src": 1,
        "attack_cat": np.where(labels, "DoS", "Normal"),
        "label": labels,
    }
    pl.DataFrame(columns).write_csv(directory / name)


def make_cicids_table(label_counts, seed=0, **extra_columns):
    """Return CICIDS2017 rows. Each label has its own port, and the other columns are random."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(label_counts), list(label_counts.values()))
    _, label_indices = np.unique(labels, return_inverse=True)
    random_columns = {
        name: rng.integers(2, 10**6, len(labels)).astype(float) for name in _CICIDS_RANDOM_COLUMNS
    }
    return pl.DataFrame(
        {
            " Destination Port": 100 * (1 + label_indices),
            **random_columns,
            **extra_columns,
            " Label": labels,
        }
    )


def write_ugr_file(directory, name, background_count, scan_count=0, blacklist_count=0, seed=0):
    """Write UGR'16 rows. Scans differ in their traffic, and blacklisted rows only in address."""
    rng = np.random.default_rng(seed)

    def make_web_line(end_seconds, src_ip, label):
        size = rng.integers(400, 900)
        src_port = rng.integers(2000, 60000)
        return make_ugr_line(end_seconds, src_ip, src_port, "10.0.1.1", 443, size=size, label=label)

    lines = [make_web_line(i, "10.0.0.1", "background") for i in range(background_count)]
    lines += [make_web_line(i, "10.6.6.6", "blacklist") for i in range(blacklist_count)]
    lines += [make_ugr_scan_line(i, src_port=3000 + i, dst_port=i) for i in range(scan_count)]
    return write_file(directory, "".join(rng.permutation(lines)), name)
