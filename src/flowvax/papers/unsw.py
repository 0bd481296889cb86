"""Identification of the two files of UNSW-NB15's official split."""

from pathlib import Path

from flowvax.papers.discovery import (
    LabelledFile,
    MissingDataError,
    find_labelled_files,
    format_missing_data,
)

PUBLISHED_ROW_COUNTS = {"training": 175_341, "test": 82_332}


def find_unsw_files(directory: Path) -> dict[str, LabelledFile]:
    """Return one or both files, under the keys "training" and "test".

    Mirrors swap the two file names, so the files are identified by their row counts. Among
    samples, the larger one is taken as the training file.

    Raises
    ------
    MissingDataError
        Neither file is present.
    """
    # Unlike the raw files, those of the official split have no addresses.
    files_by_row_count = {
        file.row_count: file
        for file in find_labelled_files(directory, "unsw-nb15")
        if "src_ip" not in file.first_rows and file.has_both_classes
    }
    files_by_split = {}
    for split, row_count in PUBLISHED_ROW_COUNTS.items():
        if row_count in files_by_row_count:
            files_by_split[split] = files_by_row_count.pop(row_count)
    for split in PUBLISHED_ROW_COUNTS:
        if split not in files_by_split and files_by_row_count:
            files_by_split[split] = files_by_row_count.pop(max(files_by_row_count))
    if not files_by_split:
        description = "files of UNSW-NB15's official split"
        raise MissingDataError(format_missing_data(directory, description, "unsw-nb15"))
    return files_by_split
