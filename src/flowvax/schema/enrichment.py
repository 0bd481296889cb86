"""The columns that `Flows.with_names()` adds to canonical batches.

Each column is absent when the input cannot supply it, and null on a flow that has no value.
"""

from typing import Final

import polars as pl

DST_NAME: Final = "_dst_name"
"""The destination's name: lower case, printable ASCII, without a port or a trailing dot."""

NAME_SOURCE: Final = "_name_source"
"""The origin of `DST_NAME`, one of the `*_SOURCE` constants."""

DNS_QUERIES: Final = "_dns_queries"
"""The DNS queries that the flow carried, as a list of `DNS_QUERY_TYPE`."""

SENSOR: Final = "_sensor"
"""The sensor that logged the flow."""

SRC_MAC: Final = "_src_mac"
"""The source's link-layer address, in lower case with colons."""

PROXY_SOURCE: Final = "proxy"
"""The name was requested from a web proxy, so `dst_ip` and `dst_port` are the proxy's."""
TLS_SOURCE: Final = "tls"
HTTP_SOURCE: Final = "http"
DNS_SOURCE: Final = "dns"

DNS_QUERY_TYPE: Final = pl.Struct({"name": pl.String, "is_failed": pl.Boolean})

ENRICHMENT_SCHEMA: Final[dict[str, pl.DataType]] = {
    DST_NAME: pl.String(),
    NAME_SOURCE: pl.String(),
    DNS_QUERIES: pl.List(DNS_QUERY_TYPE),
    SENSOR: pl.String(),
    SRC_MAC: pl.String(),
}
ENRICHMENT_COLUMNS: Final = tuple(ENRICHMENT_SCHEMA)
