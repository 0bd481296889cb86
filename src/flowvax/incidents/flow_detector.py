"""The flow model as a source of findings, and of evidence for the behavior detectors."""

import polars as pl

from flowvax.behavior.addresses import NON_UNICAST_NETWORKS, PRIVATE_NETWORKS
from flowvax.errors import InputError
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.finding import FLOW_KIND, UNKNOWN_FAMILY, Finding
from flowvax.model.input_stream import ModelInputStream
from flowvax.model.model import Model
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.pipeline.flows import Flows
from flowvax.schema.flow import END_TIME_COLUMN, get_column_or_null
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.sources.networks import NetworkSet
from flowvax.sources.rules import DIRECTION_COLUMN, KIND_COLUMN

SCORE_COLUMN = "_score"
P_VALUE_COLUMN = "_p_value"
IS_FLAGGED_COLUMN = "_is_flagged"

_MIN_UPLOAD_BYTES = 10_000_000
_MAX_HEADER_BYTES = 64  # IP and TCP headers with the usual options
# Without a home network, traffic from these ranges to any other address counts as outbound.
_LOCAL_NETWORKS = NetworkSet(PRIVATE_NETWORKS.members + NON_UNICAST_NETWORKS.members)


class FlowDetector:
    """A model with its settings and drift monitor. All three are replaced by a reload.

    With a site baseline, and unless `config.per_flow` is set, `uses_behavior` is true, and only
    flows of a known attack family are findings. Otherwise every flagged flow is one.
    """

    def __init__(self, model: Model, config: IncidentConfig) -> None:
        self.model = model
        self.config = config
        self.site_baseline = None if config.per_flow else model.site_baseline
        self.home_net = config.home_net
        if self.site_baseline is None:
            _reject_behavior_options(config)
        elif self.home_net is None:
            self.home_net = self.site_baseline.get_home_network().networks
        self._tests_direction = any(rule.direction for rule in config.allowlist)
        if self._tests_direction and self.home_net is None:
            raise InputError("the allowlist has a direction, which needs --home-net")
        self.reset_drift_monitor()

    @property
    def uses_behavior(self) -> bool:
        return self.site_baseline is not None

    @property
    def uses_names(self) -> bool:
        """Whether the input should be read with its destination names."""
        return self.uses_behavior or any(rule.domain for rule in self.config.allowlist)

    def open_stream(self, flows: Flows) -> ModelInputStream:
        """Return the model's feature rows of `flows`, with names if they are needed."""
        return self.model.create_input_stream(flows.with_names() if self.uses_names else flows)

    def reset_drift_monitor(self) -> None:
        self.drift_monitor = self.model.create_drift_monitor()

    def get_drift_notes(self) -> list[str]:
        """Return the warnings on drift, which matters only if single flows can raise incidents."""
        if self.uses_behavior and not self.model.families:
            return []
        return self.drift_monitor.get_notes()

    def check_columns(self, flows: Flows) -> None:
        """Raise InputError if `flows` lack a column that the settings or the baseline need."""
        flows.check_mapped(kinds=("address",))
        self.config.allowlist.check_columns(flows.name, flows.profile.column_names)
        has_addresses = "src_ip" in flows.profile and "dst_ip" in flows.profile
        if self.uses_behavior and not (has_addresses and "start" in flows.profile):
            raise InputError(
                f"{flows.name}: lacks the addresses or times that the model's site baseline "
                "needs; --per-flow runs the flow model alone"
            )
        if self.home_net and not has_addresses:
            raise InputError(f"{flows.name}: has no addresses, which --home-net needs")

    def select_rows(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
        """Score feature `rows`. Return those that can raise an incident, and the number allowed.

        Those are all rows if `uses_behavior`, and otherwise the flagged ones.
        """
        predictions = self.model.predict_rows(rows)
        self.drift_monitor.add_batch(rows, predictions["alert"])
        rows = rows.with_columns(
            predictions["score"].alias(SCORE_COLUMN),
            predictions["family"].alias(FAMILY_COLUMN),
            predictions["p_value"].alias(P_VALUE_COLUMN),
            predictions["alert"].alias(IS_FLAGGED_COLUMN),
        )
        if not self.uses_behavior:
            rows = rows.filter(IS_FLAGGED_COLUMN)
        if not self.config.allowlist or rows.is_empty():
            return rows, 0
        is_allowed = self._match_allowlist(rows, kind=None if self.uses_behavior else FLOW_KIND)
        return rows.filter(~is_allowed), int(is_allowed.sum())

    def select_finding_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows from `select_rows` that are findings by themselves."""
        if not self.uses_behavior:
            return rows
        rows = rows.filter(pl.col(FAMILY_COLUMN) != UNKNOWN_FAMILY)
        if not self.config.allowlist or rows.is_empty():
            return rows
        return rows.filter(~self._match_allowlist(rows, FLOW_KIND))

    def _match_allowlist(self, rows: pl.DataFrame, kind: str | None) -> pl.Series:
        home_net = self.home_net if self._tests_direction else None
        rows = rows.with_columns(
            _compute_direction(rows, home_net).alias(DIRECTION_COLUMN),
            pl.lit(kind, pl.String).alias(KIND_COLUMN),
        )
        return self.config.allowlist.match_flows(rows)


def make_findings(rows: pl.DataFrame, home_net: NetworkSet | None) -> list[Finding]:
    """Return a finding, without evidence, for each of the scored `rows`."""
    is_icmp = get_column_or_null(rows, "protocol").is_in([ICMP, ICMP6]).fill_null(False)
    packet_count = _sum_directions(rows, "packets")
    byte_count = _sum_directions(rows, "bytes")
    is_answered = get_column_or_null(rows, "dst_packets") > 0
    has_payload = is_answered & (byte_count > _MAX_HEADER_BYTES * packet_count)
    columns = rows.select(
        score=SCORE_COLUMN,
        event_time=END_TIME_COLUMN,
        first_seen=FIRST_SEEN_COLUMN,
        last_seen=LAST_SEEN_COLUMN,
        src_ip=get_column_or_null(rows, "src_ip", pl.String),
        dst_ip=get_column_or_null(rows, "dst_ip", pl.String),
        dst_port=pl.when(~is_icmp).then(get_column_or_null(rows, "dst_port")),
        family=FAMILY_COLUMN,
        direction=_compute_direction(rows, home_net),
        packet_count=packet_count,
        byte_count=byte_count,
        src_bytes=get_column_or_null(rows, "src_bytes").fill_null(0).cast(pl.Int64, strict=False),
        is_outbound=_compute_direction(rows, home_net or _LOCAL_NETWORKS).eq_missing("outbound"),
        has_payload=has_payload.fill_null(False),
        is_upload=(get_column_or_null(rows, "src_bytes") >= _MIN_UPLOAD_BYTES).fill_null(False),
    )
    findings = []
    for values in columns.iter_rows(named=True):
        dst_ip = values.pop("dst_ip")
        dst_port = values.pop("dst_port")
        destinations = () if dst_ip is None else (dst_ip,)
        ports = () if dst_port is None else (dst_port,)
        findings.append(Finding(kind=FLOW_KIND, destinations=destinations, ports=ports, **values))
    return findings


def _reject_behavior_options(config: IncidentConfig) -> None:
    options = {"--indicators": config.indicators, "--incidents-per-day": config.incidents_per_day}
    for option, value in options.items():
        if value is None:
            continue
        if config.per_flow:
            raise InputError(f"{option} applies to behavior incidents, which --per-flow disables")
        raise InputError(f"{option} needs a model with a site baseline; train on complete logs")


def _sum_directions(rows: pl.DataFrame, unit: str) -> pl.Expr:
    return pl.sum_horizontal(get_column_or_null(rows, f"{side}_{unit}") for side in ("src", "dst"))


def _compute_direction(rows: pl.DataFrame, home_net: NetworkSet | None) -> pl.Expr:
    if home_net is None or "src_ip" not in rows or "dst_ip" not in rows:
        return pl.lit(None, pl.String)
    is_src_inside = pl.lit(home_net.contains(rows["src_ip"]))
    is_dst_inside = pl.lit(home_net.contains(rows["dst_ip"]))
    from_inside = pl.when(is_dst_inside).then(pl.lit("internal")).otherwise(pl.lit("outbound"))
    from_outside = pl.when(is_dst_inside).then(pl.lit("inbound")).otherwise(pl.lit("external"))
    return pl.when(is_src_inside).then(from_inside).otherwise(from_outside)
