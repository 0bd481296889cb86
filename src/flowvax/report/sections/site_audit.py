"""The sections of a site audit: the missed attacks, and the time to detect the others."""

import math
from collections.abc import Sequence
from copy import replace

from flowvax.auditing.site.grid import (
    BEACON_JITTERS,
    BEACON_PERIODS,
    ROTATION_JITTER,
    SERVER_COUNTS,
)
from flowvax.behavior.units import format_bytes, format_count, format_duration
from flowvax.datasets.attacks import Beacon, Upload
from flowvax.report import charts
from flowvax.report.blocks import (
    Block,
    Chart,
    Definition,
    DefinitionList,
    Metric,
    MetricGroup,
    Notes,
    Section,
    Table,
)
from flowvax.report.formatting import format_estimate, format_list
lazy from flowvax.auditing.site.results import AttackResult, SiteAudit

_CAPTION = "Time from the attack's start to its first alert. Darker is slower."


def build_site_audit_sections(audit: SiteAudit) -> list[Section]:
    """Build the sections of the result of `flowvax.audit` on a site's traffic."""
    return [
        _build_summary_section(audit),
        Section("Beacons", _build_beacon_charts(audit.attacks)),
        Section("Uploads", [_build_upload_chart(audit.attacks)]),
        Section("Other attacks", [_build_other_table(audit.attacks)]),
        Section("Every trial", [_build_trial_table(audit.attacks)], html_only=True),
    ]


def _build_summary_section(audit: SiteAudit) -> Section:
    introduction = (
        f"Simulated attacks were added one at a time to the last "
        f"{format_duration(audit.window_seconds)} of {format_count(audit.flow_count, 'flow')}, as "
        f"traffic of {format_list(audit.hosts)}."
    )
    median_time = audit.seconds_to_detect
    metrics = [
        Metric(
            "Attacks caught",
            f"{audit.caught_count} of {audit.trial_count}",
            f"{audit.recall:.0%}",
            "warning" if audit.missed else "good",
        ),
        Metric(
            "Time to detect",
            "-" if median_time is None else format_duration(median_time),
            "median of the caught attacks",
        ),
        Metric(
            "Incidents a day",
            format_estimate(audit.incidents_per_day),
            f"{audit.incident_count:,} in {format_duration(audit.duration_seconds)}, "
            "with no attack added",
        ),
    ]
    missed = [Definition("Missed", _describe_miss(each), tone="bad") for each in audit.missed]
    blocks: list[Block] = [
        introduction,
        MetricGroup(metrics),
        DefinitionList(missed) if missed else "None of the simulated attacks was missed.",
        Notes(audit.notes),
    ]
    return Section("Site audit", blocks)


def _describe_miss(result: AttackResult) -> str:
    if not result.caught_count:
        return f"{result.description}."
    return f"{result.description}, on {format_list(result.missed_hosts)}."


def _build_beacon_charts(results: Sequence[AttackResult]) -> list[Block]:
    by_attack = {result.attack: result for result in results}
    periods = [format_duration(period) for period in BEACON_PERIODS]
    by_jitter = {
        f"± {jitter:.0%}": [by_attack[Beacon(period, jitter)] for period in BEACON_PERIODS]
        for jitter in BEACON_JITTERS
    }
    by_server_count = {
        str(count): [by_attack[Beacon(period, ROTATION_JITTER, count)] for period in BEACON_PERIODS]
        for count in SERVER_COUNTS
    }
    rotation_title = f"Time to detect by servers, at ± {ROTATION_JITTER:.0%}"
    return [
        _build_grid("Time to detect by period and jitter", by_jitter, "Jitter", periods, "Period"),
        _build_grid(rotation_title, by_server_count, "Servers", periods, "Period"),
    ]


def _build_upload_chart(results: Sequence[AttackResult]) -> Chart:
    rates = {
        f"{format_bytes(result.attack.bytes_per_hour)}/h": result
        for result in results
        if isinstance(result.attack, Upload)
    }
    rows = {"Upload": [*rates.values()]}
    return _build_grid("Time to detect by upload rate", rows, "", [*rates], "Rate")


def _build_grid(
    title: str,
    result_rows: dict[str, list[AttackResult]],
    row_title: str,
    columns: Sequence[str],
    column_title: str,
) -> Chart:
    """Build a heatmap of the time to detect, which the terminal prints as a table."""
    times = [[_get_time_or_nan(result) for result in row] for row in result_rows.values()]
    texts = [[_format_outcome(result) for result in row] for row in result_rows.values()]
    heatmap = charts.build_heatmap(
        title, times, [*result_rows], columns, column_title, row_title, _CAPTION, texts=texts
    )
    rows = [(label, *row) for label, row in zip(result_rows, texts, strict=True)]
    return replace(heatmap, text_alternative=Table((row_title, *columns), rows, title=title))


def _build_other_table(results: Sequence[AttackResult]) -> Table:
    rows = [
        (result.description, _format_outcome(result))
        for result in results
        if not isinstance(result.attack, Beacon | Upload)
    ]
    caption = "A sensor logs a connection when it ends, so a shell is seen only then."
    return Table(("Attack", "Time to detect"), rows, caption=caption)


def _build_trial_table(results: Sequence[AttackResult]) -> Table:
    rows = [
        (result.description, trial.host, trial.flow_count, trial.alert or "missed")
        for result in results
        for trial in result.trials
    ]
    columns = ("Attack", "Host", "Flows", "First alert")
    title = "The first alert of each attack, whose destinations are simulated"
    return Table(columns, rows, left_aligned=(0, 1, 3), title=title, collapsed=True)


def _get_time_or_nan(result: AttackResult) -> float:
    return math.nan if result.seconds_to_detect is None else result.seconds_to_detect


def _format_outcome(result: AttackResult) -> str:
    if result.seconds_to_detect is None:
        return "missed"
    text = format_duration(result.seconds_to_detect)
    if result.missed_hosts:
        text += f" ({result.caught_count} of {len(result.trials)})"
    return text
