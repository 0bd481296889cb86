"""Building a site baseline from the conversations and findings of training traffic."""

from collections.abc import Iterable, Sequence

import polars as pl

from flowvax.behavior.baseline import MIN_SHARED_HOST_COUNT, BaselineSummary, SiteBaseline
from flowvax.behavior.finding import ALERT_SCORE, BehaviorFinding
from flowvax.behavior.home_network import HomeNetwork
from flowvax.behavior.learning import match_destinations
from flowvax.behavior.reporting import ReportedFinding, concat_members
from flowvax.behavior.view import DEVICE_COUNT, IS_NOISE, SiteView

LISTED_TRAINING_FINDINGS = 10
SUSPECT_SCORE = 0.33  # without a baseline; a new destination would raise it to ALERT_SCORE


def summarize_baseline(
    view: SiteView, home_network: HomeNetwork, findings: Sequence[BehaviorFinding]
) -> BaselineSummary:
    """Return the summary of the training traffic in `view`. `findings` are best first."""
    traffic = view.summarize_traffic()
    duration_seconds = 0.0
    if traffic.first_seen and traffic.last_seen:
        duration_seconds = (traffic.last_seen - traffic.first_seen).total_seconds()
    return BaselineSummary(
        home_network=tuple(map(str, home_network.networks.members)),
        home_description=home_network.description,
        is_home_inferred=home_network.is_inferred,
        has_names=view.rows["domain"].null_count() < view.rows.height,
        host_count=traffic.host_count,
        flow_count=traffic.flow_count,
        conversation_count=traffic.conversation_count,
        duration_seconds=duration_seconds,
        noise_source_count=view.noise_source_count,
        noise_flow_count=view.rows.select(pl.col("flow_count").filter(IS_NOISE).sum()).item(),
        findings=tuple(findings[:LISTED_TRAINING_FINDINGS]),
        excluded_finding_count=sum(
            finding.score >= ALERT_SCORE and not finding.is_standing for finding in findings
        ),
    )


def learn_baseline(
    summary: BaselineSummary,
    conversations: pl.DataFrame,
    queries: pl.DataFrame,
    reported_findings: Iterable[ReportedFinding],
    withheld_destinations: list[str],
) -> SiteBaseline:
    """Learn annotated `conversations` and `queries`. See `BehaviorAnalyzer.build_baseline`."""
    if withheld_destinations:
        is_shared = DEVICE_COUNT.over("endpoint_key") >= MIN_SHARED_HOST_COUNT
        conversations = conversations.filter(is_shared | ~match_destinations(withheld_destinations))
    entries = [entry for entry in reported_findings if not entry.finding.is_standing]
    return SiteBaseline.from_conversations(
        summary,
        _mark_suspects(conversations, [entry for entry in entries if not entry.reads_queries]),
        _mark_suspects(queries, [entry for entry in entries if entry.reads_queries]),
    )


def _mark_suspects(rows: pl.DataFrame, entries: list[ReportedFinding]) -> pl.DataFrame:
    """Add `is_suspect` and `is_excluded`, for the findings' members and their outside servers."""

    def match_findings(min_score: float) -> pl.Expr:
        members = concat_members(entry for entry in entries if entry.finding.score >= min_score)
        is_member = pl.col("key").is_in(members.implode())
        endpoints = pl.col("endpoint_key").filter(is_member & ~pl.col("is_dst_home"))
        return is_member | pl.col("endpoint_key").is_in(endpoints.implode())

    return rows.with_columns(
        is_suspect=match_findings(SUSPECT_SCORE), is_excluded=match_findings(ALERT_SCORE)
    )
