"""Speed of every command and Python entry point. Run these on an otherwise idle machine."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from sklearn.ensemble import RandomForestClassifier

import flowvax
from benchmarks import datasets, peer_scorer
from benchmarks.log_writers import STDIN_FORMAT, WRITERS, simulate_flows
from benchmarks.measurement import FLOWVAX_COMMAND, measure_process, time_call
from benchmarks.models import train_office_model
from benchmarks.reporting import format_ratio, print_result

SMALL_ROW_COUNT = 50_000
LARGE_ROW_COUNT = 500_000


def _time_help():
    help_seconds = measure_process(*FLOWVAX_COMMAND, "--help", repeats=7).seconds
    typer_seconds = measure_process(sys.executable, "-c", "import typer", repeats=7).seconds
    print_result(
        "--help",
        time=f"{help_seconds:.2f} s",
        import_typer=f"{typer_seconds:.2f} s",
        ratio=format_ratio(help_seconds / typer_seconds),
    )


def _time_first_runs(model, flows):
    """Time each command with an empty Numba cache, and again with the cache that it wrote."""
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        input_path = Path(directory, "flows.csv")
        output_path = Path(directory, "out.csv")
        model.save(model_path)
        flows.write_csv(input_path)
        commands = {
            "score": ("score", model_path, input_path, "-o", output_path),
            "train": ("train", input_path, "-o", Path(directory, "new")),
            "flows from a capture": ("flows", datasets.SMALL_CAPTURE, "-o", output_path),
        }
        for title, arguments in commands.items():
            environment = {"NUMBA_CACHE_DIR": str(Path(directory, title))}
            first_run = measure_process(*FLOWVAX_COMMAND, *arguments, environment=environment)
            later_run = measure_process(*FLOWVAX_COMMAND, *arguments, environment=environment)
            print_result(
                f"{title}, tiny input",
                first_run=f"{first_run.seconds:.1f} s",
                later=f"{later_run.seconds:.2f} s",
            )


def _time_single_row(model, flows):
    feature_row = next(iter(model.create_input_stream(flows))).head(1)
    X = flows.select("duration", "dst_port", "src_bytes", "dst_bytes").to_numpy()
    forest = RandomForestClassifier().fit(X, flows["duration"].to_numpy() > 1)
    seconds = {
        "score": time_call(model.score, flows.head(1), repeats=30),
        "predict_rows": time_call(model.predict_rows, feature_row, repeats=30),
        "scikit_learn_forest": time_call(forest.predict_proba, X[:1], repeats=30),
    }
    print_result("one row", **{name: f"{1000 * value:.1f} ms" for name, value in seconds.items()})


def time_startup():
    """`--help`, a cold start, the first run after installing, and one row through Python."""
    _time_help()
    model = train_office_model()
    flows = simulate_flows(2_000)
    _time_first_runs(model, flows)
    _time_single_row(model, flows)


def time_commands():
    """Each command as a process and in Python, on 50,000 and 500,000 simulated flows as CSV."""
    model = train_office_model()
    flows = simulate_flows(LARGE_ROW_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        new_model_path = Path(directory, "new")
        output_path = Path(directory, "out.parquet")
        small_path = Path(directory, "small.csv")
        large_path = Path(directory, "large.csv")
        model.save(model_path)
        flows.head(SMALL_ROW_COUNT).write_csv(small_path)
        flows.write_csv(large_path)
        # Each command's arguments, and the equivalent Python function of the input path.
        entry_points = {
            "inspect": ((), flowvax.inspect),
            "flows": (("-o", output_path), lambda path: sum(map(len, flowvax.read(path).export()))),
            "score": ((model_path, "-o", output_path), model.score),
            "evaluate": ((model_path,), model.evaluate),
            "detect": ((model_path,), lambda path: list(flowvax.detect(model, path))),
            "calibrate": ((model_path, "-o", new_model_path), partial(flowvax.calibrate, model)),
            "explain": ((model_path,), partial(flowvax.explain_model, model)),
            "audit": (
                (model_path, "--no-gan", "--no-poisoning"),
                partial(flowvax.audit, model, gan=False, poisoning=False),
            ),
            "train": (("-o", new_model_path), flowvax.train),
            "synth": (("-o", output_path), lambda path: flowvax.Generator.fit(path).sample()),
        }
        for command, (arguments, function) in entry_points.items():
            small_usage = measure_process(*FLOWVAX_COMMAND, command, *arguments, small_path)
            large_usage = measure_process(*FLOWVAX_COMMAND, command, *arguments, large_path)
            print_result(
                command,
                small=f"{small_usage.seconds:.1f} s",
                large=f"{large_usage.seconds:.1f} s",
                ratio=format_ratio(large_usage.seconds / small_usage.seconds),
                memory=f"{large_usage.peak_megabytes} MB",
                small_in_python=f"{time_call(function, small_path, repeats=1):.2f} s",
            )


def _time_flows_command(write_flows, flows):
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input")
        output_path = Path(directory, "out.parquet")
        write_flows(flows, input_path)
        return measure_process(*FLOWVAX_COMMAND, "flows", input_path, "-o", output_path).seconds


def time_each_format():
    """`flows` as a process on 50,000 and 500,000 records of each format."""
    flows = simulate_flows(LARGE_ROW_COUNT)
    for format_name, write_flows in WRITERS.items():
        if format_name == STDIN_FORMAT:
            continue
        small_seconds = _time_flows_command(write_flows, flows.head(SMALL_ROW_COUNT))
        large_seconds = _time_flows_command(write_flows, flows)
        print_result(format_name, small=f"{small_seconds:.1f} s", large=f"{large_seconds:.1f} s")


def time_score_against_peer():
    """`score` as a process on 1.37 million UGR'16 records, against Polars with scikit-learn.

    Both write Parquet. The peer computes no host context, so the forest is also timed without it.
    """
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.fvx")
        peer_path = Path(directory, "model.joblib")
        output_path = Path(directory, "out.parquet")
        command = (*FLOWVAX_COMMAND, "score", model_path, datasets.UGR_DAY, "-o", output_path)
        peer_program = (sys.executable, "-m", peer_scorer.__name__)
        peer_command = (*peer_program, peer_path, datasets.UGR_DAY, output_path)
        for method, context in (("forest", "auto"), ("forest", "off"), ("hybrid", "auto")):
            flowvax.train(datasets.UGR_SAMPLE, method=method, context=context).save(model_path)
            peer_scorer.train_model(datasets.UGR_SAMPLE, peer_path, is_hybrid=method == "hybrid")
            usage = measure_process(*command, repeats=2)
            peer_usage = measure_process(*peer_command, repeats=2)
            print_result(
                f"{method}, context {context}",
                flowvax=f"{usage.seconds:.1f} s in {usage.peak_megabytes} MB",
                peer=f"{peer_usage.seconds:.1f} s in {peer_usage.peak_megabytes} MB",
                ratio=format_ratio(peer_usage.seconds / usage.seconds),
            )


def time_reproductions():
    """Each paper's reproduction as a process."""
    for paper in ("aziz-2012", "assiri-2021", "alshahrani-2022", "yilmaz-2019"):
        usage = measure_process(
            *FLOWVAX_COMMAND, "reproduce", paper, "--data", datasets.DATA_DIRECTORY
        )
        print_result(paper, time=f"{usage.seconds:.0f} s", memory=f"{usage.peak_megabytes} MB")
