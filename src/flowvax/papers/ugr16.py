"""The samples of UGR'16 that Yilmaz et al. use: a few rows of one attack among benign rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from flowvax.papers.discovery import (
    IS_ATTACK,
    LABEL_CLASS,
    LabelledFile,
    MissingDataError,
    find_labelled_files,
    format_missing_data,
)

FEATURE_TITLES = {
    "td": "duration",
    "src_ip": "source address",
    "dst_ip": "destination address",
    "src_port": "source port",
    "dst_port": "destination port",
    "pr": "protocol",
    "flg": "flags",
    "fwd": "forwarding status",
    "stos": "type of service",
    "pkt": "packets",
    "byt": "bytes",
}
ROWS_PER_WEEK = 1_000_000_000


class _SampleSize(NamedTuple):
    attack_count: int
    benign_count: int


_PUBLISHED_SIZES = {
    "blacklist": _SampleSize(60, 9_941),
    "anomaly-spam": _SampleSize(70, 19_700),
    "anomaly-sshscan": _SampleSize(22, 14_484),
    "dos": _SampleSize(45, 101_253),
    "nerisbotnet": _SampleSize(68, 10_295),
    "scan11": _SampleSize(67, 24_954),
    "scan44": _SampleSize(71, 11_807),
}
_DEFAULT_SIZE = _SampleSize(70, 10_000)  # for an attack type that the paper lacks
_MIN_ROWS_PER_CLASS = 5


@dataclass(frozen=True)
class AttackSample:
    """Real rows of one attack type and of benign traffic.

    Attributes
    ----------
    attack_type
        The attack's label.
    rows
        The feature columns and the label class.
    sweep_size
        The nominal row count if the sample is part of the size sweep, else None.
    """

    attack_type: str
    rows: pl.DataFrame
    sweep_size: int | None = None


@dataclass(frozen=True)
class Ugr16Data:
    """The samples of all experiments.

    Attributes
    ----------
    attack_samples
        One sample for each attack type, of the size that the paper used.
    sweep_samples
        Samples of increasing size, of the first attack type.
    sweep_file
        The file from which `sweep_samples` were drawn.
    files
        All files from which rows were drawn.
    """

    attack_samples: list[AttackSample]
    sweep_samples: list[AttackSample]
    sweep_file: LabelledFile
    files: list[LabelledFile]


def load_ugr16(
    directory: Path, sweep_sizes: tuple[int, ...], max_rows_per_file: int | None, seed: int
) -> Ugr16Data:
    """Draw the samples from about the first `max_rows_per_file` rows of each file."""
    files = [
        file
        for file in find_labelled_files(directory, "ugr16", max_rows_per_file)
        if _has_enough_rows(file, "benign")
        and all(name in file.first_rows for name in FEATURE_TITLES)
    ]
    files_by_attack = _select_attack_files(files)
    if not files_by_attack:
        description = f"UGR'16 file with background and {_MIN_ROWS_PER_CLASS} rows of an attack"
        raise MissingDataError(format_missing_data(directory, description, "ugr16"))

    attack_samples = []
    for attack_type, file in files_by_attack.items():
        size = _PUBLISHED_SIZES.get(attack_type, _DEFAULT_SIZE)
        attack_samples.append(AttackSample(attack_type, _draw_rows(file, attack_type, size, seed)))

    sweep_attack = attack_samples[0].attack_type
    sweep_file = max(
        (file for file in files if _has_enough_rows(file, sweep_attack)),
        key=lambda file: file.row_count,
    )
    return Ugr16Data(
        attack_samples=attack_samples,
        sweep_samples=_draw_sweep_samples(sweep_file, sweep_attack, sweep_sizes, seed),
        sweep_file=sweep_file,
        files=list(dict.fromkeys((*files_by_attack.values(), sweep_file))),
    )


def _has_enough_rows(file: LabelledFile, class_name: str) -> bool:
    return file.class_counts.get(class_name, 0) >= _MIN_ROWS_PER_CLASS


def _select_attack_files(files: list[LabelledFile]) -> dict[str, LabelledFile]:
    """Select for each attack type the smallest file that about fills the paper's sample size.

    Both classes come from one file, because otherwise the capture date would leak the label.
    """
    present_types = (attack_type for file in files for attack_type in file.attack_types)
    files_by_attack = {}
    for attack_type in dict.fromkeys([*_PUBLISHED_SIZES, *present_types]):
        size = _PUBLISHED_SIZES.get(attack_type, _DEFAULT_SIZE)
        ranks = {
            file: (
                min(file.class_counts[attack_type], size.attack_count),
                min(file.class_counts["benign"], 0.9 * size.benign_count),
                -file.row_count,
            )
            for file in files
            if _has_enough_rows(file, attack_type)
        }
        if ranks:
            files_by_attack[attack_type] = max(ranks, key=lambda file: ranks[file])
    return files_by_attack


def _draw_rows(file: LabelledFile, attack_type: str, size: _SampleSize, seed: int) -> pl.DataFrame:
    max_counts = {attack_type: size.attack_count, "benign": size.benign_count}
    return file.sample_rows(max_counts, seed).select(*FEATURE_TITLES, LABEL_CLASS)


def _draw_sweep_samples(
    file: LabelledFile, attack_type: str, row_counts: tuple[int, ...], seed: int
) -> list[AttackSample]:
    """Draw nested samples of about `row_counts` rows, with the class ratio of `file`."""
    available_count = file.class_counts[attack_type] + file.class_counts["benign"]
    sizes = {}
    for row_count in sorted({min(count, available_count) for count in row_counts}):
        attack_count = round(row_count * file.class_counts[attack_type] / available_count)
        attack_count = max(attack_count, _MIN_ROWS_PER_CLASS)
        benign_count = max(row_count - attack_count, _MIN_ROWS_PER_CLASS)
        sizes[row_count] = _SampleSize(attack_count, benign_count)

    rows = _draw_rows(file, attack_type, sizes[max(sizes)], seed)
    index_in_class = pl.int_range(pl.len()).over(LABEL_CLASS)
    samples = []
    for row_count, size in sizes.items():
        class_size = pl.when(IS_ATTACK).then(size.attack_count).otherwise(size.benign_count)
        samples.append(
            AttackSample(attack_type, rows.filter(index_in_class < class_size), row_count)
        )
    return samples
