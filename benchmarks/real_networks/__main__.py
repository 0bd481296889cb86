"""Runs a part of the real-network benchmark: `python -m benchmarks.real_networks --help`."""

import argparse
import logging

from benchmarks.real_networks import verdicts
from benchmarks.real_networks.runs import MEASUREMENTS, Selection, run_measurements
from benchmarks.real_networks.scenarios import DEVELOPMENT, SPLITS

ALL_MEASUREMENTS = MEASUREMENTS | verdicts.MEASUREMENTS

parser = argparse.ArgumentParser(prog="python -m benchmarks.real_networks")
parser.add_argument(
    "measurements",
    nargs="*",
    choices=ALL_MEASUREMENTS,
    help="the default is all but those of verdicts",
)
parser.add_argument("--split", choices=SPLITS, default=DEVELOPMENT)
parser.add_argument("--site", default="", help="only the site pairs whose name contains this")
parser.add_argument("--attack", default="", help="only the attacks whose name contains this")
parser.add_argument("--seed", type=int, default=0, help="selects hosts and simulated flows")
parser.add_argument("--replay", action="store_true", help="use the site audit's faster replay")
arguments = parser.parse_args()

logging.getLogger("flowvax").setLevel(logging.ERROR)
run_measurements(
    Selection(arguments.split, arguments.seed, arguments.site, arguments.attack, arguments.replay),
    {name: ALL_MEASUREMENTS[name] for name in arguments.measurements} or MEASUREMENTS,
)
