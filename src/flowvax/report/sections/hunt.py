"""The sections on a `Hunt`: a ranking for the terminal, and a page with each finding's evidence."""

from collections import Counter
from collections.abc import Sequence

from flowvax.behavior.finding import MAX_LISTED_VALUES, BehaviorFinding, ExampleFlow
from flowvax.behavior.units import format_bytes, format_count, format_duration
from flowvax.hunting.results import Hunt
from flowvax.report.blocks import (
    Block,
    Definition,
    DefinitionList,
    Metric,
    MetricGroup,
    Notes,
    Section,
    Table,
    Tone,
)
from flowvax.report.finding_text import (
    format_evidence_value,
    format_kind,
    format_score,
    format_time_range,
)
from flowvax.report.formatting import format_list
lazy from flowvax.report.finding_charts import build_finding_charts

_DEFAULT_FINDING_COUNT = 10
_MIN_DETAILED_COUNT = 3  # after these, the terminal gives a low finding only one line
_MAX_TABLE_ROWS = 500
_MAX_PRINTED_ADDRESSES = 3
SEVERITY_TONES: dict[str, Tone] = {
    "critical": "bad",
    "high": "bad",
    "medium": "warning",
    "low": "plain",
}


def build_ranking_section(hunt: Hunt, max_count: int = _DEFAULT_FINDING_COUNT) -> Section:
    """Return the terminal's output: the scope, and the first `max_count` findings."""
    blocks: list[Block] = ["\n".join(_describe_scope(hunt))]
    brief_definitions = []
    for rank, finding in enumerate(hunt.findings[:max_count], 1):
        if finding.severity == "low" and rank > _MIN_DETAILED_COUNT:
            brief_definitions.append(_define_finding(finding, rank))
        else:
            details = [*finding.reasons, *_describe_context(finding)]
            blocks += ["", DefinitionList([_define_finding(finding, rank, details)])]
    if brief_definitions:
        blocks += ["", DefinitionList(brief_definitions)]
    outcome = _describe_outcome(hunt)
    if len(hunt.findings) > max_count:
        outcome.append(f"These are the first {max_count:,}; --top N or --json shows more.")
    return Section("", [*blocks, "", " ".join(outcome)])


def build_brief_section(hunt: Hunt, max_count: int) -> Section:
    """Return one line for each of the first `max_count` findings, and the count of all."""
    ranked_findings = enumerate(hunt.findings[:max_count], 1)
    definitions = [_define_finding(finding, rank) for rank, finding in ranked_findings]
    outcome = [*_describe_outcome(hunt), "`flowvax hunt` prints the evidence for each."]
    return Section("The strongest findings", [DefinitionList(definitions), " ".join(outcome)])


def build_hunt_sections(hunt: Hunt, max_count: int = _DEFAULT_FINDING_COUNT) -> list[Section]:
    """Return the report's overview, and a section for each of the first `max_count` findings."""
    findings = hunt.findings
    outcome = _describe_outcome(hunt)
    blocks: list[Block] = [_build_metrics(hunt), " ".join(_describe_scope(hunt))]
    if len(findings) > max_count:
        outcome.append(f"The first {max_count:,} are shown in full; --top sets that number.")
    blocks.append(" ".join(outcome))
    if findings:
        blocks.append(_build_ranking_table(findings[:max_count], 1))
    if further_findings := findings[max_count:][:_MAX_TABLE_ROWS]:
        title = f"The next {format_count(len(further_findings), 'finding')}"
        blocks.append(_build_ranking_table(further_findings, max_count + 1, title))
    sections = [Section("Ranking", [*blocks, Notes(hunt.notes)])]
    for rank, finding in enumerate(findings[:max_count], 1):
        sections.append(_build_finding_section(hunt, finding, rank))
    return sections


def _define_finding(finding: BehaviorFinding, rank: int, details: Sequence[str] = ()) -> Definition:
    term = f"{rank}. {finding.severity} {format_score(finding.score)}"
    return Definition(term, finding.summary, details, SEVERITY_TONES[finding.severity])


def _describe_scope(hunt: Hunt) -> list[str]:
    traffic = hunt.traffic
    start, end = hunt.time_range
    duration = format_duration((end - start).total_seconds())
    sentences = [
        f"Read {format_count(traffic.flow_count, 'flow')} of "
        f"{format_count(traffic.host_count, 'host')} over {duration}, "
        f"{format_time_range(start, end)}.",
        hunt.home_network.description,
    ]
    if hunt.has_baseline:
        sentences.append("What the model's site baseline shows to be normal ranks lower.")
    return sentences


def _describe_outcome(hunt: Hunt) -> list[str]:
    severity_counts: Counter[str] = Counter(finding.severity for finding in hunt.findings)
    if hunt.findings:
        counts = (
            f"{severity_counts[severity]:,} {severity}"
            for severity in SEVERITY_TONES
            if severity_counts[severity]
        )
        sentences = [f"{format_count(len(hunt.findings), 'finding')}: {', '.join(counts)}."]
    else:
        sentences = [f"No finding has a score of {hunt.min_score:g} or more."]
        if hunt.min_score:
            sentences.append("A lower --min-score lists weaker ones.")
    if hunt.allowed_count:
        sentences.append(f"The allowlist hid {format_count(hunt.allowed_count, 'finding')}.")
    if hunt.silenced_findings:
        silenced = format_count(len(hunt.silenced_findings), "finding")
        sentences.append(f"Benign verdicts hid {silenced}.")
    return sentences


