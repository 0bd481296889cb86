"""Converting evading variants to rows in the input's own (native) columns."""

from copy import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import Attacker
from flowvax.adversarial.column_changes import PAYLOAD_COLUMN, PERTURBABLE_UNITS
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.evasion_search import EvadingVariants
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.header import get_input_header
from flowvax.pipeline.reading import read
from flowvax.schema.flow import FLOW_SCHEMA
from flowvax.schema.labels import FAMILY_COLUMN, LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile

_ROUND_TRIP_TOLERANCE = 1e-7
_CANONICAL_FALLBACK_NOTE = (
    "The input's own columns cannot hold the changes, so the examples are canonical flows."
)


def build_native_profile(flows: Flows) -> Profile:
    """Return the profile of the input's own columns, with `attacker_adds` carried over.

    A native column is marked if a canonical column that the attacker controls is computed from it.
    """
    native_profile = flows.to_native().profile
    if not flows.profile.canonical:
        return native_profile
    controlled_names = {column.name for column in flows.profile.columns if column.attacker_adds}
    expressions = flows.mappings[0].log_format.select_flow_expressions(native_profile.column_names)
    source_names = set()
    for name in (*controlled_names, PAYLOAD_COLUMN):
        source_names.update(expressions.get(name, pl.col(name)).meta.root_names())

    columns = []
    for column in native_profile.columns:
        is_perturbable = column.unit in PERTURBABLE_UNITS or column.name in controlled_names
        is_controlled = column.name in source_names and is_perturbable
        columns.append(replace(column, attacker_adds=is_controlled))
    return replace(native_profile, columns=tuple(columns))


def build_evading_examples(
    flows: Flows, attacker: Attacker, space: PerturbationSpace, evasions: EvadingVariants
) -> tuple[pl.DataFrame, list[str]]:
    """Return the variants of `evasions` as a table that flowvax can read again, and any notes.

    The table has the input's own columns if they can represent the variants, and otherwise those
    of canonical flows. A dimension that changes only the host context gets a column of its own.
    """
    variants = evasions.variants
    amounts = space.to_amounts(evasions.steps)
    context_columns = [pl.Series(name, amounts[name]) for name in space.context_dimension_names]
    if not flows.joins_records:
        examples = _build_native_examples(flows, attacker, space, variants, amounts)
        if not flows.profile.canonical or _is_round_trip_equal(examples, variants, flows, space):
            return examples.with_columns(context_columns), []

    flow_columns = [
        pl.col(name).cast(dtype, strict=False)
        for name, dtype in FLOW_SCHEMA.items()
        if name in variants
    ]
    examples = variants.select(flow_columns, label=LABEL_CLASS_COLUMN, family=FAMILY_COLUMN)
    return examples.with_columns(context_columns), [_CANONICAL_FALLBACK_NOTE]


def _build_native_examples(
    flows: Flows,
    attacker: Attacker,
    space: PerturbationSpace,
    variants: pl.DataFrame,
    amounts: dict[str, NDArray],
) -> pl.DataFrame:
    """Read the input records of `variants` again, and perturb them by the same `amounts`."""
    profile = build_native_profile(flows)
    is_evaded = pl.col(ROW_INDEX_COLUMN).is_in(variants[ROW_INDEX_COLUMN].implode())
    records = pl.concat(batch.filter(is_evaded) for batch in flows.to_native().read_records())
    changes = space.columns
    native_attacker = replace(
        attacker,
        adds={name: amount for name, amount in changes.column_budgets.items() if name in profile},
        sets={name: limits for name, limits in changes.column_ranges.items() if name in profile},
    )
    native_space = PerturbationSpace(profile, native_attacker, records.columns)
    if flows.profile.canonical:
        # Zeek leaves the duration of a one-packet flow unset.
        duration_names = [
            name
            for name in native_space.columns.increased_columns
            if profile[name].unit.endswith("seconds")
        ]
        records = records.with_columns(pl.col(duration_names).fill_null(0))
    # This also updates the columns that the model does not read, which `variants` lacks.
    records = native_space.perturb_rows(records, native_space.to_steps(amounts))
    if not flows.profile.canonical:
        records = records.with_columns(
            variants[name] for name in space.affected_columns if name in records
        )
    return pl.DataFrame(
        _restore_integer_dtype(records[name]).alias(header_name)
        for name, header_name in get_input_header(flows, profile).items()
    )


def _restore_integer_dtype(column: pl.Series) -> pl.Series:
    """Cast `column` to Int64 if that is lossless. Counts are read as floats, and codes as text."""
    if column.dtype not in (pl.Float64, pl.String):
        return column
    integers = column.cast(pl.Int64, strict=False)
    is_lossless = (integers.cast(column.dtype) == column).sum() == column.count()
    return integers if is_lossless else column


def _is_round_trip_equal(
    examples: pl.DataFrame, variants: pl.DataFrame, flows: Flows, space: PerturbationSpace
) -> bool:
    """Return whether reading the native `examples` reproduces the changes in `variants`."""
    if examples.is_empty():
        return True
    names = [name for name in space.columns.direct_columns if name != PAYLOAD_COLUMN]
    reread = read(examples).apply_profile(flows.profile).frame
    if not set(names) <= set(reread.columns):
        return False
    return np.allclose(
        reread[names].to_numpy(),
        variants[names].to_numpy(),
        rtol=0,
        atol=_ROUND_TRIP_TOLERANCE,
        equal_nan=True,
    )
