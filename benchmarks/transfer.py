"""Detection on other networks by models that are trained with `--features portable`."""

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import flowvax
from benchmarks import datasets
from benchmarks.datasets import SEEDS, shuffle_rows
from benchmarks.measurement import compute_rates
from benchmarks.reporting import print_mean_result
from flowvax.schema.flow import FLOW_SCHEMA

BUDGET = 0.01
MAX_ROWS_PER_LABEL = 5_000
TRAINING_SOURCES = {
    "CICIDS2017": datasets.CICIDS,
    "UNSW-NB15": datasets.UNSW,
    "NF-BoT-IoT-v2": datasets.NF_BOT_IOT,
}
TEST_SOURCES = TRAINING_SOURCES | {
    "UNSW-NB15": datasets.UNSW_WITH_PORTS,
    "Stratosphere": datasets.STRATOSPHERE_DIRECTORY / "0*.labeled.gz",
    "IoT-23": datasets.IOT23_DIRECTORY / "capture-34-1.conn.log.labeled.gz",
    "captures": datasets.BENIGN_CAPTURE_DIRECTORY,
}


def _load_labelled_flows(path):
    """Return the canonical columns that have values. Unlabelled input is labelled benign."""
    rows = datasets.load_canonical_flows(path)
    columns = [name for name in FLOW_SCHEMA if rows[name].null_count() < rows.height]
    if "label" in rows.columns:
        return rows.select(*columns, "label", "family")
    return rows.select(*columns, label=pl.lit("benign"))


def _sample_by_label(rows, seed):
    """Return a sample of the benign rows and a sample of the attacks."""
    return [
        shuffle_rows(rows.filter(label=label), seed).head(MAX_ROWS_PER_LABEL)
        for label in ("benign", "attack")
    ]


def _evaluate_on_target(model, rows, seed):
    """Calibrate on half of the benign rows, and test both thresholds on the remaining rows."""
    benign, attacks = _sample_by_label(rows, seed)
    calibration_size = benign.height // 2
    test = pl.concat([benign[calibration_size:], attacks])
    is_attack = (test["label"] == "attack").to_numpy()
    rates = compute_rates(model.score(test)["alert"], is_attack)
    predictions = flowvax.calibrate(model, benign[:calibration_size]).score(test)
    calibrated_rates = compute_rates(predictions["alert"], is_attack)
    return {
        "recall": rates["recall"],
        "false_alarms": rates["false_alarms"],
        "calibrated_recall": calibrated_rates["recall"],
        "calibrated_false_alarms": calibrated_rates["false_alarms"],
        "roc_auc": roc_auc_score(is_attack, predictions["score"]) if is_attack.any() else np.nan,
    }


def evaluate_portable_models():
    """Portable models on other sources and on captures, before and after `calibrate`."""
    targets = {name: _load_labelled_flows(path) for name, path in TEST_SOURCES.items()}
    for source_name, path in TRAINING_SOURCES.items():
        rows = _load_labelled_flows(path)
        models = {}
        for seed in SEEDS:
            train = pl.concat(_sample_by_label(rows, seed))
            models[seed] = flowvax.train(
                train, BUDGET, features="portable", hold_out=False, seed=seed
            )
        for target_name, target_rows in targets.items():
            if target_name != source_name:
                runs = [_evaluate_on_target(models[seed], target_rows, seed) for seed in SEEDS]
                print_mean_result(f"{source_name} -> {target_name}", runs)
