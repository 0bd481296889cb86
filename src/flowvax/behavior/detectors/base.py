"""What every detector supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from flowvax.behavior.finding import EvidenceValue, Kind
from flowvax.behavior.ports import format_endpoint
from flowvax.behavior.units import SECOND, format_count, format_duration
from flowvax.behavior.view import SiteView

type Candidate = dict[str, Any]
"""A row of what `Detector.find` returns, with the columns of its busiest member."""


@dataclass(frozen=True)
class Description:
    """A finding in words and numbers.

    `subject` tells it apart from the device's other findings of its kind. `summary` follows the
    kind and the source in the one-line summary. `technique` replaces the detector's.
    """

    subject: str
    summary: str
    reason: str
    evidence: dict[str, EvidenceValue]
    technique: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class Detector:
    """One kind of behavior.

    `find` returns scored groups from `ranking.score_groups`, or None. A group for which the
    optional column `is_aggregate` is true hides weaker findings about some of its members.
    `technique` is a MITRE ATT&CK identifier and its name. With `reads_queries`, the view holds DNS
    queries and not flows. A detector whose groups may have many sources sets
    `multi_source_filter`, which matches every conversation that it reads.
    """

    kind: Kind
    technique: tuple[str, str]
    find: Callable[[SiteView], pl.DataFrame | None]
    describe: Callable[[Candidate], Description]
    reads_queries: bool = False
    multi_source_filter: pl.Expr | None = None
    is_standing: bool = False

    @property
    def is_per_device(self) -> bool:
        return self.multi_source_filter is None


def format_destination(candidate: Candidate) -> str:
    """Name the destination of the busiest member, with its port or its proxy."""
    name = None if candidate["direction"] == "inbound" else candidate["name"]
    service = (candidate["protocol"], candidate["dst_port"])
    if name and candidate["is_proxied"]:
        return f"{name} through {format_endpoint(candidate['dst_ip'], *service)}"
    return format_endpoint(name or candidate["dst_ip"], *service)


def get_span_seconds(candidate: Candidate) -> float:
    return (candidate["last_seen"] - candidate["first_seen"]) / SECOND


def format_span(candidate: Candidate) -> str:
    return format_duration(get_span_seconds(candidate))


def format_flow_count(candidate: Candidate) -> str:
    return format_count(candidate["flow_count"], "flow")
