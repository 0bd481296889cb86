"""Discovery of labelled files under a directory, by their content and not by their names.

The papers use one row for each input record, in the file's own columns, and they treat the members
of an archive separately. The public `Flows` methods do not give that, so this is the one module of
the reproductions that reads through internal ones.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

import flowvax
from flowvax.datasets.catalogue import get_data_set
from flowvax.schema.labels import (
    ATTACK_TYPE_COLUMN,
    FILE_INDEX_COLUMN,
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)

logger = logging.getLogger("flowvax")

LABEL_CLASS = pl.col(LABEL_CLASS_COLUMN)  # "benign", "attack" or "unknown"
IS_ATTACK = LABEL_CLASS == "attack"
# "benign", "unknown", or the attack type.
CLASS_NAME = pl.coalesce(ATTACK_TYPE_COLUMN, LABEL_CLASS_COLUMN).alias("class_name")

_PREVIEW_ROW_COUNT = 100


class MissingDataError(flowvax.InputError):
    """The data directory lacks the files of a data set."""


@dataclass(frozen=True, eq=False)
class LabelledFile:
    """One labelled file, or one member of an archive.

    Attributes
    ----------
    flows
        The file or the whole archive.
    member_index
        The index of the member in the archive, and 0 for a plain file.
    class_counts
        The number of scanned rows for each value of `CLASS_NAME`.
    first_rows
        The first rows, from which the variant of a data set is recognized.
    """

    flows: flowvax.Flows
    member_index: int
    class_counts: Mapping[str, int]
    first_rows: pl.DataFrame

    @property
    def name(self) -> str:
        return self.flows.mappings[self.member_index].table.name

    @property
    def row_count(self) -> int:
        return sum(self.class_counts.values())

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.flows.profile.features]

    @property
    def attack_types(self) -> list[str]:
        return [name for name in self.class_counts if name not in ("benign", "unknown")]

    @property
    def has_both_classes(self) -> bool:
        return "benign" in self.class_counts and bool(self.attack_types)

    def read_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the benign and attack rows among the first `row_count` rows, in input order."""
        remaining_count = self.row_count
        for batch in self.flows.read_records():
            rows = batch.filter(pl.col(FILE_INDEX_COLUMN) == self.member_index)
            rows = rows.head(remaining_count)
            yield rows.filter(LABEL_CLASS != "unknown")
            remaining_count -= rows.height
            if not remaining_count:
                return

    def read_rows(self) -> pl.DataFrame:
        return pl.concat(self.read_batches())

    def sample_rows(self, max_counts: Mapping[str, int], seed: int) -> pl.DataFrame:
        """Return up to `max_counts[name]` random rows of each class name, shuffled.

        Only the sampled rows are kept in memory.
        """
        rng = np.random.default_rng(seed)
        sampled_indices = {
            name: np.sort(rng.choice(count, min(max_counts.get(name, 0), count), replace=False))
            for name, count in self.class_counts.items()
        }
        offsets: Counter[str] = Counter()
        samples = []
        for batch in self.read_batches():
            for (name,), rows in batch.group_by(CLASS_NAME, maintain_order=True):
                indices = sampled_indices[name]
                offset = offsets[name]
                start, stop = np.searchsorted(indices, [offset, offset + rows.height])
                samples.append(rows[indices[start:stop] - offset])
                offsets[name] += rows.height
        # Sorted first, so that the batch size does not change the order.
        rows = pl.concat(samples).sort(ROW_INDEX_COLUMN)
        return rows.sample(fraction=1, shuffle=True, seed=seed)


def list_data_files(directory: Path) -> list[Path]:
    """Return the sorted paths of the non-hidden files under `directory`, which may be a file."""
    if not directory.exists():
        return []
    paths = sorted(directory.rglob("*")) if directory.is_dir() else [directory]
    return [
        path
        for path in paths
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]


def get_file_signatures(directory: Path) -> list[tuple[str, int, int, int]]:
    """Return the path, size and timestamps of each data file, for use in a cache key."""
    signatures = []
    for path in list_data_files(directory):
        stat = path.stat()
        signatures.append((str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return signatures


def find_labelled_files(
    directory: Path, format_name: str, max_rows: int | None = None
) -> list[LabelledFile]:
    """Scan every labelled file of one format, stopping at the batch that reaches `max_rows`."""
    files = []
    for path in list_data_files(directory):
        try:
            flows = flowvax.read(path)
        except flowvax.InputError:  # a data directory also holds documentation and column lists
            continue
        if flows.format == format_name and flows.labelled:
            try:
                files += _scan_members(flows.to_native(), max_rows)
            except flowvax.InputError as error:
                logger.warning("Skipping a file that cannot be read: %s", error)
    return files


def get_common_features(*files: LabelledFile) -> list[str]:
    """Return the feature names that all `files` have, in the order of the first."""
    first, *others = (file.feature_names for file in files)
    return [name for name in first if all(name in names for names in others)]


def get_attack_mask(rows: pl.DataFrame) -> NDArray[np.bool_]:
    return rows.select(IS_ATTACK).to_series().to_numpy()


def format_missing_data(directory: Path, description: str, data_set_name: str) -> str:
    """Return a message that `directory` lacks `description`, and how to get the data set."""
    problem = "has no" if directory.exists() else "is not there, and should hold"
    instructions = get_data_set(data_set_name).download_instructions
    return f"{directory}: {problem} {description}. {instructions}"


def _scan_members(flows: flowvax.Flows, max_rows: int | None) -> list[LabelledFile]:
    class_counts: dict[int, Counter[str]] = {}
    first_rows = {}
    row_count = 0
    for batch in flows.read_records():
        member_index = batch[FILE_INDEX_COLUMN][0]
        if member_index not in class_counts:
            class_counts[member_index] = Counter()
            first_rows[member_index] = batch.head(_PREVIEW_ROW_COUNT)
        class_counts[member_index].update(dict(batch.group_by(CLASS_NAME).len().iter_rows()))
        row_count += batch.height
        if max_rows and row_count >= max_rows:
            break
    return [
        LabelledFile(flows, member_index, dict(sorted(counts.items())), first_rows[member_index])
        for member_index, counts in class_counts.items()
    ]
