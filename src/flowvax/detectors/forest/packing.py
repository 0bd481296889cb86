"""Conversion of a forest to the memory layout of the prediction kernel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.forest._scoring import LEAF_BIT, NODE_DTYPE
from flowvax.detectors.forest.trees import ForestArrays

N_SORTING_TREES = 3


class PackedForest(NamedTuple):
    """The leading arguments of `_scoring.sum_leaf_votes`, which describes them."""

    nodes: NDArray
    roots: NDArray[np.uint32]
    used_features: NDArray[np.uint32]
    vote_offsets: NDArray[np.uint32]
    vote_classes: NDArray[np.uint32]
    votes: NDArray[np.float64]


def pack_forest(trees: ForestArrays) -> PackedForest:
    """Pack `trees` so that each leaf votes with its nonzero class probabilities."""
    is_split = trees.left != -1
    n_splits = np.count_nonzero(is_split)
    links = np.where(is_split, np.cumsum(is_split) - 1, _count_leaves_before(trees) + 2**LEAF_BIT)
    # Feature 0 is always loaded, because the placeholder splits below read it.
    used_features, feature_slots = np.unique(
        np.append(trees.feature[is_split], 0), return_inverse=True
    )
    # The kernel starts at a split, so a single-leaf tree gets one with that leaf on both sides.
    is_single_leaf = ~is_split[trees.roots]
    single_leaves = links[trees.roots[is_single_leaf]]
    nodes = np.zeros(n_splits + len(single_leaves), NODE_DTYPE)
    nodes["threshold"][:n_splits] = trees.threshold[is_split]
    nodes["feature"][:n_splits] = 2 * feature_slots[:-1] + (trees.missing_left[is_split] != 0)
    nodes["left"] = np.append(links[trees.left[is_split]], single_leaves)
    nodes["right"] = np.append(links[trees.right[is_split]], single_leaves)
    roots = links[trees.roots].astype(np.uint32)
    roots[is_single_leaf] = n_splits + np.arange(len(single_leaves))

    vote_leaves, vote_classes = np.nonzero(trees.value)
    votes_per_leaf = np.bincount(vote_leaves, minlength=len(trees.value))
    return PackedForest(
        nodes=nodes,
        roots=roots,
        used_features=used_features.astype(np.uint32),
        vote_offsets=np.append(0, np.cumsum(votes_per_leaf)).astype(np.uint32),
        vote_classes=vote_classes.astype(np.uint32),
        votes=trees.value[vote_leaves, vote_classes],
    )


def pack_sorting_forest(trees: ForestArrays, packed: PackedForest) -> PackedForest:
    """Return the first trees of `packed`, with votes whose sum is a sort key for rows.

    The key orders rows by their leaf in the first tree, then in the second, and so on. Leaves are
    numbered depth first, so rows with close keys follow similar paths.
    """
    n_leaves = len(trees.value)
    leaves_per_tree = np.diff(_count_leaves_before(trees)[trees.roots], append=n_leaves)
    tree_weights = np.zeros(len(leaves_per_tree))
    tree_weights[:N_SORTING_TREES] = 1 / np.cumprod(leaves_per_tree[:N_SORTING_TREES], dtype=float)
    return PackedForest(
        nodes=packed.nodes,
        roots=packed.roots[:N_SORTING_TREES],
        used_features=packed.used_features,
        vote_offsets=np.arange(n_leaves + 1, dtype=np.uint32),
        vote_classes=np.zeros(n_leaves, np.uint32),
        votes=np.arange(n_leaves, dtype=np.float64) * np.repeat(tree_weights, leaves_per_tree),
    )


def _count_leaves_before(trees: ForestArrays) -> NDArray[np.int64]:
    """Return the number of leaves before each node, which for a leaf is its row in `value`."""
    is_leaf = trees.left == -1
    return np.cumsum(is_leaf) - is_leaf
