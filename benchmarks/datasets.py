"""The paths of the public data sets, and the preparation of their rows."""

import os
from pathlib import Path

import numpy as np
import polars as pl

import flowvax

_ROOT_DIRECTORY = Path(os.environ.get("FLOWVAX_DATA", "../shared"))
DATA_DIRECTORY = _ROOT_DIRECTORY / "data"
FORMATS_DIRECTORY = _ROOT_DIRECTORY / "formats"
NSL_TRAIN = DATA_DIRECTORY / "nsl-kdd/KDDTrain+.txt.gz"
NSL_TRAIN_20_PERCENT = DATA_DIRECTORY / "nsl-kdd/KDDTrain+_20Percent.txt.gz"
NSL_TEST = DATA_DIRECTORY / "nsl-kdd/KDDTest+.txt.gz"
KDD_TRAIN = DATA_DIRECTORY / "kdd99/kddcup.data_10_percent.gz"
KDD_TEST = DATA_DIRECTORY / "kdd99/corrected.gz"
UNSW = DATA_DIRECTORY / "unsw-nb15/UNSW_NB15_testing-set.csv.gz"
UNSW_WITH_PORTS = DATA_DIRECTORY / "unsw-nb15/raw49_UNSW-NB15_1_head3400.csv.gz"
CICIDS = DATA_DIRECTORY / "cicids2017-corrected/improved_sample_16labels.csv.gz"
CICIDS_ORIGINAL = DATA_DIRECTORY / "cicids2017/mlcve79_10labels.csv.gz"
NF_BOT_IOT = DATA_DIRECTORY / "netflow-v2/NF-BoT-IoT-v2_reduced.csv.gz"
UGR_DAY = DATA_DIRECTORY / "ugr16/april-week3-2016-04-11_selected-hosts.csv.gz"
UGR_SAMPLE = DATA_DIRECTORY / "ugr16/april-week3-first10k.csv.gz"
STRATOSPHERE_DIRECTORY = DATA_DIRECTORY / "stratosphere"
IOT23_DIRECTORY = DATA_DIRECTORY / "iot23"
BENIGN_CAPTURE_DIRECTORY = FORMATS_DIRECTORY / "pcap-bench"
SMALL_CAPTURE = FORMATS_DIRECTORY / "pcap/eth-wikipedia.pcap"

SEEDS = [0, 1, 2]  # `--seeds` replaces the items
IS_BENIGN = pl.col("_label") == "benign"
FAMILY_OR_BENIGN = pl.col("_family").fill_null("benign")
END_TIME = pl.col("start") + pl.duration(microseconds=pl.col("duration") * 1e6)


def load_table(path, *, deduplicate=False):
    """Return a data set's feature and label columns, with `_label`, `_family` and `_attack`."""
    flows = flowvax.read(path)
    features = [column.name for column in flows.profile.features]
    labels = [column.name for column in flows.profile.columns if column.role == "label"]
    rows = flows.frame.select(*features, *labels, "_label", "_family", "_attack")
    return rows.unique([*features, "_attack"], maintain_order=True) if deduplicate else rows


def load_canonical_flows(path):
    return pl.concat(flowvax.read(path).export())


def list_stratosphere_splits():
    """Return both (training log, test log) orders of the two Stratosphere logs."""
    first_log, second_log = sorted(STRATOSPHERE_DIRECTORY.glob("*.labeled.gz"))
    return [(first_log, second_log), (second_log, first_log)]


def drop_internal_columns(rows):
    """Return `rows` as a user would have them, without the columns that flowvax added."""
    return rows.select(pl.exclude("^_.*$"))


def drop_labels(rows):
    """Drop the internal columns and the label columns."""
    return drop_internal_columns(rows).drop("label", "attack_cat", "family", strict=False)


def shuffle_rows(rows, seed):
    return rows[np.random.default_rng(seed).permutation(rows.height)]


def get_attack_mask(rows):
    return (rows["_label"] == "attack").to_numpy()


def encode_tables(*tables):
    """Return one matrix per table, with raw numbers and shared ordinal codes for categories."""
    combined = pl.concat(drop_labels(rows) for rows in tables)
    X = combined.with_columns(pl.col(pl.String).rank("dense")).to_numpy().astype(np.float64)
    X = np.ascontiguousarray(np.nan_to_num(X, posinf=1e30, neginf=-1e30), np.float32)
    return np.split(X, np.cumsum([rows.height for rows in tables])[:-1])
