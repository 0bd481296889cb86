"""`detect`: a model, some input, and the resulting alerts."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.incidents.behavior_monitor import EVALUATION_INTERVAL_SECONDS
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.grouping import QUIET_SECONDS
from flowvax.model.incident_budget import check_incidents_per_day
from flowvax.model.model import Model
from flowvax.pipeline.event_time import LAST_SEEN_COLUMN, add_flow_times
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.labelling import RuleSources
from flowvax.pipeline.reading import read
from flowvax.schema.formats import load_format
from flowvax.schema.parsing import normalize_time_zone
from flowvax.schema.profile import Profile
from flowvax.sensor.config import SensorConfig
from flowvax.sensor.file_run import FileRun
from flowvax.sensor.live_run import LiveInput, LiveRun
from flowvax.sensor.run import Run
from flowvax.sensor.state import SensorState
from flowvax.sources.capture import Limits
from flowvax.sources.live.archive import ArchiveOptions
from flowvax.sources.live.archive_source import ArchiveSource
from flowvax.sources.live.collector import NetflowCollectorSource
from flowvax.sources.live.following import FileTailSource
from flowvax.sources.live.interface import InterfaceSource
from flowvax.sources.live.pipes import PipeSource, is_pipe
from flowvax.sources.live.source import LiveSource
from flowvax.sources.networks import parse_home_net
from flowvax.sources.readers.table import Table
from flowvax.sources.rules import Rules

_MAX_QUIET_SECONDS = 86_400


def detect(
    model: Model | PathLike,
    *sources: Any,
    follow: bool = False,
    interface: str | None = None,
    bpf: str | None = None,
    netflow: str | None = None,
    only_new: bool = False,
    wait: float = 0.0,
    allow: Rules | PathLike | None = None,
    home_net: str | Sequence[str] = (),
    quiet: float = QUIET_SECONDS,
    flagged: PathLike | None = None,
    indicators: PathLike | Sequence[PathLike] = (),
    incidents_per_day: float | None = None,
    suppressed: PathLike | None = None,
    per_flow: bool = False,
    flow_evidence: bool = True,
    state: PathLike | None = None,
    close_incidents: bool = False,
    format: PathLike | None = None,
    label: str | None = None,
    benign: str | Sequence[str] | None = None,
    profile: Profile | PathLike | None = None,
    rules: RuleSources | None = None,
    time_zone: str | None = None,
    limits: Limits | None = None,
    reorder_window: float | None = None,
) -> Run:
    """Run a model on traffic.

    Iterating over the result yields an `Alert` whenever an incident opens, is updated or closes.
    Give exactly one of `sources`, `interface` and `netflow`.

    If the model has a site baseline, incidents come from the behavior detectors and from flows of a
    known attack family. Otherwise they come from every flagged flow.

    Parameters
    ----------
    model
        A model, or the path of its file.
    sources
        Anything that `read` takes. Standard input and named pipes are read as they come.
    follow
        Keep reading the one file in `sources` as it grows and is rotated.
    interface
        The network interface to capture packets from.
    bpf
        A tcpdump filter for `interface`.
    netflow
        The PORT or HOST:PORT on which to receive NetFlow and IPFIX.
    only_new
        Use what a followed file already holds only for host context.
    wait
        The seconds that a live flow waits for flows that ended earlier.
    allow
        An allowlist, or the path of its file.
    home_net
        The site's own networks, which give each incident a direction. The default is the home
        network of the model's site baseline.
    quiet
        The seconds without a flagged flow after which a flow incident closes.
    flagged
        A JSON Lines file to which the flows of each incident are appended.
    indicators
        Files of addresses, networks and domains. Any contact with one is a finding.
    incidents_per_day
        The budget for behavior incidents. The default is the model's.
    suppressed
        A JSON Lines file that lists the findings under that budget. It is replaced every minute and
        at the end.
    per_flow
        Ignore the site baseline, and raise incidents from every flagged flow.
    flow_evidence
        Whether the flow model's flags count as evidence for behavior findings.
    state
        A directory that keeps input positions, traffic summaries, incidents and verdicts. A run
        continues from there: it reads only what is new, and incidents stay open between runs.
    close_incidents
        With `state`, close the open incidents when the input ends.
    format, label, benign, profile, rules, time_zone, limits, reorder_window
        As for `read`.
    """
    if sum(map(bool, (sources, interface, netflow))) != 1:
        raise InputError("give one kind of input: INPUT, --interface or --netflow")
    path = sources[0] if len(sources) == 1 and isinstance(sources[0], str | os.PathLike) else None
    if follow and path is None:
        raise InputError("--follow takes one file, the one that is being written")
    if bpf and not interface:
        raise InputError("--bpf needs --interface, whose packets it filters")
    if only_new and not follow:
        raise InputError("--only-new needs --follow")
    if not 0 <= wait < math.inf:
        raise InputError(f"--wait must be 0 or more seconds, got {wait:g}")
    if not 0 < quiet <= _MAX_QUIET_SECONDS:
        raise InputError(
            f"--quiet must be above 0 and at most {_MAX_QUIET_SECONDS:,} seconds, got {quiet:g}"
        )
    if incidents_per_day is not None:
        check_incidents_per_day(incidents_per_day)
    incident_config = IncidentConfig(
        home_net=parse_home_net(home_net),
        quiet_seconds=quiet,
        incidents_per_day=incidents_per_day,
        per_flow=per_flow,
        flow_evidence=flow_evidence,
        # Otherwise the times of evaluations would depend on where earlier runs stopped.
        evaluation_interval_seconds=EVALUATION_INTERVAL_SECONDS if state else None,
    )
    config = SensorConfig(
        incidents=incident_config,
        allowlist=allow,
        indicator_paths=[indicators] if isinstance(indicators, str | os.PathLike) else indicators,
        suppressed_path=Path(suppressed) if suppressed else None,
        flagged_path=Path(flagged) if flagged else None,
        time_zone=time_zone,
        close_incidents=close_incidents,
    )
    read_flows = partial(
        read,
        format=format,
        label=label,
        benign=benign,
        profile=profile,
        rules=rules,
        time_zone=time_zone,
        limits=limits,
        reorder_window=reorder_window,
    )
    log_format = None if format is None else load_format(format)
    estimate_time = partial(_estimate_end_time, read_flows)
    archive_options = ArchiveOptions(estimate_time, log_format, normalize_time_zone(time_zone))
    with ExitStack() as stack:
        sensor_state = None
        if state:
            sensor_state = SensorState(Path(state).expanduser())
            stack.callback(sensor_state.close)
        source: LiveSource | None = None
        if interface:
            source = InterfaceSource(interface, bpf)
        elif netflow:
            source = NetflowCollectorSource(netflow)
        elif path and is_pipe(path):
            source = PipeSource(path, read_to_end=format == "netflow")
        elif path and follow and path != "-":
            source = FileTailSource(path, archive_options)
        elif state and (paths := _list_paths(sources)):
            source = ArchiveSource(paths, archive_options, Path(state).expanduser())
        run: Run
        if source:
            stack.callback(source.close)
            source.limits = limits
            live_input = LiveInput(source, read_flows, wait, only_new)
            run = LiveRun(model, config, sensor_state, live_input)
        else:
            run = FileRun(model, config, sensor_state, read_flows(*sources))
        stack.pop_all()
    return run


def _list_paths(sources: Sequence[Any]) -> list[PathLike]:
    """Return `sources` as a flat list if they are all paths, and otherwise an empty list."""
    paths: list[PathLike] = []
    for source in sources:
        items = source if isinstance(source, list | tuple) else [source]
        if not all(isinstance(item, str | os.PathLike) for item in items):
            return []
        paths += items
    return paths


def _estimate_end_time(read_flows: Callable[..., Flows], table: Table) -> int | None:
    """Return the median end time of the first records of `table`."""
    flows = read_flows(table).to_canonical()
    records = next(flows.read_records(), None)
    if records is None:
        return None
    return int(np.median(add_flow_times(records, flows.profile)[LAST_SEEN_COLUMN].to_numpy()))
