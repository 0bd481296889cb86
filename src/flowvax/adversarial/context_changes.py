"""The effect on host context of an attack that runs slower, or whose flows end later."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import SLOWDOWN, Attacker
from flowvax.adversarial.dimensions import AmountDimension, Steps
from flowvax.adversarial.intervals import NON_NEGATIVE, Interval, select_intervals
from flowvax.features.context.windows import ContextWindows

_STEPS_PER_SLOWDOWN_UNIT = 10


class ContextChanges:
    """The slowdown dimension, for rows that have the host context of `windows`."""

    def __init__(self, windows: ContextWindows, attacker: Attacker) -> None:
        max_steps = round((attacker.slowdown - 1) * _STEPS_PER_SLOWDOWN_UNIT)
        self.dimension = AmountDimension(SLOWDOWN, max_steps, _STEPS_PER_SLOWDOWN_UNIT, baseline=1)
        self.changed_columns = [column.name for column in windows.columns]
        self._count_names = [column.name for column in windows.columns if column.integer]

    def perturb_rows(self, rows: pl.DataFrame, steps: Steps) -> pl.DataFrame:
        """Divide the counts, as if all flows of both hosts belonged to the attack."""
        factors = pl.Series(self.dimension.to_amount(steps))
        return rows.with_columns((pl.col(self._count_names).cast(pl.Float64) / factors).ceil())

    def compute_intervals(
        self, rows: pl.DataFrame, may_end_later: NDArray[np.bool_]
    ) -> dict[str, Interval]:
        """Bound the context. A flow that ends at another time has other flows in its windows."""
        return {
            name: select_intervals(
                may_end_later, NON_NEGATIVE, rows[name].cast(pl.Float64).to_numpy()
            )
            for name in self.changed_columns
        }
