"""Fast prediction with a fitted forest."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.tree import DecisionTreeClassifier
lazy from sklearn.utils.validation import check_is_fitted

from flowvax.detectors._simd import LANES
from flowvax.detectors.arrays import validate_matrix
from flowvax.detectors.forest import _bounding, _scoring
from flowvax.detectors.forest.packing import (
    N_SORTING_TREES,
    PackedForest,
    pack_forest,
    pack_sorting_forest,
)
from flowvax.detectors.forest.trees import ForestArrays, TreeArrays
from flowvax.threads import make_row_slices, map_in_threads

_ROWS_PER_BLOCK = 32_768
_BOXES_PER_BLOCK = 1_024


class CompiledForest:
    """A forest that predicts several times faster than scikit-learn, with equal probabilities.

    Create one with `from_sklearn`.

    Parameters
    ----------
    trees : ForestArrays
        The nodes and leaf probabilities of all trees.
    n_features : int
        The number of input features.
    classes : array of shape (n_classes,) or None
        The class labels. None uses 0 to n_classes - 1.
    n_jobs : int or None
        The number of threads. None is one, and -1 is every core.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> forest = RandomForestClassifier(random_state=0).fit([[0], [1], [8], [9]], list("aabb"))
    >>> CompiledForest.from_sklearn(forest).predict([[0.5], [8.5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        trees: ForestArrays,
        n_features: int,
        classes: ArrayLike | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        trees.validate_structure(n_features)
        self.trees = trees
        self.n_jobs = n_jobs
        self.n_features_in_ = n_features
        self.classes_ = np.arange(trees.value.shape[1]) if classes is None else np.asarray(classes)
        self.feature_names_in_: list[str] | None = None
        self._subtree_maxima_by_class: dict[int, NDArray[np.float64]] = {}

    @classmethod
    def from_sklearn(cls, forest: Any, n_jobs: int | None = -1) -> Self:
        """Convert a fitted random forest, extra-trees or decision tree classifier.

        Any other `forest`, or one with several outputs, raises `TypeError`.
        """
        trees = ForestArrays.from_trees(
            TreeArrays.from_sklearn(estimator.tree_) for estimator in _list_sklearn_trees(forest)
        )
        compiled = cls(trees, forest.n_features_in_, forest.classes_, n_jobs)
        # scikit-learn sets this attribute only when it is fitted on a data frame.
        feature_names = getattr(forest, "feature_names_in_", None)
        if feature_names is not None:
            compiled.feature_names_in_ = list(feature_names)
        return compiled

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], n_features: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        return cls(ForestArrays.from_arrays(arrays), n_features)

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the trees as named arrays. Class labels and feature names are not included."""
        return self.trees.to_arrays()

    @property
    def n_classes(self) -> int:
        return len(self.classes_)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return probabilities of shape (n_rows, n_classes) for `X` of shape (n_rows, n_features).

        At each split, NaN goes to the side that was chosen in training.
        """
        self._check_column_names(X)
        matrix = validate_matrix(X, self.n_features_in_)
        n_trees = len(self.trees.roots)
        probabilities = np.empty((len(matrix), self.n_classes))
        voting_forest, sorting_forest = self._packed_forests
        if len(matrix) == 1:
            _scoring.compute_row_probabilities(*voting_forest, matrix, probabilities)
            return probabilities

        def predict_block(block: slice) -> None:
            rows = np.arange(block.start, block.stop, dtype=np.uint32)
            # Sorting is worth its cost only with several tiles and enough other trees.
            if len(rows) > 2 * LANES and n_trees > 2 * N_SORTING_TREES:
                sort_keys = np.empty((len(rows), 1))
                _scoring.sum_leaf_votes(*sorting_forest, matrix, rows, sort_keys, block.start)
                rows = rows[np.argsort(sort_keys[:, 0])]
            _scoring.sum_leaf_votes(*voting_forest, matrix, rows, probabilities, 0)

        map_in_threads(predict_block, make_row_slices(len(matrix), _ROWS_PER_BLOCK), self.n_jobs)
        probabilities /= n_trees
        return probabilities

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class label of each row of `X`."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def compute_probability_upper_bound(
        self, low: NDArray, high: NDArray, class_index: int
    ) -> NDArray[np.float64]:
        """Bound the probability of `class_index` over each box from `low[i]` to `high[i]`.

        `low` and `high` have shape (n_boxes, n_features). The bound is exact for a single tree.
        """
        low = np.ascontiguousarray(validate_matrix(low, self.n_features_in_))
        high = np.ascontiguousarray(validate_matrix(high, self.n_features_in_))
        trees = self.trees
        if class_index not in self._subtree_maxima_by_class:
            self._subtree_maxima_by_class[class_index] = trees.compute_subtree_maxima(class_index)
        totals = np.zeros(len(low))

        def bound_block(block: slice) -> None:
            _bounding.add_max_reachable_leaves(
                roots=trees.roots,
                left=trees.left,
                right=trees.right,
                feature=trees.feature,
                threshold=trees.threshold,
                subtree_maxima=self._subtree_maxima_by_class[class_index],
                low=low[block],
                high=high[block],
                out=totals[block],
            )

        map_in_threads(bound_block, make_row_slices(len(low), _BOXES_PER_BLOCK), self.n_jobs)
        return totals / len(trees.roots)

    def _check_column_names(self, X: ArrayLike) -> None:
        # Reading `columns` supports every data frame library without importing one.
        column_names = getattr(X, "columns", None)
        if column_names is None or not self.feature_names_in_:
            return
        if list(column_names) != self.feature_names_in_:
            raise ValueError(
                f"X must have the columns {self.feature_names_in_} in that order, "
                f"got {list(column_names)}"
            )

    @cached_property
    def _packed_forests(self) -> tuple[PackedForest, PackedForest]:
        """The forest that computes probabilities, and the one that computes sort keys."""
        packed = pack_forest(self.trees)
        return packed, pack_sorting_forest(self.trees, packed)


def _list_sklearn_trees(forest: Any) -> list[Any]:
    """Return the decision trees of `forest`, or raise `TypeError` if it cannot be converted."""
    requirement = "forest must be a fitted forest or tree classifier with one output"
    type_name = type(forest).__name__
    if not isinstance(
        forest, RandomForestClassifier | ExtraTreesClassifier | DecisionTreeClassifier
    ):
        raise TypeError(f"{requirement}, got {type_name}")
    try:
        check_is_fitted(forest)
    except NotFittedError:
        raise TypeError(f"{requirement}, got an unfitted {type_name}") from None
    if forest.n_outputs_ != 1:
        raise TypeError(f"{requirement}, got {type_name} with {forest.n_outputs_} outputs")
    return [forest] if isinstance(forest, DecisionTreeClassifier) else forest.estimators_
