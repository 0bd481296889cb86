"""Generated rows: their utility, validity and cost."""

import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import f1_score
lazy import jax
lazy from ctgan import CTGAN
lazy from lightgbm import LGBMClassifier

import flowvax
from benchmarks import datasets
from benchmarks.datasets import FAMILY_OR_BENIGN, SEEDS, encode_tables, shuffle_rows
from benchmarks.measurement import average_runs
from benchmarks.reporting import print_absent_peer, print_result
from flowvax.features.encoder import Encoder

DATASETS = {
    "KDDTrain+": datasets.NSL_TRAIN,
    "UNSW-NB15": datasets.UNSW,
    "Original CICIDS2017": datasets.CICIDS_ORIGINAL,
    "Corrected CICIDS2017": datasets.CICIDS,
    "UGR'16": datasets.UGR_SAMPLE,
}
MAX_TRAINING_ROWS_PER_CLASS = 2_500
MAX_TEST_ROWS = 30_000
_MAX_DISTANCE_ROWS = 3_000
# Figures without a format are printed as percentages.
_FIGURE_FORMATS = {
    "macro_f1": "{:.3f}",
    "macro_f1_on_real_rows": "{:.3f}",
    "detection_auc": "{:.2f}",
    "time": "{:.0f} s",
}


def _load_native_table(path):
    """Return a data set's own feature columns, with each row's family as its label."""
    flows = flowvax.read(path).to_native()
    columns = [column.name for column in flows.profile.features]
    label = FAMILY_OR_BENIGN
    if path == datasets.NSL_TRAIN:
        label = label.replace({"r2l": "rest", "u2r": "rest"})
    elif path == datasets.UGR_SAMPLE:
        columns += ["src_port", "flg"]
    return flows.frame.select(*columns, label=label)


def _split_rows(path, seed):
    """Return training rows, an equally large control set, and test rows. The last two overlap."""
    rows = shuffle_rows(_load_native_table(path), seed)
    index_in_class = pl.int_range(pl.len()).over("label")
    train_size = pl.min_horizontal(pl.len().over("label") // 2, MAX_TRAINING_ROWS_PER_CLASS)
    train = rows.filter(index_in_class < train_size)
    control = rows.filter(index_in_class.is_between(train_size, 2 * train_size, "left"))
    test = rows.filter(index_in_class >= train_size)[-MAX_TEST_ROWS:]
    return train, control, test


def _compute_lightgbm_f1(train, test):
    """Return the macro F1 on `test`, rounded to three digits, of LightGBM fitted on `train`."""
    X_train, X_test = encode_tables(train, test)
    # Without some regularization, LightGBM diverges on classes of a few rows.
    classifier = LGBMClassifier(verbose=-1, reg_lambda=1).fit(X_train, train["label"].to_numpy())
    return round(f1_score(test["label"], classifier.predict(X_test), average="macro"), 3)


def _measure_quality(generated, train, control, test):
    generated = generated.select(train.columns).cast(dict(train.schema))
    profile = flowvax.read(train).to_native().profile
    encoder = Encoder.fit(train, profile.features)
    X = encoder.transform(generated[:_MAX_DISTANCE_ROWS])
    train_distances = flowvax.minkowski(X, encoder.transform(train)).min(axis=1)
    control_distances = flowvax.minkowski(X, encoder.transform(control)).min(axis=1)
    copies = generated.join(train.unique(), on=train.columns, how="semi", nulls_equal=True)
    return {
        "macro_f1": _compute_lightgbm_f1(generated, test),
        "valid": flowvax.is_valid(generated, profile).mean(),
        "real_rows_valid": flowvax.is_valid(test, profile).mean(),
        "copies": copies.height / generated.height,
        "nearer_to_training": np.mean(train_distances < control_distances),
    }


def _print_quality(title, runs):
    figures = average_runs(runs)
    for name in figures.keys() & _FIGURE_FORMATS.keys():
        figures[name] = _FIGURE_FORMATS[name].format(figures[name])
    print_result(title, **figures)


def evaluate_generator():
    """Train LightGBM on generated rows and test it on real rows. Times include compilation."""
    for name, path in DATASETS.items():
        runs = []
        for seed in SEEDS:
            train, control, test = _split_rows(path, seed)
            jax.clear_caches()
            start = time.perf_counter()
            generator = flowvax.Generator.fit(train, seed=seed)
            generated = generator.sample(seed=seed)
            seconds = time.perf_counter() - start
            figures = _measure_quality(generated, train, control, test)
            figures["macro_f1_on_real_rows"] = _compute_lightgbm_f1(train, test)
            figures["detection_auc"] = generator.quality.detection_auc
            figures["time"] = seconds
            runs.append(figures)
        _print_quality(name, runs)


def evaluate_ctgan():
    """CTGAN's defaults on the KDDTrain+ task, for one seed. Needs `pip install ctgan`."""
    if not find_spec("ctgan"):  # its licence keeps it out of the extras
        print_absent_peer("CTGAN")
        return
    train, control, test = _split_rows(datasets.NSL_TRAIN, seed=0)
    categorical_columns = train.select(pl.col(pl.String)).columns
    peer = CTGAN(verbose=True)
    start = time.perf_counter()
    peer.fit(pd.DataFrame(train.to_dict(as_series=False)), categorical_columns)
    generated = pl.DataFrame(peer.sample(train.height).to_dict("list"))
    seconds = time.perf_counter() - start
    _print_quality("CTGAN", [_measure_quality(generated, train, control, test) | {"time": seconds}])
