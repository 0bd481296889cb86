"""Encoded training rows, and the groups that keep related rows on one side of every split."""

from copy import replace
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

BENIGN = 0  # the class index of benign rows


class GroupRanks(NamedTuple):
    """Each group's position in a random order that keeps the groups of a class together."""

    within_class: NDArray[np.int64]
    overall: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The group of each row, as a small integer. Splits assign whole groups.

    For a row near the edge of its time block, `neighbor_ids` holds the adjacent block; for other
    rows it equals `group_ids`. A row is used for fitting only if both groups are, which leaves a
    gap around held-out blocks.
    """

    group_ids: NDArray[np.int64]
    neighbor_ids: NDArray[np.int64]

    @classmethod
    def create_singletons(cls, n_rows: int) -> Self:
        """Put each row in a group of its own."""
        return cls(np.arange(n_rows), np.arange(n_rows))

    def __getitem__(self, rows: NDArray | slice) -> RowGroups:
        return RowGroups(self.group_ids[rows], self.neighbor_ids[rows])

    @property
    def group_count(self) -> int:
        return int(max(self.group_ids.max(), self.neighbor_ids.max())) + 1

    def get_training_mask(self, is_training_group: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Convert a mask over groups to a mask of the rows that may be used for fitting."""
        return is_training_group[self.group_ids] & is_training_group[self.neighbor_ids]

    def draw_random_ranks(self, classes: NDArray, rng: np.random.Generator) -> GroupRanks:
        """Shuffle the groups within each class. A group has the class of its first row."""
        group_classes = np.full(self.group_count, classes.max() + 1)
        group_classes[self.group_ids[::-1]] = classes[::-1]
        # Only groups with rows draw a random key, so unused group ids do not change the result.
        used_groups = np.flatnonzero(group_classes <= classes.max())
        random_keys = rng.random(len(used_groups))
        order = used_groups[np.lexsort((random_keys, group_classes[used_groups]))]
        overall = np.zeros(self.group_count, np.int64)
        overall[order] = np.arange(len(order))
        class_starts = np.searchsorted(group_classes[order], group_classes)
        return GroupRanks(within_class=(overall - class_starts).clip(0), overall=overall)

    def assign_folds(self, classes: NDArray, n_folds: int, rng: np.random.Generator) -> NDArray:
        """Return a fold for each group, stratified by the rows' `classes`.

        A class with fewer than `n_folds` groups is absent from the last folds.
        """
        return self.draw_random_ranks(classes, rng).within_class % n_folds


@dataclass(frozen=True, eq=False)
class TrainingMatrix:
    """Distinct encoded rows `X`, their class indices `y`, and how often each occurs.

    The first `n_observed` rows come from the input. The rest are derived from them, belong to
    their parents' groups, and are used for fitting only, never for validation or calibration.
    """

    X: NDArray[np.float32]
    y: NDArray[np.int64]
    counts: NDArray[np.int64]
    groups: RowGroups
    n_observed: int
    class_weights: NDArray[np.float64] | None = None

    @classmethod
    def from_observed(
        cls, X: NDArray, y: NDArray, groups: RowGroups | None = None, counts: NDArray | None = None
    ) -> Self:
        """Wrap input rows. By default each row occurs once and is a group of its own."""
        if counts is None:
            counts = np.ones(len(y), np.int64)
        if groups is None:
            groups = RowGroups.create_singletons(len(y))
        return cls(X, y, counts, groups, n_observed=len(y))

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def weights(self) -> NDArray[np.float64]:
        """The sample weight of each row: its count times its class weight."""
        if self.class_weights is None:
            return self.counts.astype(np.float64)
        class_weights = np.append(self.class_weights, 1.0)  # the non-self class has weight 1
        return self.counts * class_weights[self.y]

    @property
    def observed_subset(self) -> TrainingMatrix:
        """This matrix without its derived rows."""
        rows = slice(self.n_observed)
        return replace(
            self, X=self.X[rows], y=self.y[rows], counts=self.counts[rows], groups=self.groups[rows]
        )

    @property
    def benign_indices(self) -> NDArray[np.int64]:
        """The indices of the observed benign rows."""
        return np.flatnonzero(self.y[: self.n_observed] == BENIGN)

    def append_derived_rows(self, X: NDArray, y: NDArray, parents: NDArray) -> TrainingMatrix:
        """Return a copy with the rows `X` added. Row i joins the group of row `parents[i]`."""
        source_rows = np.concatenate([np.arange(len(self.y)), parents])
        combined = np.empty((len(source_rows), X.shape[1]), np.float32, order="F")
        np.concatenate([self.X, X], out=combined)
        return replace(
            self,
            X=combined,
            y=np.append(self.y, y),
            counts=np.append(self.counts, np.ones(len(y), np.int64)),
            groups=self.groups[source_rows],
        )


def compute_attack_score(benign_probability: NDArray) -> NDArray[np.float64]:
    """Return `1 - benign_probability`, rounded so that summation order cannot break a tie."""
    return np.round(1.0 - benign_probability, 9).clip(0, 1)
