"""Finding the columns that encode the label, a time or an identity, whatever their names.

A column is never judged by how well it predicts the label, because a real feature can be perfect.
It is judged by a structure that measurements of traffic do not have.
"""

from collections.abc import Callable, Collection, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.errors import format_name_list
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record

_MIN_ROWS = 50
_MIN_ROWS_PER_CLASS = 10
_MIN_AGREEMENT = 0.99
_MIN_CODE_AGREEMENT = 0.999
# A copy that was made before the labels were corrected, or corrupted, differs in some rows.
_MIN_COPY_AGREEMENT = 0.95
_MAX_CODE_COUNT = 64
_MIN_ROWS_PER_CODE = 5
_MAX_REPEATS = 0.05  # for each distinct value
# Random values that are as dense as a counter repeat about half as often as they are adjacent.
_MIN_ADJACENT_PAIRS = 20
_MAX_REPEATS_PER_ADJACENT_PAIR = 0.05
_MAX_UNIFORM_DISTANCE = 0.05  # Kolmogorov-Smirnov
_MAX_RECORDING_YEARS = 3
_YEAR_SECONDS = 365.25 * 86_400
# The values of 1995 and 2050, and of one year, in each numeric notation of a time.
_TIME_NOTATIONS = (
    *((7.9e8 * scale, 2.5e9 * scale, _YEAR_SECONDS * scale) for scale in (1, 1e3, 1e6, 1e9)),
    *((1995 * scale, 2050 * scale, scale) for scale in (1e4, 1e8, 1e10)),  # 20170707 and longer
)
_PRIVATE_NETWORKS = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))


class Leak(Record, frozen=True):
    """A `column` that is not a measurement of the traffic, and its `kind`, such as "a time"."""

    column: str = field(name="column")
    kind: str = field(name="kind")


@dataclass(frozen=True, eq=False)
class _Sample:
    """The `values` of one column, and the class and distinct label of each row."""

    values: pl.Series
    label_classes: pl.Series
    label_ids: pl.Series
    repeated_row_count: int

    @cached_property
    def numbers(self) -> NDArray:
        """The finite values, in row order. Empty if they are text, or are mostly missing."""
        if not self.values.dtype.is_numeric():
            return np.empty(0)
        numbers = self.values.cast(pl.Float64).to_numpy()
        numbers = numbers[np.isfinite(numbers)]
        return numbers if len(numbers) >= max(_MIN_ROWS, len(self.values) / 2) else np.empty(0)

    @cached_property
    def distinct_numbers(self) -> NDArray:
        return np.unique(self.numbers)

    @property
    def repeat_count(self) -> int:
        """The number of repeated values, other than those of rows that repeat as a whole."""
        return len(self.numbers) - len(self.distinct_numbers) - self.repeated_row_count

    @property
    def is_mostly_distinct(self) -> bool:
        distinct_count = len(self.distinct_numbers)
        return distinct_count >= _MIN_ROWS and self.repeat_count <= _MAX_REPEATS * distinct_count

    @cached_property
    def is_labelled(self) -> bool:
        counts = ((self.label_classes == name).sum() for name in ("benign", "attack"))
        return min(counts) >= _MIN_ROWS_PER_CLASS

    def count_values(self) -> pl.DataFrame:
        """Return the number of rows, `len`, of each `label` and `value`, in ascending order."""
        frame = pl.DataFrame(
            {"label_class": self.label_classes, "label": self.label_ids, "value": self.values}
        )
        return frame.group_by(frame.columns).len().sort("len", "value")

    def select_class(self, label_class: str) -> pl.Series:
        return self.values.filter(self.label_classes == label_class)


def find_leaks(rows: pl.DataFrame, profile: Profile, candidates: Sequence[str]) -> list[Leak]:
    """Return the leaks among the columns `candidates` of `rows`.

    `rows` are as `Flows` gives them, in input order, and `profile` describes them. Pass only
    training rows, so that test rows have no part in the choice of features.
    """
    if not candidates:
        return []
    label_names = [name for name in profile.labels.columns if name in rows.columns]
    rows = rows.select(LABEL_CLASS_COLUMN, *label_names, *candidates)
    rows = rows.with_columns(pl.selectors.float().fill_nan(None))
    label_ids = rows.select(LABEL_CLASS_COLUMN, *label_names).to_struct().rank("dense")
    repeated_row_count = rows.height - rows.n_unique()
    kinds = {}
    for name in candidates:
        sample = _Sample(rows[name], rows[LABEL_CLASS_COLUMN], label_ids, repeated_row_count)
        if kind := next((kind for kind, is_leak in _TESTS if is_leak(sample)), None):
            kinds[name] = kind
    remaining_names = [name for name in candidates if name not in kinds]
    kinds |= dict.fromkeys(_find_one_hot_columns(rows, remaining_names), "part of the attack type")
    return [Leak(name, kinds[name]) for name in candidates if name in kinds]


def ignore_columns(profile: Profile, names: Collection[str]) -> Profile:
    """Return a copy of `profile` in which the columns `names` are not features."""
    columns = (each.as_ignored() if each.name in names else each for each in profile.columns)
    return replace(profile, columns=tuple(columns))


def format_leaks(leaks: Collection[Leak]) -> str:
    """List every column of `leaks` with its kind."""
    return ", ".join(f"{format_name_list([leak.column])} ({leak.kind})" for leak in leaks)


