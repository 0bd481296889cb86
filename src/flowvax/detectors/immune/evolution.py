"""Evolution of detectors from self rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors._simd import LANES
from flowvax.detectors.arrays import view_rows_as_bytes
from flowvax.detectors.immune import _crowding
from flowvax.detectors.immune.detectors import BoxDetectors, PrototypeDetectors
from flowvax.detectors.immune.distance import (
    compute_bounding_boxes,
    compute_kth_distances,
    compute_spatial_order,
    pack_tiles,
    unpack_tiles,
)

type Representation = Literal["self", "nonself"]
type ImmuneFitness = Literal["coverage", "paper"]

_SPACING_NEIGHBOR = 5  # the local spacing is the distance to this nearest neighbor
_MIN_RADIUS_IN_MEDIAN_SPACINGS = 3
# With a larger radius, one isolated self row would make a wide region look normal.
_MAX_SPACING_QUANTILE = 0.95


@dataclass(frozen=True)
class EvolutionConfig:
    """See `ImmuneDetector`, whose `reading` is `representation`. The defaults are a model's."""

    n_detectors: int = 2048
    p: float = 1.0
    representation: Representation = "self"
    fitness: ImmuneFitness = "coverage"
    generations: int = 3
    crossover: float = 1.0
    mutation: float = 0.95
    variability: float = 0.1
    sensitivity: float = 1.0
    local_radius: bool = True
    max_self: int = 8_192


def evolve_detectors(
    X: NDArray, counts: NDArray, config: EvolutionConfig, rng: np.random.Generator
) -> tuple[PrototypeDetectors | BoxDetectors, list[float]]:
    """Return detectors for the self rows `X`, and the mean fitness of each generation.

    Row i occurs `counts[i]` times.
    """
    if len(X) > config.max_self:
        sample = np.sort(rng.choice(len(X), config.max_self, replace=False))
        X = X[sample]
        counts = counts[sample]
    rows, counts = _merge_duplicates(X, counts)

    if config.representation == "nonself":
        boxes, fitness, history = _evolve_by_paper_fitness(rows, counts, config, rng)
        # Negative selection drops the boxes that still match self, but always keeps the fittest.
        survivors = boxes[(fitness >= 0) | (fitness == fitness.max())]
        return BoxDetectors(low=survivors[:, 0], high=survivors[:, 1], p=config.p), history

    if config.fitness == "coverage":
        points, history = _evolve_by_coverage(rows, counts, config, rng)
    else:
        boxes, _, history = _evolve_by_paper_fitness(rows, counts, config, rng)
        points = boxes.mean(axis=1)
    points = points[compute_spatial_order(points)]
    radii = _compute_radii(points, rows, config.p) if config.local_radius else np.ones(len(points))
    return PrototypeDetectors(points, radii.astype(np.float32), float(config.p)), history


def _merge_duplicates(rows: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """Return the distinct rows in spatial order, and their total counts."""
    rows = np.ascontiguousarray(rows, np.float32)
    _, first_rows, duplicate_ids = np.unique(
        view_rows_as_bytes(rows), return_index=True, return_inverse=True
    )
    order = compute_spatial_order(rows[first_rows])
    total_counts = np.bincount(duplicate_ids, counts)
    return rows[first_rows[order]], total_counts[order].astype(np.float32)


def _evolve_by_coverage(
    rows: NDArray, counts: NDArray, config: EvolutionConfig, rng: np.random.Generator
) -> tuple[NDArray, list[float]]:
    """Return the prototypes and the fitness history."""
    n_detectors = config.n_detectors
    if len(rows) <= n_detectors:
        return rows, [0.0]
    detector_tiles = pack_tiles(rows[rng.choice(len(rows), n_detectors, replace=False)])
    row_tiles = pack_tiles(rows)
    tile_lows, tile_highs = compute_bounding_boxes(row_tiles)
    nearest_distances = np.empty((2, len(rows)), np.float32)
    nearest_detectors = np.zeros((2, len(rows)), np.int32)
    _crowding.assign_nearest_detectors(
        rows=rows,
        row_indices=np.arange(len(rows)),
        detector_tiles=detector_tiles,
        n_detectors=n_detectors,
        p=float(config.p),
        nearest_distances=nearest_distances,
        nearest_detectors=nearest_detectors,
    )

    def compute_fitness() -> float:
        return -float(np.average(nearest_distances[0], weights=counts))

    history = [compute_fitness()]
    for _ in range(config.generations):
        _crowding.run_coverage_generation(
            detector_tiles=detector_tiles,
            n_detectors=n_detectors,
            rows=rows,
            row_tiles=row_tiles,
            tile_lows=tile_lows,
            tile_highs=tile_highs,
            counts=counts,
            nearest_distances=nearest_distances,
            nearest_detectors=nearest_detectors,
            p=float(config.p),
            crossover=float(config.crossover),
            mutation=float(config.mutation),
            order=np.argsort(rng.random(n_detectors)),
            cumulative_loss=np.cumsum(counts * nearest_distances[0].astype(np.float64)),
            rng=rng,
        )
        history.append(compute_fitness())
    return unpack_tiles(detector_tiles, n_detectors), history


def _evolve_by_paper_fitness(
    rows: NDArray, counts: NDArray, config: EvolutionConfig, rng: np.random.Generator
) -> tuple[NDArray, NDArray, list[float]]:
    """Return boxes of shape (n_detectors, 2, n_features), their fitness, and the history."""
    is_resizable = config.representation == "nonself"
    variability = float(config.variability)
    centers = rows[rng.choice(len(rows), config.n_detectors, p=counts / counts.sum(dtype=float))]
    boxes = np.stack([centers - variability, centers + variability], axis=1)
    if is_resizable:
        boxes = boxes.clip(0, 1)
    row_tiles = pack_tiles(rows)
    tiled_counts = np.pad(counts, (0, -len(rows) % LANES)).reshape(-1, LANES)
    tile_boxes = np.stack([row_tiles.min(axis=2), row_tiles.max(axis=2)], axis=1)
    fitness_arguments = (
        row_tiles,
        tiled_counts,
        tile_boxes,
        variability,
        float(config.sensitivity),
    )
    fitness = np.array([_crowding.compute_paper_fitness(box, *fitness_arguments) for box in boxes])
    history = [float(fitness.mean())]
    for _ in range(config.generations):
        _crowding.run_paper_generation(
            boxes,
            fitness,
            *fitness_arguments,
            crossover=float(config.crossover),
            mutation=float(config.mutation),
            is_resizable=is_resizable,
            order=np.argsort(rng.random(len(boxes))),
            rng=rng,
        )
        history.append(float(fitness.mean()))
    return boxes, fitness, history


def _compute_radii(points: NDArray, rows: NDArray, p: float) -> NDArray:
    """Return radii that grow with the local spacing of `rows`, so dense regions are stricter."""
    spacing = compute_kth_distances(points, rows, k=min(_SPACING_NEIGHBOR, len(rows) - 1), p=p)
    spacing = np.minimum(spacing, np.quantile(spacing, _MAX_SPACING_QUANTILE))
    return spacing + _MIN_RADIUS_IN_MEDIAN_SPACINGS * (np.median(spacing) or 1.0)
