"""The interface of a packet model, and the description of the packets that are added."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import PACKETS, PAYLOAD, SECONDS, TTL, WINDOW, Attacker
from flowvax.adversarial.dimensions import (
    CONTINUOUS_STEP_COUNT,
    AmountDimension,
    FieldDimension,
    PerturbationDimension,
    ShapeDimension,
    build_time_dimension,
)
from flowvax.adversarial.intervals import Interval
from flowvax.schema.column_factories import MIN_IP_HEADER_BYTES
from flowvax.schema.protocols import TCP, to_protocol_number

TCP_HEADER_BYTES = 20
NON_TCP_HEADER_BYTES = 8
MAX_TTL = 255
MAX_WINDOW = 65535

# The initial TTLs of common systems, after up to three hops.
_COMMON_TTLS = tuple(initial - hops for initial in (32, 64, 128, 255) for hops in range(4))
# Initial windows of common systems, and scaled windows of established connections.
_COMMON_WINDOWS = (0, 229, 256, 512, 1024, 5840, 8192, 14600, 16384, 29200, 64240, 65535)
TTL_DIMENSION = FieldDimension(TTL, MAX_TTL, min_value=1, common_values=_COMMON_TTLS)
WINDOW_DIMENSION = FieldDimension(WINDOW, MAX_WINDOW + 1, common_values=_COMMON_WINDOWS)

# At 0, the first added packet has all the payload or delay. At 1, all have equal parts.
PAYLOAD_SPREAD = ShapeDimension("payload_spread", 2, steps_per_unit=2)
DELAY_SPREAD = ShapeDimension("delay_spread", 2, steps_per_unit=2)
# The added packets have no TCP flag at 0, ACK at 1, and ACK and PSH at 2.
ADDED_FLAGS = ShapeDimension("added_flags", 2)
# The added packets follow the flow's last packet at 0. At 1 they follow the attacker's last one,
# and delay any replies after it, in the rows that show the effect of that.
ADDED_POSITION = ShapeDimension("added_position", 1)
# The fractions of the payload and of the time that go to the flow's existing packets. If no packet
# is added, all of both do.
PADDED_FRACTION = ShapeDimension("padded_fraction", 2, steps_per_unit=2, zero_probability=0.5)
DELAYED_FRACTION = ShapeDimension("delayed_fraction", 2, steps_per_unit=2, zero_probability=0.5)
# The shapes that need `Attacker.inserts`.
_INSERTION_SHAPES = (ADDED_POSITION, PADDED_FRACTION, DELAYED_FRACTION)


class ColumnArrays:
    """The columns of `rows` as float arrays. A column that `rows` lacks is all NaN.

    `changed_masks` has, for each column that `update_columns` set, the rows in which it did.
    """

    def __init__(self, rows: pl.DataFrame, protocol_column: str | None) -> None:
        self._rows = rows
        self._protocol_column = protocol_column
        self._arrays: dict[str, NDArray] = {}
        self.names = rows.columns
        self.changed_masks: dict[str, NDArray[np.bool_]] = {}

    def __getitem__(self, name: str) -> NDArray:
        if name not in self._arrays:
            if name in self._rows:
                self._arrays[name] = self._rows[name].cast(pl.Float64, strict=False).to_numpy()
            else:
                self._arrays[name] = np.full(self._rows.height, np.nan)
        return self._arrays[name]

    def update_columns(self, columns: Mapping[str, NDArray], is_changed: NDArray[np.bool_]) -> None:
        """Take the values of `columns` in the rows where `is_changed`, unless they are NaN."""
        for name, values in columns.items():
            if name in self._rows:
                is_replaced = is_changed & ~np.isnan(values)
                self._arrays[name] = np.where(is_replaced, values, self[name])
                self.changed_masks[name] = is_replaced | self.changed_masks.get(name, False)

    def get_text(self, name: str) -> NDArray:
        """Return the column `name` in upper case, with "" for a missing value."""
        if name not in self._rows:
            return np.full(self._rows.height, "")
        return self._rows[name].cast(pl.String).str.to_uppercase().fill_null("").to_numpy()

    @cached_property
    def is_tcp(self) -> NDArray[np.bool_]:
        """Whether each row is TCP. An unrecognized protocol is not, and a missing one is."""
        if self._protocol_column is None or self._protocol_column not in self._rows:
            return np.ones(self._rows.height, bool)
        protocol = pl.col(self._protocol_column)
        is_tcp = protocol.is_null() | to_protocol_number(protocol).eq_missing(TCP)
        return self._rows.select(is_tcp).to_series().to_numpy()

    @property
    def transport_header_bytes(self) -> NDArray:
        """The size of each row's transport header, without options."""
        return np.where(self.is_tcp, TCP_HEADER_BYTES, NON_TCP_HEADER_BYTES)

    @property
    def header_bytes(self) -> NDArray:
        """The size of each row's IP and transport headers, without options."""
        return MIN_IP_HEADER_BYTES + self.transport_header_bytes


class Split(NamedTuple):
    """The parts of a total: `first` for one packet, and `other` for each of the rest."""

    first: NDArray
    other: NDArray


def split_total(total: NDArray, count: NDArray, spread: NDArray) -> Split:
    """Split `total` into `count` whole parts. All get equal parts of the fraction `spread`."""
    other = np.floor(total * spread / np.maximum(count, 1))
    return Split(total - np.maximum(count - 1, 0) * other, other)


