"""The perturbations that an attacker's budget allows, their application to rows, and their bounds.

A perturbation is a vector of integer step counts, one for each dimension (added seconds, added
packets and so on). Its effect comes from up to three parts, in this order: the packet model of a
research format, the formulas and limits of the `Profile`, and host context. A column that none of
them explains keeps its value in a perturbed row, but is unbounded in an interval.
"""

from collections.abc import Collection, Iterable
from copy import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import PACKETS, PAYLOAD, Attacker
from flowvax.adversarial.column_changes import ColumnChanges
from flowvax.adversarial.context_changes import ContextChanges
from flowvax.adversarial.dimensions import (
    AmountDimension,
    PerturbationDimension,
    ShapeDimension,
    Steps,
)
from flowvax.adversarial.intervals import Interval, to_interval
from flowvax.adversarial.packets.changes import PacketChanges, find_packet_model
from flowvax.adversarial.packets.model import DELAYED_FRACTION, PADDED_FRACTION
from flowvax.features.context.windows import ContextWindows
from flowvax.schema import formats, formula, validity
from flowvax.schema.column_names import tokenize_name
from flowvax.schema.profile import Profile

# The canonical columns that describe the target, the replies and the connection state.
_FIXED_FLOW_COLUMNS = (
    "dst_ip",
    "dst_port",
    "protocol",
    "state",
    "dst_packets",
    "dst_bytes",
    "dst_payload",
    "dst_flags",
)
# The fraction of sampled perturbations that add exactly one packet, where a model needs packets.
_SINGLE_PACKET_FRACTION = 0.3


