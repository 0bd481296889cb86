"""Applies the packet model of a format to rows, and bounds its effect."""

from collections.abc import Collection, Mapping
from copy import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import PACKETS, PAYLOAD, SECONDS, Attacker
from flowvax.adversarial.dimensions import FieldDimension, Steps
from flowvax.adversarial.intervals import Interval, compute_hull, make_interval, select_intervals
from flowvax.adversarial.packets.cic.model import CicPacketModel
from flowvax.adversarial.packets.kdd import KddPacketModel
from flowvax.adversarial.packets.model import (
    DELAYED_FRACTION,
    PADDED_FRACTION,
    PAYLOAD_SPREAD,
    AddedPackets,
    AdditionBounds,
    ColumnArrays,
    PacketModel,
)
from flowvax.adversarial.packets.nf import NfPacketModel
from flowvax.adversarial.packets.unsw import UnswPacketModel
from flowvax.schema.profile import Profile

# A model is chosen by the profile's name, so that it also applies to profiles in stored models.
_MODELS_BY_FORMAT: dict[str, PacketModel] = {
    "cicflowmeter": CicPacketModel(),
    "unsw-nb15": UnswPacketModel(),
    "nf-netflow": NfPacketModel(),
    "kdd": KddPacketModel(),
}
# Published files round their real numbers.
_RELATIVE_MARGIN = 1e-6


def find_packet_model(profile: Profile) -> PacketModel | None:
    """Return the packet model of the columns of `profile`, if there is one."""
    return None if profile.canonical else _MODELS_BY_FORMAT.get(profile.name)


