"""Lists what users can rely on: Python names and keywords, options, and output keys.

`released/` holds each list as of the last release. A release may add lines to those files, and
removes one only with an upgrade step in the changelog.
"""

import contextlib
import io
import json

import typer

import flowvax
from flowvax.cli.app import app
from flowvax.sensor.formats import ecs, eve

# Objects whose keys are data, such as family or column names.
MAPPING_KEYS = {
    "adds",
    "attacks",
    "budget",
    "column_distances",
    "distributions",
    "drift",
    "endpoints",
    "evaded_by",
    "families",
    "features",
    "infinities",
    "label_values",
    "levers",
    "missing",
    "named_as",
    "selected",
    "skipped",
}


def list_options(command=None, path="flowvax"):
    """Return a line such as "flowvax train --seed" for each option of each command."""
    command = command or typer.main.get_command(app)
    lines = {
        f"{path} {name}"
        for parameter in command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
        if name.startswith("-")
    }
    for name, subcommand in getattr(command, "commands", {}).items():
        lines |= list_options(subcommand, f"{path} {name}")
    return lines


def list_key_paths(value, path):
    """Return a line such as "evaluate.families.*.recall" for each key in a JSON value."""
    if isinstance(value, list):
        return set().union(*(list_key_paths(item, f"{path}[]") for item in value))
    if not isinstance(value, dict):
        return set()
    has_data_keys = path.rpartition(".")[2] in MAPPING_KEYS or path.endswith("training.labels")
    paths = set()
    for key, item in value.items():
        child_path = f"{path}.*" if has_data_keys else f"{path}.{key}"
        paths |= {child_path, *list_key_paths(item, child_path)}
    return {path for path in paths if not path.endswith("*")}


def list_output_keys():
    """Run each operation on simulated flows, and return the keys and columns of its output."""
    training_day = flowvax.simulate(0, 0.02)
    test_day = flowvax.simulate(1, 0.02)
    model = flowvax.train(training_day, 0.01, context="off", population=2, generations=0)
    alerts = list(flowvax.detect(model, test_day, home_net="10.0.0.0/8"))
    with contextlib.redirect_stdout(io.StringIO()) as datasets_output:
        app(["datasets", "list", "--json"], standalone_mode=False)
    outputs = {
        "inspect": flowvax.inspect(training_day).to_dict(),
        "train": model.to_dict(),
        "evaluate": model.evaluate(test_day).to_dict(),
        "explain": flowvax.explain_model(model, test_day, alerts=2, features=2).to_dict(),
        "audit": flowvax.audit(model, test_day, rows=5, queries=5, time_limit=0).to_dict(),
        "synth": flowvax.Generator.fit(training_day, steps=2).to_dict(),
        "datasets": json.loads(datasets_output.getvalue()),
        "eve": [eve(alert, "model") for alert in alerts],
        "ecs": [ecs(alert, "model") for alert in alerts],
        "score": dict.fromkeys(model.score(test_day).columns),
        "flows": dict.fromkeys(next(flowvax.export(test_day)).columns),
    }
    return set().union(*(list_key_paths(value, name) for name, value in outputs.items()))
