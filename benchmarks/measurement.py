"""Measurement of detection rates, time and memory."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

FLOWVAX_COMMAND = (sys.executable, "-m", "flowvax")
# A child inherits the peak memory of the process that forks it, so a small launcher starts it.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessUsage(NamedTuple):
    """The wall time of a process, and the peak memory of the largest process in its tree."""

    seconds: float
    peak_megabytes: int


def compute_rates(alerts, is_attack):
    """Return the accuracy, recall and false-alarm rate by name. A rate without rows is NaN."""
    alerts = np.asarray(alerts)
    outcomes = {
        "accuracy": alerts == is_attack,
        "recall": alerts[is_attack],
        "false_alarms": alerts[~is_attack],
    }
    return {name: values.mean() if len(values) else np.nan for name, values in outcomes.items()}


def average_runs(runs):
    """Return the mean of each figure over `runs`, a list of dicts with the same keys."""
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def time_call(function, *arguments, repeats=5):
    """Return the shortest wall time, in seconds, of `repeats` calls of `function(*arguments)`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_process(*command, repeats=1, environment=None):
    """Return the usage of the fastest of `repeats` runs. `environment` adds variables."""
    launcher_command = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    usages = []
    for _ in range(repeats):
        output = subprocess.check_output(launcher_command, env=os.environ | (environment or {}))
        seconds, kilobytes = output.split()
        usages.append(ProcessUsage(float(seconds), int(kilobytes) // 1024))
    return min(usages)
