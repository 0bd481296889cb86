"""Contact with an address, a network or a domain on one of the user's indicator lists."""

from functools import partial

import polars as pl

from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_flow_count,
)
from flowvax.behavior.indicators import IndicatorSet
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.units import format_count
from flowvax.behavior.view import HAS_SESSION, SiteView, summarize_groups

CONTACT_POINTS = 16.0
INBOUND_POINTS = -8.0  # listed scanners probe every public address
SESSION_POINTS = 3.0

_TECHNIQUE = ("T1071", "Application Layer Protocol")


def find_indicator_matches(view: SiteView, is_query: bool) -> pl.DataFrame | None:
    indicators = view.config.indicators
    if not indicators:
        return None
    key = pl.col("device_key").hash() ^ pl.col("domain_key") if is_query else "peer_key"
    rows = view.select_groups(pl.col("is_listed"), key)
    if rows.is_empty():
        return None
    matches = [_find_match(indicators, row, is_query) for row in rows.iter_rows(named=True)]
    rows = rows.hstack(
        pl.DataFrame(matches, {"indicator": pl.String, "list": pl.String}, orient="row")
    )
    groups = summarize_groups(
        rows.drop_nulls("indicator"),
        indicator=pl.col("indicator").min(),
        list_name=pl.col("list").min(),
        has_session=HAS_SESSION.any() & pl.lit(not is_query),
    )
    points = (
        CONTACT_POINTS
        + INBOUND_POINTS * (pl.col("direction") == "inbound")
        + SESSION_POINTS * pl.col("has_session")
    )
    return score_groups(view, groups, points).with_columns(is_query=is_query)


def _find_match(
    indicators: IndicatorSet, row: Candidate, is_query: bool
) -> tuple[str | None, str | None]:
    # The name in an inbound request is whatever the remote client sent.
    name = "" if row["direction"] == "inbound" else row["name"] or ""
    match = indicators.find_domain(name)
    if not is_query:  # the flow that carried a query is matched by its addresses
        for address in (name, row["dst_ip"], row["src_ip"]):
            match = match or indicators.find_network(address)
    return match or (None, None)


def describe_indicator_match(candidate: Candidate) -> Description:
    listing = f"{candidate['indicator']} is listed in {candidate['list_name']}"
    if candidate["is_query"]:
        subject = f"query {candidate['indicator']}"
        contact = f"queried {candidate['name']} {format_count(candidate['flow_count'], 'time')}"
    else:
        subject = candidate["name"] or candidate["dst_ip"]
        contact = f"to {format_destination(candidate)}, {format_flow_count(candidate)}"
    outcome = " Data was exchanged." if candidate["has_session"] else ""
    return Description(
        subject,
        f"{contact}; {listing}",
        f"{listing}.{outcome}",
        {
            "indicator": candidate["indicator"],
            "list": candidate["list_name"],
            "has_session": candidate["has_session"],
        },
    )


DETECTOR = Detector(
    "indicator",
    _TECHNIQUE,
    partial(find_indicator_matches, is_query=False),
    describe_indicator_match,
)
QUERY_DETECTOR = Detector(
    "indicator",
    _TECHNIQUE,
    partial(find_indicator_matches, is_query=True),
    describe_indicator_match,
    reads_queries=True,
)
