"""The GAN as an over-sampler for imbalanced-learn pipelines."""

import sys
from collections.abc import Mapping
from copy import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data
lazy import pandas  # optional: it is used only if the caller passes pandas objects

from flowvax.pipeline.reading import read
from flowvax.schema.column_names import match_columns
from flowvax.schema.profile import Column, Profile, Role
from flowvax.sources.readers.frames import from_pandas
from flowvax.synth.apportionment import repeat_class_indices
from flowvax.synth.class_filter import ClassFilter
from flowvax.synth.config import build_gan_config
from flowvax.synth.fitting import LabeledRows, fit_gan, select_typed_features


class GANSampler(BaseEstimator):
    """Over-samples the minority classes with rows from a GAN.

    In an imbalanced-learn pipeline, it is applied only during fitting. Generated values stay within
    the range of their column, and are integers if the column has only integers.

    Parameters
    ----------
    sampling_strategy : "auto", float or mapping, default "auto"
        The size of each class after resampling. "auto" is the size of the largest class, a float in
        (0, 1] is that fraction of it, and a mapping gives the size for each class that it names.
    network : {"default", "yilmaz", "alshahrani", "dcgan"}, default "default"
        The preset of the GAN.
    steps : int, optional
        The number of training steps. By default the preset determines it.
    settings : mapping, optional
        Other overrides of the preset, such as `{"generator": (64,), "batch": 256}`. The keys are
        the keyword-only parameters of `Generator.fit`.
    profile : Profile, optional
        The constraints that generated rows satisfy. By default they are those of the data set that
        the column names match, or are inferred.
    random_state : int or numpy.random.RandomState, optional
        The random seed.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of rows to add to each class.
    gan_ : Gan
        The fitted GAN. `fit_resample` sets it if there are rows to add.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names of `X`, if they are all strings.
    """

    def __init__(
        self,
        sampling_strategy: str | float | Mapping[Any, int] = "auto",
        *,
        network: str = "default",
        steps: int | None = None,
        settings: Mapping[str, Any] | None = None,
        profile: Profile | None = None,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.network = network
        self.steps = steps
        self.settings = settings
        self.profile = profile
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> GANSampler:
        """Validate `X` and `y`, as for `fit_resample`, and set `sampling_strategy_` only."""
        self._validate_inputs(X, y)
        return self

    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        """Fit the GAN, and append generated rows to `X` and `y`.

        Parameters
        ----------
        X : array-like or pandas.DataFrame of shape (n_samples, n_features)
            The real rows. They may have missing values, and a DataFrame may have text columns.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        X_resampled : ndarray or pandas.DataFrame of shape (n_samples_new, n_features)
            The real rows, unchanged, followed by the generated rows, with the dtypes of `X`.
        y_resampled : ndarray or pandas.Series of shape (n_samples_new,)
            Their class labels.
        """
        table, labels = self._validate_inputs(X, y)
        if not any(self.sampling_strategy_.values()):
            return X, y
        class_labels, class_indices = np.unique(labels, return_inverse=True)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        table, profile = _apply_profile(table, self.profile or read(table).to_native().profile)
        overrides = {"steps": self.steps, **(self.settings or {})}
        class_paths = [(str(label),) for label in class_labels]
        data = LabeledRows(table, class_indices, class_paths, profile)
        self.gan_ = fit_gan(data, build_gan_config(self.network, **overrides), seed)

        requested_classes = repeat_class_indices(
            [self.sampling_strategy_.get(label, 0) for label in class_labels.tolist()]
        )
        class_filter = ClassFilter.fit(table, class_indices, profile.features, seed)
        generated = class_filter.sample_confident_rows(
            self.gan_,
            requested_classes,
            class_targets=np.arange(len(class_labels)),
            rng=np.random.default_rng(seed),
        )
        X_resampled = _append_rows(X, generated.select(table.columns))
        y_resampled = _append_rows(y, class_labels[requested_classes])
        return X_resampled, y_resampled

    def _validate_inputs(self, X: Any, y: ArrayLike) -> tuple[pl.DataFrame, NDArray]:
        """Set the fitted attributes other than `gan_`. Return `X` as a frame, and the labels."""
        if _is_pandas_object(X):
            validate_data(self, X, y, skip_check_array=True)
            check_consistent_length(X, y)
            table = from_pandas(X)
            labels = column_or_1d(y)
        else:
            matrix, labels = validate_data(self, X, y, ensure_all_finite="allow-nan")
            table = pl.DataFrame(matrix, orient="row")
        check_classification_targets(labels)
        class_labels, counts = np.unique(labels, return_counts=True)
        class_sizes = dict(zip(class_labels.tolist(), counts.tolist(), strict=True))
        self.sampling_strategy_ = _count_rows_to_add(self.sampling_strategy, class_sizes)
        return table, labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        return tags


def _count_rows_to_add(
    strategy: str | float | Mapping[Any, int], class_sizes: dict[Any, int]
) -> dict[Any, int]:
    if isinstance(strategy, Mapping):
        for label, target_size in strategy.items():
            if label not in class_sizes:
                raise ValueError(f"sampling_strategy has the class {label!r}, which is not in y")
            if target_size < class_sizes[label]:
                raise ValueError(
                    f"sampling_strategy[{label!r}] must be at least the size of the class, "
                    f"{class_sizes[label]}, got {target_size}"
                )
        return {label: target_size - class_sizes[label] for label, target_size in strategy.items()}
    fraction = 1.0 if strategy == "auto" else strategy
    if isinstance(fraction, str) or not 0 < fraction <= 1:
        raise ValueError(
            "sampling_strategy must be 'auto', a fraction in (0, 1], or a mapping of classes to "
            f"sizes, got {strategy!r}"
        )
    target_size = int(fraction * max(class_sizes.values()))
    return {label: target_size - size for label, size in class_sizes.items() if size < target_size}


def _apply_profile(table: pl.DataFrame, profile: Profile) -> tuple[pl.DataFrame, Profile]:
    """Return `table` with the names of `profile`, and a profile in which all are features."""
    table = table.rename(match_columns(table.columns, profile.columns))
    table = table.with_columns(pl.col(pl.Boolean).cast(pl.Int8))
    columns = tuple(_make_feature_column(values, profile) for values in table)
    no_label_columns = replace(profile.labels, column="", detail="")
    return select_typed_features(table, columns), Profile(profile.name, columns, no_label_columns)


def _make_feature_column(values: pl.Series, profile: Profile) -> Column:
    column = profile[values.name] if values.name in profile else Column(values.name)
    if not values.dtype.is_numeric():
        return replace(column, role="category")
    numbers = values.cast(pl.Float64).fill_nan(None).drop_nulls()
    is_integer = not column.formula and bool((numbers == numbers.round()).all())
    role: Role = "category" if column.role == "category" else "number"
    return replace(column, role=role, integer=is_integer)


def _is_pandas_object(value: Any) -> bool:
    is_loaded = sys.modules.get("pandas") is not None
    return is_loaded and isinstance(value, pandas.DataFrame | pandas.Series)


def _append_rows(real: Any, generated: pl.DataFrame | NDArray) -> Any:
    """Append `generated` to `real`, keeping its dtypes and, for pandas, its container type."""
    if not _is_pandas_object(real):
        array = np.asarray(real)
        added = np.asarray(generated).astype(array.dtype).reshape(-1, *array.shape[1:])
        return np.concatenate([array, added])
    if isinstance(real, pandas.Series):
        added = pandas.Series(generated, name=real.name).astype(real.dtype)
    else:
        columns = (column.to_numpy() for column in pl.DataFrame(generated))
        added = pandas.DataFrame(dict(zip(real.columns, columns, strict=True))).astype(real.dtypes)
    return pandas.concat([real, added], ignore_index=True)