def _describe_context(finding: BehaviorFinding) -> list[str]:
    """Return the terminal's lines on when and where the finding's flows can be looked up."""
    time_range = format_time_range(finding.first_seen, finding.last_seen)
    lines = [f"Seen {time_range}; {_describe_volume(finding)}."]
    if len(finding.sources) > 1:
        lines.append(f"Sources: {_list_values(finding.sources, _MAX_PRINTED_ADDRESSES)}.")
    if finding.name or finding.destination_count > 1:
        lines.append(
            f"Destination addresses: {_list_destinations(finding, _MAX_PRINTED_ADDRESSES)}."
        )
    example = _describe_example(finding.example)
    return [*lines, f"ATT&CK {finding.technique} {finding.technique_name}. Example: {example}."]


def _build_metrics(hunt: Hunt) -> MetricGroup:
    counts = Counter(finding.severity for finding in hunt.findings)
    urgent_count = counts["critical"] + counts["high"]
    conversations = format_count(hunt.traffic.conversation_count, "conversation")
    return MetricGroup(
        [
            Metric(
                "High or critical",
                f"{urgent_count:,}",
                "investigate first",
                "bad" if urgent_count else "plain",
            ),
            Metric("Medium", f"{counts['medium']:,}", "worth a look"),
            Metric("Low", f"{counts['low']:,}", "weak evidence, or noise"),
            Metric("Flows", f"{hunt.traffic.flow_count:,}", f"in {conversations}"),
        ]
    )


def _build_ranking_table(
    findings: Sequence[BehaviorFinding], first_rank: int, title: str = ""
) -> Table:
    """Return one row for each finding. A table with a `title` is collapsed."""
    rows = [
        (rank, f"{finding.severity} {format_score(finding.score)}", finding.summary)
        for rank, finding in enumerate(findings, first_rank)
    ]
    return Table(("#", "Severity", "Finding"), rows, (1, 2), title, collapsed=bool(title))


def _build_finding_section(hunt: Hunt, finding: BehaviorFinding, rank: int) -> Section:
    tone = SEVERITY_TONES[finding.severity]
    definitions = [
        Definition(
            f"{finding.severity.capitalize()}, {format_score(finding.score)}",
            finding.summary,
            finding.reasons,
            tone,
        ),
        Definition("ATT&CK", f"{finding.technique} {finding.technique_name}"),
        Definition("Source", _describe_source(finding)),
        Definition("Destination", _describe_destination(finding)),
        Definition("Seen", format_time_range(finding.first_seen, finding.last_seen)),
        Definition(
            "Traffic",
            f"{format_count(finding.flow_count, 'flow')}, {finding.direction}; "
            f"{_describe_volume(finding)}",
        ),
        Definition("Example", _describe_example(finding.example)),
    ]
    finding_range = (finding.first_seen, finding.last_seen)
    charts = build_finding_charts(hunt.get_charts(finding), finding_range, hunt.time_range)
    evidence_rows = [
        (name, format_evidence_value(value)) for name, value in finding.evidence.items()
    ]
    evidence = Table(("", ""), evidence_rows, (0, 1), "Evidence in numbers", collapsed=True)
    title = f"{rank}. {format_kind(finding.kind)}"
    if not finding.is_standing:
        title += f", {finding.src_ip}"
    return Section(title, [DefinitionList(definitions), *charts, evidence])


def _describe_source(finding: BehaviorFinding) -> str:
    parts = [_list_values(finding.sources)]
    if finding.src_mac:
        parts.append(f"MAC address {finding.src_mac}")
    if finding.sensor:
        parts.append(f"sensor {finding.sensor}")
    return "; ".join(parts)


def _describe_destination(finding: BehaviorFinding) -> str:
    parts = [finding.name] if finding.name else []
    parts.append(_list_destinations(finding))
    if finding.ports:
        noun = "port" if len(finding.ports) == 1 else "ports"
        parts.append(f"{noun} {_list_values(finding.ports)}")
    return "; ".join(parts)


def _list_destinations(finding: BehaviorFinding, max_count: int = 12) -> str:
    """List the first destinations. The finding holds only some of them, but counts all."""
    listed = finding.destinations[:max_count]
    omitted_count = finding.destination_count - len(listed)
    return ", ".join(listed) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def _describe_volume(finding: BehaviorFinding) -> str:
    return f"sent {format_bytes(finding.src_bytes)}, received {format_bytes(finding.dst_bytes)}"


def _describe_example(flow: ExampleFlow) -> str:
    if flow.uid:
        return f"uid {flow.uid}"
    port = "" if flow.src_port is None else f" port {flow.src_port}"
    return f"from {flow.src_ip}{port} to {flow.dst_ip} at {flow.start:%Y-%m-%d %H:%M:%S}"


def _list_values(values: Sequence[object], max_count: int = 12) -> str:
    """List a finding's sources or ports, of which it holds at most `MAX_LISTED_VALUES`."""
    if len(values) < MAX_LISTED_VALUES:
        return format_list(values, max_count)
    return f"{format_list(values[:max_count], max_count)} and many more"
