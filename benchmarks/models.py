"""The flowvax models and the scikit-learn baseline that several benchmarks use."""

from sklearn.ensemble import RandomForestClassifier

import flowvax
from benchmarks.datasets import SEEDS, drop_internal_columns


def train_office_model(context="auto"):
    """Train on one simulated day at a 0.5% budget, without a site baseline."""
    return flowvax.train(
        flowvax.simulate(0), 0.005, hold_out=False, context=context, baseline="off"
    )


def create_forest():
    """Return scikit-learn's 100-tree forest, which `compare` calibrates."""
    return RandomForestClassifier(n_jobs=-1)


def run_comparison(models, data, budget, **options):
    """Run `compare`, and raise if a model fails. As in published figures, every test row counts."""
    comparison = flowvax.compare(
        models,
        data,
        seeds=SEEDS,
        false_alarms=budget,
        keep_duplicates=True,
        max_rows=10**9,
        **options,
    )
    if comparison.failures:
        raise RuntimeError(comparison.failures[0])
    return comparison


def compare_on_tables(models, rows, budget, test=None, **options):
    """Call `run_comparison` on rows from `load_table`."""
    test = None if test is None else drop_internal_columns(test)
    return run_comparison(models, drop_internal_columns(rows), budget, test=test, **options)
