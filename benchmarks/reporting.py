"""Printing of results."""

import math

from benchmarks.measurement import average_runs

_RATE_KEYS = {
    "accuracy": "accuracy",
    "recall": "recall",
    "false_alarms": "false_alarm_rate",
    "poisoned_recall": "poisoned_recall",
    "poisoned_false_alarms": "poisoned_false_alarm_rate",
    "recalibrated_recall": "recalibrated_recall",
    "recalibrated_false_alarms": "recalibrated_false_alarm_rate",
}


def print_result(title, /, **figures):
    """Print one line of named figures. A float is printed as a percentage, and NaN is omitted."""
    parts = []
    for name, value in figures.items():
        if isinstance(value, float):
            if math.isnan(value):
                continue
            value = f"{value:.2%}"
        parts.append(f"{name.replace('_', ' ')} {value}")
    print(f"{title}: {', '.join(parts)}", flush=True)


def print_mean_result(title, runs):
    """Print the mean of each figure over `runs`, a list of dicts with the same keys."""
    print_result(title, **average_runs(runs))


def get_rates(metrics):
    """Return the rates that were measured for a run or a summary of `flowvax.compare`."""
    rates = {name: getattr(metrics, key) for name, key in _RATE_KEYS.items()}
    return {name: rate for name, rate in rates.items() if rate is not None}


def print_comparison(title, comparison):
    """Print each model's mean figures from `flowvax.compare`, and how the hybrid differs."""
    for summary in comparison.summary:
        print_result(f"{title}, {summary.model}", **get_rates(summary))
    for difference in comparison.differences:
        if "hybrid" in (difference.model, difference.other):
            print(f"{title}: {difference.conclusion}", flush=True)


def print_absent_peer(peer_name):
    print(f"{peer_name}: not installed, so this peer is skipped", flush=True)


def format_ratio(ratio):
    return f"{ratio:.1f}x"
