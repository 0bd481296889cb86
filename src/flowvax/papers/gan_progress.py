"""Tables that show how a GAN's output approaches the real rows during training.

`snapshots` maps a training step to generated rows with the same columns as `X_real`.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from flowvax.papers.preprocessing import subsample_rows
from flowvax.papers.results import TableRow

REAL_ROWS_STEP = 0  # the "step" under which `project_snapshots` lists the real rows

_MAX_PROJECTED_ROWS = 200
_QUANTILE_LEVELS = np.linspace(0.01, 0.99, 50)


def project_snapshots(X_real: NDArray, snapshots: dict[int, NDArray], seed: int) -> list[TableRow]:
    """Project real rows and four snapshots on the first two principal components of `X_real`."""
    pca = PCA(2, svd_solver="covariance_eigh").fit(X_real)
    steps = sorted(snapshots)
    rows_by_step = {REAL_ROWS_STEP: subsample_rows(X_real, _MAX_PROJECTED_ROWS, seed)}
    for index in (0, len(steps) // 4, len(steps) // 2, -1):
        rows_by_step[steps[index]] = snapshots[steps[index]][:_MAX_PROJECTED_ROWS]
    return [
        {"step": step, "x": x, "y": y}
        for step, X in rows_by_step.items()
        for x, y in pca.transform(X).round(3).tolist()
    ]


def measure_quantile_distances(X_real: NDArray, snapshots: dict[int, NDArray]) -> list[TableRow]:
    """Return each snapshot's mean absolute difference from the column quantiles of `X_real`."""
    real_quantiles = np.quantile(X_real, _QUANTILE_LEVELS, axis=0)
    distances = []
    for step, X in snapshots.items():
        differences = np.quantile(X, _QUANTILE_LEVELS, axis=0) - real_quantiles
        distances.append({"step": step, "distance": float(np.abs(differences).mean())})
    return distances