@dataclass(frozen=True, eq=False)
class AddedPackets:
    """For each row, `count` packets after its last one. They have `payload` bytes in `seconds`.

    `shapes` has the amount of each `ShapeDimension` of the model, by name.
    """

    count: NDArray
    payload: NDArray
    seconds: NDArray
    shapes: Mapping[str, NDArray]

    @property
    def microseconds(self) -> NDArray:
        return (self.seconds * 1e6).round()

    @property
    def later_count(self) -> NDArray:
        """The number of added packets after the first."""
        return np.maximum(self.count - 1, 0)

    @property
    def sizes(self) -> Split:
        """The payload of each packet, in bytes."""
        return split_total(self.payload, self.count, self.shapes[PAYLOAD_SPREAD.name])

    @property
    def delays(self) -> Split:
        """The time from the flow's previous packet to each packet, in microseconds."""
        return split_total(self.microseconds, self.count, self.shapes[DELAY_SPREAD.name])

    @property
    def has_ack(self) -> NDArray[np.bool_]:
        return self.shapes[ADDED_FLAGS.name] >= 1

    @property
    def has_psh(self) -> NDArray[np.bool_]:
        return self.shapes[ADDED_FLAGS.name] >= 2


@dataclass(frozen=True, eq=False)
class AdditionBounds:
    """For each row, the ranges of the added packets, payload bytes and seconds.

    With `is_appended`, all of them follow the flow's last packet, and `count` is at least 1.
    """

    count: Interval
    payload: Interval
    seconds: Interval
    is_appended: bool = False

    @property
    def microseconds(self) -> Interval:
        return (self.seconds * 1e6).map_ends(np.round)


class PacketModel(ABC):
    """The effect of added packets, and of header fields, on the columns of one format.

    Its two uses make different assumptions:

    - `pad_packets`, `delay_packets` and `add_packets` build one evasion, so they compute the row
      for one list of packets. A column that the row does not determine is estimated, or keeps its
      value.
    - `bound_columns` supports a proof, so it covers every way of spending the amounts: packets of
      any sizes anywhere after the first, payload appended to any packet of the attacker, and
      delays before any packet.

    In both, the replies and the connection state stay the same, the payload means nothing to the
    application, and the meter still writes one record. A result of NaN, which follows from a
    missing input, keeps the row's value in the former and allows any value in the latter.

    Attributes
    ----------
    fixed_columns
        The columns that are known not to change.
    header_columns
        For each header field, the columns that record it.
    shape_dimensions
        The choices that `add_packets` reads from `AddedPackets.shapes`.
    end_time_column
        The time of the last packet, if the format has one.
    reply_count_column
        The number of reply packets, in a format that has `delay_packets`.
    counts_packets
        Whether any column depends on the number of packets.
    needs_added_packet
        Whether `add_packets` can add payload and time only with at least one packet. Such a model
        has `pad_packets` and `delay_packets` for the existing packets.
    bounds_appended_packets
        Whether `bound_columns` gives tighter bounds for `AdditionBounds.is_appended`.
    steps_per_second
        The resolution of added time.
    """

    fixed_columns: tuple[str, ...]
    header_columns: tuple[tuple[FieldDimension, tuple[str, ...]], ...] = ()
    shape_dimensions: tuple[ShapeDimension, ...] = ()
    end_time_column: str | None = None
    reply_count_column = ""
    counts_packets = True
    needs_added_packet = True
    bounds_appended_packets = False
    steps_per_second = CONTINUOUS_STEP_COUNT

    def build_dimensions(
        self, attacker: Attacker, column_names: Collection[str]
    ) -> list[PerturbationDimension]:
        """Return the dimensions that `attacker` has on rows with `column_names`."""
        dimensions: list[PerturbationDimension] = [
            build_time_dimension(SECONDS, attacker.seconds, self.steps_per_second)
        ]
        if self.counts_packets:
            dimensions.append(AmountDimension(PACKETS, int(attacker.packets)))
        dimensions.append(AmountDimension(PAYLOAD, int(attacker.payload)))
        for dimension, names in self.header_columns:
            if attacker.headers and any(name in column_names for name in names):
                dimensions.append(dimension)
        for shape in self.shape_dimensions:
            if shape is PAYLOAD_SPREAD or (
                attacker.packets and (attacker.inserts or shape not in _INSERTION_SHAPES)
            ):
                dimensions.append(shape)
        return dimensions

    @abstractmethod
    def add_packets(self, old: ColumnArrays, added: AddedPackets) -> dict[str, NDArray]:
        """Return the columns that change when `added` is appended to the flows `old`."""

    def pad_packets(
        self, old: ColumnArrays, payload: NDArray, spread: NDArray
    ) -> dict[str, NDArray]:
        """Return the columns that change when the attacker's packets gain up to `payload` bytes.

        `spread` is the amount of `PAYLOAD_SPREAD`.
        """
        return {}

    def delay_packets(self, old: ColumnArrays, microseconds: NDArray) -> dict[str, NDArray]:
        """Return the columns that change when the gaps grow by up to `microseconds` in all."""
        return {}

    @abstractmethod
    def bound_columns(self, old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
        """Bound every column that can change when the flows `old` gain amounts within `added`."""

    def set_headers(self, old: ColumnArrays, values: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Return the columns that change with the header `values`. NaN keeps a field as it is."""
        return {
            name: np.where(self.has_header(old, dimension), values[dimension.name], np.nan)
            for dimension, names in self.header_columns
            if dimension.name in values
            for name in names
        }

    def bound_header_effects(
        self, old: ColumnArrays, headers: Mapping[str, Interval]
    ) -> dict[str, Interval]:
        """Bound further columns, or correct bounds, given those of the columns of set `headers`."""
        return {}

    def has_header(self, old: ColumnArrays, dimension: FieldDimension) -> NDArray[np.bool_]:
        """Return whether the packets of each row have the header field `dimension`."""
        return old.is_tcp | (dimension.name != WINDOW)
