"""Summary statistics of packet sizes or gaps: their update with new values, and bounds on them."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import Interval, Operand, make_interval, select_intervals
from flowvax.adversarial.packets.model import AddedPackets, ColumnArrays, Split

# The suffixes of the columns of the mean, the standard deviation, the minimum and the maximum.
type Suffixes = tuple[str, str, str, str]

_DEFAULT_SUFFIXES = ("mean", "std", "min", "max")


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of `count` non-negative values in each row. All are 0 without values.

    `std` is the sample standard deviation. `prefix` and `suffixes` name the columns.
    """

    count: NDArray
    total: NDArray
    std: NDArray
    minimum: NDArray
    maximum: NDArray
    prefix: str = ""
    suffixes: Suffixes = _DEFAULT_SUFFIXES

    @classmethod
    def read_columns(
        cls,
        columns: ColumnArrays,
        prefix: str,
        count: NDArray,
        total: NDArray | None = None,
        suffixes: Suffixes = _DEFAULT_SUFFIXES,
    ) -> Statistics:
        """Read the columns that start with `prefix`. By default, `total` follows from the mean."""
        mean, std, minimum, maximum = (columns[f"{prefix}_{suffix}"] for suffix in suffixes)
        count = np.maximum(count, 0)
        total = mean * count if total is None else total
        return cls(count, total, std, minimum, maximum, prefix, suffixes)

    @property
    def mean(self) -> NDArray:
        return self.total / np.maximum(self.count, 1)

    @property
    def squared_deviation_sum(self) -> NDArray:
        return self.std**2 * np.maximum(self.count - 1, 0)

    def reconcile_values(self) -> Statistics:
        """Return the nearest statistics that some values have, given `count` and `total`.

        Statistics that were rounded one by one can contradict each other.
        """
        count = self.count
        other_count = np.maximum(count - 1, 1)
        minimum = np.where(count == 1, self.total, np.minimum(self.minimum, self.mean))
        maximum = np.clip(
            self.maximum, (self.total - minimum) / other_count, self.total - other_count * minimum
        )
        maximum = np.where(count > 1, np.ceil(maximum), minimum)

        # The deviations are least if all but the extremes are equal, and greatest if all but one
        # value are extremes.
        inner_count = np.maximum(count - 2, 0)
        inner_mean = (self.total - minimum - maximum) / np.maximum(inner_count, 1)
        least = (minimum - self.mean) ** 2 + (maximum - self.mean) ** 2
        least += inner_count * (inner_mean - self.mean) ** 2
        spread = maximum - minimum
        remainder = (self.total - count * minimum) % np.maximum(spread, 1)
        greatest = count * (maximum - self.mean) * (self.mean - minimum)
        greatest -= remainder * (spread - remainder)
        deviation_sum = np.clip(self.squared_deviation_sum, least, greatest).clip(0)
        std = np.sqrt(deviation_sum / other_count)
        return replace(self, std=std, minimum=minimum, maximum=maximum)

    def add_values(self, value: NDArray, count: NDArray) -> Statistics:
        """Return the statistics with `count` more copies of `value`."""
        new_count = self.count + count
        weight = self.count * count / np.maximum(new_count, 1)
        deviation_sum = self.squared_deviation_sum + weight * (value - self.mean) ** 2
        minimum = np.where(self.count > 0, np.minimum(self.minimum, value), value)
        return replace(
            self,
            count=new_count,
            total=self.total + count * value,
            std=np.sqrt(deviation_sum / np.maximum(new_count - 1, 1)),
            minimum=np.where(count > 0, minimum, self.minimum),
            maximum=np.where(count > 0, np.maximum(self.maximum, value), self.maximum),
        )

    def add_split(self, values: Split, added: AddedPackets) -> Statistics:
        """Return the statistics with one of `values` for each packet of `added`."""
        with_first = self.add_values(values.first, added.count > 0)
        return with_first.add_values(values.other, added.later_count)

    def increase_values(
        self, count: NDArray | int, total: NDArray, increase: NDArray
    ) -> Statistics:
        """Add `increase` to each of `count` values whose sum is `total`. Keep the extremes."""
        added_total = count * increase
        deviation_sum = (
            self.squared_deviation_sum
            + 2 * increase * (total - count * self.mean)
            + added_total * increase * (1 - count / np.maximum(self.count, 1))
        )
        std = np.sqrt(deviation_sum.clip(0) / np.maximum(self.count - 1, 1))
        return replace(self, total=self.total + added_total, std=std)

    def scale_values(self, factor: NDArray) -> Statistics:
        """Multiply every value by `factor`, and round the total and the extremes.

        The result is reconciled, as rounding can make the statistics contradict each other.
        """
        return replace(
            self,
            total=(self.total * factor).round(),
            std=self.std * factor,
            minimum=(self.minimum * factor).round(),
            maximum=(self.maximum * factor).round(),
        ).reconcile_values()

    def to_columns(self) -> dict[str, NDArray]:
        """Return the statistics by column name."""
        return self._name_columns(self.mean, self.std, self.minimum, self.maximum)

    def bound_columns(
        self, added_count: Interval, increase: Interval, can_split: bool = False
    ) -> dict[str, Interval]:
        """Bound the columns after `added_count` values are added and the total grows by `increase`.

        The increase may go to new values and to existing ones in any proportion. With `can_split`,
        a new value may also be cut from an existing one, as when a packet falls within a gap.
        """
        max_parts = added_count.high + 1 if can_split else 1
        largest = self.maximum + increase.high
        # A sum of squares grows least if the increase is spread evenly, and most if it is not.
        square_sums = make_interval(
            self._square_sum / max_parts
            + increase.low**2 / np.maximum(self.count + added_count.high, 1),
            self._square_sum + largest**2 - self.maximum**2,
        )
        minimum = make_interval(
            np.where(added_count.high > 0, np.minimum(self.minimum, 0), self.minimum),
            self.minimum + increase.high,
        )
        maximum = make_interval(self.maximum / max_parts, largest)
        return self._bound_moments(added_count, increase, square_sums, minimum, maximum)

    def bound_appended_values(
        self, added_count: Interval, increase: Interval
    ) -> dict[str, Interval]:
        """Bound the columns after `added_count` values, at least 1, that sum to `increase`.

        The existing values stay the same. The bounds are exact for one value of a known size.
        """
        average = increase / added_count
        square_sums = self._square_sum + make_interval(increase.low * average.low, increase.high**2)
        smallest = make_interval(increase.low * (added_count.high == 1), average)
        minimum = smallest.map_ends(
            lambda end: np.where(self.count > 0, np.minimum(self.minimum, end), end)
        )
        maximum = make_interval(average, increase).clip_below(self.maximum)
        return self._bound_moments(added_count, increase, square_sums, minimum, maximum)

    @property
    def _square_sum(self) -> NDArray:
        return self.squared_deviation_sum + self.total * self.mean

    def _bound_moments(
        self,
        added_count: Interval,
        increase: Interval,
        square_sums: Interval,
        minimum: Interval,
        maximum: Interval,
    ) -> dict[str, Interval]:
        """Add the mean and the deviation to the bounds of the extremes, which the mean tightens."""
        count = self.count + added_count
        total = self.total + increase
        mean = total / count.clip_below(1)
        # The margin covers the cancellation in this difference.
        deviation_sum = (square_sums - total * mean).add_margin(1e-12 * square_sums.high)
        variance = deviation_sum.clip_below(0) / (count - 1).clip_below(1)
        return self._name_columns(
            mean,
            select_intervals(count.high < 2, 0.0, variance.map_ends(np.sqrt)),
            make_interval(minimum, np.minimum(minimum.high, mean.high)),
            make_interval(np.maximum(maximum.low, mean.low), maximum),
        )

    def _name_columns[T: Operand](self, *values: T) -> dict[str, T]:
        pairs = zip(self.suffixes, values, strict=True)
        return {f"{self.prefix}_{suffix}": value for suffix, value in pairs}
