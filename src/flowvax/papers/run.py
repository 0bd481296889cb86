"""The entry point `reproduce`, which runs one paper's experiments."""

from pathlib import Path
from types import ModuleType

import flowvax
from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.papers.citations import CITATIONS
from flowvax.papers.discovery import get_file_signatures
from flowvax.papers.results import DataSource, Reproduction
lazy from flowvax.papers import alshahrani, assiri, aziz, yilmaz
lazy from flowvax.papers.display import build_sections
lazy from flowvax.papers.execution import configure_jobs


def reproduce(
    paper: str,
    data: PathLike,
    *,
    seeds: int = 3,
    effort: str = "standard",
    seed: int = 0,
    cluster: flowvax.Cluster | str | None = None,
) -> Reproduction:
    """Repeat a paper's experiments, under its own protocol and without that protocol's leaks.

    Parameters
    ----------
    paper
        "aziz-2012", "assiri-2021", "alshahrani-2022" or "yilmaz-2019".
    data
        The directory to search for the paper's data sets. Files are recognized by their content,
        whatever their names.
    seeds
        The number of repetitions. Each result is the mean over them, with their range.
    effort
        "quick" shrinks the experiments far below the paper's settings, "standard" limits the number
        of rows, and "full" removes those limits.
    seed
        The first random seed. The repetitions use `seed` to `seed + seeds - 1`.
    cluster
        A `Cluster` or a Dask scheduler address on which to run the fits. By default they run in
        local threads.

    Returns
    -------
    A `Reproduction`. Its `results` hold the paper's values beside ours, its `tables` hold the
    underlying measurements as Polars frames, and its `notes` list the deviations.

    Raises
    ------
    InputError
        An argument is invalid, or `data` lacks the paper's data sets.
    """
    experiment = _get_experiment_module(paper)
    if effort not in experiment.CONFIG_BY_EFFORT:
        choices = format_name_list(experiment.CONFIG_BY_EFFORT)
        raise InputError(f"effort must be one of {choices}, got {effort!r}")
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, got {seeds}")
    if seed < 0:
        raise InputError(f"seed must be at least 0, got {seed}")

    directory = Path(data).expanduser()
    seed_values = list(range(seed, seed + seeds))
    cache_key = None
    if cluster is not None:
        cache_key = (paper, effort, seeds, seed, get_file_signatures(directory))
    with configure_jobs(cluster, cache_key):
        output = experiment.run_experiments(
            directory, seed_values, experiment.CONFIG_BY_EFFORT[effort]
        )
    return Reproduction(
        paper=paper,
        seeds=seed_values,
        sources=output.sources,
        results=output.results,
        tables=output.tables,
        notes=[*_build_common_notes(output.sources, effort), *output.notes],
        drawings=output.drawings,
        section_builder=build_sections,
    )


def _get_experiment_module(paper: str) -> ModuleType:
    """Return the module with `CONFIG_BY_EFFORT` and `run_experiments`, importing no other."""
    match paper:
        case "aziz-2012":
            return aziz
        case "assiri-2021":
            return assiri
        case "alshahrani-2022":
            return alshahrani
        case "yilmaz-2019":
            return yilmaz
    raise InputError(f"paper must be one of {format_name_list(CITATIONS)}, got {paper!r}")


def _build_common_notes(sources: list[DataSource], effort: str) -> list[str]:
    notes = [
        f"This ran on a sample of {source.role}: {source.row_count:,} rows, where the paper's has "
        f"{source.published_row_count:,}."
        for source in sources
        if source.is_sample
    ]
    if effort == "quick":
        notes.append("The effort was quick, so these are not the paper's settings.")
    notes += [
        f"{file.name}: {file.class_counts['unknown']:,} rows with an unknown label were left out."
        for source in sources
        for file in source.files
        if "unknown" in file.class_counts
    ]
    return notes
