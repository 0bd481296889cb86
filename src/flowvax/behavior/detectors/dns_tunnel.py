"""Data carried in many long, distinct names under one domain."""

import polars as pl

from flowvax.behavior.detectors.base import Candidate, Description, Detector, format_span
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.units import format_bytes
from flowvax.behavior.view import DEVICE_COUNT, IS_CLIENT_TRAFFIC, SiteView, summarize_groups

MIN_NAME_COUNT = 20
MIN_SUBDOMAIN_LENGTH = 20
POINTS_PER_DOUBLING = 2.0

_REFERENCE_BYTES = 200  # earns no points
_BASELINE_FRACTION = 0.25  # of the baseline's names under the domain earns no points either
_REVERSE_ZONE = r"\.arpa$"


def find_dns_tunnels(view: SiteView) -> pl.DataFrame | None:
    name = pl.col("name")
    length = name.str.len_bytes() - pl.col("domain").str.len_bytes()
    rows = view.select_groups(
        IS_CLIENT_TRAFFIC & (length > MIN_SUBDOMAIN_LENGTH) & ~name.str.contains(_REVERSE_ZONE),
        pl.col("device_key").hash() ^ pl.col("domain_key"),
        name.n_unique() >= MIN_NAME_COUNT,
    )
    if rows.is_empty():
        return None
    rows = view.join_related(rows, "domain_key", client_count=DEVICE_COUNT)
    groups = summarize_groups(
        rows.with_columns(
            baseline_count=view.look_up(rows, "queried_domain", "conversation_count"),
        ),
        name_count=name.n_unique(),
        subdomain_bytes=(length - 1).filter(name.is_first_distinct()).sum(),
        baseline_count=pl.col("baseline_count").max(),
        client_count=pl.col("client_count").max(),
        reported_name=pl.col("domain").first(),
    )
    reference = _REFERENCE_BYTES * (_BASELINE_FRACTION * pl.col("baseline_count")).clip(1)
    # A tunnel never repeats a name, while the long names of a CDN are queried again and again.
    unique_fraction = pl.col("name_count") / pl.col("flow_count")
    points = (
        POINTS_PER_DOUBLING * (pl.col("subdomain_bytes") / reference).log(2)
        + unique_fraction.log(2)
        - pl.col("client_count").log(2)
    )
    return score_groups(view, groups, points)


def describe_dns_tunnel(candidate: Candidate) -> Description:
    domain = candidate["reported_name"]
    name_count = candidate["name_count"]
    mean_length = round(candidate["subdomain_bytes"] / name_count)
    amount = format_bytes(candidate["subdomain_bytes"])
    return Description(
        domain,
        f"queried {name_count:,} long names under {domain} in {format_span(candidate)}, "
        f"{amount} in subdomains",
        f"The subdomains have {mean_length} characters on average, as in {candidate['name']}.",
        {
            "name_count": name_count,
            "mean_subdomain_length": mean_length,
            "subdomain_bytes": candidate["subdomain_bytes"],
            "client_count": candidate["client_count"],
        },
    )


DETECTOR = Detector(
    "dns_tunnel",
    ("T1071.004", "Application Layer Protocol: DNS"),
    find_dns_tunnels,
    describe_dns_tunnel,
    reads_queries=True,
)
