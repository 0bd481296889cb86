"""One set of unpruned trees from which every forest in the search is derived.

A forest of k trees with minimum split size s and depth d has the same distribution as the first k
trees of an unpruned forest, each pruned where a node has fewer than s rows or is at depth d.

The pool has one slot per tree of the largest forest. A slot draws its own folds, and holds one tree
per fold, grown without that fold. Every row thus has an out-of-fold score from exactly k trees that
were fitted on as much data as the final ones, and the final forest needs no refit.
"""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.forest import _growing
from flowvax.detectors.forest._growing import DEPTH, FEATURE, HIGH, LEFT, LOW, PARENT, RIGHT, SIZE
from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.forest.genome import Genome
from flowvax.detectors.forest.trees import ForestArrays, TreeArrays
from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.threads import map_in_threads

logger = logging.getLogger("flowvax")


@dataclass(frozen=True)
class _UnprunedTree:
    """The node table of `_growing.grow_tree`, with each node's threshold and probabilities."""

    nodes: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    probabilities: NDArray[np.float32]


class _TreeGrower:
    """Grows trees on training rows that are sorted by class and converted to ranks once."""

    def __init__(self, training_matrix: TrainingMatrix, n_jobs: int | None) -> None:
        self._class_order = np.argsort(training_matrix.y, kind="stable")
        self._class_ends = np.cumsum(np.bincount(training_matrix.y)).astype(np.uint32)
        self._weights = training_matrix.weights[self._class_order]
        self._groups = training_matrix.groups[self._class_order]
        ranked_columns = map_in_threads(self._rank_column, training_matrix.X.T, n_jobs)
        rank_values, ranks = zip(*ranked_columns, strict=True)
        self._ranks = np.stack(ranks)
        # Rank r of feature j has the value `_rank_values[_feature_offsets[j] + r]`.
        self._rank_values = np.concatenate(rank_values).astype(np.float64)
        self._feature_offsets = np.cumsum([0, *map(len, rank_values)])

    def _rank_column(self, column: NDArray) -> tuple[NDArray, NDArray]:
        """Return the largest value of each rank, and each row's rank."""
        distinct_values = np.unique(column)
        # Ranks have 16 bits, so thin the values if needed. Stepping backwards keeps the maximum.
        step = 1 + (len(distinct_values) - 1) // (_growing.MAX_RANK + 1)
        rank_values = distinct_values[::-step][::-1]
        ranks = np.searchsorted(rank_values, column[self._class_order])
        return rank_values, ranks.astype(np.uint16)

    def grow_tree(
        self, is_training_group: NDArray[np.bool_], rng: np.random.Generator
    ) -> _UnprunedTree:
        is_training = self._groups.get_training_mask(is_training_group)
        if not is_training.any():  # a single group cannot be held out
            is_training[:] = True
        nodes, class_weights = _growing.grow_tree(
            ranks=self._ranks,
            class_ends=self._class_ends,
            weights=self._weights,
            rows=np.flatnonzero(is_training).astype(np.uint32),
            max_features=round(len(self._ranks) ** 0.5),
            rng=rng,
        )
        probabilities = class_weights / class_weights.sum(axis=1, keepdims=True)
        return _UnprunedTree(
            nodes, self._compute_thresholds(nodes), probabilities.astype(np.float32)
        )

    def _compute_thresholds(self, nodes: NDArray) -> NDArray[np.float32]:
        """Return the midpoint between the two sides of each split. Leaves get arbitrary values."""
        offsets = self._feature_offsets[nodes[:, FEATURE].clip(0)]
        low = self._rank_values[offsets + nodes[:, LOW].clip(0)]
        high = self._rank_values[offsets + nodes[:, HIGH].clip(0)]
        midpoints = ((low + high) / 2).astype(np.float32)
        # The midpoint of adjacent float32 values can round up to `high`.
        return np.where(midpoints < high, midpoints, low).astype(np.float32)


