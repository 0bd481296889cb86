"""Detection of attacks that are absent from the training labels. Means of three seeds."""

from itertools import product

import polars as pl
from lightgbm import LGBMClassifier

import flowvax
from benchmarks import datasets
from benchmarks.datasets import (
    IS_BENIGN,
    load_table,
    shuffle_rows,
)
from benchmarks.models import compare_on_tables, create_forest, run_comparison
from benchmarks.reporting import print_comparison, print_mean_result, print_result

DATASETS = {
    "CICIDS2017": datasets.CICIDS,
    "UNSW-NB15": datasets.UNSW,
    "NSL-KDD": datasets.NSL_TRAIN_20_PERCENT,
}
MAX_FAMILY_SIZE = 3_000
MIN_FAMILY_SIZE = 30
CONTAMINATION_RATES = (0, 0.01, 0.05)


def _compare_on_unseen_families(name, path):
    """Print and return the comparison on the distinct rows of a data set."""
    rows = shuffle_rows(load_table(path, deduplicate=True), seed=0)
    if path == datasets.CICIDS:  # merge the infiltration's port scan with the other port scan
        is_scan = pl.col("_attack").str.contains("portscan")
        rows = rows.with_columns(
            _family=pl.when(is_scan).then(pl.lit("portscan")).otherwise("_family"),
            label=pl.when(is_scan).then(pl.lit("portscan")).otherwise("label"),
        )
    rows = rows.filter(IS_BENIGN | (pl.int_range(pl.len()).over("_family") < MAX_FAMILY_SIZE))
    family_sizes = rows["_family"].drop_nulls().value_counts().rows()
    families = [family for family, size in family_sizes if size >= MIN_FAMILY_SIZE]
    models = {
        "calibrated forest": create_forest(),
        "calibrated LightGBM": LGBMClassifier(verbose=-1),
        **{method: method for method in ("forest", "immune", "hybrid")},
    }
    comparison = compare_on_tables(models, rows, 0.01, protocol="unseen-family", families=families)
    print_comparison(name, comparison)
    for summary in comparison.summary:
        print_result(f"{name}, {summary.model} by family", **summary.family_recalls)
    unknown_fraction = comparison.summary[-1].unknown_family_rate
    print_result(f"{name}, hybrid's detections named unknown", fraction=unknown_fraction)
    return comparison


def evaluate_unseen_families():
    """Hold each attack family out of training in turn, at a 1% budget."""
    comparisons = [_compare_on_unseen_families(name, path) for name, path in DATASETS.items()]
    for summaries in zip(*(comparison.summary for comparison in comparisons), strict=True):
        means = [
            {"recall": summary.recall, "false_alarms": summary.false_alarm_rate}
            for summary in summaries
        ]
        print_mean_result(f"mean, {summaries[0].model}", means)
    _compare_on_unseen_families("Original CICIDS2017", datasets.CICIDS_ORIGINAL)


def evaluate_unlabelled_training():
    """Train without labels, on clean traffic and on traffic that contains 1% or 5% attacks."""
    held_out = {"test_fraction": 0.3}
    stratosphere_log = datasets.STRATOSPHERE_DIRECTORY / "008-*"
    sources = {
        "NSL-KDD": (datasets.NSL_TRAIN, held_out),
        "UNSW-NB15": (datasets.UNSW, held_out),
        "CICIDS2017": (datasets.CICIDS, held_out),
        "Stratosphere": (stratosphere_log, {"protocol": "temporal", "test_fraction": 0.3}),
        "simulated": (flowvax.simulate(10), {"test": flowvax.simulate(20)}),
    }
    for name, (data, options) in sources.items():
        for budget, rate in product((0.01, 0.001), CONTAMINATION_RATES):
            comparison = run_comparison(["immune"], data, budget, hidden_attacks=rate, **options)
            print_comparison(f"{name}, budget {budget:.1%}, {rate:.0%} attacks", comparison)


def evaluate_heavy_contamination():
    """Train without labels on KDDTrain+ with 10% or 25% attacks, at a 1% budget."""
    for rate in (0.1, 0.25):
        comparison = run_comparison(
            ["immune"], datasets.NSL_TRAIN, 0.01, hidden_attacks=rate, test_fraction=0.3
        )
        print_comparison(f"NSL-KDD, {rate:.0%} attacks", comparison)


def evaluate_detector_evolution():
    """Evolved detectors against an equal number of random benign rows, on held-out rows."""
    models = {
        f"{count} {condition}": flowvax.ImmuneDetector(count, generations=generations)
        for count in (200, 1024)
        for condition, generations in {"random": 0, "evolved": None}.items()
    }
    for name, path in DATASETS.items():
        rows = load_table(path, deduplicate=True)
        comparison = compare_on_tables(models, rows, 0.01, test_fraction=0.3, unlabelled=True)
        for summary in comparison.summary:
            print_result(
                f"{name}, {summary.model}",
                roc_auc=summary.roc_auc,
                matched_recall=summary.matched_recall,
            )
