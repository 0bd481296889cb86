"""Forward selection of input columns, each of which may encode to several features."""

from numpy.typing import NDArray

from flowvax.detectors.selection.forward import ForwardSelector
from flowvax.features.encoder import Encoder


def select_columns(
    encoder: Encoder, X: NDArray, is_attack: NDArray, seed: int, max_columns: int | None = None
) -> dict[str, float]:
    """Return column names in selection order, each with the accuracy after adding it."""
    column_names = list(encoder.feature_slices)
    selector = ForwardSelector(max_features=max_columns, n_jobs=-1, random_state=seed)
    selector.fit(X, is_attack, blocks=list(encoder.feature_slices.values()))
    selected_names = [column_names[index] for index in selector.selected_]
    return dict(zip(selected_names, selector.scores_, strict=True))
