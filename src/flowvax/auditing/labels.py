"""Polars predicates on the label class of a row."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.labels import LABEL_CLASS_COLUMN

IS_ATTACK = pl.col(LABEL_CLASS_COLUMN) == "attack"
IS_BENIGN = pl.col(LABEL_CLASS_COLUMN) == "benign"
IS_UNKNOWN = pl.col(LABEL_CLASS_COLUMN) == "unknown"


def get_attack_mask(rows: pl.DataFrame) -> NDArray[np.bool_]:
    """Return whether each of `rows` is labelled as an attack."""
    return rows.select(IS_ATTACK).to_series().to_numpy()
