"""Behavior analysis of finite input that may have more conversations than fit in memory.

Summaries that exceed the limits are spilled to disk, bucketed by source. A partition is a range of
buckets, so it has all traffic of its devices. A first pass over the partitions stores the annotated
conversations of the whole site. A second runs the detectors on each partition, and takes prevalence
from the whole site. So the findings equal those of an analyzer without limits, unless one bucket,
or the traffic of the multi-source detectors, exceeds the limits by itself.
"""

import gc
import logging
import math
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior import store
from flowvax.behavior.addresses import Endpoints
from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.detectors.base import Detector
from flowvax.behavior.detectors.registry import DETECTORS
from flowvax.behavior.devices import find_moved_devices
from flowvax.behavior.finding import BehaviorFinding, FindingCharts, TrafficSummary
from flowvax.behavior.frames import copy_strings
from flowvax.behavior.home_network import HomeNetwork, infer_home_network
from flowvax.behavior.reporting import ReportedFinding, get_rank_key
from flowvax.behavior.spill import BUCKET_COUNT, SpillFile
from flowvax.behavior.view import StoredSite

log = logging.getLogger("flowvax")

_MAX_HOME_NETWORK_SAMPLE_SIZE = 1_000_000
_PER_DEVICE_DETECTORS = [detector for detector in DETECTORS if detector.is_per_device]
_MULTI_SOURCE_DETECTORS = [detector for detector in DETECTORS if not detector.is_per_device]
_IS_MULTI_SOURCE_INPUT = pl.any_horizontal(
    detector.multi_source_filter for detector in DETECTORS if not detector.is_per_device
)


@dataclass(frozen=True)
class Analysis:
    """The result of `PartitionedAnalyzer.analyze_traffic`. `findings` are best first."""

    findings: list[BehaviorFinding]
    traffic: TrafficSummary
    home_network: HomeNetwork