def _is_label_code(sample: _Sample) -> bool:
    """Return whether each benign label has one value, and attacks have a few others."""
    if not sample.is_labelled:
        return False
    attack_values = sample.select_class("attack")
    if attack_values.n_unique() > min(_MAX_CODE_COUNT, len(attack_values) / _MIN_ROWS_PER_CODE):
        return False
    counts = sample.count_values().filter(label_class="benign")
    codes = counts.group_by("label").last()
    benign_agreement = int(codes["len"].sum()) / int(counts["len"].sum())
    has_benign_code = attack_values.is_in(codes["value"].implode(), nulls_equal=True)
    attack_agreement = 1 - int(has_benign_code.sum()) / len(attack_values)
    agreement = min(benign_agreement, attack_agreement)
    # A real count, such as a code for the TTL and state, can agree in 99% of rows. So a looser
    # agreement counts only if the values correspond one to one with the labels.
    return agreement >= _MIN_CODE_AGREEMENT or (
        agreement >= _MIN_COPY_AGREEMENT and _has_one_value_per_label(sample)
    )


def _has_one_value_per_label(sample: _Sample) -> bool:
    """Return whether the column is binary, or has a value of its own for each label."""
    modes = sample.count_values().group_by("label").last()
    is_determined = modes["len"].sum() >= _MIN_COPY_AGREEMENT * len(sample.values)
    value_count = sample.values.n_unique()
    is_one_to_one = modes["value"].n_unique() == modes.height == value_count
    return value_count == 2 or (is_determined and is_one_to_one)


def _is_noisy_label(sample: _Sample) -> bool:
    """Return whether the values scatter on both sides of a label of 0 or 1."""
    numbers = sample.numbers
    if not sample.is_mostly_distinct or min((numbers < 0).mean(), (numbers > 1).mean()) == 0:
        return False
    if np.mean(np.abs(numbers - 0.5) < 1) < _MIN_AGREEMENT:
        return False
    return _is_label_code(replace(sample, values=sample.values > 0.5))


def _is_counter(sample: _Sample) -> bool:
    """Return whether the values fill a grid too densely to be free of repeats by chance."""
    if not sample.is_mostly_distinct:
        return False
    gaps = np.diff(sample.distinct_numbers)
    adjacent_count = int((gaps < 1.01 * gaps.min()).sum())
    return (
        adjacent_count >= _MIN_ADJACENT_PAIRS
        and sample.repeat_count <= _MAX_REPEATS_PER_ADJACENT_PAIR * adjacent_count
    )


def _is_absolute_time(sample: _Sample) -> bool:
    """Return whether the values are dates, and those of each class are from one recording."""
    if len(sample.distinct_numbers) < 2:
        return False
    quantiles = (1 - _MIN_AGREEMENT, _MIN_AGREEMENT)
    earliest, latest = np.quantile(sample.numbers, quantiles)
    for first_time, last_time, year in _TIME_NOTATIONS:
        if first_time <= earliest and latest <= last_time:
            frame = pl.DataFrame({"class": sample.label_classes, "value": sample.values})
            start, end = (pl.col("value").quantile(quantile) for quantile in quantiles)
            spans = frame.group_by("class").agg(end - start)["value"]
            return bool((spans <= _MAX_RECORDING_YEARS * year).all())
    return False


def _is_elapsed_time(sample: _Sample) -> bool:
    """Return whether a clock orders the classes: its values rise with the rows, or are uniform."""
    if not sample.is_mostly_distinct or not sample.is_labelled:
        return False
    values = sample.distinct_numbers
    positions = (values - values[0]) / (values[-1] - values[0])
    distance = np.abs(positions - np.linspace(0, 1, len(values))).max()
    is_rising = np.mean(np.diff(sample.numbers) >= 0) >= _MIN_AGREEMENT
    if distance > _MAX_UNIFORM_DISTANCE and not is_rising:
        return False
    classes = sample.label_classes.gather(sample.values.arg_sort())
    is_attack = (classes.filter(classes != "unknown") == "attack").to_numpy()
    change_count = np.count_nonzero(np.diff(is_attack))
    chance_count = 2 * is_attack.sum() * (1 - is_attack.mean())
    return bool(change_count <= (1 - _MIN_COPY_AGREEMENT) * chance_count)


def _is_address(sample: _Sample) -> bool:
    """Return whether the values are IPv4 addresses as integers, most of them private."""
    numbers = sample.numbers
    if len(sample.distinct_numbers) < 2 or (numbers % 1).any() or numbers.max() >= 2**32:
        return False
    is_private = np.any(
        [(int(each[0]) <= numbers) & (numbers <= int(each[-1])) for each in _PRIVATE_NETWORKS], 0
    )
    return bool(is_private.mean() > 0.5 and np.mean(numbers >= 2**24) >= _MIN_AGREEMENT)


def _find_one_hot_columns(rows: pl.DataFrame, names: list[str]) -> list[str]:
    """Return the binary columns of which no benign row has any set, and each attack has one."""
    benign, attacks = (rows.filter(pl.col(LABEL_CLASS_COLUMN) == c) for c in ("benign", "attack"))
    if min(benign.height, attacks.height) < _MIN_ROWS_PER_CLASS:
        return []
    masks = {
        name: attacks[name].ne_missing(benign[name][0]).to_numpy()
        for name in names
        if benign[name].n_unique() == 1 and rows[name].n_unique() == 2
    }
    selected = []
    is_covered = np.zeros(attacks.height, bool)
    for name in sorted(masks, key=lambda name: -masks[name].sum()):
        if not (masks[name] & is_covered).any():
            selected.append(name)
            is_covered |= masks[name]
    return selected if is_covered.mean() >= _MIN_AGREEMENT else []


_TESTS: tuple[tuple[str, Callable[[_Sample], bool]], ...] = (
    ("the label or attack type, encoded", _is_label_code),
    ("the label with noise", _is_noisy_label),
    ("a time", _is_absolute_time),
    ("a row counter", _is_counter),
    ("a time", _is_elapsed_time),
    ("an address", _is_address),
)
