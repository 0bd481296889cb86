"""The fields of Suricata's dns, tls, http and quic events, with DNS in versions 2 and 3."""

from typing import Any

import polars as pl

NAME_LINE_PATTERN = r'"event_type"\s*:\s*"(dns|tls|http|quic)"'
SENSOR_KEY = "host"
MAC_KEY = "ether.src_macs"


def _make_text_fields(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.String)


JSON_SCHEMA: dict[str, Any] = {
    **_make_text_fields("timestamp", "flow_id", "src_ip", "dest_ip", "src_port", "dest_port"),
    SENSOR_KEY: pl.String,
    "tls": pl.Struct(_make_text_fields("sni")),
    "quic": pl.Struct(_make_text_fields("sni")),
    "http": pl.Struct(_make_text_fields("hostname", "url", "http_method")),
    "dns": pl.Struct(
        {
            **_make_text_fields("type", "id", "rrname", "rcode"),
            "queries": pl.List(pl.Struct(_make_text_fields("rrname"))),
            "answers": pl.List(pl.Struct(_make_text_fields("rrtype", "rdata"))),
            "grouped": pl.Struct(_make_text_fields("A", "AAAA")),
        }
    ),
}


def select_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert rows of JSON_SCHEMA to the columns of `events.convert_events`."""
    dns = pl.col("dns").struct
    http = pl.col("http").struct
    answer = pl.element().struct
    address = pl.when(answer["rrtype"].is_in(["A", "AAAA"])).then(answer["rdata"])
    detailed_answers = dns["answers"].list.eval(address).list.join(",")
    grouped_answers = pl.concat_str(
        dns["grouped"].struct["A"], dns["grouped"].struct["AAAA"], separator=",", ignore_nulls=True
    )
    # A response has the endpoints of its flow or of its packet, depending on the version.
    is_from_server = (pl.col("src_port") == "53") & (pl.col("dest_port") != "53")
    return rows.select(
        time="timestamp",
        uid="flow_id",
        sensor=SENSOR_KEY,
        server_name=pl.coalesce(pl.col("tls").struct["sni"], pl.col("quic").struct["sni"]),
        method=http["http_method"],
        uri=http["url"],
        host=http["hostname"],
        client=pl.when(is_from_server).then("dest_ip").otherwise("src_ip"),
        server_port=pl.when(is_from_server).then("src_port").otherwise("dest_port"),
        query=pl.coalesce(dns["queries"].list.first().struct["rrname"], dns["rrname"]),
        is_failed=(dns["rcode"] != "NOERROR").fill_null(False),
        transaction=dns["id"].cast(pl.Int32, strict=False),
        answers=pl.coalesce(detailed_answers, grouped_answers),
    )
