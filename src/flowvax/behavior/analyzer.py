"""`BehaviorAnalyzer`: flows in, ranked findings out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.addresses import Endpoints
from flowvax.behavior.annotation import AnnotatedTable
from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.baseline_builder import learn_baseline, summarize_baseline
from flowvax.behavior.charts import compute_charts
from flowvax.behavior.config import BehaviorConfig, ConfirmedAttack
from flowvax.behavior.detectors.base import Detector
from flowvax.behavior.detectors.registry import DETECTORS
from flowvax.behavior.finding import BehaviorFinding, FindingCharts, TrafficSummary
from flowvax.behavior.home_network import HomeNetwork, infer_home_network
from flowvax.behavior.learning import BaselineLearner
from flowvax.behavior.observations import (
    FLAGGED_COLUMN,
    INPUT_SCHEMA,
    convert_flows,
    convert_queries,
)
from flowvax.behavior.reporting import (
    ReportedFinding,
    concat_members,
    get_rank_key,
    report_findings,
)
from flowvax.behavior.store import BIN_DURATION, ConversationStore
from flowvax.behavior.time_outliers import correct_time_outliers
from flowvax.behavior.units import SECOND, to_datetime
from flowvax.behavior.view import SiteView, summarize_groups
from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.state import dump_counts, load_counts
from flowvax.schema.enrichment import DNS_QUERIES

REQUIRED_COLUMNS = ("start", "src_ip", "dst_ip")
INPUT_COLUMNS = (*(name for name in INPUT_SCHEMA if name != FLAGGED_COLUMN), DNS_QUERIES)
MAX_BUFFERED_FLOWS = 1 << 18
WATCHED_SCORE = 0.4  # growth by `store.MIN_GROWTH` rarely raises a lower score to ALERT_SCORE

EVICTED_CONVERSATIONS = CounterKey(
    "evicted conversations",
    CounterCategory.NOTICE,
    "Conversations dropped at the memory limit, those with few flows and common destinations "
    "first: {count:,}.",
)
EVICTED_QUERIES = CounterKey(
    "evicted queried names",
    CounterCategory.NOTICE,
    "Queried names dropped at the memory limit, those with the fewest queries first: {count:,}.",
)

_EXPIRY_STEPS = 4  # in the retention time; each expiry rebuilds the tables
_MAX_PROTECTED_FRACTION = 0.5  # of `max_conversations`
_MAX_PROTECTED_FRACTION_PER_FINDING = 0.1


class BehaviorAnalyzer:
    """Summarizes flows by conversation, and ranks what the detectors find in them.

    The findings do not depend on the order or the batching of the flows, or on how they are split
    among analyzers whose states are merged, unless `counts` reports an eviction. Then they depend
    on the order, but still not on the batching. The conversations of findings are evicted last.

    Parameters
    ----------
    config
        The settings.
    baseline
        What is normal on the site. Without one, no destination counts as new or as routine.
    learner
        Extends `baseline` with the traffic that `expire` drops.
    evaluates_before_eviction
        Whether each eviction first runs the detectors, for a caller that does not do so regularly.
    detectors
        The detectors to run.
    """

    def __init__(
        self,
        config: BehaviorConfig | None = None,
        baseline: SiteBaseline | None = None,
        learner: BaselineLearner | None = None,
        evaluates_before_eviction: bool = False,
        detectors: Sequence[Detector] = DETECTORS,
    ) -> None:
        self.config = config or BehaviorConfig()
        self.baseline = baseline
        self.learner = learner
        self._trained_baseline = baseline
        self._evaluates_before_eviction = evaluates_before_eviction
        self._detectors = detectors
        self.counts = Counts()
        limit = self.config.max_conversations
        self.flows = AnnotatedTable(
            ConversationStore(limit, self.counts, EVICTED_CONVERSATIONS, self._list_protected_keys),
            baseline,
            self.config.indicators,
        )
        self.queries = AnnotatedTable(
            ConversationStore(limit, self.counts, EVICTED_QUERIES, self._list_protected_keys),
            None,
            self.config.indicators,
        )
        self.tables = (self.flows, self.queries)
        self._buffer: list[pl.DataFrame] = []
        self._buffered_flow_count = 0
        self._home_network = baseline.get_home_network() if baseline else None
        if self.config.home_network:
            self._home_network = HomeNetwork.from_networks(self.config.home_network)
        self._infers_home_network = self._home_network is None
        self._inference_basis = (0, 0)  # the store's generation and size
        self._cutoff_time: int | None = None
        self.reported_findings: dict[str, ReportedFinding] = {}

    def add(self, flows: pl.DataFrame, flagged: NDArray[np.bool_] | None = None) -> None:
        """Add canonical `flows`, with any enrichment columns, in any order.

        `flagged` says for each row whether the flow model flagged it.
        """
        missing = [name for name in REQUIRED_COLUMNS if name not in flows]
        if missing:
            raise InputError(f"behavior detection needs the columns {format_name_list(missing)}")
        columns = [flows[name] for name in INPUT_COLUMNS if name in flows]
        if flagged is not None:
            columns.append(pl.Series(FLAGGED_COLUMN, flagged, pl.Boolean))
        remaining = pl.DataFrame(columns)
        while remaining.height:
            rows = remaining.head(MAX_BUFFERED_FLOWS - self._buffered_flow_count)
            remaining = remaining[rows.height :]
            self._buffer.append(rows)
            self._buffered_flow_count += rows.height
            if self._buffered_flow_count == MAX_BUFFERED_FLOWS:
                self.flush_buffer()

    def correct_time_outliers(self) -> None:
        """Keep a wrong date or duration from stretching a finding. Call it after the last flow."""
        self.flush_buffer()
        correct_time_outliers(self.flows.store, self.counts)
        correct_time_outliers(self.queries.store, Counts())

    def get_findings(self) -> list[BehaviorFinding]:
        """Return every finding with a score of at least `config.min_score`, best first."""
        self.reported_findings = {}
        return self._run_detectors(only_changes=False)

    def get_changed_findings(self) -> list[BehaviorFinding]:
        """Like `get_findings`, for the findings that got new flows since the last such call.

        Traffic that scores under `WATCHED_SCORE` is judged again only when it has grown by a
        quarter, so weak findings may lag.
        """
        return self._run_detectors(only_changes=True)

    def expire(self, event_time: int) -> None:
        """Drop what ended over `config.retention_seconds` before `event_time`, in microseconds.

        History is dropped in steps, so up to a quarter more is kept.
        """
        retention = int(self.config.retention_seconds * SECOND)
        step = max(retention // _EXPIRY_STEPS // BIN_DURATION, 1) * BIN_DURATION
        cutoff_time = (event_time - retention) // step * step
        if cutoff_time == self._cutoff_time:
            return
        self._cutoff_time = cutoff_time
        self.flush_buffer()
        if self.learner and (expiring := self.flows.store.get_expiring_totals(cutoff_time)).height:
            rows = self.create_view().rows
            self.learner.learn_conversations(rows, expiring, cutoff_time, self.counts)
            self.update_baseline()
        self.flows.store.expire(cutoff_time)
        self.queries.store.expire(cutoff_time)
        cutoff = to_datetime(max(cutoff_time, 0))
        self.reported_findings = {
            key: entry
            for key, entry in self.reported_findings.items()
            if entry.finding.last_seen >= cutoff
        }

    def set_confirmed_attacks(self, attacks: Iterable[ConfirmedAttack]) -> None:
        """Replace `config.confirmed_attacks`. Only `get_findings` applies them to past traffic."""
        self.config = replace(self.config, confirmed_attacks=tuple(attacks))

    def update_baseline(self) -> None:
        """Apply a change in what `learner` has learned."""
        if self.learner and self._trained_baseline:
            self.baseline = self.learner.extend_baseline(self._trained_baseline)
            self.flows.set_baseline(self.baseline)

    def get_charts(self, finding: BehaviorFinding) -> FindingCharts:
        """Return the chart data of a `finding` of this analyzer. It is empty after an expiry."""
        return compute_charts(next(self.get_histories([finding])))

    def get_histories(self, findings: Sequence[BehaviorFinding]) -> Iterator[pl.DataFrame]:
        """Yield the history of each of `findings`, with identities. It is empty after an expiry."""
        entries = [self.reported_findings.get(finding.id) for finding in findings]
        histories = {}
        for reads_queries, table in ((False, self.flows), (True, self.queries)):
            keys = concat_members(
                entry for entry in entries if entry and entry.reads_queries == reads_queries
            )
            history = table.store.get_history(keys)
            histories[reads_queries] = history.join(table.store.identities, on="key")
        for entry in entries:
            if entry is None:
                yield histories[False].clear()
            else:
                is_member = pl.col("key").is_in(entry.members.implode())
                yield histories[entry.reads_queries].filter(is_member)

    def get_home_network(self) -> HomeNetwork:
        """Return the configured home network, or the baseline's, or else infer one."""
        self.flush_buffer()
        return self._update_home_network(is_exact=True)

    def get_summary(self) -> TrafficSummary:
        """Return the totals of what is held."""
        return self.create_view().summarize_traffic()

    def get_conversations(self) -> pl.DataFrame:
        """Return the totals of each conversation, as `config.flag_conversations` gets them."""
        rows = self.create_view().rows
        return summarize_groups(rows.with_columns(group="conversation_key"))

    def build_baseline(
        self,
        withheld_destinations: Iterable[str] = (),
        is_benign: Callable[[BehaviorFinding], object] | None = None,
    ) -> SiteBaseline:
        """Learn the traffic as normal, except what its strongest findings point at.

        The destinations of findings from `SUSPECT_SCORE` do not become routine, and from
        `ALERT_SCORE` their volumes do not become usual. `withheld_destinations`, which are from
        `learning.list_destinations`, stay new unless several hosts use them. The summary omits the
        findings for which `is_benign` is true.
        """
        self.correct_time_outliers()
        findings = [each for each in self.get_findings() if not (is_benign and is_benign(each))]
        view = self.create_view()
        return learn_baseline(
            summarize_baseline(view, self.get_home_network(), findings),
            view.rows,
            self.create_view(self.queries).rows,
            self.reported_findings.values(),
            list(withheld_destinations),
        )

    def get_state(self) -> dict[str, Any]:
        """Return the summaries and counters, as JSON values and data frames."""
        self.flush_buffer()
        return {
            "flows": self.flows.store.get_state(),
            "queries": self.queries.store.get_state(),
            "counts": dump_counts(self.counts),
        }

    def merge_state(self, state: dict[str, Any]) -> None:
        """Add the state of an analyzer that saw other flows."""
        self.flows.store.merge_state(state["flows"])
        self.queries.store.merge_state(state["queries"])
        self.counts.update(load_counts(state["counts"]))

    def get_snapshot(self) -> dict[str, Any]:
        """Return all that an analyzer needs to continue with the same changed findings."""
        self.flush_buffer()
        entries = self.reported_findings.values()
        return {
            "flows": self.flows.store.get_snapshot(),
            "queries": self.queries.store.get_snapshot(),
            "cutoff_time": self._cutoff_time,
            "findings": msgspec.to_builtins([entry.finding for entry in entries]),
            "reads_queries": [entry.reads_queries for entry in entries],
            "member_counts": [len(entry.members) for entry in entries],
            "members": concat_members(entries).to_frame("key"),
            "learner": self.learner.get_state() if self.learner else None,
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Continue from `snapshot`. The analyzer must be new."""
        convert_flow_keys = self.flows.store.restore_snapshot(snapshot["flows"])
        convert_query_keys = self.queries.store.restore_snapshot(snapshot["queries"])
        self._cutoff_time = snapshot["cutoff_time"]
        if self.learner and snapshot["learner"]:
            self.learner.restore_state(snapshot["learner"])
            self.update_baseline()
        findings = msgspec.convert(snapshot["findings"], list[BehaviorFinding])
        offset = 0
        for finding, reads_queries, member_count in zip(
            findings, snapshot["reads_queries"], snapshot["member_counts"], strict=True
        ):
            convert_keys = convert_query_keys if reads_queries else convert_flow_keys
            members = convert_keys(snapshot["members"]["key"].slice(offset, member_count))
            self.reported_findings[finding.id] = ReportedFinding(finding, members, reads_queries)
            offset += member_count

    def create_view(
        self, table: AnnotatedTable | None = None, is_changed: NDArray[np.bool_] | None = None
    ) -> SiteView:
        """Return the view of `table`, by default `flows`. It is valid until the next update."""
        self.flush_buffer()
        table = table or self.flows
        rows = table.get_rows(self._update_home_network(is_exact=is_changed is None).networks)
        changed_rows = None if is_changed is None else rows[np.flatnonzero(is_changed)]
        return SiteView(rows, changed_rows, table.store, self.baseline, self.config, table.site)

    def flush_buffer(self) -> None:
        """Merge the flows that `add` has buffered into the tables."""
        if not self._buffer:
            return
        flows = pl.concat(self._buffer, how="diagonal_relaxed")
        self._buffer = []
        self._buffered_flow_count = 0
        self.flows.store.add(convert_flows(flows, self.counts))
        if DNS_QUERIES in flows and flows[DNS_QUERIES].null_count() < flows.height:
            self.queries.store.add(convert_queries(flows))

    def _update_home_network(self, is_exact: bool) -> HomeNetwork:
        """Unless `is_exact`, repeat an inference only when the conversations have doubled."""
        store = self.flows.store
        basis = (store.generation, len(store))
        is_stale = basis != self._inference_basis and (
            is_exact or len(store) >= 2 * self._inference_basis[1]
        )
        if self._home_network is not None and not (self._infers_home_network and is_stale):
            return self._home_network
        endpoints = Endpoints(store.identities)
        self._home_network = infer_home_network(endpoints)
        self._inference_basis = basis
        self.flows.update_annotations(self._home_network.networks, endpoints)
        return self._home_network

    def _list_protected_keys(self) -> pl.Series:
        """Return the members of the strongest findings. No single scan takes all of the space."""
        if self._evaluates_before_eviction:
            self.get_findings()
        limit = self.config.max_conversations
        member_limit = int(_MAX_PROTECTED_FRACTION_PER_FINDING * limit)
        entries = sorted(
            self.reported_findings.values(), key=lambda entry: get_rank_key(entry.finding)
        )
        keys = concat_members(
            replace(entry, members=entry.members.sort().head(member_limit)) for entry in entries
        )
        return keys.head(int(_MAX_PROTECTED_FRACTION * limit))

    def _get_watched_keys(self) -> pl.Series:
        return concat_members(
            entry
            for entry in self.reported_findings.values()
            if entry.finding.score >= WATCHED_SCORE
        )

    def _run_detectors(self, only_changes: bool) -> list[BehaviorFinding]:
        self.flush_buffer()
        reported = []
        for table in self.tables:
            if not len(table.store):
                continue
            is_changed = (
                table.store.take_changes(self._get_watched_keys()) if only_changes else None
            )
            if is_changed is None or is_changed.any():
                reads_queries = table is self.queries
                detectors = [
                    entry for entry in self._detectors if entry.reads_queries == reads_queries
                ]
                reported += report_findings(self.create_view(table, is_changed), detectors)
        reported.sort(key=lambda entry: get_rank_key(entry.finding))
        # Of two groups that describe the same subject, the stronger one is the finding.
        unique: dict[str, ReportedFinding] = {}
        for entry in reported:
            unique.setdefault(entry.finding.id, entry)
        self.reported_findings.update(unique)
        return [entry.finding for entry in unique.values()]
