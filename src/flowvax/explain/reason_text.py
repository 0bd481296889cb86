"""Describing a feature value in a defender's terms, in comparison with the benign baseline."""

import math
import re
from typing import Any, TypeGuard

from numpy.typing import NDArray

from flowvax.explain.flow_terms import (
    PROTOCOL_NAMES,
    QUANTITY_TEMPLATES,
    STATE_MEANINGS,
    describe_icmp_message,
    format_flow_quantity,
    format_number,
)
from flowvax.features.encoder import (
    MAX_CATEGORIES,
    NumericScaler,
    OneHotEncoding,
    normalize_category,
)
from flowvax.model.model import Model
from flowvax.schema.profile import Column

# A value that a smaller fraction of the benign flows has is rare.
_RARE_FRACTION = 0.01
# A number within the normal range is a useful reason only if it differs by this factor.
_MIN_INFORMATIVE_RATIO = 1.5
_PLURAL_UNIT_PATTERN = re.compile(r"(flow|peer|port|packet|byte|second)s\b")
_COMBINATION_TEXT = "common in normal flows, but not with this flow's other values"
# The gaps' standard deviation, relative to their mean, up to which a schedule is evident.
_MAX_SCHEDULED_VARIATION = 0.5
_REGULARITY_SUBJECTS = {
    "source": "the source's connections to this service",
    "destination": "all connections to this service",
}


