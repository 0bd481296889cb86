"""The results of a reproduction, and their aggregation over seeds."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.notebook import NotebookDisplayMixin
from flowvax.papers.discovery import LabelledFile
from flowvax.schema.records import Record, to_builtins
lazy from flowvax.report.blocks import Section

type TableRow = dict[str, Any]

# The values of the "protocol" column in `tables`.
PAPER_PROTOCOL = "paper's"
LEAK_FREE_PROTOCOL = "leak-free"


class Result(Record, frozen=True):
    """One measure of one experiment. All values are fractions.

    Attributes
    ----------
    topic
        The experiment.
    measure
        What was measured in it.
    paper
        The published value, or None if it is not known.
    ours
        The mean over seeds under the paper's protocol.
    spread
        The minimum and maximum of `ours` over seeds.
    leak_free
        The mean over seeds without the paper's data leaks, or None if it has none.
    leak_free_spread
        The minimum and maximum of `leak_free` over seeds.
    """

    topic: str = msgspec.field(name="topic")
    measure: str = msgspec.field(name="measure")
    paper: float | None = msgspec.field(name="paper")
    ours: float | None = msgspec.field(name="ours")
    spread: tuple[float, float] | None = msgspec.field(name="spread")
    leak_free: float | None = msgspec.field(name="leak_free")
    leak_free_spread: tuple[float, float] | None = msgspec.field(name="leak_free_spread")

    @property
    def name(self) -> str:
        return f"{self.topic}: {self.measure}"


@dataclass
class _Observations:
    """The values of one result, one for each seed."""

    paper: float | None = None
    ours: list[float] = field(default_factory=list)
    leak_free: list[float] = field(default_factory=list)


class ResultAccumulator:
    """Collects each seed's values, and aggregates them by topic and measure."""

    def __init__(self) -> None:
        self._observations: dict[str, dict[str, _Observations]] = defaultdict(dict)

    def add_values(
        self,
        topic: str,
        measure: str,
        *,
        ours: float | None = None,
        leak_free: float | None = None,
        paper: float | None = None,
    ) -> None:
        """Add one seed's values. A value of None is skipped."""
        observations = self._observations[topic].setdefault(measure, _Observations())
        if paper is not None:
            observations.paper = float(paper)
        if ours is not None:
            observations.ours.append(float(ours))
        if leak_free is not None:
            observations.leak_free.append(float(leak_free))

    def add_protocol_value(
        self,
        protocol: str,
        topic: str,
        measure: str,
        value: float | None,
        paper: float | None = None,
    ) -> None:
        """Add `value` as `leak_free` if `protocol` is `LEAK_FREE_PROTOCOL`, and else as `ours`."""
        if protocol == LEAK_FREE_PROTOCOL:
            self.add_values(topic, measure, leak_free=value, paper=paper)
        else:
            self.add_values(topic, measure, ours=value, paper=paper)

    def get_results(self) -> list[Result]:
        """Return the results that have a measured value, grouped by topic in insertion order."""
        return [
            Result(
                topic=topic,
                measure=measure,
                paper=observations.paper,
                ours=_compute_mean(observations.ours),
                spread=_compute_range(observations.ours),
                leak_free=_compute_mean(observations.leak_free),
                leak_free_spread=_compute_range(observations.leak_free),
            )
            for topic, by_measure in self._observations.items()
            for measure, observations in by_measure.items()
            if observations.ours or observations.leak_free
        ]


@dataclass(frozen=True)
class DataSource:
    """The files that were used in one `role`, and the size of the paper's data in that role."""

    role: str
    files: list[LabelledFile]
    published_row_count: int

    @property
    def row_count(self) -> int:
        return sum(file.row_count for file in self.files)

    @property
    def is_sample(self) -> bool:
        return self.row_count < self.published_row_count


@dataclass(frozen=True, kw_only=True, repr=False)
class ExperimentOutput:
    """What an experiment module returns. `Reproduction` documents the attributes."""

    sources: list[DataSource]
    results: list[Result]
    tables: dict[str, pl.DataFrame]
    notes: list[str]
    drawings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Reproduction(ExperimentOutput, NotebookDisplayMixin):
    """The return value of `reproduce`.

    Attributes
    ----------
    paper
        The paper's identifier.
    seeds
        The random seeds of the repetitions.
    sources
        The input files, by role.
    results
        The paper's values beside ours.
    tables
        The measurements behind the results and the charts, by name.
    notes
        The deviations from the paper.
    drawings
        SVG images, by name.
    section_builder
        Converts this object to report sections.
    """

    paper: str
    seeds: list[int]
    section_builder: Callable[[Reproduction], list[Section]]

    def __repr__(self) -> str:
        return f"<Reproduction: {self.paper}, {len(self.results)} results>"

    @property
    def paths(self) -> list[Path]:
        """The distinct paths of the input files."""
        files = (file for source in self.sources for file in source.files)
        return list(dict.fromkeys(path for file in files for path in file.flows.paths))

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `flowvax reproduce --json`."""
        return {
            "paper": self.paper,
            "seeds": self.seeds,
            "sample": any(source.is_sample for source in self.sources),
            "data": [
                {
                    "role": source.role,
                    "files": [file.name for file in source.files],
                    "rows": source.row_count,
                    "published_rows": source.published_row_count,
                }
                for source in self.sources
            ],
            "results": [{"name": result.name} | to_builtins(result) for result in self.results],
            "notes": self.notes,
            "tables": {
                name: table.fill_nan(None).to_dicts() for name, table in self.tables.items()
            },
        }

    def sections(self) -> list[Section]:
        """Return the content of the HTML report. `Report` calls this method by name."""
        return self.section_builder(self)


def compute_rate(mask: NDArray[np.bool_], weights: NDArray | None = None) -> float | None:
    """Return the weighted fraction of true values in `mask`, or None if the total weight is 0."""
    total_weight = len(mask) if weights is None else weights.sum()
    if not total_weight:
        return None
    return float(np.average(mask, weights=weights))


def _compute_mean(values: list[float]) -> float | None:
    if not values:
        return None
    # Rounding can put the mean of equal values just outside their range.
    return min(max(fmean(values), min(values)), max(values))


def _compute_range(values: list[float]) -> tuple[float, float] | None:
    return (min(values), max(values)) if values else None