class PacketChanges:
    """The packets that `attacker` adds to rows with `column_names`, and the headers that it sets.

    Without `delays_unanswered`, `perturb_rows` keeps the gaps of a flow that has no reply.

    Attributes
    ----------
    dimensions : list of PerturbationDimension
        The dimensions, in the order of the `steps` that the methods take.
    changed_columns, fixed_columns : list of str
        The columns that can change, and those that are known not to.
    """

    def __init__(
        self,
        model: PacketModel,
        profile: Profile,
        attacker: Attacker,
        column_names: Collection[str],
        delays_unanswered: bool,
    ) -> None:
        self._model = model
        self._delays_unanswered = delays_unanswered
        self._changes_existing_packets = model.needs_added_packet and attacker.inserts
        self._is_appended = model.bounds_appended_packets and not attacker.inserts
        self._protocol_column = profile.protocol_column
        self.dimensions = model.build_dimensions(attacker, column_names)
        no_rows = pl.DataFrame(schema=dict.fromkeys(column_names, pl.Float64))
        no_steps = np.zeros((0, len(self.dimensions)), np.int64)
        self.changed_columns = list(self.compute_intervals(no_rows, no_steps, no_steps))
        header_names = [name for _, names in model.header_columns for name in names]
        self.fixed_columns = [
            name
            for name in (*model.fixed_columns, *header_names)
            if name in column_names and name not in self.changed_columns
        ]

    def perturb_rows(self, rows: pl.DataFrame, steps: Steps) -> pl.DataFrame:
        """Apply `steps`, of shape (n_rows, n_dimensions)."""
        columns = ColumnArrays(rows, self._protocol_column)
        amounts = self._to_amounts(steps)
        added = AddedPackets(amounts[PACKETS], amounts[PAYLOAD], amounts[SECONDS], amounts)
        microseconds = added.microseconds
        is_extended = added.count > 0
        if not self._model.needs_added_packet:
            is_extended |= (added.payload > 0) | (added.seconds > 0)
        with np.errstate(all="ignore"):
            if self._changes_existing_packets:
                added = self._change_existing_packets(columns, added)
            columns.update_columns(self._model.add_packets(columns, added), is_extended)
            headers = self._model.set_headers(columns, amounts)
            columns.update_columns(headers, np.ones(rows.height, bool))
        changes = [
            _replace_values(rows[name], np.where(is_changed, columns[name], np.nan))
            for name, is_changed in columns.changed_masks.items()
        ]
        end_name = self._model.end_time_column
        if end_name is not None and end_name in rows and rows[end_name].dtype == pl.Datetime:
            is_delayed = is_extended | self._changes_existing_packets
            delay = pl.Series(microseconds * is_delayed).cast(pl.Int64)
            changes.append((rows[end_name] + delay.cast(pl.Duration("us"))).alias(end_name))
        return rows.with_columns(changes)

    def compute_intervals(self, rows: pl.DataFrame, low: Steps, high: Steps) -> dict[str, Interval]:
        """Bound each of `changed_columns` over the box from `low` to `high`."""
        old = ColumnArrays(rows, self._protocol_column)
        min_amounts = self._to_amounts(low)
        max_amounts = self._to_amounts(high)
        count, payload, seconds = (
            make_interval(min_amounts[name], max_amounts[name])
            for name in (PACKETS, PAYLOAD, SECONDS)
        )
        if self._is_appended:
            added = AdditionBounds(count.clip_below(1), payload, seconds, is_appended=True)
            total = count
        else:
            added = AdditionBounds(count, payload, seconds)
            total = count + payload + seconds
        intervals = {}
        with np.errstate(all="ignore"):
            for name, interval in self._model.bound_columns(old, added).items():
                interval = interval.map_ends(lambda end: np.broadcast_to(end, rows.height))
                interval = Interval(
                    interval.low - _RELATIVE_MARGIN * np.abs(interval.low),
                    interval.high + _RELATIVE_MARGIN * np.abs(interval.high),
                )
                interval = select_intervals(
                    total.low > 0, interval, compute_hull(interval, old[name])
                )
                intervals[name] = select_intervals(total.high > 0, interval, old[name])
            headers = self._bound_headers(old, intervals, low, high)
            intervals |= headers | self._model.bound_header_effects(old, headers)
        return {name: interval for name, interval in intervals.items() if name in rows}

    def _change_existing_packets(self, columns: ColumnArrays, added: AddedPackets) -> AddedPackets:
        """Spend part of `added` on the packets that `columns` describes, and return the rest."""
        has_added_packet = added.count > 0
        padded_fraction = np.where(has_added_packet, added.shapes[PADDED_FRACTION.name], 1)
        payload = np.floor(added.payload * padded_fraction)
        padded = self._model.pad_packets(columns, payload, added.shapes[PAYLOAD_SPREAD.name])
        columns.update_columns(padded, payload > 0)

        delayed_fraction = np.where(has_added_packet, added.shapes[DELAYED_FRACTION.name], 1)
        step_microseconds = 1e6 / self._model.steps_per_second
        delay = added.microseconds * delayed_fraction // step_microseconds * step_microseconds
        can_delay = self._delays_unanswered | (columns[self._model.reply_count_column] != 0)
        columns.update_columns(self._model.delay_packets(columns, delay), can_delay & (delay > 0))
        return replace(
            added, payload=added.payload - payload, seconds=(added.microseconds - delay) / 1e6
        )

    def _bound_headers(
        self, old: ColumnArrays, intervals: Mapping[str, Interval], low: Steps, high: Steps
    ) -> dict[str, Interval]:
        """Bound the columns of the header fields. `intervals` has any effect of added packets."""
        names_by_dimension = dict(self._model.header_columns)
        headers = {}
        for i, dimension in enumerate(self.dimensions):
            if not isinstance(dimension, FieldDimension):
                continue
            has_header = self._model.has_header(old, dimension)
            for name in names_by_dimension[dimension]:
                headers[name] = dimension.bound_values(
                    intervals.get(name, old[name]), low[:, i] * has_header, high[:, i] * has_header
                )
        return headers

    def _to_amounts(self, steps: Steps) -> dict[str, NDArray]:
        """Return the amount of each dimension by name, and 0 for those that the attacker lacks."""
        absent_names = (PACKETS, *(dimension.name for dimension in self._model.shape_dimensions))
        amounts = dict.fromkeys(absent_names, np.zeros(len(steps)))
        for i, dimension in enumerate(self.dimensions):
            amounts[dimension.name] = dimension.to_amount(steps[:, i])
        return amounts


def _replace_values(column: pl.Series, values: NDArray) -> pl.Series:
    """Return `column` with `values`, except where they are NaN. A text column holds integers."""
    new = pl.Series(column.name, values, pl.Float64, nan_to_null=True)
    if column.dtype == pl.String:
        return new.cast(pl.Int64).cast(pl.String).fill_null(column)
    return new.fill_null(column.cast(pl.Float64))
