"""Queries for many domains that do not exist, as a domain generation algorithm makes."""

import polars as pl

from flowvax.behavior.detectors.base import Candidate, Description, Detector, format_span
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.store import IS_ANSWERED
from flowvax.behavior.view import IS_CLIENT_TRAFFIC, SiteView, summarize_groups

MIN_DOMAIN_COUNT = 8
POINTS_PER_DOUBLING = 2.0
RANDOM_POINTS = 3.0

_BASELINE_FRACTION = 0.25  # of the host's failed names in the baseline earns no points
_LOCAL_NAME = r"^[^.]*$|\.(arpa|local|localdomain|lan|home|corp|internal)$"
# Four consonants in a row, or digits among letters, are rare in the names that people choose.
_RANDOM_LABEL = r"^[^.]*([b-df-hj-np-tv-xz]{4}|[a-z]\d+[a-z]+\d)"
_EXAMPLE_COUNT = 3


def find_generated_domains(view: SiteView) -> pl.DataFrame | None:
    domain = pl.col("domain")
    rows = view.select_groups(
        IS_CLIENT_TRAFFIC & ~IS_ANSWERED & ~domain.str.contains(_LOCAL_NAME),
        "device_key",
        domain.n_unique() >= MIN_DOMAIN_COUNT,
    )
    if rows.is_empty():
        return None
    # A domain that anyone has resolved exists, and only a name under it failed.
    resolved_keys = view.aggregate_site(IS_ANSWERED, ["domain_key"], rows["domain_key"])
    rows = rows.join(resolved_keys, on="domain_key", how="anti")
    groups = summarize_groups(
        rows.with_columns(baseline_count=view.look_up(rows, "querier", "failed_domain_count")),
        domain_count=domain.n_unique(),
        random_fraction=domain.unique().str.contains(_RANDOM_LABEL).mean(),
        examples=domain.unique().sort().head(_EXAMPLE_COUNT),
        baseline_count=pl.col("baseline_count").max(),
    ).filter(pl.col("domain_count") >= MIN_DOMAIN_COUNT)
    reference = (_BASELINE_FRACTION * pl.col("baseline_count")).clip(2)
    points = POINTS_PER_DOUBLING * (pl.col("domain_count") / reference).log(2)
    return score_groups(view, groups, points + RANDOM_POINTS * pl.col("random_fraction"))


def describe_generated_domains(candidate: Candidate) -> Description:
    domains = f"{candidate['domain_count']:,} domains that do not resolve"
    return Description(
        "",
        f"queried {domains} in {format_span(candidate)}, such as {candidate['examples'][0]}",
        f"The host queried {domains}, and {candidate['random_fraction']:.0%} of them look random: "
        f"{', '.join(candidate['examples'])}.",
        {
            "domain_count": candidate["domain_count"],
            "random_fraction": round(candidate["random_fraction"], 2),
        },
    )


DETECTOR = Detector(
    "generated_domains",
    ("T1568.002", "Dynamic Resolution: Domain Generation Algorithms"),
    find_generated_domains,
    describe_generated_domains,
    reads_queries=True,
)
