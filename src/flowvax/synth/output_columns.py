"""Gives the rows of the GAN the labels and the column types of its input."""

import polars as pl
from numpy.typing import NDArray

from flowvax.schema.parsing import to_address
from flowvax.synth.gan import GanSpec
from flowvax.synth.training_table import RowClass, get_label_columns

# Text that is unchanged by a round trip through Int64.
_INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,17})$"


def restore_number_types(rows: pl.DataFrame, spec: GanSpec) -> pl.DataFrame:
    """Convert the integers and addresses that the GAN outputs as Float64."""
    columns = [
        column
        for column in spec.profile.columns
        if column.role == "number" and column.name in rows.columns
    ]
    if spec.config.enforces_constraints:
        integer_names = [column.name for column in columns if column.integer]
        rows = rows.cast(dict.fromkeys(integer_names, pl.Int64), strict=False)
    return rows.with_columns(
        to_address(rows[column.name].round()) for column in columns if column.unit == "address"
    )


def add_label_columns(
    rows: pl.DataFrame, spec: GanSpec, classes: tuple[RowClass, ...], class_indices: NDArray
) -> pl.DataFrame:
    """Add the labels of `classes[class_indices]`.

    A label or a category whose possible values are all integers, such as a protocol, becomes Int64.
    """
    labels = [
        pl.Series(name, [row_class.label_values[index] for row_class in classes], pl.String)
        for index, name in enumerate(get_label_columns(spec.profile))
    ]
    categories = [
        pl.Series(codec.name, codec.categories, pl.String)
        for codec in spec.codecs
        if codec.categories
    ]
    return rows.with_columns(label.gather(class_indices) for label in labels).with_columns(
        pl.col(values.name).cast(pl.Int64)
        for values in (*labels, *categories)
        if values.str.contains(_INTEGER_PATTERN).all()
    )
