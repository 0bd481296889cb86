"""Reads input as a model's feature rows, and rejects input that lacks a required column."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.features.context.windows import CONTEXT_INPUT_COLUMNS, ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema.flow import PORTABLE_FEATURES
from flowvax.schema.profile import Profile

_MAX_LISTED_COLUMNS = 12
_VOLUME_COLUMNS = ("src_packets", "src_bytes")


class ModelInputStream(FeatureStream):
    """One pass over `data` as feature rows, for a model with this profile, windows and encoder.

    A required column that is missing raises InputError. It is never filled with zeros.
    `is_portable` and `omitted_columns` describe the model, for advice and notes.
    """

    def __init__(
        self,
        data: Any,
        profile: Profile,
        windows: ContextWindows | None,
        encoder: Encoder,
        is_portable: bool = False,
        omitted_columns: tuple[str, ...] = (),
    ) -> None:
        flows = read(data)
        self._is_portable = is_portable
        self._omitted_columns = omitted_columns
        self._input_profile = flows.profile
        self._model_profile = profile
        self._uses_context = windows is not None
        super().__init__(flows.apply_profile(profile).drop_unused_columns(), windows)
        required_columns = _list_required_columns(encoder, windows)
        self._reject_columns([name for name in required_columns if name not in self.flows.profile])

        # Exported flows have every canonical column, with nulls where their source lacks it. Such a
        # column counts as missing until a value appears, unless it had nulls in training too.
        self._empty_columns: list[str] = []
        if profile.canonical:
            nullable_columns = {
                encoding.name
                for encoding in encoder.column_encodings
                if encoding.has_missing_values
            }
            self._empty_columns = [
                name for name in required_columns if name not in nullable_columns
            ]

    @property
    def is_reordered(self) -> bool:
        """Whether the rows can come in a different order than the input records."""
        return self._uses_context or self.chain_spec.merges_records

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for rows in super().__iter__():
            if rows.height and self._empty_columns:
                self._scan_empty_columns()
            yield rows
        self.check_empty_columns()

    @property
    def has_empty_columns(self) -> bool:
        """Whether a required column has been null in every row so far."""
        return bool(self._empty_columns)

    def add_context(self, flows: pl.DataFrame) -> pl.DataFrame:
        rows = super().add_context(flows)
        self._update_empty_columns(rows)
        return rows

    def get_notes(self, check_density: bool = True) -> list[str]:
        notes = super().get_notes(check_density)
        if self._omitted_columns:
            notes.append(
                "The portable model ran in its version without "
                f"{format_name_list(self._omitted_columns)}, which has its own threshold for the "
                "same budget."
            )
        return notes

    def get_state(self) -> Any:
        return super().get_state(), self._empty_columns

    def merge_state(self, state: Any) -> None:
        stream_state, empty_columns = state
        super().merge_state(stream_state)
        self._empty_columns = [name for name in self._empty_columns if name in empty_columns]

    def check_empty_columns(self) -> None:
        """Raise InputError if a required column has been null in every row so far."""
        self._reject_columns(self._empty_columns)

    def _update_empty_columns(self, rows: pl.DataFrame) -> None:
        self._empty_columns = [
            name for name in self._empty_columns if rows[name].null_count() == rows.height
        ]

    def _scan_empty_columns(self) -> None:
        """Read ahead until each empty column has a value, so that a refusal precedes any result."""
        for rows in copy(self.flows).batches():  # the copy has its own counts
            self._update_empty_columns(rows)
            if not self._empty_columns:
                break
        self.check_empty_columns()

    def _reject_columns(self, missing_columns: list[str]) -> None:
        if not missing_columns:
            return
        message = (
            f"{self.flows.name}: lacks columns that the model, trained on "
            f"{self._model_profile.name} data, needs: "
            f"{format_name_list(missing_columns, _MAX_LISTED_COLUMNS)}."
        )
        advice = self._get_advice(set(missing_columns))
        raise InputError(f"{message} {advice}" if advice else message)

    def _get_advice(self, missing_columns: set[str]) -> str | None:
        if self._uses_context and missing_columns.issubset(CONTEXT_INPUT_COLUMNS):
            return "Host context needs them; train with --context off to disable it."
        if self._is_portable and not self._input_profile.canonical:
            context_option = " --context off" if self._uses_context else ""
            names = missing_columns.intersection(PORTABLE_FEATURES)
            exclude_option = f" --exclude {','.join(sorted(names))}" if names else ""
            if names.issuperset(_VOLUME_COLUMNS):
                return "A portable model needs packet and byte counts; train on this source."
            return f"To do without them, train again with{context_option}{exclude_option}."
        if self._input_profile.canonical and missing_columns.intersection(PORTABLE_FEATURES):
            return "Export them too, or train on this source."
        is_other_format = self._model_profile.name != self._input_profile.name
        if (
            is_other_format
            and not self._is_portable
            and (self._input_profile.canonical or self._model_profile.canonical)
        ):
            return "For a model that runs on any flow source, train with --features portable."
        return None


def find_missing_columns(flows: Flows, encoder: Encoder) -> set[str]:
    """Return the columns of `encoder` that `flows` lack, or that are empty in a file's sample."""
    names = {name for name in encoder.feature_slices if name not in flows.profile}
    for mapping in flows.mappings:
        if not mapping.log_format.is_known:  # exported flows have every canonical column
            sample = mapping.table.sample.rename(mapping.column_names)
            names |= {column.name for column in sample if not column.count()}
    return names & encoder.feature_slices.keys()


def _list_required_columns(encoder: Encoder, windows: ContextWindows | None) -> list[str]:
    """Return the input columns that are encoded, or from which host context is computed."""
    encoded_columns = [encoding.name for encoding in encoder.column_encodings]
    if windows is None:
        return encoded_columns
    context_columns = {column.name for column in windows.columns}
    input_columns = [name for name in encoded_columns if name not in context_columns]
    return list(dict.fromkeys([*input_columns, *CONTEXT_INPUT_COLUMNS]))
