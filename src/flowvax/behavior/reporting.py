"""Turning the groups that detectors scored into findings."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from flowvax.behavior.detectors.base import Candidate, Detector
from flowvax.behavior.finding import MAX_LISTED_VALUES, BehaviorFinding, ExampleFlow, get_severity
from flowvax.behavior.frames import collect
from flowvax.behavior.ranking import describe_context, format_prevalence, to_score
from flowvax.behavior.units import SECOND, to_datetime
from flowvax.behavior.view import SiteView
from flowvax.errors import CONTROL_CHARACTER_ESCAPES

_ESCAPES = str.maketrans(CONTROL_CHARACTER_ESCAPES | {"\n": "\\n"})
_MEMBER_COLUMNS = ("src_ip", "src_mac", "sensor", "dst_ip", "name", "is_proxied", "device_name")
_LISTED_COLUMNS = {
    "src_ip": "source",
    "dst_ip": "destination",
    "dst_port": "port",
    "listed_name": "listed_name",
    "unnamed_ip": "unnamed_destination",
}
# These say something else about a conversation than an aggregate of it does.
_NEVER_HIDDEN_KINDS = (
    "indicator",
    "confirmed_destination",
    "upload",
    "new_service",
    "inbound_noise",
)
_HIDING_MARGIN = 0.5


@dataclass(frozen=True)
class ReportedFinding:
    """A finding, and the keys of its conversations in the store of flows or of queries."""

    finding: BehaviorFinding
    members: pl.Series
    reads_queries: bool


def get_rank_key(finding: BehaviorFinding) -> tuple[float, str]:
    """Return the sort key that puts the best finding first."""
    return -finding.score, finding.id


def concat_members(entries: Iterable[ReportedFinding]) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.UInt64), *(entry.members for entry in entries)])


def report_findings(view: SiteView, detectors: list[Detector]) -> list[ReportedFinding]:
    """Run `detectors` on `view`, and describe what they find."""
    results = []
    for detector in detectors:
        groups = detector.find(view)
        if groups is not None and not groups.is_empty():
            results.append((detector, groups))
    if not results:
        return []
    scored = pl.concat(
        groups.select(
            "points",
            "members",
            is_aggregate=pl.col("is_aggregate") if "is_aggregate" in groups else False,
            can_hide=pl.lit(detector.kind not in _NEVER_HIDDEN_KINDS),
        )
        for detector, groups in results
    ).with_row_index("index")
    members = scored.explode("members").rename({"members": "key"})
    details = _describe_members(view, _drop_hidden(members))
    reported = []
    offset = 0
    for detector, groups in results:
        numbered = groups.drop("direction", "protocol", "dst_port").with_row_index("index", offset)
        candidates = numbered.join(details, on="index")
        for candidate, keys in zip(
            candidates.drop("members").iter_rows(named=True), candidates["members"], strict=True
        ):
            finding = _create_finding(detector, candidate, view.host_count)
            reported.append(ReportedFinding(finding, keys, detector.reads_queries))
        offset += groups.height
    return reported


def _drop_hidden(members: pl.DataFrame) -> pl.DataFrame:
    """Drop each group whose members all belong to an aggregate that is about as strong."""
    aggregate_points = pl.when("is_aggregate").then("points").max().over("key")
    margin = pl.when("is_aggregate").then(0).otherwise(_HIDING_MARGIN)
    is_covered = pl.col("can_hide") & (pl.col("points") < aggregate_points + margin)
    return members.with_columns(is_covered=is_covered.fill_null(False)).filter(
        ~pl.col("is_covered").all().over("index")
    )


def _describe_members(view: SiteView, members: pl.DataFrame) -> pl.DataFrame:
    """Return the addresses and ports of each `index`, its busiest member, and an example flow."""
    service_columns = ("direction", "protocol", "dst_port")
    rows = (
        view.rows.lazy()
        .filter(pl.col("key").is_in(members["key"].implode()))
        .select("key", "flow_count", "last_seen", *_MEMBER_COLUMNS, *service_columns)
        .join(members.lazy().select("index", "key"), on="key")
        .pipe(collect)
    )
    busiest_order = ("flow_count", "last_seen", "dst_ip", "src_ip", "dst_port", "name")
    details = (
        rows.sort(busiest_order, descending=True)
        .group_by("index")
        .agg(
            pl.col("key", *_MEMBER_COLUMNS, *service_columns).first(),
            latest_src_ip=pl.col("src_ip").get(pl.col("last_seen").arg_max()),
            name_variant_count=pl.col("name").n_unique(),
        )
    )
    # The name in an inbound request is whatever the remote client sent.
    is_named = pl.col("name").is_not_null() & (pl.col("direction") != "inbound")
    rows = rows.with_columns(
        listed_name=pl.when(is_named).then("name"), unnamed_ip=pl.when(~is_named).then("dst_ip")
    )
    for column, name in _LISTED_COLUMNS.items():
        values = (
            rows.lazy()
            .drop_nulls(column)
            .group_by("index", column)
            .agg(pl.col("flow_count").sum())
            .sort("flow_count", column, descending=[True, False])
            .group_by("index")
            .agg(
                pl.col(column).head(MAX_LISTED_VALUES).alias(f"{name}s"),
                pl.len().alias(f"{name}_count"),
            )
        )
        details = details.join(values.pipe(collect), on="index", how="left")
    is_latest = pl.col("first_seen") == pl.col("first_seen").max().over("key")
    examples = (
        view.store.get_history(details["key"])
        .filter(is_latest)
        .sort("src_port", "uid")
        .unique("key", keep="last")
        .select("key", "uid", "src_port", example_start="first_seen")
    )
    return details.join(examples, on="key")


def _create_finding(detector: Detector, candidate: Candidate, host_count: int) -> BehaviorFinding:
    description = detector.describe(candidate)
    context_evidence, context_reasons = describe_context(candidate, host_count)
    technique, technique_name = description.technique or detector.technique
    src_ip = candidate["latest_src_ip"] if detector.is_per_device else candidate["sources"][0]
    sensor = candidate["sensor"]
    summary = description.summary
    if not detector.is_standing:
        summary = f"{src_ip} of {sensor} {summary}" if sensor else f"{src_ip} {summary}"
    summary += format_prevalence(candidate, host_count)
    identity = (
        detector.kind,
        None if detector.is_standing else sensor,
        candidate["device_name"] if detector.is_per_device else None,
        description.subject,
    )
    has_name = candidate["name_variant_count"] == 1 and candidate["direction"] != "inbound"
    span_seconds = round((candidate["last_seen"] - candidate["first_seen"]) / SECOND)
    score = to_score(candidate["points"])
    return BehaviorFinding(
        id="|".join(filter(None, identity)),
        kind=detector.kind,
        score=score,
        severity=get_severity(score),
        summary=f"{detector.kind.replace('_', ' ')}: {summary}".translate(_ESCAPES),
        technique=technique,
        technique_name=technique_name,
        direction=candidate["direction"],
        src_ip=src_ip,
        sources=tuple(candidate["sources"]),
        src_mac=candidate["src_mac"] if candidate["direction"] != "inbound" else None,
        sensor=sensor,
        destinations=tuple(candidate["destinations"]),
        destination_count=candidate["destination_count"],
        name=candidate.get("reported_name", candidate["name"] if has_name else None),
        protocol=candidate["protocol"],
        ports=tuple(candidate["ports"] or ()),
        first_seen=to_datetime(candidate["first_seen"]),
        last_seen=to_datetime(candidate["last_seen"]),
        flow_count=candidate["flow_count"],
        packet_count=candidate["packet_count"],
        src_bytes=candidate["src_bytes"],
        dst_bytes=candidate["dst_bytes"],
        evidence={**description.evidence, "span_seconds": span_seconds, **context_evidence},
        reasons=tuple(text.translate(_ESCAPES) for text in (description.reason, *context_reasons)),
        example=ExampleFlow(
            start=to_datetime(candidate["example_start"]),
            uid=candidate["uid"],
            src_ip=candidate["src_ip"],
            src_port=candidate["src_port"],
            dst_ip=candidate["dst_ip"],
            dst_port=candidate["dst_port"],
            protocol=candidate["protocol"],
        ),
        is_standing=detector.is_standing,
        names=tuple(candidate["listed_names"] or ()),
        unnamed_destinations=tuple(candidate["unnamed_destinations"] or ()),
    )
