"""Contact with the destination of an incident that an analyst confirmed on another host."""

from functools import partial

import polars as pl

from flowvax.behavior.baseline import MIN_SHARED_HOST_COUNT
from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_flow_count,
)
from flowvax.behavior.ports import DNS_PORT, NTP_PORT
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.units import format_count
from flowvax.behavior.view import IS_CLIENT_TRAFFIC, SiteView, summarize_groups

CONTACT_POINTS = 14.0

_TECHNIQUE = ("T1071", "Application Layer Protocol")
_INFRASTRUCTURE_PORTS = (DNS_PORT, NTP_PORT, 853)
_INCIDENT_KEY = ("match", "incident_source")
_DESTINATION_SCHEMA = {
    "match": pl.String,
    "incident": pl.String,
    "incident_source": pl.String,
    "is_named": pl.Boolean,
}


def find_contacts(view: SiteView, is_query: bool) -> pl.DataFrame | None:
    destinations = _list_destinations(view, is_query)
    if destinations.is_empty():
        return None
    values = destinations["match"].implode()
    name = pl.col("domain" if is_query else "name")
    is_contact = name.is_in(values)
    if not is_query:
        is_address = pl.col("dst_ip").is_in(values) & ~pl.col("is_proxied")
        is_contact = (is_contact | is_address) & ~pl.col("is_dst_home")
    key = pl.col("device_key").hash() ^ pl.col("domain_key") if is_query else "peer_key"
    rows = view.select_groups(IS_CLIENT_TRAFFIC & is_contact, key)
    if rows.is_empty():
        return None
    rows = (
        rows.with_columns(match=pl.when(name.is_in(values)).then(name).otherwise("dst_ip"))
        .join(destinations, left_on=["match", "src_ip"], right_on=_INCIDENT_KEY, how="anti")
        .join(destinations.sort("incident", *_INCIDENT_KEY).unique("match", keep="first"), "match")
    )
    groups = summarize_groups(
        rows if is_query else _drop_shared(view, rows),
        **{
            column: pl.col(column).sort_by("incident", "match").first()
            for column in ("match", "incident", "incident_source")
        },
    )
    return score_groups(view, groups, pl.lit(CONTACT_POINTS)).with_columns(is_query=is_query)


def _list_destinations(view: SiteView, is_query: bool) -> pl.DataFrame:
    """Return a row for each destination and source of each confirmed attack."""
    rows = [
        (destination, attack.incident, source, bool(attack.names))
        for attack in view.config.confirmed_attacks
        if attack.is_tunnel == is_query
        for destination in (*attack.names, *attack.addresses)
        for source in attack.sources
    ]
    return pl.DataFrame(rows, _DESTINATION_SCHEMA, orient="row")


def _drop_shared(view: SiteView, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop the matches of a service that the site relies on, and of an address of a CDN."""
    confirmed_names = [name for attack in view.config.confirmed_attacks for name in attack.names]
    other_domains = pl.col("domain").filter(~pl.col("name").is_in(confirmed_names)).drop_nulls()
    rows = view.join_related(rows, "address_key", other_domain_count=other_domains.n_unique())
    address_host_count = view.look_up(rows, "address")
    is_shared_address = (
        (pl.col("other_domain_count") > (~pl.col("is_named")).cast(pl.UInt32))
        | (address_host_count >= MIN_SHARED_HOST_COUNT)
        | (address_host_count > 0)
        & (pl.col("is_named") | pl.col("dst_port").is_in(_INFRASTRUCTURE_PORTS).fill_null(False))
    )
    is_shared_name = view.look_up(rows, "name") >= MIN_SHARED_HOST_COUNT
    is_address_match = pl.col("match") == pl.col("dst_ip")
    return rows.filter(~pl.when(is_address_match).then(is_shared_address).otherwise(is_shared_name))


def describe_contact(candidate: Candidate) -> Description:
    incident = candidate["incident"]
    if candidate["is_query"]:
        subject = f"query {candidate['match']}"
        contact = f"queried {candidate['match']} {format_count(candidate['flow_count'], 'time')}"
    else:
        subject = candidate["name"] or candidate["dst_ip"]
        contact = f"to {format_destination(candidate)}, {format_flow_count(candidate)}"
    return Description(
        subject,
        f"{contact}; the destination of the confirmed attack {incident}",
        f"{candidate['match']} is the destination of incident {incident} on "
        f"{candidate['incident_source']}, which an analyst confirmed as an attack.",
        {"confirmed_incident": incident, "confirmed_destination": candidate["match"]},
    )


DETECTOR = Detector(
    "confirmed_destination", _TECHNIQUE, partial(find_contacts, is_query=False), describe_contact
)
QUERY_DETECTOR = Detector(
    "confirmed_destination",
    _TECHNIQUE,
    partial(find_contacts, is_query=True),
    describe_contact,
    reads_queries=True,
)
