"""CICIDS2017 as Alshahrani et al. prepare it: seven class groups, and only finite values."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
from numpy.typing import NDArray

import flowvax
from flowvax.papers.discovery import (
    CLASS_NAME,
    LabelledFile,
    MissingDataError,
    find_labelled_files,
    format_missing_data,
    get_common_features,
)
from flowvax.papers.results import DataSource

GROUPS = ("benign", "botnet", "brute force", "DoS and DDoS", "probe", "web attack", "other")
BENIGN_GROUP_INDEX = GROUPS.index("benign")
PUBLISHED_ROW_COUNT = 2_827_876

_GROUP_BY_FAMILY = {
    "botnet": "botnet",
    "bruteforce": "brute force",
    "dos": "DoS and DDoS",
    "ddos": "DoS and DDoS",
    "portscan": "probe",
    "web": "web attack",
    "infiltration": "other",
    "heartbleed": "other",
}
_CORRECTED_RELEASE_COLUMN = "total_tcp_flow_time"  # the original release lacks it
_MIN_CORRECTED_RELEASE_ROWS = 2_000_000  # the complete release has slightly more
_MIN_ROWS_PER_CLASS = 100
_MIN_USABLE_ROWS = 100


@dataclass(frozen=True)
class CicidsData:
    """The prepared rows.

    Attributes
    ----------
    rows
        The numeric feature columns.
    group_indices
        Each row's index in `GROUPS`, of shape (n_rows,).
    profile
        The profile of the columns, for validity checks.
    source
        The files that were read.
    notes
        The deviations from the paper's data.
    """

    rows: pl.DataFrame
    group_indices: NDArray
    profile: flowvax.Profile
    source: DataSource
    notes: list[str]


def load_cicids(directory: Path, max_rows: int | None, seed: int) -> CicidsData:
    """Load a stratified sample of about `max_rows` rows from one release of CICIDS2017."""
    source, notes = _select_release(directory)
    files = source.files
    profile = files[0].flows.profile
    features = [name for name in get_common_features(*files) if profile[name].role == "number"]

    sample_fraction = min(1, max_rows / source.row_count) if max_rows else 1
    sampled_rows = pl.concat(
        _sample_with_groups(file, sample_fraction, seed).select(*features, "group", file=index)
        for index, file in enumerate(files)
    )
    finite_rows = sampled_rows.filter(pl.all_horizontal(pl.col(features).is_finite()))
    # A directory often holds the same day twice, in two layouts.
    first_file_with_row = pl.col("file").min().over(pl.struct(features).hash())
    rows = finite_rows.filter(pl.col("file") == first_file_with_row)
    group_count = rows["group"].n_unique()
    if rows.height < _MIN_USABLE_ROWS or group_count < 2:
        raise flowvax.InputError(
            f"{directory}: needs at least {_MIN_USABLE_ROWS} usable CICIDS2017 rows in at least "
            f"2 groups, got {rows.height} in {group_count}"
        )

    if sample_fraction < 1:
        notes.append(
            f"The experiments use {sampled_rows.height:,} random rows of the "
            f"{source.row_count:,}, with every label's share kept, but at least "
            f"{_MIN_ROWS_PER_CLASS} rows of it."
        )
    excluded_counts = {
        "in none of the seven groups": sum(_count_ungrouped_rows(file) for file in files),
        "with a missing or infinite value": sampled_rows.height - finite_rows.height,
        "already in another file": finite_rows.height - rows.height,
    }
    notes += [
        f"Rows left out, {reason}: {count:,}." for reason, count in excluded_counts.items() if count
    ]
    return CicidsData(
        rows=rows[features],
        group_indices=rows["group"].to_numpy(),
        profile=profile,
        source=source,
        notes=notes,
    )


def _select_release(directory: Path) -> tuple[DataSource, list[str]]:
    """Return the release whose files cover more groups, the original in a tie, and notes on it.

    The two releases measured flows differently, so they are never mixed.
    """
    original_files = []
    corrected_files = []
    for file in find_labelled_files(directory, "cicflowmeter"):
        if _is_from_2018(file):
            continue
        if _CORRECTED_RELEASE_COLUMN in file.first_rows:
            corrected_files.append(file)
        else:
            original_files.append(file)
    original_groups = _collect_groups(original_files)
    corrected_groups = _collect_groups(corrected_files)

    notes = []
    if len(corrected_groups) > len(original_groups):
        groups = corrected_groups
        row_count = sum(file.row_count for file in corrected_files)
        is_complete = row_count >= _MIN_CORRECTED_RELEASE_ROWS
        published_row_count = row_count if is_complete else PUBLISHED_ROW_COUNT
        source = DataSource("CICIDS2017, corrected", corrected_files, published_row_count)
        notes.append(
            "The paper used the original release of CICIDS2017. This is the corrected one, whose "
            f"files here have {len(groups)} of the seven groups; the original's have "
            f"{len(original_groups)}."
        )
    else:
        groups = original_groups
        source = DataSource("CICIDS2017", original_files, PUBLISHED_ROW_COUNT)

    if "benign" not in groups or len(groups) < 2:
        description = "CICIDS2017 files with attacks and benign rows"
        raise MissingDataError(format_missing_data(directory, description, "cicids2017"))
    absent_groups = [group for group in GROUPS if group not in groups]
    if absent_groups:
        notes.append(f"These groups have no rows here: {', '.join(absent_groups)}.")
    return source, notes


def _is_from_2018(file: LabelledFile) -> bool:
    """Recognize CSE-CIC-IDS2018, which has the same columns and always has timestamps."""
    return "timestamp" in file.first_rows and (file.first_rows["timestamp"].dt.year() == 2018).any()


def _map_classes_to_groups(file: LabelledFile) -> dict[str, str]:
    """Return the group of each class name in `file` that belongs to one."""
    groups = {}
    for class_name in file.class_counts:
        label = file.flows.profile.labels.parse_label(class_name)
        # Only the corrected release has this class. The paper's "other" group has no scans.
        if class_name == "infiltration - portscan":
            groups[class_name] = "probe"
        elif label.label_class == "benign":
            groups[class_name] = "benign"
        elif label.family in _GROUP_BY_FAMILY:
            groups[class_name] = _GROUP_BY_FAMILY[label.family]
    return groups


def _collect_groups(files: list[LabelledFile]) -> set[str]:
    return {group for file in files for group in _map_classes_to_groups(file).values()}


def _count_ungrouped_rows(file: LabelledFile) -> int:
    groups = _map_classes_to_groups(file)
    return sum(file.class_counts[name] for name in file.attack_types if name not in groups)


def _sample_with_groups(file: LabelledFile, fraction: float, seed: int) -> pl.DataFrame:
    """Sample `fraction` of each grouped class, and add the index of its group as "group"."""
    group_indices = {
        class_name: GROUPS.index(group)
        for class_name, group in _map_classes_to_groups(file).items()
    }
    max_counts = {
        class_name: max(round(fraction * file.class_counts[class_name]), _MIN_ROWS_PER_CLASS)
        for class_name in group_indices
    }
    return file.sample_rows(max_counts, seed).with_columns(
        group=CLASS_NAME.replace_strict(group_indices, return_dtype=pl.Int64)
    )
