"""Whether held-out results describe the saved model, and how wrong labels change it."""

import polars as pl

import flowvax
from benchmarks import datasets
from benchmarks.datasets import (
    drop_internal_columns,
    load_table,
    shuffle_rows,
)
from benchmarks.models import compare_on_tables, train_office_model
from benchmarks.reporting import get_rates, print_mean_result, print_result

TRAINING_ROW_COUNT = 7_000
SPLIT_COUNT = 10
SIMULATED_DAY_COUNT = 20
WRONG_LABEL_RATES = (0.001, 0.002, 0.01, 0.05, 0.25)
METRICS = ("recall", "false_alarm_rate")


def _split_original_cicids(seed):
    rows = shuffle_rows(load_table(datasets.CICIDS_ORIGINAL), seed)
    return rows[:TRAINING_ROW_COUNT], rows[TRAINING_ROW_COUNT:]


def _measure_coverage(evaluation, true_values):
    """Return whether each interval of `evaluation` holds its true value, and its width."""
    figures = {}
    for name, true_value in true_values.items():
        low, high = evaluation.intervals[name]
        figures[f"{name}_covered"] = float(low <= true_value <= high)
        figures[f"{name}_width"] = high - low
    return figures


def measure_held_out_coverage():
    """How often the held-out intervals hold the saved model's rates on the original CICIDS2017."""
    runs = []
    for seed in range(SPLIT_COUNT):
        train, test = _split_original_cicids(seed)
        model = flowvax.train(drop_internal_columns(train), seed=seed)
        result = model.evaluate(drop_internal_columns(test))
        true_values = {name: getattr(result, name) for name in METRICS}
        runs.append(true_values | _measure_coverage(model.held_out, true_values))
        print_result(f"seed {seed}", held_out_recall=model.held_out.recall, **runs[-1])
    print_mean_result("mean", runs)


def measure_burst_coverage():
    """How often the intervals of one simulated day hold a model's rates over the other days."""
    model = train_office_model(context="off")
    days = [model.evaluate(flowvax.simulate(1 + day)) for day in range(SIMULATED_DAY_COUNT)]
    confusions = pl.DataFrame([day.confusion for day in days])
    true_positives = pl.sum("true_positives")
    false_positives = pl.sum("false_positives")
    runs = []
    for index, day in enumerate(days):
        true_values = confusions.filter(pl.int_range(pl.len()) != index).select(
            recall=true_positives / (true_positives + pl.sum("false_negatives")),
            false_alarm_rate=false_positives / (false_positives + pl.sum("true_negatives")),
        )
        runs.append(_measure_coverage(day, true_values.row(0, named=True)))
    print_mean_result("simulated days", runs)


def evaluate_wrong_labels():
    """Recall on the original CICIDS2017 with 0.1% to 25% of the attacks labelled benign."""
    train, test = _split_original_cicids(seed=0)
    for rate in WRONG_LABEL_RATES:
        comparison = compare_on_tables(["hybrid"], train, 0.001, test=test, poisoning_rate=rate)
        print_result(
            f"{rate:.1%} wrong",
            **get_rates(comparison.summary[0]),
            lowest_poisoned_recall=min(run.poisoned_recall for run in comparison.runs),
        )
