"""Decision trees as flat arrays: the form in which forests are stored and validated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition

MAX_TREES = 10_000


class TreeArrays(NamedTuple):
    """One tree, with node 0 as its root and one row of class probabilities per node in `value`.

    A leaf has `left < 0`. A pruned tree may keep its unreachable nodes if all are marked as leaves.
    """

    left: NDArray
    right: NDArray
    feature: NDArray
    threshold: NDArray
    missing_left: NDArray
    value: NDArray

    @classmethod
    def from_sklearn(cls, tree: Any) -> Self:
        """Convert the `tree_` attribute of a fitted scikit-learn classifier."""
        class_weights = tree.value[:, 0]
        return cls(
            left=tree.children_left,
            right=tree.children_right,
            feature=tree.feature,
            threshold=tree.threshold,
            missing_left=tree.missing_go_to_left,
            value=class_weights / class_weights.sum(axis=1, keepdims=True),
        )


@dataclass(frozen=True, eq=False)
class ForestArrays:
    """The nodes of all trees, each after its parent. The field names are stored array names.

    A leaf has `left == right == -1`. A row goes left if its `feature` is at most `threshold`, or
    is NaN and `missing_left` is set. `value` has shape (n_leaves, n_classes), in node order.
    """

    roots: NDArray[np.int32]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: NDArray[np.float32]
    missing_left: NDArray[np.uint8]
    value: NDArray[np.float64]

    @classmethod
    def from_trees(cls, trees: Iterable[TreeArrays]) -> Self:
        """Concatenate `trees`, without their unreachable nodes."""
        roots = []
        compacted_trees = []
        node_count = 0
        for tree in trees:
            roots.append(node_count)
            compacted_trees.append(_compact_tree(tree, first_index=node_count))
            node_count += len(compacted_trees[-1].left)
        nodes = TreeArrays(*map(np.concatenate, zip(*compacted_trees, strict=True)))
        return cls(
            roots=np.array(roots, np.int32),
            left=nodes.left.astype(np.int32),
            right=nodes.right.astype(np.int32),
            feature=nodes.feature.astype(np.int32),
            threshold=_round_down_to_float32(nodes.threshold),
            missing_left=nodes.missing_left.astype(np.uint8),
            value=nodes.value,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        """Load the output of `to_arrays`, checking only types, shapes and finiteness."""
        left = get_validated_array(arrays, "left", np.int32, None)
        n_nodes = len(left)
        return cls(
            roots=get_validated_array(arrays, "roots", np.int32, None),
            left=left,
            right=get_validated_array(arrays, "right", np.int32, n_nodes),
            feature=get_validated_array(arrays, "feature", np.int32, n_nodes),
            threshold=get_validated_array(arrays, "threshold", np.float32, n_nodes),
            missing_left=get_validated_array(arrays, "missing_left", np.uint8, n_nodes),
            value=get_validated_array(arrays, "value", np.float64, None, None),
        )

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the arrays under their names in the model file."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def validate_structure(self, n_features: int) -> None:
        """Raise `InputError` if a kernel could read out of bounds or loop forever."""
        require_condition(
            0 < len(self.roots) <= MAX_TREES,
            f"a forest must have 1 to {MAX_TREES:,} trees, got {len(self.roots):,}",
        )
        is_split = self.left != -1
        n_leaves = np.count_nonzero(~is_split)
        require_condition(
            len(self.value) == n_leaves,
            f"the forest has {n_leaves:,} leaves but {len(self.value):,} leaf values",
        )
        require_condition(self.value.shape[1] > 0, "the leaves have no classes")
        require_condition(
            ((self.value >= 0) & (self.value <= 1)).all(),
            "a leaf value is no probability: it must be from 0 to 1",
        )
        features = self.feature[is_split]
        require_condition(
            ((features >= 0) & (features < n_features)).all(),
            f"a feature is out of range: it must be from 0 to {n_features - 1}",
        )

        n_nodes = len(self.left)
        parents = np.flatnonzero(is_split)
        links = np.concatenate([self.roots, self.left[parents], self.right[parents]])
        require_condition(
            ((links >= 0) & (links < n_nodes)).all(),
            f"a node index is out of range: it must be from 0 to {n_nodes - 1}",
        )
        require_condition(
            ((self.left[parents] > parents) & (self.right[parents] > parents)).all(),
            "a tree has a cycle: each child must come after its parent",
        )
        require_condition(
            (np.bincount(links, minlength=n_nodes) == 1).all(), "a node is shared or unreachable"
        )
        require_condition((np.diff(self.roots) > 0).all(), "the trees are out of order")

    def compute_subtree_maxima(self, class_index: int) -> NDArray[np.float64]:
        """Return, for each node, the highest probability of `class_index` in a leaf below it."""
        maxima = np.zeros(len(self.left))
        maxima[self.left < 0] = self.value[:, class_index]
        splits_by_depth = []
        nodes = self.roots
        while len(nodes):
            splits = nodes[self.left[nodes] >= 0]
            splits_by_depth.append(splits)
            nodes = np.concatenate([self.left[splits], self.right[splits]])
        for splits in reversed(splits_by_depth):
            maxima[splits] = np.maximum(maxima[self.left[splits]], maxima[self.right[splits]])
        return maxima


def _compact_tree(tree: TreeArrays, first_index: int) -> TreeArrays:
    """Drop unreachable nodes, number the rest from `first_index`, and keep only leaf values."""
    is_leaf = tree.left < 0
    is_reachable = np.zeros(len(tree.left), bool)
    is_reachable[0] = True
    is_reachable[tree.left[~is_leaf]] = True
    is_reachable[tree.right[~is_leaf]] = True
    new_indices = first_index + np.cumsum(is_reachable) - 1

    def compact_column(column: NDArray) -> NDArray:
        return np.where(is_leaf, -1, column)[is_reachable]

    return TreeArrays(
        left=compact_column(new_indices[tree.left]),
        right=compact_column(new_indices[tree.right]),
        feature=compact_column(tree.feature),
        threshold=compact_column(tree.threshold),
        missing_left=tree.missing_left[is_reachable],
        value=tree.value[is_reachable & is_leaf].astype(np.float64),
    )


def _round_down_to_float32(thresholds: NDArray) -> NDArray[np.float32]:
    """Convert so that `x <= threshold` keeps its result for every finite float32 `x`."""
    thresholds = np.minimum(thresholds, np.finfo(np.float32).max)
    rounded = thresholds.astype(np.float32)
    return np.nextafter(rounded, -np.inf, out=rounded, where=rounded > thresholds)
