"""`hunt`: one pass of the behavior detectors over finite input."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from datetime import timedelta
from typing import Any

import polars as pl

from flowvax.behavior.analyzer import INPUT_COLUMNS, REQUIRED_COLUMNS
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.indicators import IndicatorSet
from flowvax.behavior.observations import FLAGGED_COLUMN, ICMP_CONTROL_FLOWS
from flowvax.behavior.partitions import PartitionedAnalyzer
from flowvax.counters import format_notes
from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.hunting.results import Hunt
from flowvax.incidents.allowlist import apply_allowlist, load_allowlist
from flowvax.incidents.verdicts import VerdictSet
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.ordering import break_ties
from flowvax.pipeline.passes import run_pass
from flowvax.pipeline.reading import read
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.sources.networks import parse_home_net
from flowvax.sources.rules import Rules
from flowvax.storage.times import to_microseconds
lazy from flowvax.hunting.state import write_hunt
lazy from flowvax.model.model import Model, load
lazy from flowvax.storage.database import Database
lazy from flowvax.storage.lock import SensorLock
lazy from flowvax.storage.verdicts import read_active_verdicts

log = logging.getLogger("flowvax")

_SUITABLE_INPUT = "Zeek conn logs, Suricata flow events, NetFlow records or packet captures"


def hunt(
    data: Any,
    model: Model | PathLike | None = None,
    *,
    allow: Rules | PathLike | None = None,
    indicators: PathLike | Sequence[PathLike] = (),
    home_net: str | Sequence[str] = (),
    min_score: float = BehaviorConfig.min_score,
    max_conversations: int = BehaviorConfig.max_conversations,
    state: PathLike | None = None,
    cluster: Any = None,
) -> Hunt:
    """Rank the beacons, scans, uploads and other suspicious behavior in recorded traffic.

    Parameters
    ----------
    data : anything that `read` accepts
        Paths, a pandas or Polars frame, or `Flows`, with start times and addresses. It should be a
        complete log of some hours or more. Zeek's dns, ssl, http and quic logs among the paths give
        names to the destinations. To set a reading option, pass the result of `read`.
    model : Model or path, optional
        A model that `train` made from the same site's logs. Its site baseline lowers the score of
        what is normal there.
    allow : Rules or path, optional
        An allowlist. The findings that it covers are only counted.
    indicators : path or sequence of paths, optional
        Lists of known bad addresses, networks and domains.
    home_net : str or sequence of str, optional
        The site's own networks, such as "10.0.0.0/8". By default they are the model's, or are
        inferred from the traffic.
    min_score : float, default 0.25
        The lowest score to report, at least 0 and below 1.
    max_conversations : int, default 1_000_000
        The number of conversations that are held in memory. More go to a temporary file.
    state : path, optional
        A state directory, which is created if needed. It gets the findings and the traffic's
        history. Its benign verdicts hide the findings that they cover, and other hosts' traffic to
        the destinations of its confirmed attacks is reported.
    cluster : Cluster or str, optional
        A Dask cluster or its scheduler's address, to run on. The findings are the same.

    Returns
    -------
    Hunt

    Raises
    ------
    InputError
        If `data` cannot be read or lacks times or addresses, or if `model` has no site baseline.

    Examples
    --------
    >>> import flowvax
    >>> result = hunt(flowvax.simulate(seed=1, scale=0.2))
    >>> "scan" in {finding.kind for finding in result.findings}
    True
    """
    site_model = None if model is None else _load_site_model(model)
    config = BehaviorConfig(
        home_network=parse_home_net(home_net),
        indicators=_read_indicators(indicators),
        max_conversations=max_conversations,
        min_score=min_score,
    )
    flows = read(data).with_names().to_canonical()
    _check_columns(flows)
    allowlist = load_allowlist(allow, flows.options.time_zone)

    baseline = site_model.site_baseline if site_model else None
    if state is None:
        analyzer = PartitionedAnalyzer(config, baseline)
        notes = _add_flows(flows, analyzer, site_model, cluster)
        return _rank_findings(flows, analyzer, notes, allowlist, VerdictSet())
    with SensorLock(state), Database.open(state, create=True) as database:
        verdicts = VerdictSet(read_active_verdicts(database))
        config = replace(config, confirmed_attacks=tuple(verdicts.list_confirmed_attacks()))
        analyzer = PartitionedAnalyzer(config, baseline)
        notes = _add_flows(flows, analyzer, site_model, cluster)
        result = _rank_findings(flows, analyzer, notes, allowlist, verdicts)
        log.info("Storing the findings")
        write_hunt(database, result, analyzer, flows.name)
    return result


def _rank_findings(
    flows: Flows,
    analyzer: PartitionedAnalyzer,
    notes: list[str],
    allowlist: Rules,
    verdicts: VerdictSet,
) -> Hunt:
    config = analyzer.config
    log.info("Ranking the findings")
    analysis = analyzer.analyze_traffic()
    traffic = analysis.traffic
    if traffic.first_seen is None or traffic.last_seen is None:
        raise InputError(
            f"{flows.name}: no flow has both a start time and IP addresses, which hunt needs. "
            f"Give it {_SUITABLE_INPUT}."
        )
    findings, allowed_findings = apply_allowlist(analysis.findings, allowlist)
    reported_findings: list[BehaviorFinding] = []
    silenced_findings: list[BehaviorFinding] = []
    for finding in findings:
        is_silenced = verdicts.match_behavior(finding, to_microseconds(finding.last_seen))
        (silenced_findings if is_silenced else reported_findings).append(finding)
    notes += format_notes(analyzer.counts)
    if control_count := analyzer.counts[ICMP_CONTROL_FLOWS]:
        notes.append(f"Skipped ICMP errors and neighbor discovery messages: {control_count:,}.")
    if config.indicators is not None:
        notes += config.indicators.get_notes()
    notes += _describe_limitations(flows, traffic.last_seen - traffic.first_seen)
    if not traffic.host_count:
        notes.append(
            "No host of the home network opened a connection, so nothing counts as outbound. "
            "If that is wrong, set the right networks with --home-net."
        )
    return Hunt(
        findings=reported_findings,
        allowed_count=len(allowed_findings),
        silenced_findings=silenced_findings,
        min_score=config.min_score,
        traffic=traffic,
        home_network=analysis.home_network,
        has_baseline=analyzer.baseline is not None,
        notes=notes,
        get_charts=analyzer.get_charts,
    )


def _load_site_model(source: Model | PathLike) -> Model:
    model = source if isinstance(source, Model) else load(source)
    if model.site_baseline is None:
        name = "the model" if model is source else f"{source}:"
        raise InputError(
            f"{name} has no site baseline. `flowvax train` stores one if it is given complete "
            f"{_SUITABLE_INPUT}; hunt also works without a model."
        )
    return model


def _read_indicators(paths: PathLike | Sequence[PathLike]) -> IndicatorSet | None:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return IndicatorSet.read(paths) if paths else None


def _check_columns(flows: Flows) -> None:
    missing_columns = [name for name in REQUIRED_COLUMNS if name not in flows.profile]
    if missing_columns:
        raise InputError(
            f"{flows.name}: lacks {format_name_list(missing_columns)}. hunt follows hosts over "
            f"time, so it needs the start time and addresses of each flow, as in {_SUITABLE_INPUT}."
        )


def _add_flows(
    flows: Flows, analyzer: PartitionedAnalyzer, model: Model | None, cluster: Any
) -> list[str]:
    """Add all `flows` to `analyzer`, with the flags of `model`, and return the input's notes.

    A cluster reads and scores the flows, but one analyzer takes them in the same order as without
    it. So any evictions are the same too.
    """
    if model is None:
        stream = FeatureStream(flows.select_columns(INPUT_COLUMNS), windows=None)
    else:
        stream = model.create_input_stream(flows)

    order_key = stream.chain_spec.order_key
    input_names = {*INPUT_COLUMNS, order_key, ROW_INDEX_COLUMN}

    def select_inputs(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for rows in batches:
            inputs = rows.select(name for name in rows.columns if name in input_names)
            if model:
                flagged = model.score_rows(rows) > model.threshold
                inputs = inputs.with_columns(pl.Series(FLAGGED_COLUMN, flagged))
            yield break_ties(inputs, order_key)

    def get_cache_key() -> tuple:
        return "hunt", model.compute_digest() if model else None

    for inputs in run_pass(stream, select_inputs, (), cluster, get_cache_key):
        analyzer.add_flows(inputs, inputs[FLAGGED_COLUMN].to_numpy() if model else None)
    return stream.get_notes()


def _describe_limitations(flows: Flows, duration: timedelta) -> list[str]:
    """Return a note on each property of the input that can hide behavior."""
    notes = []
    if not flows.profile.complete:
        notes.append(
            "The input is not known to be a complete log. If it is a sample, the missing flows "
            "hide beacons and scans, and make common destinations look rare."
        )
    if duration < timedelta(hours=1):
        notes.append(
            "The input covers less than an hour. Beacons and slow uploads show only over several "
            "hours, so give hunt a whole day if you have one."
        )
    return notes
