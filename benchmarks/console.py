"""The response times of the triage console."""

import re
import statistics
import subprocess
import tempfile
import time
from copy import replace
from datetime import timedelta
from itertools import batched
from pathlib import Path

import numpy as np
import requests

from benchmarks.measurement import FLOWVAX_COMMAND
from flowvax.behavior.finding import get_severity
from flowvax.cli.demo_state import write_demo_state
from flowvax.incidents.alert import create_behavior_alert
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import IncidentFilter
from flowvax.storage.store import StateStore

INCIDENT_COUNT = 100_000
REPEAT_COUNT = 9


def time_console_pages():
    """The console's start, and the median time of each page with 100,000 incidents."""
    with tempfile.TemporaryDirectory() as directory:
        beacon = _write_state(Path(directory))
        command = [*FLOWVAX_COMMAND, "serve", "--state", directory, "--port", "0"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                login_url = process.stdout.readline().split()[-1]
                session = requests.Session()
                session.trust_env = False
                base_url = session.get(login_url).url.removesuffix("/")
                print(f"from start to the first page: {time.perf_counter() - start:.1f} s")
                _time_pages(session, base_url, beacon)
            finally:
                process.terminate()


def _write_state(directory):
    """Add varied copies of the demo's incidents to its state, and return its first beacon."""
    write_demo_state(directory, "10.0.0.0/16", 0, 1.0)
    with StateStore(directory) as store:
        findings = [incident.alert.finding for incident in store.iter_incidents()]
        beacon = next(store.iter_incidents(IncidentFilter(kinds=("beacon",))))
        scores = np.random.default_rng(0).uniform(0.5, 0.95, INCIDENT_COUNT - len(findings))
        recorder = StateRecorder(store.database)
        for batch in batched(enumerate(scores.tolist()), 10_000, strict=False):
            recorder.add_alerts(
                _copy_finding(findings[index % len(findings)], index, score)
                for index, score in batch
            )
            recorder.write()
    return beacon


def _copy_finding(finding, index, score):
    src_ip = f"10.1.{index % 20}.{index % 251}"
    age = timedelta(seconds=20 * index)
    copy = replace(
        finding,
        id=f"copy {index}",
        score=score,
        severity=get_severity(score),
        summary=finding.summary.replace(finding.src_ip, src_ip),
        src_ip=src_ip,
        sources=(src_ip,),
        first_seen=finding.first_seen - age,
        last_seen=finding.last_seen - age,
    )
    return create_behavior_alert(copy, f"{index:012x}", "close", copy.last_seen)


def _time_pages(session, base_url, beacon):
    paths = {
        "queue": "/",
        "last page of the queue": f"/?page={INCIDENT_COUNT}",
        "filtered queue": "/?severity=high&kind=beacon&order=newest",
        "search": "/?q=10.1.7.7+scan",
        "incident": f"/incidents/{beacon.id}",
        "host": f"/host?address={beacon.alert.finding.src_ip}",
        "destination": f"/destination?name={beacon.alert.name}",
        "health": "/health",
    }
    for name, path in paths.items():
        responses = [session.get(base_url + path) for _ in range(REPEAT_COUNT)]
        _print_median(name, responses)
    responses = []
    for _ in range(REPEAT_COUNT):
        selection = re.findall(r'name="incident" value="(.+?)"', session.get(base_url).text)
        form = {"incident": selection, "verdict": "benign"}
        responses.append(session.post(f"{base_url}/verdicts", form, allow_redirects=False))
    _print_median(f"verdict on {len(selection)} incidents", responses)
    start = time.perf_counter()
    row_count = session.get(f"{base_url}/incidents.csv?view=all").text.count("\n") - 1
    print(f"export of {row_count:,} rows: {time.perf_counter() - start:.1f} s")


def _print_median(name, responses):
    """A page is rendered whole before its headers are sent, so `elapsed` covers the work."""
    for response in responses:
        response.raise_for_status()
    seconds = statistics.median(response.elapsed.total_seconds() for response in responses)
    print(f"{name}: {1_000 * seconds:.0f} ms", flush=True)