class TreePool:
    """`n_trees` slots of `n_folds` unpruned trees each. Node indices run through all trees."""

    def __init__(
        self,
        training_matrix: TrainingMatrix,
        n_trees: int,
        n_folds: int,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.training_matrix = training_matrix
        self._n_folds = n_folds
        self._n_jobs = n_jobs
        grower = _TreeGrower(training_matrix, n_jobs)
        # Each run of `n_folds` consecutive groups covers every fold, with a random rotation per
        # slot. Groups are ordered by class, so each tree gets every class that has enough groups.
        group_ranks = training_matrix.groups.draw_random_ranks(
            training_matrix.y, np.random.default_rng(seed)
        )
        run_indices, run_positions = np.divmod(group_ranks.overall, n_folds)

        def grow_slot(slot: int) -> tuple[NDArray, list[_UnprunedTree]]:
            extra = {"progress": (slot + 1, n_trees)}
            logger.info("Growing trees: %d of %d", slot + 1, n_trees, extra=extra)
            rng = np.random.default_rng([seed, slot])
            rotations = rng.integers(n_folds, size=run_indices.max() + 1)
            group_folds = ((run_positions + rotations[run_indices]) % n_folds).astype(np.uint8)
            trees = [grower.grow_tree(group_folds != fold, rng) for fold in range(n_folds)]
            return group_folds, trees

        slots = map_in_threads(grow_slot, range(n_trees), n_jobs)
        self._group_folds = [group_folds for group_folds, _ in slots]
        self._trees = [tree for _, trees in slots for tree in trees]
        node_counts = [len(tree.nodes) for tree in self._trees]
        self._node_offsets = np.cumsum([0, *node_counts])
        self._node_sizes = self._concatenate_node_column(SIZE)
        self._node_depths = self._concatenate_node_column(DEPTH)
        tree_offsets = np.repeat(self._node_offsets[:-1], node_counts)
        self._parents = (self._concatenate_node_column(PARENT) + tree_offsets).astype(np.uint32)

    @property
    def max_depth(self) -> int:
        return max(int(self._node_depths.max()), 1)

    def get_node_probabilities(self, n_classes: int) -> NDArray[np.float32]:
        """Return every node's probabilities of the first `n_classes` classes."""
        return np.concatenate([tree.probabilities[:, :n_classes] for tree in self._trees])

    def find_leaves(self, rows: NDArray | slice, n_trees: int) -> NDArray[np.uint32]:
        """Return each row's leaf in each slot's out-of-fold tree, with shape (n_trees, n_rows)."""
        columns = np.ascontiguousarray(self.training_matrix.X.T[:, rows])
        group_ids = self.training_matrix.groups.group_ids[rows]
        leaves = np.empty((n_trees, len(group_ids)), np.uint32)

        def traverse_slot(slot: int) -> None:
            row_folds = self._group_folds[slot][group_ids]
            for fold in range(self._n_folds):
                tree_index = slot * self._n_folds + fold
                tree = self._trees[tree_index]
                _growing.find_leaves(
                    nodes=tree.nodes,
                    thresholds=tree.thresholds,
                    columns=columns,
                    rows=np.flatnonzero(row_folds == fold).astype(np.uint32),
                    node_offset=self._node_offsets[tree_index],
                    out=leaves[slot],
                )

        map_in_threads(traverse_slot, range(n_trees), self._n_jobs)
        return leaves

    def predict_out_of_fold(
        self, genome: Genome, leaves: NDArray, node_probabilities: NDArray
    ) -> tuple[NDArray, float]:
        """Return the rows' class probabilities under `genome`, and the mean splits per row.

        `leaves` comes from `find_leaves`, and `node_probabilities` from `get_node_probabilities`.
        """
        n_rows = leaves.shape[1]
        n_nodes = self._node_offsets[genome.trees * self._n_folds]
        vote_sums = np.zeros((n_rows, node_probabilities.shape[1]))
        split_count = _growing.add_pruned_votes(
            parents=self._parents,
            is_terminal=self._get_terminal_mask(genome, slice(n_nodes)),
            depths=self._node_depths,
            values=node_probabilities,
            leaves=leaves[: genome.trees],
            out=vote_sums,
        )
        return vote_sums / genome.trees, split_count / n_rows

    def build_forest(self, genome: Genome) -> CompiledForest:
        """Return a forest of the first tree of each slot, pruned as `genome` specifies."""
        trees = ForestArrays.from_trees(
            self._prune_tree(slot * self._n_folds, genome) for slot in range(genome.trees)
        )
        return CompiledForest(trees, self.training_matrix.X.shape[1], n_jobs=self._n_jobs)

    def _prune_tree(self, tree_index: int, genome: Genome) -> TreeArrays:
        tree = self._trees[tree_index]
        nodes = slice(self._node_offsets[tree_index], self._node_offsets[tree_index + 1])
        is_terminal = self._get_terminal_mask(genome, nodes)
        return TreeArrays(
            left=np.where(is_terminal, -1, tree.nodes[:, LEFT]),
            right=tree.nodes[:, RIGHT],
            feature=tree.nodes[:, FEATURE],
            threshold=tree.thresholds,
            missing_left=np.zeros_like(is_terminal),
            value=tree.probabilities,
        )

    def _get_terminal_mask(self, genome: Genome, nodes: slice) -> NDArray[np.bool_]:
        """Mask the `nodes` that `genome` does not allow to split."""
        is_terminal = self._node_sizes[nodes] < genome.min_split
        if genome.depth is not None:
            is_terminal |= self._node_depths[nodes] >= genome.depth
        return is_terminal

    def _concatenate_node_column(self, column: int) -> NDArray[np.int32]:
        return np.concatenate([tree.nodes[:, column] for tree in self._trees])
