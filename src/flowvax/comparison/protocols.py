"""The four protocols, each of which divides rows into training rows and test rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from flowvax.auditing.labels import get_attack_mask
from flowvax.comparison.config import ComparisonConfig
from flowvax.comparison.datasets import LabelledData
from flowvax.errors import InputError, format_name_list
from flowvax.evaluation.weights import get_weight_expression
from flowvax.features.leaks import ignore_columns
from flowvax.pipeline.column_choice import ColumnChoice, find_input_leaks
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.schema.profile import Profile
from flowvax.training.dataset import MAX_FAMILIES, TrainingDataset
from flowvax.training.run import MIN_BENIGN_ROWS
from flowvax.training.splits import (
    HELD_OUT_FRACTION,
    RowMask,
    find_first_duplicates,
    hold_out_family,
    split_by_group,
    split_by_time,
)

# Half of the rows leave a longer time over which to see a detector decay.
_TEMPORAL_TEST_FRACTION = 0.5
_MIN_FAMILY_ROWS = 10


class TestSet(NamedTuple):
    """The rows `is_test` of the data set at `dataset_index`, where 0 is the training input.

    `is_calibration` are other benign rows of that data set for a new threshold, if one is required.
    """

    name: str
    dataset_index: int
    is_test: RowMask
    is_calibration: RowMask | None = None


@dataclass(frozen=True, eq=False)
class Split:
    """The rows that each model is fitted on with `seed`, and the rows that it is then tested on.

    `profile` has the features that remain without the leaks in the training rows.
    """

    name: str
    seed: int
    profile: Profile
    is_training: RowMask
    test_sets: list[TestSet]
    notes: list[str]


def build_splits(
    datasets: Sequence[LabelledData], choice: ColumnChoice, config: ComparisonConfig
) -> list[Split]:
    """Return the splits of `config.protocol` for each seed. `datasets[0]` is the training input."""
    if config.protocol == "cross-dataset":
        is_training = np.ones(datasets[0].rows.height, bool)
        test_sets = [
            TestSet(name, index, np.ones(datasets[index].rows.height, bool))
            for index, name in enumerate(_name_test_inputs(datasets[1:]), 1)
        ]
        return [
            _create_split(datasets, choice, config, seed, is_training, test_sets)
            for seed in config.seeds
        ]
    dataset = _group_related_rows(datasets[0], choice)
    return [
        _create_split(datasets, choice, config, seed, is_training, [test_set])
        for seed in config.seeds
        for is_training, test_set in _split_dataset(dataset, datasets[0], config, seed)
    ]


def _name_test_inputs(datasets: Sequence[LabelledData]) -> list[str]:
    names = [data.name for data in datasets]
    return [
        f"{name} ({number})" if names.count(name) > 1 else name
        for number, name in enumerate(names, 1)
    ]


def _group_related_rows(data: LabelledData, choice: ColumnChoice) -> TrainingDataset:
    """A row counter or a time would hide duplicates, so rows are grouped without such columns."""
    leak_names = {leak.column for leak in find_input_leaks(data.flows, data.rows)}
    profile = ignore_columns(data.flows.profile, leak_names - choice.requested_names)
    columns = data.list_columns(profile) or data.flows.profile.features
    names = [column.name for column in columns]
    return TrainingDataset.from_rows(data.rows, names, profile.time_column)


def _split_dataset(
    dataset: TrainingDataset, data: LabelledData, config: ComparisonConfig, seed: int
) -> Iterator[tuple[RowMask, TestSet]]:
    """Yield the training mask and the test set of each split within one data set."""
    rows = dataset.rows
    if config.protocol == "temporal":
        time_column = data.flows.profile.time_column
        if time_column is None or rows[time_column].has_nulls():
            raise InputError(f"{data.flows.name}: the temporal protocol needs a time on every row")
        is_training, is_test = split_by_time(
            rows,
            np.arange(rows.height),
            time_column,
            config.test_fraction or _TEMPORAL_TEST_FRACTION,
        )
        yield is_training, TestSet(config.protocol, 0, is_test)
        return
    is_training, is_test = split_by_group(
        rows, dataset.groups, seed, config.test_fraction or HELD_OUT_FRACTION
    )
    if config.protocol == "held-out":
        yield is_training, TestSet(config.protocol, 0, is_test)
        return
    for family in _choose_families(dataset, config.families, data.flows.name):
        masks = hold_out_family(rows[FAMILY_COLUMN], family, is_training, is_test)
        yield masks[0], TestSet(family, 0, masks[1])


def _choose_families(
    dataset: TrainingDataset, requested_families: Sequence[str], input_name: str
) -> list[str]:
    """Return the families to leave out: those requested, or else all that are large enough."""
    counts = dataset.family_counts
    if len(counts) < 2:
        raise InputError(
            f"{input_name}: the unseen-family protocol needs at least 2 attack families, got "
            f"{format_name_list(counts) or 'none'}"
        )
    if unknown_families := [name for name in requested_families if name not in counts]:
        raise InputError(
            f"{input_name}: has no attack family {format_name_list(unknown_families)}; it has "
            f"{format_name_list(counts, MAX_FAMILIES)}"
        )
    families = requested_families or [name for name in counts if counts[name] >= _MIN_FAMILY_ROWS]
    if not families:
        raise InputError(f"{input_name}: has no attack family of {_MIN_FAMILY_ROWS} rows or more")
    if not requested_families and len(families) > MAX_FAMILIES:
        raise InputError(
            f"{input_name}: has {len(families):,} attack families; choose those to leave out with "
            "--family"
        )
    return sorted(set(families))


def _create_split(
    datasets: Sequence[LabelledData],
    choice: ColumnChoice,
    config: ComparisonConfig,
    seed: int,
    is_training: RowMask,
    test_sets: list[TestSet],
) -> Split:
    """Choose the features on the training rows, and drop the test rows that duplicate one."""
    data = datasets[0]
    if config.unlabelled:
        is_training = _limit_attacks(data, is_training, config.hidden_attacks, seed)
    training_rows = data.rows.filter(is_training)
    benign_count = int((~get_attack_mask(training_rows)).sum())
    if benign_count < MIN_BENIGN_ROWS:
        raise InputError(
            f"{data.flows.name}: the {config.protocol} protocol leaves {benign_count} benign "
            f"training rows; it needs at least {MIN_BENIGN_ROWS}"
        )
    profile, notes = choice.exclude_leaks(data.flows, training_rows)
    names = [column.name for column in data.list_columns(profile)]
    distinct_test_sets = []
    for test_set in test_sets:
        test_data = datasets[test_set.dataset_index]
        is_test = test_set.is_test.copy()
        is_duplicate = _find_duplicates(test_data.rows.filter(is_test), training_rows, names)
        if is_duplicate.any() and seed == config.seeds[0]:
            outcome = "were kept, as requested" if config.keep_duplicates else "were left out"
            notes.append(
                f"{test_set.name}: {is_duplicate.sum():,} of {len(is_duplicate):,} test rows have "
                f"the same features as a training row, and {outcome}."
            )
        if not config.keep_duplicates:
            is_test[is_test] = ~is_duplicate
        if config.recalibrate:
            is_calibration = _select_calibration_rows(test_data, is_test, seed)
            test_set = test_set._replace(is_calibration=is_calibration)
            is_test &= ~is_calibration
        _check_test_classes(test_data, is_test, test_set.name, bool(is_duplicate.any()))
        distinct_test_sets.append(test_set._replace(is_test=is_test))
    name = test_sets[0].name if config.protocol == "unseen-family" else config.protocol
    return Split(name, seed, profile, is_training, distinct_test_sets, notes)


def _limit_attacks(data: LabelledData, is_training: RowMask, rate: float, seed: int) -> RowMask:
    """Keep the benign rows of `is_training`, and `rate` times as many of its attacks."""
    is_attack = get_attack_mask(data.rows)
    is_kept = is_training & ~is_attack
    attack_count = round(rate * is_kept.sum())
    indices = np.flatnonzero(is_training & is_attack)
    if attack_count > len(indices):
        raise InputError(
            f"{data.flows.name}: hidden_attacks={rate:g} needs {attack_count:,} training attacks, "
            f"but there are {len(indices):,}"
        )
    if attack_count:
        weights = data.rows.select(get_weight_expression(data.rows)).to_series().to_numpy()[indices]
        rng = np.random.default_rng(seed)
        is_kept[rng.choice(indices, attack_count, replace=False, p=weights / weights.sum())] = True
    return is_kept


def _select_calibration_rows(data: LabelledData, is_test: RowMask, seed: int) -> RowMask:
    """Return the earlier half of the benign rows `is_test`, or a random half without times."""
    indices = np.random.default_rng(seed).permutation(
        np.flatnonzero(is_test & ~get_attack_mask(data.rows))
    )
    if len(indices) < 2 * MIN_BENIGN_ROWS:
        raise InputError(
            f"{data.flows.name}: has {len(indices)} benign test rows; recalibrate needs at least "
            f"{2 * MIN_BENIGN_ROWS}"
        )
    if time_column := data.flows.profile.time_column:
        indices = indices[np.argsort(data.rows[time_column].to_numpy()[indices], kind="stable")]
    is_calibration = np.zeros(len(is_test), bool)
    is_calibration[indices[: len(indices) // 2]] = True
    return is_calibration


def _find_duplicates(rows: pl.DataFrame, reference: pl.DataFrame, names: list[str]) -> RowMask:
    """Return which of `rows` equal a row of `reference` in the columns `names`."""
    combined = pl.concat([reference.select(names), rows.select(names)], how="vertical_relaxed")
    return find_first_duplicates(combined, names)[reference.height :] < reference.height


def _check_test_classes(
    data: LabelledData, is_test: RowMask, split_name: str, has_duplicates: bool
) -> None:
    is_attack = get_attack_mask(data.rows)[is_test]
    if is_attack.any() and not is_attack.all():
        return
    missing_class = "benign rows" if is_attack.any() else "attacks"
    advice = "; --keep-duplicates keeps those that equal a training row" if has_duplicates else ""
    raise InputError(
        f"{data.flows.name}: the test rows of {split_name!r} have no {missing_class}{advice}"
    )
