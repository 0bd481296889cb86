"""The input records that a paired, stitched or deduplicated flow consists of."""

import polars as pl

from flowvax.schema.labels import ROW_INDEX_COLUMN

# The ports of each record as the input has them, since pairing rewrites those of ICMP.
ORIGINAL_SRC_PORT = "_own_src_port"
ORIGINAL_DST_PORT = "_own_dst_port"
REPLY_ROW = "_reply_row"
REPLY_SRC_PORT = "_reply_src_port"
REPLY_DST_PORT = "_reply_dst_port"
REVERSED = "_reversed"  # the flow's own record went from its destination to its source
MEMBER_COLUMNS = (
    ROW_INDEX_COLUMN,
    ORIGINAL_SRC_PORT,
    ORIGINAL_DST_PORT,
    REPLY_ROW,
    REPLY_SRC_PORT,
    REPLY_DST_PORT,
    REVERSED,
)
SLICES = "_slices"  # the MEMBER_COLUMNS of each slice of a stitched flow
DUPLICATES = "_duplicates"  # the other records of the same connection
DUPLICATES_TYPE = pl.List(pl.Struct({ROW_INDEX_COLUMN: pl.Int64, "uid": pl.String}))
FLOW_ID = "flow_id"

_PER_ENDPOINT_COLUMNS = (
    "{}_ip",
    "{}_port",
    "{}_packets",
    "{}_bytes",
    "{}_payload",
    "{}_flags",
    "{}_reporter",
    "_{}_key",
)


def has_members(flows: pl.DataFrame) -> bool:
    """Return whether a row of `flows` may stand for several input records."""
    return any(name in flows for name in (REPLY_ROW, SLICES, DUPLICATES))


def swap_endpoints(flows: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Swap source and destination in the rows that meet `condition`."""
    changes = {REVERSED: condition ^ REVERSED if REVERSED in flows else condition}
    for pattern in _PER_ENDPOINT_COLUMNS:
        src_name = pattern.format("src")
        dst_name = pattern.format("dst")
        if src_name in flows and dst_name in flows:
            changes[src_name] = pl.when(condition).then(dst_name).otherwise(src_name)
            changes[dst_name] = pl.when(condition).then(src_name).otherwise(dst_name)
    return flows.with_columns(**changes)


def expand_members(flows: pl.DataFrame, column_names: list[str]) -> pl.DataFrame:
    """Return a row for each input record, with its flow's `column_names` and its own endpoints.

    `flow_id` is the row index of the flow's first record.
    """
    member_names = [name for name in (*MEMBER_COLUMNS, SLICES, DUPLICATES) if name in flows]
    records = _expand_slices(flows.select(*column_names, *member_names))
    if REVERSED in records:
        records = swap_endpoints(records, pl.col(REVERSED))
    if DUPLICATES in records:
        records = _expand_duplicates(records)
    if REPLY_ROW in records:
        records = _expand_replies(records)
    return records.select(*column_names, FLOW_ID, ROW_INDEX_COLUMN)


def _expand_slices(flows: pl.DataFrame) -> pl.DataFrame:
    first_row = pl.min_horizontal(name for name in (ROW_INDEX_COLUMN, REPLY_ROW) if name in flows)
    if SLICES not in flows:
        return flows.with_columns(flow_id=first_row)
    unstitched = flows.filter(pl.col(SLICES).is_null()).drop(SLICES)
    stitched = flows.drop_nulls(SLICES).drop(MEMBER_COLUMNS, strict=False).with_row_index(FLOW_ID)
    slices = stitched.explode(SLICES).unnest(SLICES)
    return pl.concat(
        [
            unstitched.with_columns(flow_id=first_row),
            slices.with_columns(flow_id=first_row.min().over(FLOW_ID)),
        ],
        how="diagonal",
    )


def _expand_duplicates(records: pl.DataFrame) -> pl.DataFrame:
    duplicate_rows = pl.col(DUPLICATES).list.eval(pl.element().struct.field(ROW_INDEX_COLUMN))
    records = records.with_columns(flow_id=pl.min_horizontal(FLOW_ID, duplicate_rows.list.min()))
    own_names = [name for name in (ROW_INDEX_COLUMN, "uid") if name in records]
    duplicates = records.drop_nulls(DUPLICATES).drop(REPLY_ROW, strict=False).explode(DUPLICATES)
    duplicates = duplicates.with_columns(pl.col(DUPLICATES).struct.field(own_names))
    return pl.concat([records.drop(DUPLICATES), duplicates.drop(DUPLICATES)], how="diagonal")


def _expand_replies(records: pl.DataFrame) -> pl.DataFrame:
    requests = records.with_columns(src_port=ORIGINAL_SRC_PORT, dst_port=ORIGINAL_DST_PORT)
    replies = records.drop_nulls(REPLY_ROW).with_columns(
        pl.col(REPLY_ROW).alias(ROW_INDEX_COLUMN),
        src_ip="dst_ip",
        dst_ip="src_ip",
        src_port=REPLY_SRC_PORT,
        dst_port=REPLY_DST_PORT,
    )
    return pl.concat([requests, replies])
