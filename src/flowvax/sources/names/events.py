"""Converting the events of a log, whichever sensor wrote them, to name records."""

import polars as pl

from flowvax.schema import parsing
from flowvax.schema.distinct import map_distinct_expression, map_distinct_values
from flowvax.sources.names import normalization
from flowvax.sources.names.records import (
    ANSWER_SCHEMA,
    QUERY_SCHEMA,
    ServerRank,
    build_server_records,
    conform_records,
    hash_answers,
    hash_uids,
)

# Zeek logs NetBIOS, multicast DNS and LLMNR as DNS, but they name nothing outside the link.
_LOCAL_NAME_PORTS = ["137", "5353", "5355"]
_METHOD = pl.col("method").str.to_uppercase()
_PROXY_TARGET = (
    pl.when(_METHOD == "CONNECT")
    .then(pl.coalesce("uri", "host").str.extract(r"^(?:\w+://)?([^/?#]+)"))
    .otherwise(pl.col("uri").str.extract(r"^[A-Za-z]+://([^/?#]+)"))
)


def convert_events(events: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the frames of NameRecords for `events`.

    Every event has `time`, `uid` and `sensor`. The other columns are null where they do not apply:
    `server_name` for TLS; `method`, `uri` and `host` for HTTP; and `client`, `server_port`,
    `query`, `is_failed`, `transaction` and `answers` (separated by commas) for DNS.
    """
    events = events.with_columns(hash_uids(events["uid"]))
    frames = {}
    is_local = pl.col("server_port").is_in(_LOCAL_NAME_PORTS).fill_null(False)
    dns_events = events.filter(pl.col("query").is_not_null(), ~is_local)
    if dns_events.height:
        names = map_distinct_values(dns_events["query"], normalization.normalize_domains)
        dns_events = dns_events.with_columns(name=names)
        frames["queries"] = conform_records(dns_events, QUERY_SCHEMA)
        frames["answers"] = _convert_answers(dns_events)
    server_events = events.filter(pl.coalesce("server_name", "host", "uri").is_not_null())
    if server_events.height:
        frames["servers"] = _convert_servers(server_events)
    return frames


def _convert_servers(events: pl.DataFrame) -> pl.DataFrame:
    events = events.with_columns(proxy_target=_PROXY_TARGET)
    events = events.select(
        "key",
        "time",
        name=pl.coalesce("proxy_target", "server_name", "host"),
        rank=pl.when(pl.col("proxy_target").is_not_null())
        .then(ServerRank.PROXY.value)
        .when(pl.col("server_name").is_not_null())
        .then(ServerRank.TLS.value)
        .otherwise(ServerRank.HTTP.value),
    )
    servers = build_server_records(
        events.with_columns(normalization.normalize_hosts(events["name"]))
    )
    # Only the first request of a connection can name it.
    return servers.sort("time", "name").unique(["key", "rank"], keep="first")


def _convert_answers(events: pl.DataFrame) -> pl.DataFrame:
    """Give each address the name that the client asked for, and not that of an alias."""
    answers = (
        events.drop_nulls("answers")
        .select(
            "time",
            "name",
            client=map_distinct_expression(pl.col("client"), _compress_addresses, pl.String()),
            sensor=pl.col("sensor").map_batches(normalization.normalize_sensors, pl.String),
            address=pl.col("answers").str.split(","),
        )
        .explode("address")
        .with_columns(map_distinct_expression(pl.col("address"), _parse_addresses, pl.String()))
        .drop_nulls("address")
    )
    keys = hash_answers(answers["client"], answers["address"], answers["sensor"])
    return conform_records(answers.with_columns(keys), ANSWER_SCHEMA)


def _parse_addresses(answers: pl.Expr) -> pl.Expr:
    """Return null for an answer that is not an address. It may be an item of a JSON array."""
    text = answers.str.strip_chars(' []"').str.to_lowercase()
    return _compress_addresses(pl.when(text.str.contains(normalization.ADDRESS_PATTERN)).then(text))


def _compress_addresses(addresses: pl.Expr) -> pl.Expr:
    return addresses.map_batches(parsing.compress_ipv6, pl.String)
