"""Detection of service sweeps in unlabelled training traffic.

A cluster of a tenth of the rows or more is no more remote than a large benign service, so distance
cannot identify it. However, benign rows with nearly equal numbers belong to a few services. Rows
with nearly equal numbers on dozens of services come from a scan or a flood.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.immune.detectors import find_nearest_points
from flowvax.detectors.immune.distance import minkowski

_MIN_ROWS = 500
_N_LANDMARKS = 3_000
_N_NEIGHBORS = 64
# There is a sweep if `_MIN_CORE_ROWS` landmarks have `_MIN_CORE_SERVICES` among their neighbors. It
# then extends to those with `_MIN_MEMBER_SERVICES`.
_MIN_CORE_ROWS = 32
_MIN_CORE_SERVICES = 20
_MIN_MEMBER_SERVICES = 12
# If the median landmark has more, the numbers say too little about the service.
_MAX_MEDIAN_SERVICES = 5


def find_sweep_rows(X: NDArray, services: NDArray, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Mask the rows whose nearest neighbors in the numeric features `X` have many `services`."""
    no_rows = np.zeros(len(X), bool)
    if len(X) < _MIN_ROWS or not X.shape[1] or len(np.unique(services)) < _MIN_CORE_SERVICES:
        return no_rows
    landmark_rows = rng.permutation(len(X))[:_N_LANDMARKS]
    landmarks = np.ascontiguousarray(X[landmark_rows])
    distances = minkowski(landmarks, landmarks, p=1)
    neighbors = np.argpartition(distances, _N_NEIGHBORS, axis=1)[:, :_N_NEIGHBORS]
    neighbor_services = np.sort(services[landmark_rows][neighbors], axis=1)
    service_counts = 1 + np.count_nonzero(np.diff(neighbor_services), axis=1)
    is_core = service_counts >= _MIN_CORE_SERVICES
    if is_core.sum() < _MIN_CORE_ROWS or np.median(service_counts) > _MAX_MEDIAN_SERVICES:
        return no_rows

    # Rare benign rows also have mixed neighbors, but not those of the core.
    is_near_core = is_core[neighbors].any(axis=1)
    is_member = is_near_core & (service_counts >= _MIN_MEMBER_SERVICES)
    return is_member[find_nearest_points(X, landmarks)]
