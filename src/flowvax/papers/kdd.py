"""Identification of the training and test files of KDD99 and NSL-KDD, which share one format."""

from pathlib import Path

from flowvax.papers.discovery import (
    LabelledFile,
    MissingDataError,
    find_labelled_files,
    format_missing_data,
)
from flowvax.papers.results import DataSource

_TITLES = {"kdd99": "KDD99", "nsl-kdd": "NSL-KDD"}
# The row counts of the published files, in order of preference. The papers use the first.
_PUBLISHED_ROW_COUNTS = {
    ("nsl-kdd", "training"): (25_192, 125_973),
    ("nsl-kdd", "test"): (22_544, 11_850),
    ("kdd99", "training"): (494_021, 4_898_431),
    ("kdd99", "test"): (311_029,),
}
# Frequent attack types that occur only in the test files.
_TEST_ONLY_ATTACK_TYPES = {
    "apache2",
    "httptunnel",
    "mailbomb",
    "mscan",
    "processtable",
    "saint",
    "snmpgetattack",
    "snmpguess",
}


def find_kdd_sources(directory: Path, data_set_name: str) -> tuple[DataSource, DataSource]:
    """Return the training and the test source of "kdd99" or "nsl-kdd", each with one file.

    Raises
    ------
    MissingDataError
        Either file is missing.
    """
    files = find_labelled_files(directory, "kdd")
    title = _TITLES[data_set_name]

    def find_source(split: str) -> DataSource:
        file = select_kdd_file(files, data_set_name, split)
        if file is None:
            message = format_missing_data(directory, f"{title} {split} file", data_set_name)
            raise MissingDataError(message)
        published_row_count = _PUBLISHED_ROW_COUNTS[data_set_name, split][0]
        return DataSource(f"{title}'s {split} file", [file], published_row_count)

    return find_source("training"), find_source("test")


def select_kdd_file(
    files: list[LabelledFile], data_set_name: str, split: str
) -> LabelledFile | None:
    """Return the published "training" or "test" file, or else the largest sample of it."""
    row_counts = _PUBLISHED_ROW_COUNTS[data_set_name, split]

    def rank_file(file: LabelledFile) -> tuple[int, int, int]:
        preference = len(row_counts)
        if file.row_count in row_counts:
            preference = row_counts.index(file.row_count)
        # The ARFF copies have the same rows, but only two classes.
        return -preference, file.row_count, len(file.class_counts)

    candidates = [
        file for file in files if file.has_both_classes and _is_split_of(file, data_set_name, split)
    ]
    return max(candidates, key=rank_file, default=None)


def _is_split_of(file: LabelledFile, data_set_name: str, split: str) -> bool:
    if any(file.row_count in row_counts for row_counts in _PUBLISHED_ROW_COUNTS.values()):
        return file.row_count in _PUBLISHED_ROW_COUNTS[data_set_name, split]
    # Only KDD99's labels end in a period, and only NSL-KDD has the difficulty column.
    if data_set_name == "nsl-kdd":
        labels = file.first_rows[file.flows.profile.labels.column]
        is_other_data_set = labels.str.ends_with(".").any()
    else:
        is_other_data_set = "difficulty" in file.first_rows
    is_test_file = not _TEST_ONLY_ATTACK_TYPES.isdisjoint(file.attack_types)
    return not is_other_data_set and is_test_file == (split == "test")
