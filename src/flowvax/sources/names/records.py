"""The records that every source of names gives, and the keys by which flows find them.

A `key` is a 64-bit hash, and a `time` is in microseconds since 1970.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import polars as pl

from flowvax.counters import Counts
from flowvax.sources.names.normalization import ADDRESS_PATTERN


class ServerRank(IntEnum):
    """How a connection named its server. The lowest rank gives the flow's name."""

    PROXY = 0
    TLS = 1
    HTTP = 2
    PROXY_ADDRESS = 3  # the request to a proxy has an IP address, which any name replaces


_COMMON_COLUMNS = {"key": pl.UInt64(), "time": pl.Int64(), "name": pl.String()}
# The key of these two identifies a connection.
SERVER_SCHEMA = pl.Schema(_COMMON_COLUMNS | {"rank": pl.UInt8()})
# `transaction` is the DNS message ID if a query and its response are separate records, else null.
QUERY_SCHEMA = pl.Schema(_COMMON_COLUMNS | {"is_failed": pl.Boolean(), "transaction": pl.Int32()})
# The key identifies a client, and an address that DNS gave it.
ANSWER_SCHEMA = pl.Schema(_COMMON_COLUMNS)
SCHEMAS = {"servers": SERVER_SCHEMA, "queries": QUERY_SCHEMA, "answers": ANSWER_SCHEMA}


@dataclass(frozen=True)
class NameRecords:
    """A frame for some of the keys of `SCHEMAS`, and the counts of the input that gave them."""

    frames: dict[str, pl.DataFrame] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)


def conform_records(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return the columns of `schema`, for the rows that have a key, a time and a name."""
    return rows.select(schema.names()).cast(schema).drop_nulls(list(_COMMON_COLUMNS))


def build_server_records(rows: pl.DataFrame) -> pl.DataFrame:
    """Conform `rows` to SERVER_SCHEMA. An IP address is kept as a name only behind a proxy."""
    is_address = pl.col("name").str.contains(ADDRESS_PATTERN)
    address_rank = pl.when(pl.col("rank") == ServerRank.PROXY).then(ServerRank.PROXY_ADDRESS.value)
    rows = rows.with_columns(rank=pl.when(is_address).then(address_rank).otherwise("rank"))
    return conform_records(rows, SERVER_SCHEMA).drop_nulls("rank")


def hash_uids(uids: pl.Series) -> pl.Series:
    """Return the key of each Zeek `uid` or Suricata `flow_id`."""
    return uids.cast(pl.String).hash().alias("key")


def hash_answers(clients: pl.Series, addresses: pl.Series, sensors: pl.Series | None) -> pl.Series:
    """Return the key of each client and address. A private address belongs to its sensor."""
    keys = clients.hash(1) ^ addresses.hash(2)
    if sensors is not None:
        keys = keys ^ (sensors.hash(3) * sensors.is_not_null())
    return keys.alias("key")


def get_hash_signature() -> str:
    """Return a value that is equal in the processes whose keys agree."""
    return str(hash_uids(pl.Series(["flowvax"])).item())
