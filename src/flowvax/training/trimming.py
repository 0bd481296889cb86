"""Finds likely attacks among presumably benign rows, so they affect no detector or threshold."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.immune.contamination import Contamination, find_likely_attacks
from flowvax.detectors.immune.sweeps import find_sweep_rows
from flowvax.features.context.activity import assign_time_periods, find_activity_bursts
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrimMode

_SERVICE_COLUMNS = ("service", "proto", "protocol")


def should_trim(mode: TrimMode, is_labelled: bool) -> bool:
    return mode == "on" or (mode == "auto" and not is_labelled)


def find_rows_to_trim(
    rows: pl.DataFrame,
    encoder: Encoder,
    time_column: str | None,
    seed: int,
    windows: ContextWindows | None = None,
) -> Contamination:
    """Find the `rows` that are likely attacks.

    If `windows` uses activity limits, those are the bursts that exceed a limit. A whole day of a
    network always has outlier clusters, such as DHCP, and they recur on the next day.
    """
    if windows is not None and windows.uses_activity_limits:
        return Contamination(find_activity_bursts(rows, windows), np.zeros(rows.height, bool))
    periods = None
    if time_column is not None and not rows[time_column].has_nulls():
        periods = assign_time_periods(rows[time_column])
    X = encoder.transform(rows)
    X *= encoder.distance_weights
    rng = np.random.default_rng(seed)
    return find_likely_attacks(X, periods, _find_sweeps(rows, X, encoder, rng), rng)


def _find_sweeps(
    rows: pl.DataFrame, X: NDArray, encoder: Encoder, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Mask the `rows` that sweep services or protocols. `X` has their features.

    Port numbers are no evidence, since peer-to-peer traffic and FTP data use many ports.
    """
    value_features = [
        encoder.feature_slices[scaler.name].start
        for scaler in encoder.numeric_scalers
        if not scaler.common_values
    ]
    is_sweep = np.zeros(rows.height, bool)
    for encoding in encoder.one_hot_encodings:
        if encoding.name.lower() in _SERVICE_COLUMNS:
            services = rows[encoding.name].rank("dense").fill_null(0).to_numpy()
            is_sweep |= find_sweep_rows(X[:, value_features], services, rng)
    return is_sweep


def describe_trimmed_rows(is_trimmed: NDArray[np.bool_]) -> list[str]:
    """Return a note on the trimmed rows, or an empty list if there are none."""
    if not is_trimmed.any():
        return []
    return [
        f"{is_trimmed.sum():,} rows ({is_trimmed.mean():.1%}) stand apart from the rest and were "
        "set aside as likely attacks. The budget holds on condition that they are: traffic like "
        "them alerts on top of it. If they are benign, use --trim off."
    ]
