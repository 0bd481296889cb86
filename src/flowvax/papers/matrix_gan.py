"""The papers' GANs, applied to a plain numeric matrix."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

import flowvax


class MatrixGan:
    """A GAN fitted to `X`, of shape (n_rows, n_columns), without any validity constraints.

    Parameters
    ----------
    X
        The training rows.
    network
        The name of a paper's network, as for `Generator.fit`.
    seed
        The random seed.
    steps
        The number of training steps.
    record_snapshots
        Whether to fill `snapshots`.

    Attributes
    ----------
    snapshots
        Rows that were generated during training, by training step.
    """

    def __init__(
        self, X: NDArray, network: str, seed: int, steps: int, record_snapshots: bool = False
    ) -> None:
        self.snapshots: dict[int, NDArray] = {}
        self._column_names = [f"x{index}" for index in range(X.shape[1])]
        columns = tuple(flowvax.Column(name) for name in self._column_names)
        rows = pl.DataFrame(X, self._column_names, orient="row")
        self._generator = flowvax.Generator.fit(
            flowvax.read(rows, profile=flowvax.Profile("matrix", columns)),
            network=network,
            seed=seed,
            steps=steps,
            checked=False,
            measure=False,
            callback=self._record_snapshot if record_snapshots else None,
        )

    @property
    def has_collapsed(self) -> bool:
        """Whether training ended in mode collapse."""
        return any("collapsed" in note for note in self._generator.notes)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The training log. Each entry has the `step` and the discriminator's `accuracy`."""
        return self._generator.to_dict()["history"]

    def sample_rows(self, row_count: int, seed: int) -> NDArray[np.float32]:
        """Return generated rows, of shape (row_count, n_columns)."""
        rows = self._generator.sample(row_count, seed)
        return rows[self._column_names].to_numpy().astype(np.float32)

    def _record_snapshot(self, step: int, rows: pl.DataFrame) -> None:
        self.snapshots[step] = rows[self._column_names].to_numpy()
