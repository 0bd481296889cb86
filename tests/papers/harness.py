"""Support for running the experiments on small inputs."""

import inspect
import json
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.papers.display import build_summary_sections
from flowvax.report.blocks import Chart, Table
from flowvax.synth.config import build_gan_config

# The training log of each stub network. Both extremes are in the first half, and the second
# half is not monotonic, so only the minimum and maximum of the second half give its range.
STUB_ACCURACIES = {
    "alshahrani": (0.99, 0.01, 0.5, 0.5, 0.62, 0.55, 0.71, 0.6),
    "dcgan": (0.02, 0.98, 0.5, 0.5, 0.8, 0.93, 0.74, 0.85),
}


@dataclass
class StubGenerator:
    """Replaces `flowvax.Generator`, which takes seconds to compile. It resamples `output_rows`."""

    network: str
    steps: int | None
    training_rows: pl.DataFrame
    output_rows: pl.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def history(self):
        accuracies = STUB_ACCURACIES.get(self.network, ())
        return [
            {"step": 10 * number, "accuracy": accuracy}
            for number, accuracy in enumerate(accuracies, 1)
        ]

    def sample(self, rows, seed=0):
        indices = np.random.default_rng(seed).integers(self.output_rows.height, size=rows)
        return self.output_rows[indices]

    def to_dict(self):
        return {"history": self.history}


@dataclass
class ExperimentRun:
    """A reproduction, and the stub GANs that it fitted."""

    reproduction: object
    gans: list[StubGenerator]

    @property
    def results(self):
        return {result.name: result for result in self.reproduction.results}

    @property
    def tables(self):
        return self.reproduction.tables

    @property
    def notes_text(self):
        return " ".join(self.reproduction.notes)


def run_experiment(paper, module, config, directory, make_output_rows=None):
    """Reproduce `paper` for one seed with `config`, and with stubs in place of the GANs.

    A stub resamples its training rows, or `make_output_rows(network, training_rows)` if given.
    """
    fit_signature = inspect.signature(flowvax.Generator.fit)
    gans = []

    def fit_stub(data, network="default", *, seed, measure, callback=None, **options):
        # Reject the arguments that the real method would reject.
        fit_signature.bind(data, network, seed=seed, measure=measure, callback=callback, **options)
        build_gan_config(network, **options)

        rows = data if isinstance(data, pl.DataFrame) else data.frame[data.profile.column_names]
        output_rows = make_output_rows(network, rows) if make_output_rows else rows
        gan = StubGenerator(network, options["steps"], rows, output_rows)
        gans.append(gan)
        if callback is not None:
            for entry in gan.history:
                callback(entry["step"], gan.sample(50))
        return gan

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(module.CONFIG_BY_EFFORT, "standard", config)
        monkeypatch.setattr(flowvax.Generator, "fit", fit_stub)
        return ExperimentRun(flowvax.reproduce(paper, directory, seeds=1), gans)


def assert_output_is_complete(run):
    """Check that the JSON, the summary tables and the charts all carry the run's results."""
    reproduction = run.reproduction
    output = json.loads(json.dumps(reproduction.to_dict(), allow_nan=False))
    assert [result["name"] for result in output["results"]] == list(run.results)
    assert output["sample"]
    assert "ran on a sample" in output["notes"][0]

    tables = _collect_blocks(build_summary_sections(reproduction), Table)
    assert {result.topic for result in reproduction.results} <= {table.title for table in tables}

    charts = _collect_blocks(reproduction.sections(), Chart)
    assert charts
    assert [chart.title for chart in charts if not chart.spec["data"]["values"]] == []


def _collect_blocks(sections, block_type):
    blocks = (block for section in sections for block in section.blocks)
    return [block for block in blocks if isinstance(block, block_type)]
