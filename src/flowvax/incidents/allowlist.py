"""Allowlists: the rules that exempt flows and behavior findings from alerts."""

from collections.abc import Sequence

import polars as pl

from flowvax.behavior.finding import KINDS, BehaviorFinding
from flowvax.errors import InputError, format_name_list, quote_name
from flowvax.files import PathLike
from flowvax.incidents.finding import FLOW_KIND
from flowvax.schema.enrichment import DST_NAME
from flowvax.schema.parsing import normalize_time_zone
from flowvax.sources.rules import DIRECTION_COLUMN, KIND_COLUMN, Rules

_FINDING_SCHEMA = pl.Schema(
    {
        "finding_index": pl.Int64(),
        "src_ip": pl.List(pl.String),
        "dst_ip": pl.List(pl.String),
        "dst_port": pl.List(pl.Int64),
        "start": pl.List(pl.Datetime("us", "UTC")),
        "src_port": pl.Int64(),
        "protocol": pl.Int64(),
        DST_NAME: pl.String(),
        DIRECTION_COLUMN: pl.String(),
        KIND_COLUMN: pl.String(),
    }
)


def load_allowlist(source: Rules | PathLike | None, time_zone: str | None = None) -> Rules:
    """Return the validated rules of `source`. Times without an offset are in `time_zone`."""
    if source is None:
        return Rules()
    if not isinstance(source, Rules):
        source = Rules.load(source, labelled=False, time_zone=normalize_time_zone(time_zone))
    valid_kinds = (*KINDS, FLOW_KIND)
    for rule in source:
        for kind in rule.kind:
            if kind not in valid_kinds:
                choices = format_name_list(valid_kinds, len(valid_kinds))
                raise InputError(
                    f"{rule.location or rule}: there is no kind {quote_name(kind)}; use {choices}"
                )
    return source


def apply_allowlist(
    findings: Sequence[BehaviorFinding], allowlist: Rules
) -> tuple[list[BehaviorFinding], list[BehaviorFinding]]:
    """Return the `findings` that `allowlist` does not cover, and those that it does, in order.

    A finding is covered only if all of it is: each combination of its listed sources, destinations
    and ports must match a rule, at both its first and its last time. So a rule for one server does
    not hide a scan that included it.
    """
    if not allowlist or not findings:
        return list(findings), []
    flows = pl.DataFrame(
        [_describe_finding(index, finding) for index, finding in enumerate(findings)],
        schema=_FINDING_SCHEMA,
        orient="row",
    )
    for name in ("src_ip", "dst_ip", "dst_port", "start"):
        flows = flows.explode(name)
    uncovered_indices = set(flows["finding_index"].filter(~allowlist.match_flows(flows)))
    return (
        [finding for index, finding in enumerate(findings) if index in uncovered_indices],
        [finding for index, finding in enumerate(findings) if index not in uncovered_indices],
    )


def _describe_finding(index: int, finding: BehaviorFinding) -> tuple:
    """Return a row of _FINDING_SCHEMA."""
    return (
        index,
        list(finding.sources) or [finding.src_ip],
        list(finding.destinations) or [None],
        list(finding.ports) or [None],
        [finding.first_seen, finding.last_seen],
        finding.example.src_port,
        finding.example.protocol if finding.protocol is None else finding.protocol,
        finding.name,
        finding.direction,
        finding.kind,
    )
