"""Detection on standard splits. Figures are means of three seeds."""

from collections import defaultdict

import polars as pl

import flowvax
from benchmarks import datasets
from benchmarks.datasets import (
    IS_BENIGN,
    SEEDS,
    drop_internal_columns,
    drop_labels,
    load_table,
    shuffle_rows,
)
from benchmarks.models import compare_on_tables, create_forest, run_comparison
from benchmarks.reporting import get_rates, print_comparison, print_mean_result

METHODS = ("hybrid", "forest")


def _compare_methods(title, train, test, budget):
    models = {method: method for method in METHODS} | {"calibrated forest": create_forest()}
    print_comparison(title, compare_on_tables(models, train, budget, test=test))


def measure_held_out_false_alarms():
    """False alarms on the 30% of the training source that is held out."""
    for name, path in {"KDDTrain+": datasets.NSL_TRAIN, "UNSW-NB15": datasets.UNSW}.items():
        for budget in (0.01, 0.001):
            comparison = run_comparison(["hybrid"], path, budget, test_fraction=0.3)
            print_comparison(f"{name}, budget {budget:.1%}", comparison)


def evaluate_nsl_kdd():
    """KDDTrain+ to KDDTest+ at a 1% budget."""
    train = load_table(datasets.NSL_TRAIN)
    test = load_table(datasets.NSL_TEST)
    _compare_methods("KDDTest+", train, test, budget=0.01)


def evaluate_kdd99():
    """Assiri's split at the default budget: no duplicates, and no test-only attack types."""
    train = load_table(datasets.KDD_TRAIN, deduplicate=True)
    is_known_type = pl.col("_attack").is_in(train["_attack"].drop_nulls().implode())
    test = load_table(datasets.KDD_TEST, deduplicate=True).filter(IS_BENIGN | is_known_type)
    title = f"KDD99 ({train.height:,} and {test.height:,} rows)"
    _compare_methods(title, train, test, budget=0.001)


def evaluate_zeek_logs():
    """Train on each Stratosphere log and test on the other, at a 1% budget."""
    for train, test in datasets.list_stratosphere_splits():
        comparison = run_comparison(METHODS, train, 0.01, test=test)
        print_comparison(f"{train.name[:3]} to {test.name[:3]}", comparison)


def evaluate_calibration_under_drift():
    """Calibrate on half of the normal rows of KDDTest+, and test on its remaining rows."""
    comparison = run_comparison(
        ["hybrid"], datasets.NSL_TRAIN, 0.01, test=datasets.NSL_TEST, recalibrate=True
    )
    print_comparison("KDDTest+", comparison)


def evaluate_unlabelled_calibration():
    """`drift` without labels, which measures how `calibrate` trims the rows that it is given."""
    table = load_table(datasets.NSL_TEST)
    runs_by_title = defaultdict(list)
    for seed in SEEDS:
        model = flowvax.train(datasets.NSL_TRAIN, 0.01, seed=seed, hold_out=False)
        benign = shuffle_rows(table.filter(IS_BENIGN), seed)
        attacks = shuffle_rows(table.filter(~IS_BENIGN), seed)
        site = benign[: benign.height // 2]
        hidden_count = site.height // 100
        test = drop_internal_columns(pl.concat([benign[site.height :], attacks[hidden_count:]]))
        sites = {"no attacks": site, "1% attacks": pl.concat([site, attacks[:hidden_count]])}
        for title, rows in sites.items():
            result = flowvax.calibrate(model, drop_labels(rows)).evaluate(test)
            runs_by_title[title].append(
                {"recall": result.recall, "false_alarms": result.false_alarm_rate}
            )
    for title, runs in runs_by_title.items():
        print_mean_result(title, runs)


def evaluate_iot23_captures():
    """Hold out each capture. Calibrate on its earlier half of benign flows; test on the rest."""
    captures = sorted(datasets.IOT23_DIRECTORY.glob("*.gz"))
    capture_rates = []
    for held_out in captures:
        training = flowvax.read([capture for capture in captures if capture != held_out])
        comparison = run_comparison(["hybrid"], training, 0.01, test=held_out, recalibrate=True)
        print_comparison(held_out.name.partition(".")[0], comparison)
        capture_rates.append(get_rates(comparison.summary[0]))
    print_mean_result("mean", capture_rates)
