"""Finding the input columns of a third-party classifier, and converting rows to its input type."""

from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy import pandas

from flowvax.auditing.evading_examples import build_native_profile
from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema import parsing
from flowvax.schema.column_names import match_columns
from flowvax.schema.profile import Column, Profile
from flowvax.sources.readers.frames import is_pandas_frame

# Converts a frame of the classifier's columns to the argument of its `predict_proba` and `fit`.
type PrepareFunction = Callable[[pl.DataFrame], Any]

_NUMBERS = pl.col(pl.Float64)
# Many libraries convert to float32, in which larger values are infinite.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class ClassifierInputs:
    """The columns of `data` that `classifier` takes, and their conversion to its input.

    The columns are looked up among the canonical flow columns first, then among the input's own.

    Attributes
    ----------
    flows : Flows
        `data`, read as canonical flows or in its own columns.
    profile : Profile
        The profile of `flows`, with the columns that an attacker controls marked.
    columns : list of Column
        The columns of `profile` that the classifier takes, in its order.
    notes : list of str
        Which values of `flows` are replaced for the classifier.
    """

    def __init__(
        self,
        classifier: Any,
        data: Any,
        column_names: Sequence[str] | None,
        prepare: PrepareFunction | None,
    ) -> None:
        flows = read(data)
        fitted_names = _get_fitted_feature_names(classifier)
        required_names = list(
            column_names or fitted_names or _infer_column_names(classifier, flows)
        )
        text_names = _find_text_columns(flows)

        self.flows = flows
        self.profile = flows.profile
        columns = _find_columns(required_names, self.profile, flows)
        if not _is_usable_match(required_names, columns, text_names):
            self.flows = flows.to_native()
            self.profile = build_native_profile(flows)
            columns = _find_columns(required_names, self.profile, flows)
        if not _is_usable_match(required_names, columns, text_names):
            missing = format_name_list([name for name in required_names if name not in columns], 12)
            raise InputError(f"{flows.name}: lacks columns that the classifier needs: {missing}")
        self.columns = [columns[name] for name in required_names]

        self.notes: list[str] = []
        self._replacements: list[list[pl.Expr]] = []
        self._prepare = prepare
        self._has_feature_names = bool(fitted_names)
        self._text_names = text_names
        self._input_names = required_names
        if len(fitted_names) == len(required_names):
            self._input_names = fitted_names
        self._categorical_dtypes = {}
        if is_pandas_frame(data):
            self._categorical_dtypes = {
                name: dtype
                for name, dtype in data.dtypes.items()
                if name in self._input_names and dtype == "category"
            }

    def select_frame(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Select the classifier's columns from `rows`, under its names and in its order."""
        expressions = []
        for column, input_name in zip(self.columns, self._input_names, strict=True):
            dtype = pl.String if column.name in self._text_names else pl.Float64
            expressions.append(pl.col(column.name).cast(dtype).alias(input_name))
        return rows.select(expressions)

    def convert_rows(self, rows: pl.DataFrame) -> Any:
        """Convert `rows` to the classifier's input: a frame if it has names, or else an array."""
        frame = self.select_frame(rows)
        for expressions in self._replacements:
            frame = frame.with_columns(expressions)
        return self._convert_frame(frame)

    def replace_rejected_values(self, predict: Callable[[Any], Any]) -> None:
        """Find out whether `predict` takes infinities and missing values, and replace them if not.

        An infinity becomes its column's most extreme finite value, and a missing value 0.
        """
        if self._prepare:
            return
        frames = (self.select_frame(rows) for rows in self.flows.batches())
        summaries = [_summarize_values(frame) for frame in frames if frame.height]
        if not summaries:
            return
        extremes = pl.concat(summary.extremes for summary in summaries)
        probe = summaries[0].finite_row
        limits = pl.concat([extremes.min(), extremes.max()])
        numbers = extremes.columns
        clip_infinities = [
            pl.when(pl.col(name).abs() > _MAX_FLOAT32, pl.col(name).is_not_nan())
            .then(pl.col(name).clip(*limits[name].fill_null(0)))
            .otherwise(name)
            .alias(name)
            for name in numbers
        ]
        infinite_counts = sum((summary.infinite_counts for summary in summaries), Counter[str]())
        missing_counts = sum((summary.missing_counts for summary in summaries), Counter[str]())
        for value, counts, replacements, kind, replacement_text in (
            (np.inf, infinite_counts, clip_infinities, "infinite", "its column's extreme value"),
            (np.nan, missing_counts, [_NUMBERS.fill_nan(0).fill_null(0)], "missing", "0"),
        ):
            frame = probe.with_columns(pl.lit(value).alias(name) for name in counts or numbers)
            if not _is_accepted(predict, self._convert_frame(frame)):
                self._replacements.append(replacements)
                if counts:
                    self.notes.append(
                        f"The model takes no {kind} values, so each of the {counts.total():,} in "
                        f"{format_name_list(counts)} was replaced with {replacement_text}."
                    )

    def _convert_frame(self, frame: pl.DataFrame) -> Any:
        if self._prepare:
            return self._prepare(frame)
        if not self._has_feature_names:
            return frame.to_numpy()
        if not find_spec("pandas"):
            return frame
        arrays = {column.name: column.to_numpy() for column in frame}
        return pandas.DataFrame(arrays).astype(self._categorical_dtypes)


class _ValueSummary(NamedTuple):
    """The numeric columns of a batch: their finite minimum and maximum, and their other values."""

    finite_row: pl.DataFrame
    extremes: pl.DataFrame
    infinite_counts: Counter[str]
    missing_counts: Counter[str]


def _summarize_values(frame: pl.DataFrame) -> _ValueSummary:
    frame = frame.with_columns(_NUMBERS.fill_nan(None))
    is_infinite = _NUMBERS.abs() > _MAX_FLOAT32
    finite = frame.with_columns(pl.when(~is_infinite).then(_NUMBERS))
    numbers = finite.select(_NUMBERS)
    return _ValueSummary(
        finite_row=finite.head(1).with_columns(_NUMBERS.fill_null(0)),
        extremes=pl.concat([numbers.min(), numbers.max()]),
        infinite_counts=Counter({each.name: int(each.sum()) for each in frame.select(is_infinite)}),
        missing_counts=Counter({each.name: each.null_count() for each in frame.select(_NUMBERS)}),
    )


def _is_accepted(predict: Callable[[Any], Any], X: Any) -> bool:
    try:
        with np.errstate(all="ignore"):
            return not np.isnan(predict(X)).any()
    except ValueError, TypeError:
        return False


def _get_fitted_feature_names(classifier: Any) -> list[str]:
    """Return the column names that `classifier` was fitted on, or [] if it was given none."""
    names = getattr(classifier, "feature_names_in_", None)
    if names is None:
        return []
    names = [str(name) for name in names]
    if names[:1] == ["Column_0"]:  # LightGBM's placeholders for the columns of an array
        return []
    return names


def _infer_column_names(classifier: Any, flows: Flows) -> list[str]:
    """Return the first conventional selection of columns that is as wide as `classifier`."""
    native_profile = flows.to_native().profile
    mapping = flows.mappings[0]
    sample = mapping.table.sample.rename(mapping.column_names)
    non_label_names = [column.name for column in native_profile.columns if column.role != "label"]
    feature_names = [column.name for column in native_profile.features]
    candidates = [
        non_label_names,
        feature_names,
        [name for name in non_label_names if _has_numeric_values(sample[name])],
        [name for name in feature_names if _has_numeric_values(sample[name])],
        [column.name for column in flows.profile.features],
    ]
    feature_count = getattr(classifier, "n_features_in_", len(non_label_names))
    for names in candidates:
        if len(names) == feature_count:
            return names
    raise InputError(
        f"{flows.name}: has {len(feature_names)} features, but the classifier takes "
        f"{feature_count} and does not name them; list them, in order, with `columns`"
    )


def _find_columns(names: list[str], profile: Profile, flows: Flows) -> dict[str, Column]:
    """Match `names` to the columns of `profile`, also by their names in the input's header."""
    renames = flows.mappings[0].column_names
    candidates = []
    for name in profile.column_names:
        header_names = tuple(header for header, renamed in renames.items() if renamed == name)
        candidates.append(Column(name, aliases=header_names))
    return {name: profile[match] for name, match in match_columns(names, candidates).items()}


def _is_usable_match(names: list[str], columns: dict[str, Column], text_names: set[str]) -> bool:
    """Return whether all `names` matched `columns` that keep the values that the input has."""
    # A column with the unit "protocol" holds numbers even if the input has protocol names.
    converts_text = any(
        column.unit == "protocol" and column.name in text_names for column in columns.values()
    )
    return len(columns) == len(names) and not converts_text


def _find_text_columns(flows: Flows) -> set[str]:
    """Return the columns that have non-numeric values in the sample of the first input."""
    mapping = flows.mappings[0]
    return {
        mapping.column_names[column.name]
        for column in mapping.table.sample
        if not _has_numeric_values(column)
    }


def _has_numeric_values(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return True
    text = parsing.blank_to_null(column.cast(pl.String))
    return parsing.to_number(text).null_count() == text.null_count()