class PerturbationSpace:
    """All perturbations that `attacker` can apply to rows with the given columns of `profile`.

    Parameters
    ----------
    profile : Profile
        Names the format, and declares the units, limits and formulas of the columns.
    attacker : Attacker
        The budget.
    column_names : collection of str
        The columns that the rows have.
    windows : ContextWindows, optional
        The host context of the rows, if they have one. It enables the slowdown dimension.
    delays_unanswered : bool, default True
        Whether `perturb_rows` lengthens the existing gaps of a flow that has no reply, in a format
        that records gaps.

    Attributes
    ----------
    dimensions : list of PerturbationDimension
        Those of the packet model, then of the columns, then of the host context.
    max_steps : ndarray of shape (n_dimensions,)
        The budget, in steps.
    columns : ColumnChanges
        The changes to single columns.
    affected_columns : list of str
        The columns with a known dependence on the perturbation, host context included.
    unknown_columns : list of str
        The columns whose dependence is unknown.
    context_dimension_names : list of str
        Dimensions that change only the host context, so that no input column records them.
    """

    def __init__(
        self,
        profile: Profile,
        attacker: Attacker,
        column_names: Collection[str],
        windows: ContextWindows | None = None,
        delays_unanswered: bool = True,
    ) -> None:
        self._profile = profile
        self._attacker = attacker
        self._windows = windows
        self._column_names = list(column_names)
        model = find_packet_model(profile)
        self._packets = None
        if model:
            self._packets = PacketChanges(model, profile, attacker, column_names, delays_unanswered)
        self._favors_single_packet = model is not None and model.needs_added_packet
        packet_names = self._packets.changed_columns if self._packets else []
        self._modelled_names = packet_names + (self._packets.fixed_columns if self._packets else [])
        self.columns = ColumnChanges(profile, attacker, column_names, self._modelled_names)
        self._context = ContextChanges(windows, attacker) if windows else None

        self.dimensions: list[PerturbationDimension] = [
            *(self._packets.dimensions if self._packets else []),
            *self.columns.dimensions,
        ]
        self._packet_slice = slice(len(self.dimensions) - len(self.columns.dimensions))
        self._column_slice = slice(self._packet_slice.stop, len(self.dimensions))
        self.context_dimension_names = []
        if self._context:
            self.dimensions.append(self._context.dimension)
            self.context_dimension_names.append(self._context.dimension.name)
        self.max_steps: Steps = np.array(
            [dimension.max_steps for dimension in self.dimensions], np.int64
        )

        context_names = self._context.changed_columns if self._context else []
        changed_names = {*packet_names, *self.columns.changed_columns, *context_names}
        self.affected_columns = [name for name in column_names if name in changed_names]
        self.unknown_columns = self._find_unknown_columns(profile, packet_names)

    @property
    def budget(self) -> dict[str, float]:
        """The maximum amount or value of each dimension that has any steps, in its unit."""
        return {
            dimension.name: float(dimension.to_amount(dimension.max_steps))
            for dimension in self.dimensions
            if dimension.max_steps and not isinstance(dimension, ShapeDimension)
        }

    @property
    def is_amount(self) -> NDArray[np.bool_]:
        """Whether each dimension has a cost, unlike a header field or a shape."""
        return np.array([type(dimension) is AmountDimension for dimension in self.dimensions], bool)

    @property
    def is_shape(self) -> NDArray[np.bool_]:
        """Whether each dimension is a shape, which has no effect on intervals."""
        return np.array([type(dimension) is ShapeDimension for dimension in self.dimensions], bool)

    def scale_budget(self, fraction: float) -> Steps:
        """Return `fraction` of `max_steps`. Dimensions without a cost are whole unless it is 0."""
        fractions = np.where(self.is_amount, fraction, fraction > 0)
        return (self.max_steps * fractions).astype(np.int64)

    def list_search_budgets(self) -> list[Steps]:
        """Return `max_steps`, and for a packet model a part of it that sets no header.

        That part either adds one packet or changes only the existing ones. It changes the
        statistics of a flow least, so it has many evasions, but it is too small for a search of
        the whole budget to cover.
        """
        if self._packets is None:
            return [self.max_steps]
        is_count = np.array([dimension.name == PACKETS for dimension in self.dimensions])
        is_mixture = np.array(
            [dimension in (PADDED_FRACTION, DELAYED_FRACTION) for dimension in self.dimensions]
        )
        max_steps = self.max_steps * ((self.is_amount | self.is_shape) & ~is_mixture)
        max_steps[is_count] = max_steps[is_count].clip(max=1)
        if (max_steps == self.max_steps).all():
            return [self.max_steps]
        return [self.max_steps, max_steps]

    def build_hardening_space(self) -> PerturbationSpace:
        """Return the part of this space whose variants a classifier should learn as attacks.

        With longer gaps, a few unanswered packets equal a benign host's retries and keep-alives.
        Learning those as attacks would raise the threshold above the scores of real attacks.
        """
        return PerturbationSpace(
            self._profile,
            self._attacker,
            self._column_names,
            self._windows,
            delays_unanswered=False,
        )

    def build_appending_space(self) -> PerturbationSpace | None:
        """Return the space of the same attacker without `inserts`, if its bounds are tighter."""
        model = find_packet_model(self._profile)
        attacker = self._attacker
        if not (model and model.bounds_appended_packets and attacker.inserts and attacker.packets):
            return None
        return PerturbationSpace(
            self._profile, replace(attacker, inserts=False), self._column_names, self._windows
        )

    def get_required_columns(self, scored: Iterable[str]) -> list[str]:
        """Return the columns needed to perturb a row and then to score the columns `scored`."""
        required = {
            *scored,
            *self.affected_columns,
            *self._modelled_names,
            *self.columns.input_columns,
            self._profile.protocol_column,
        }
        return [name for name in self._column_names if name in required]

    def to_amounts(self, steps: Steps) -> dict[str, NDArray]:
        """Convert `steps` of shape (..., n_dimensions) to amounts by dimension name."""
        return {
            dimension.name: dimension.to_amount(steps[..., i])
            for i, dimension in enumerate(self.dimensions)
        }

    def to_steps(self, amounts: dict[str, NDArray]) -> Steps:
        """Invert `to_amounts`. A dimension that is absent from `amounts` gets zero steps."""
        row_count = max(map(len, amounts.values()), default=0)
        steps = np.zeros((row_count, len(self.dimensions)), np.int64)
        for i, dimension in enumerate(self.dimensions):
            if dimension.name in amounts:
                steps[:, i] = dimension.to_steps(amounts[dimension.name])
        return steps

    def perturb_rows(self, rows: pl.DataFrame, steps: Steps) -> pl.DataFrame:
        """Apply `steps`, of shape (n_rows, n_dimensions), and recompute the dependent columns."""
        pinned_columns = [rows[name] for name in self.columns.pinned_columns if name in rows]
        if self._packets:
            rows = self._packets.perturb_rows(rows, steps[:, self._packet_slice])
        rows = self.columns.perturb_rows(rows, steps[:, self._column_slice])
        if self._context:
            rows = self._context.perturb_rows(rows, steps[:, -1])
        return rows.with_columns(pinned_columns)

    def find_invalid_variants(
        self, originals: pl.DataFrame, variants: pl.DataFrame
    ) -> NDArray[np.bool_]:
        """Return whether each of `variants` breaks a rule of a column that its original keeps."""
        violations = validity.find_violations(variants, self._profile).to_numpy()
        is_invalid = violations.any(axis=1)
        if is_invalid.any():
            inherited = validity.find_violations(originals.filter(is_invalid), self._profile)
            is_new = violations[is_invalid] & ~inherited.to_numpy()
            is_invalid[np.flatnonzero(is_invalid)] = is_new.any(axis=1)
        return is_invalid

    def compute_intervals(self, rows: pl.DataFrame, low: Steps, high: Steps) -> dict[str, Interval]:
        """Bound each column that can change, over all perturbations from `low` to `high`.

        `low` and `high` have shape (n_rows, n_dimensions), and are the inclusive corners of one box
        of perturbations for each of `rows`.
        """
        intervals = {}
        if self._packets:
            packet_slice = self._packet_slice
            intervals = self._packets.compute_intervals(
                rows, low[:, packet_slice], high[:, packet_slice]
            )
        any_value = to_interval(np.full(rows.height, np.nan))
        intervals |= {name: any_value for name in self.unknown_columns if name in rows}
        intervals = self.columns.compute_intervals(
            rows, low[:, self._column_slice], high[:, self._column_slice], intervals
        )
        if self._context:
            # A column budget can be one of time, whatever its name.
            is_timing = [dimension.name not in (PACKETS, PAYLOAD) for dimension in self.dimensions]
            intervals |= self._context.compute_intervals(rows, high[:, is_timing].any(axis=1))
        for name in self.columns.pinned_columns:
            intervals.pop(name, None)
        return intervals

    def sample_steps(
        self, shape: tuple[int, ...], rng: np.random.Generator, max_steps: Steps
    ) -> Steps:
        """Sample perturbations up to `max_steps`, as an array of shape (*shape, n_dimensions)."""
        component, fraction = rng.random((2, *shape, len(max_steps)))
        steps = np.zeros(component.shape, np.int64)
        for i, dimension in enumerate(self.dimensions):
            samples = dimension.sample_steps(component[..., i], fraction[..., i], max_steps[i])
            steps[..., i] = samples.round()
        if self._favors_single_packet:
            # One packet changes the statistics of a short flow least, so it is a likely evasion.
            index = [dimension.name for dimension in self.dimensions].index(PACKETS)
            is_single = rng.random(shape) < _SINGLE_PACKET_FRACTION
            steps[is_single, index] = min(max_steps[index], 1)
        return steps

    def _find_unknown_columns(self, profile: Profile, packet_names: list[str]) -> list[str]:
        """Return the columns that are neither known to stay the same nor derived from known ones.

        `packet_names` are the columns that the packet model changes.
        """
        direct_names = self.columns.direct_columns
        known_names = {*_list_fixed_columns(profile), *direct_names, *self.columns.pinned_columns}
        # A packet model explains added packets, but not a change to one of its columns alone.
        if set(direct_names).isdisjoint(self._modelled_names):
            known_names.update(self._modelled_names)
        columns = [column for column in profile.columns if column.name in self._column_names]
        for column in validity.sort_by_dependency(columns):
            if column.formula:
                input_names = formula.get_formula_inputs(column.formula)
                if input_names <= known_names and input_names.isdisjoint(packet_names):
                    known_names.add(column.name)
        return [column.name for column in columns if column.name not in known_names]


def _list_fixed_columns(profile: Profile) -> set[str]:
    """Return the columns of `profile` that added packets do not change, in any format."""
    # The attacker chooses its own port, and may choose its address.
    names = {
        column.name
        for column in profile.columns
        if column.unit.startswith("protocol")
        or (column.unit in ("port", "address") and "dst" in tokenize_name(column.name))
    }
    if profile.canonical:
        return names.union(_FIXED_FLOW_COLUMNS)
    log_format = formats.FORMATS_BY_NAME.get(profile.name)
    if log_format is None or not log_format.is_operational:
        return names
    # A log's own column is fixed if it alone determines a fixed canonical column, and no other.
    fixed_names = set()
    changed_names = set()
    for name, expression in log_format.select_flow_expressions(profile.column_names).items():
        source_names = set(expression.meta.root_names())
        if name in _FIXED_FLOW_COLUMNS and len(source_names) == 1:
            fixed_names |= source_names
        elif name.startswith("src_") or name == "duration":
            changed_names |= source_names
    return names | (fixed_names - changed_names)