class ColumnDescriber:
    """Compares the values of one of `model`'s columns with its benign baseline."""

    def __init__(self, model: Model, encoding: NumericScaler | OneHotEncoding) -> None:
        self.name = encoding.name
        self._encoding = encoding
        self._column = model.columns[self.name]
        self._distribution = model.baseline.distributions[self.name]
        self._features = model.encoder.feature_slices[self.name]
        self._examples = model.baseline.examples[:, self._features]
        self._is_canonical = model.profile.canonical
        self._template = QUANTITY_TEMPLATES.get(self.name) if self._is_canonical else None

    def differs_from_neighbor(self, row: dict[str, Any], neighbor: NDArray) -> bool:
        """Return whether `row` has a quantity far from that of the encoded row `neighbor`."""
        encoding = self._encoding
        value = row[self.name]
        if isinstance(encoding, OneHotEncoding) or self._column.unit == "port":
            return False
        if not _is_number(value):
            return True
        low, high = sorted((value, self._decode_number(encoding, neighbor)))
        return high - low > (_MIN_INFORMATIVE_RATIO - 1) * abs(low)

    def is_unusual(self, row: dict[str, Any]) -> bool:
        """Return whether the value in `row` is rare in benign flows, or outside their range."""
        encoding = self._encoding
        distribution = self._distribution
        value = row[self.name]
        if isinstance(encoding, OneHotEncoding):
            return self._get_category_fraction(encoding, _to_category(value)) < _RARE_FRACTION
        if not _is_number(value):
            return distribution.fractions[-1] < _RARE_FRACTION
        if encoding.limit is not None:
            return value > encoding.limit
        if encoding.common_values:
            return self._is_rare_port(encoding, value)
        if distribution.low is None or distribution.high is None:
            return True
        return not distribution.low <= value <= distribution.high

    def describe_value(self, row: dict[str, Any], neighbor: NDArray) -> str:
        """Return a text such as "source: 412 distinct ports in 60 s; normal is at most 9".

        `neighbor` is the nearest encoded benign row. It is the reference for a number that is not
        unusual by itself.
        """
        encoding = self._encoding
        value = row[self.name]
        if isinstance(encoding, OneHotEncoding):
            return self._describe_category(encoding, _to_category(value))
        if not _is_number(value):
            missing_percent = 100 * self._distribution.fractions[-1]
            return f"{self._describe_missing_value()}, as in {missing_percent:.2g}% of normal flows"
        if self._column.unit == "port":
            return self._describe_port(row)
        neighbor_value = self._decode_number(encoding, neighbor)
        if self._column.unit.startswith("regularity"):
            return self._describe_regularity(value, neighbor_value)
        observation = self._describe_number(value)
        if encoding.limit is not None:
            return f"{observation}; the limit for this network is {encoding.limit:,.0f}"
        return f"{observation}; {self._compare_number(value, neighbor_value)}"

    def _decode_number(self, scaler: NumericScaler, encoded_row: NDArray) -> float:
        return float(scaler.inverse_transform(encoded_row[self._features][0]).round(9))

    def _describe_missing_value(self) -> str:
        if self._is_canonical and self.name == "dst_packet_size":
            return "received no packets"
        return f"{self.name} is missing"

    def _describe_number(self, value: float) -> str:
        quantity = self._format_quantity(value)
        if self._template:
            return self._template.format(quantity)
        column = self._column
        return f"{column.title or column.name}: {quantity}{_format_unit_suffix(column, value)}"

    def _compare_number(self, value: float, neighbor_value: float) -> str:
        distribution = self._distribution
        if distribution.high is not None and value > distribution.high:
            return f"normal is at most {self._format_quantity(distribution.high)}"
        if distribution.low is not None and value < distribution.low:
            return f"normal is at least {self._format_quantity(distribution.low)}"
        direction = "high" if value > neighbor_value else "low"
        if self._column.integer:
            neighbor_value = round(neighbor_value)
        expected = self._format_quantity(neighbor_value)
        return f"{direction} for this kind of traffic, where normal is about {expected}"

    def _describe_regularity(self, regularity: float, neighbor_regularity: float) -> str:
        subject = _REGULARITY_SUBJECTS[self._column.title]
        window = self._column.unit.removeprefix("regularity ")
        if regularity <= 0:
            return f"{subject} are too few {window} to show the repetition that is normal here"
        variation = 1 / regularity - 1
        if regularity < neighbor_regularity:
            pattern = "are less evenly spaced than in normal traffic of this kind"
        elif variation <= _MAX_SCHEDULED_VARIATION:
            pattern = "recur on a schedule, unlike normal traffic of this kind"
        else:
            pattern = "recur more steadily than in normal traffic of this kind"
        return f"{subject} {pattern} (gaps ± {variation:.0%} {window})"

    def _describe_port(self, row: dict[str, Any]) -> str:
        subject = f"{self.name}: {row[self.name]:.0f}"
        if self._is_canonical:
            subject = describe_icmp_message(row) or f"destination port {row[self.name]:.0f}"
        comparison = "uncommon in normal flows" if self.is_unusual(row) else _COMBINATION_TEXT
        return f"{subject}; {comparison}"

    def _describe_category(self, encoding: OneHotEncoding, category: str) -> str:
        fraction = self._get_category_fraction(encoding, category)
        # The baseline is a sample without the excluded rows, but the encoder saw every row.
        if category not in encoding.values:
            is_every_category_listed = len(encoding.values) < MAX_CATEGORIES
            frequency = "not seen" if is_every_category_listed else "not a common value"
            comparison = f"{frequency} in the rows that the model was trained on"
        elif fraction >= _RARE_FRACTION:
            comparison = _COMBINATION_TEXT
        elif fraction > 0:
            comparison = f"seen in {100 * fraction:.2g}% of normal flows"
        else:
            comparison = "seen in training, but not in the model's sample of normal flows"
        return f"{self._format_category(category)}; {comparison}"

    def _format_category(self, category: str) -> str:
        if self._is_canonical and self.name == "state" and category in STATE_MEANINGS:
            return f"{STATE_MEANINGS[category]} (state {category.upper()})"
        if self._column.unit == "protocol":
            category = PROTOCOL_NAMES.get(category, category)
        return f"{self.name}: {category or 'missing'}"

    def _format_quantity(self, value: float) -> str:
        if self._template:
            return format_flow_quantity(value, self._column.unit)
        return f"{value:.0%}" if _is_fraction_column(self._column) else format_number(value)

    def _get_category_fraction(self, encoding: OneHotEncoding, category: str) -> float:
        """Return the benign frequency of `category`, or 0 if `encoding` does not list it."""
        if category not in encoding.values:
            return 0.0
        return self._distribution.fractions[encoding.values.index(category)]

    def _is_rare_port(self, scaler: NumericScaler, port: float) -> bool:
        if port not in scaler.common_values:
            return True
        # The one-hot features of the common ports precede the last feature.
        one_hot_index = scaler.common_values.index(port) - len(scaler.common_values) - 1
        return bool(self._examples[:, one_hot_index].mean() < _RARE_FRACTION)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float) and not math.isnan(value)


def _is_fraction_column(column: Column) -> bool:
    """Return whether the unit of `column` names a whole, as "of flows" does."""
    return column.unit.startswith("of ")


def _to_category(value: object) -> str:
    return normalize_category("" if value is None else str(value))


def _format_unit_suffix(column: Column, value: float) -> str:
    if not column.unit:
        return ""
    if value == 1 and not _is_fraction_column(column):
        return " " + _PLURAL_UNIT_PATTERN.sub(r"\1", column.unit, count=1)
    return f" {column.unit}"