class PartitionedAnalyzer:
    """Call `add_flows` for all input, and then `analyze_traffic` once.

    If the summaries were spilled, `multi_source_analyzer` holds the findings that span partitions.
    """

    def __init__(self, config: BehaviorConfig, baseline: SiteBaseline | None = None) -> None:
        self.config = config
        self.baseline = baseline
        self._collector = BehaviorAnalyzer(config, baseline)
        self.counts = self._collector.counts
        self.multi_source_analyzer = BehaviorAnalyzer(config)
        # Like every pair here, in the order of `BehaviorAnalyzer.tables`.
        self._spill_files = [SpillFile(), SpillFile()]
        for table, spill_file in zip(self._collector.tables, self._spill_files, strict=True):
            table.store.spill = spill_file.write_summaries
        self._moved_devices: list[pl.DataFrame] = []
        self._evicted_flow_count = 0
        self._findings_by_partition: dict[range, dict[str, ReportedFinding]] = {}

    def add_flows(self, flows: pl.DataFrame, flagged: NDArray[np.bool_] | None = None) -> None:
        """Like `BehaviorAnalyzer.add`."""
        self._collector.add(flows, flagged)

    def analyze_traffic(self) -> Analysis:
        """Run the detectors. The flow count of the result includes any evicted flows."""
        collector = self._collector
        collector.flush_buffer()
        if not any(self._spill_files):
            collector.correct_time_outliers()
            traffic = collector.get_summary()
            return Analysis(collector.get_findings(), traffic, collector.get_home_network())
        for table in collector.tables:
            table.store.spill_summaries()
        home_network = self._find_home_network()
        self.config = replace(self.config, home_network=home_network.networks)
        no_conversations = self._create_analyzer(()).create_view().rows
        self._moved_devices = [find_moved_devices(no_conversations)] * len(collector.tables)
        with TemporaryDirectory(prefix="flowvax-") as directory:
            sites = self._store_sites(Path(directory))
            self._moved_devices = [find_moved_devices(site.rows) for site in sites]
            if any(devices.height for devices in self._moved_devices):
                self._rebucket_by_device()
                sites = self._store_sites(Path(directory))
            findings, traffic = self._run_detectors(sites)
        return Analysis(findings, traffic, home_network)

    def get_charts(self, finding: BehaviorFinding) -> FindingCharts:
        """Return the chart data of a `finding` of `analyze_traffic`."""
        if not any(self._spill_files):
            return self._collector.get_charts(finding)
        for buckets, findings in self._findings_by_partition.items():
            if finding.id in findings:
                return self._load_partition(buckets).get_charts(finding)
        return self.multi_source_analyzer.get_charts(finding)

    def load_partitions(self) -> Iterator[BehaviorAnalyzer]:
        """Yield an analyzer for each partition, with its summaries and its findings so far."""
        if not any(self._spill_files):
            return iter([self._collector])
        return map(self._load_partition, self._list_partitions())

    def _find_home_network(self) -> HomeNetwork:
        """Return the configured home network, or else infer one from a sample of conversations."""
        home_network = self._collector.get_home_network()
        spill_file = self._spill_files[0]
        if self.config.home_network or self.baseline or not spill_file:
            return home_network
        conversation_count = spill_file.count_conversations(range(BUCKET_COUNT))
        step = math.ceil(conversation_count / _MAX_HOME_NETWORK_SAMPLE_SIZE)
        sample = pl.concat(
            copy_strings(pl.concat(frames).filter(pl.col("key") % step == 0).unique("key"))
            for bucket in range(BUCKET_COUNT)
            if (frames := list(spill_file.read_identities(bucket)))
        )
        return infer_home_network(Endpoints(sample))

    def _list_partitions(self) -> list[range]:
        """Return ranges of buckets that fit within the limits, or else hold a single bucket."""
        partitions = []
        start = 0
        for bucket in range(1, BUCKET_COUNT):
            buckets = range(start, bucket + 1)
            if any(self._exceeds_limits(spill_file, buckets) for spill_file in self._spill_files):
                partitions.append(range(start, bucket))
                start = bucket
        partitions.append(range(start, BUCKET_COUNT))
        return [
            buckets
            for buckets in partitions
            if any(spill_file.count_conversations(buckets) for spill_file in self._spill_files)
        ]

    def _exceeds_limits(self, spill_file: SpillFile, buckets: range) -> bool:
        return (
            spill_file.count_conversations(buckets) > self.config.max_conversations
            or spill_file.count_history_rows(buckets) > store.MIN_COMPACTION_ROWS
        )

    def _create_analyzer(self, detectors: Sequence[Detector]) -> BehaviorAnalyzer:
        analyzer = BehaviorAnalyzer(
            self.config, self.baseline, evaluates_before_eviction=True, detectors=detectors
        )
        for table, devices in zip(analyzer.tables, self._moved_devices, strict=False):
            table.set_moved_devices(devices)
        return analyzer

    def _load_partition(self, buckets: range) -> BehaviorAnalyzer:
        # An analyzer is in a reference cycle with its stores, and the collector does not count
        # Polars' memory, so earlier partitions would stay in memory.
        gc.collect()
        analyzer = self._create_analyzer(_PER_DEVICE_DETECTORS)
        for table, spill_file in zip(analyzer.tables, self._spill_files, strict=True):
            for summaries in spill_file.read_summaries(buckets, store.MIN_COMPACTION_ROWS):
                table.store.merge_state(summaries)
        analyzer.correct_time_outliers()
        analyzer.reported_findings = self._findings_by_partition.get(buckets, {})
        return analyzer

    def _store_sites(self, directory: Path) -> list[StoredSite]:
        """Write the annotated conversations of all partitions to `directory`."""
        paths: list[list[Path]] = [[] for _ in self._spill_files]
        for partition_index, analyzer in enumerate(self.load_partitions()):
            log.info("Indexing partition %d", partition_index + 1)
            for table_index, table in enumerate(analyzer.tables):
                path = directory / f"{table_index}.{partition_index}.parquet"
                analyzer.create_view(table).rows.write_parquet(path, compression="lz4")
                paths[table_index].append(path)
        return [StoredSite(pl.scan_parquet(table_paths, glob=False)) for table_paths in paths]

    def _rebucket_by_device(self) -> None:
        """Put all addresses of a device that has moved in one bucket."""
        spill_files = [SpillFile() for _ in self._spill_files]
        for analyzer in self.load_partitions():
            self._merge_counts(analyzer)
            for table, spill_file in zip(analyzer.tables, spill_files, strict=True):
                device_keys = analyzer.create_view(table).rows["device_key"]
                spill_file.write_summaries(table.store.get_state(), device_keys)
        self._spill_files = spill_files

    def _run_detectors(
        self, sites: list[StoredSite]
    ) -> tuple[list[BehaviorFinding], TrafficSummary]:
        multi_source = self._create_analyzer(_MULTI_SOURCE_DETECTORS)
        findings = []
        traffic = []
        partitions = self._list_partitions()
        for index, buckets in enumerate(partitions):
            log.info("Ranking partition %d of %d", index + 1, len(partitions))
            analyzer = self._load_partition(buckets)
            self._merge_counts(analyzer)
            traffic.append(analyzer.get_summary())
            _attach_sites(analyzer, sites)
            findings += analyzer.get_findings()
            self._findings_by_partition[buckets] = analyzer.reported_findings
            keys = analyzer.create_view().rows.filter(_IS_MULTI_SOURCE_INPUT)["key"]
            multi_source.flows.store.merge_state(analyzer.flows.store.select_summaries(keys))
        _attach_sites(multi_source, sites)
        findings += multi_source.get_findings()
        self.counts.update(multi_source.counts)
        self.multi_source_analyzer = multi_source
        return sorted(findings, key=get_rank_key), self._sum_traffic(traffic)

    def _merge_counts(self, analyzer: BehaviorAnalyzer) -> None:
        self.counts.update(analyzer.counts)
        self._evicted_flow_count += analyzer.flows.store.evicted_flow_count

    def _sum_traffic(self, parts: list[TrafficSummary]) -> TrafficSummary:
        return TrafficSummary(
            flow_count=sum(part.flow_count for part in parts) + self._evicted_flow_count,
            conversation_count=sum(part.conversation_count for part in parts),
            host_count=sum(part.host_count for part in parts),
            first_seen=min((part.first_seen for part in parts if part.first_seen), default=None),
            last_seen=max((part.last_seen for part in parts if part.last_seen), default=None),
        )


def _attach_sites(analyzer: BehaviorAnalyzer, sites: list[StoredSite]) -> None:
    for table, site in zip(analyzer.tables, sites, strict=True):
        table.site = site
