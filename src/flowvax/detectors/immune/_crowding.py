"""Kernels for deterministic crowding. `evolution.py` validates their input.

Each generation pairs the detectors that are adjacent in `order`, a random permutation. A pair has
one child, which replaces the nearer parent if it is fitter. Under the paper's fitness a detector is
a box of shape (2, n_features), holding its low and high corners. Under the coverage fitness it is a
point.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from flowvax.detectors._simd import LANES
from flowvax.detectors.immune._distance import (
    ROWS_PER_BLOCK,
    compute_all_distances,
    compute_tile_distances,
)
from flowvax.kernels import compile_helper, compile_kernel, count_values_below


@compile_kernel()
def compute_crowding_distance(child: NDArray, parent: NDArray) -> float:
    """Return the paper's distance: the fraction of the parent's volume outside the child."""
    covered_fraction = 1.0
    for j in range(child.shape[1]):
        width = parent[1, j] - parent[0, j]
        overlap = min(child[1, j], parent[1, j]) - max(child[0, j], parent[0, j])
        if width > 0:
            covered_fraction *= max(overlap, 0.0) / width
        elif overlap < 0:
            covered_fraction = 0.0
    return 1.0 - covered_fraction


@compile_kernel(fastmath={"reassoc"})
def compute_paper_fitness(
    box: NDArray,
    row_tiles: NDArray,
    tiled_counts: NDArray,
    tile_boxes: NDArray,
    variability: float,
    sensitivity: float,
) -> float:
    """Return the box's volume, minus `sensitivity` for each self row within `variability` of it.

    `tile_boxes[tile]` is the bounding box of `row_tiles[tile]`, and lets distant tiles be skipped.
    """
    zero = np.float32(0)
    squared_radius = np.float32(variability**2)
    volume = 1.0
    for j in range(box.shape[1]):
        volume *= box[1, j] - box[0, j]
    match_count = zero
    squared_distances = np.empty(LANES, np.float32)
    for tile in range(len(row_tiles)):
        squared_tile_distance = zero
        for j in range(box.shape[1]):
            gap = max(box[0, j] - tile_boxes[tile, 1, j], tile_boxes[tile, 0, j] - box[1, j], zero)
            squared_tile_distance += gap * gap
        if squared_tile_distance > squared_radius:
            continue
        squared_distances[:] = 0
        for j in range(box.shape[1]):
            for lane in range(LANES):
                value = row_tiles[tile, j, lane]
                gap = max(box[0, j] - value, value - box[1, j], zero)
                squared_distances[lane] += gap * gap
        for lane in range(LANES):
            is_match = squared_distances[lane] <= squared_radius
            match_count += tiled_counts[tile, lane] if is_match else zero
    return volume - sensitivity * match_count


@compile_kernel()
def run_paper_generation(
    boxes: NDArray,
    fitness: NDArray,
    row_tiles: NDArray,
    tiled_counts: NDArray,
    tile_boxes: NDArray,
    variability: float,
    sensitivity: float,
    crossover: float,
    mutation: float,
    is_resizable: bool,
    order: NDArray,
    rng: Generator,
) -> None:
    """Update `boxes` and `fitness` in place by one generation.

    Unless `is_resizable`, a box is a point plus or minus `variability`.
    """
    child = np.empty_like(boxes[0])
    for pair in range(len(boxes) // 2):
        parent_a = order[2 * pair]
        parent_b = order[2 * pair + 1]
        is_crossover = rng.random() < crossover
        for j in range(child.shape[1]):
            parent = parent_b if is_crossover and rng.random() < 0.5 else parent_a
            child[0, j] = boxes[parent, 0, j]
            child[1, j] = boxes[parent, 1, j]
            if rng.random() < mutation:
                position = rng.random()
                if is_resizable:
                    # Clipping a wider range lets an edge land exactly on the border of the cube.
                    new_edge = min(max(1.5 * position - 0.25, 0.0), 1.0)
                    kept_edge = child[int(rng.random() < 0.5), j]
                    child[0, j] = min(new_edge, kept_edge)
                    child[1, j] = max(new_edge, kept_edge)
                else:
                    child[0, j] = position - variability
                    child[1, j] = position + variability
        distance_a = compute_crowding_distance(child, boxes[parent_a])
        distance_b = compute_crowding_distance(child, boxes[parent_b])
        nearer_parent = parent_a if distance_a <= distance_b else parent_b
        child_fitness = compute_paper_fitness(
            child, row_tiles, tiled_counts, tile_boxes, variability, sensitivity
        )
        if child_fitness > fitness[nearer_parent]:
            for j in range(child.shape[1]):
                boxes[nearer_parent, 0, j] = child[0, j]
                boxes[nearer_parent, 1, j] = child[1, j]
            fitness[nearer_parent] = child_fitness


@compile_helper
def _update_two_nearest(
    nearest_distances: NDArray, nearest_detectors: NDArray, row: int, distance: float, detector: int
) -> None:
    """Record `detector` if it is the nearest or second nearest to `row`."""
    if distance < nearest_distances[0, row]:
        nearest_distances[1, row] = nearest_distances[0, row]
        nearest_detectors[1, row] = nearest_detectors[0, row]
        nearest_distances[0, row] = distance
        nearest_detectors[0, row] = detector
    elif distance < nearest_distances[1, row]:
        nearest_distances[1, row] = distance
        nearest_detectors[1, row] = detector


@compile_kernel()
def assign_nearest_detectors(
    rows: NDArray,
    row_indices: NDArray,
    detector_tiles: NDArray,
    n_detectors: int,
    p: float,
    nearest_distances: NDArray,
    nearest_detectors: NDArray,
) -> None:
    """For each of `row_indices`, store the two nearest detectors in the (2, n_rows) arrays."""
    distances = np.empty((ROWS_PER_BLOCK, len(detector_tiles) * LANES), np.float32)
    for start in range(0, len(row_indices), ROWS_PER_BLOCK):
        block = row_indices[start : start + ROWS_PER_BLOCK]
        compute_all_distances(rows[block], detector_tiles, None, p, distances)
        for i, row in enumerate(block):
            nearest_distances[:, row] = np.inf
            for detector in range(n_detectors):
                _update_two_nearest(
                    nearest_distances, nearest_detectors, row, distances[i, detector], detector
                )


@compile_kernel(fastmath={"reassoc"})
def run_coverage_generation(
    detector_tiles: NDArray,
    n_detectors: int,
    rows: NDArray,
    row_tiles: NDArray,
    tile_lows: NDArray,
    tile_highs: NDArray,
    counts: NDArray,
    nearest_distances: NDArray,
    nearest_detectors: NDArray,
    p: float,
    crossover: float,
    mutation: float,
    order: NDArray,
    cumulative_loss: NDArray,
    rng: Generator,
) -> None:
    """Update the detectors and each row's two nearest in place by one generation.

    A child is fitter if it lowers the total distance from self rows to their nearest detectors.
    Mutation copies genes from a self row, drawn in proportion to its part of that total, whose
    running sum is `cumulative_loss`. `tile_lows` and `tile_highs` are the tiled bounding boxes of
    `row_tiles`.
    """
    stale_rows = np.empty(len(rows), np.int64)
    child = np.empty((1, rows.shape[1]), np.float32)
    child_distances = np.empty(len(row_tiles) * LANES, np.float32)
    tile_distances = np.empty((1, len(tile_lows) * LANES), np.float32)
    parent_distances = np.empty((2, LANES), np.float32)
    for pair in range(n_detectors // 2):
        parent_a = order[2 * pair]
        parent_b = order[2 * pair + 1]
        donor_index = count_values_below(cumulative_loss, rng.random() * cumulative_loss[-1])
        donor = rows[min(donor_index, len(rows) - 1)]
        is_crossover = rng.random() < crossover
        for j in range(len(donor)):
            parent = parent_b if is_crossover and rng.random() < 0.5 else parent_a
            inherited_gene = detector_tiles[parent // LANES, j, parent % LANES]
            child[0, j] = donor[j] if rng.random() < mutation else inherited_gene
        tile_a = detector_tiles[parent_a // LANES]
        tile_b = detector_tiles[parent_b // LANES]
        compute_tile_distances(child[0], tile_a, None, p, parent_distances[0])
        compute_tile_distances(child[0], tile_b, None, p, parent_distances[1])
        distance_a = parent_distances[0, parent_a % LANES]
        distance_b = parent_distances[1, parent_b % LANES]
        nearer_parent = parent_a if distance_a <= distance_b else parent_b

        # Compute distances only in tiles where the child could be among a row's two nearest.
        compute_all_distances(child, tile_lows, tile_highs, p, tile_distances)
        for tile in range(len(row_tiles)):
            lane_distances = child_distances[tile * LANES : (tile + 1) * LANES]
            n_affected = 0
            for row in range(tile * LANES, min((tile + 1) * LANES, len(rows))):
                n_affected += tile_distances[0, tile] < nearest_distances[1, np.uint64(row)]
            if n_affected:
                compute_tile_distances(child[0], row_tiles[tile], None, p, lane_distances)
            else:
                lane_distances[:] = np.inf

        gain = np.float32(0)
        for row in range(len(rows)):
            nearest = nearest_distances[0, row]
            second_nearest = nearest_distances[1, row]
            remaining = second_nearest if nearest_detectors[0, row] == nearer_parent else nearest
            gain += counts[row] * (nearest - min(child_distances[row], remaining))
        if gain > 0:
            for j in range(len(donor)):
                detector_tiles[nearer_parent // LANES, j, nearer_parent % LANES] = child[0, j]
            n_stale = 0
            for row in range(len(rows)):
                is_nearest = nearest_detectors[0, row] == nearer_parent
                if is_nearest or nearest_detectors[1, row] == nearer_parent:
                    stale_rows[n_stale] = row
                    n_stale += 1
                _update_two_nearest(
                    nearest_distances, nearest_detectors, row, child_distances[row], nearer_parent
                )
            assign_nearest_detectors(
                rows,
                stale_rows[:n_stale],
                detector_tiles,
                n_detectors,
                p,
                nearest_distances,
                nearest_detectors,
            )
