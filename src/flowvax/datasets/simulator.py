"""Simulation of one labelled day of flows on a small office network.

The attacks deliberately overlap with benign traffic: backups resemble exfiltration, health checks
resemble beacons, mistyped passwords resemble guessing, and connections to retired hosts resemble
scans. All traffic draws from one random generator, so the order of the calls determines the output.
"""

import math
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from flowvax.errors import InputError
from flowvax.schema.flow import FLOW_SCHEMA
from flowvax.schema.protocols import TCP, UDP

_HOUR_SECONDS = 3_600
_DAY_SECONDS = 86_400
_START_TIMESTAMP = int(datetime(2025, 3, 3, tzinfo=UTC).timestamp())
_MAX_SEGMENT_BYTES = 1_400
_TCP_HEADER_BYTES = 52  # including the IP header
_UDP_HEADER_BYTES = 28

_WORKSTATIONS = np.array([f"10.0.1.{host}" for host in range(10, 50)])
_DNS_SERVER = "10.0.0.2"
_FILE_SERVER = "10.0.0.3"
_WEB_SERVER = "10.0.0.4"
_SSH_SERVER = "10.0.0.5"
_MONITORING_SERVER = "10.0.0.6"
# External hosts use the address ranges that are reserved for documentation.
_EXTERNAL_SERVERS = np.array([f"198.51.100.{host}" for host in range(1, 200)])
_EXTERNAL_CLIENTS = np.array([f"203.0.113.{host}" for host in range(1, 250)])
_MAIL_SERVERS = _EXTERNAL_SERVERS[:2]
_BACKUP_SERVER = _EXTERNAL_SERVERS[5]
_NTP_SERVER = _EXTERNAL_SERVERS[-1]


@dataclass(frozen=True)
class _TrafficPattern:
    """The distribution of one type of flow. Sizes and durations are log-normal.

    Attributes
    ----------
    sent_bytes
        The median payload from the source.
    received_bytes
        The median payload from the destination.
    duration
        The median duration in seconds.
    sigma
        The approximate standard deviation of the logarithms of those three.
    failure_rate
        The probability that a connection is unanswered or rejected.
    protocol
        The IP protocol number.
    family
        The attack family, or None for benign traffic.
    """

    sent_bytes: float
    received_bytes: float
    duration: float
    sigma: float = 0.8
    failure_rate: float = 0.01
    protocol: int = TCP
    family: str | None = None


_WEB_BROWSING = _TrafficPattern(1_200, 25_000, 2.0, sigma=1.3, failure_rate=0.02)
_DNS_QUERY = _TrafficPattern(40, 110, 0.02, sigma=0.3, protocol=UDP)
_NTP_QUERY = _TrafficPattern(48, 48, 0.03, sigma=0.01, protocol=UDP)
_FILE_ACCESS = _TrafficPattern(6_000, 60_000, 8.0, sigma=1.6)
_MAIL_FETCH = _TrafficPattern(900, 14_000, 5.0)
_SSH_SESSION = _TrafficPattern(9_000, 50_000, 200.0, sigma=1.2)
_FAILED_LOGIN = _TrafficPattern(1_900, 2_300, 4.0, sigma=0.25)
_HEARTBEAT = _TrafficPattern(420, 600, 0.3, sigma=0.35)
_UPLOAD = _TrafficPattern(4e6, 9_000, 40.0, sigma=1.2)
_FAILED_CONNECTION = _TrafficPattern(1, 1, 0.001, failure_rate=1.0)

_SCAN = replace(_HEARTBEAT, failure_rate=0.96, family="scan")
_PASSWORD_GUESSING = replace(_FAILED_LOGIN, family="password guessing")
_FLOOD = _TrafficPattern(300, 500, 0.4, sigma=0.6, failure_rate=0.6, family="flood")
_BEACON = replace(_HEARTBEAT, received_bytes=350, family="beaconing")
_EXFILTRATION = replace(_UPLOAD, sigma=0.6, family="exfiltration")


def simulate(seed: int = 0, scale: float = 1.0, attacks: bool = True) -> pl.DataFrame:
    """Simulate one day of labelled flows on a small office network.

    Parameters
    ----------
    seed
        The random seed. Each seed gives another day, with other attacking hosts.
    scale
        The traffic volume. 1 gives about 36,000 flows. Every type of traffic has at least one flow
        at any scale.
    attacks
        Whether to add attacks of the families "scan", "password guessing", "flood", "beaconing" and
        "exfiltration".

    Returns
    -------
    Canonical flows in order of `start`, with the columns `label` ("benign" or "attack") and
    `family` (null for benign flows).

    Raises
    ------
    InputError
        `seed` or `scale` is negative, or `scale` is not finite.
    """
    if seed < 0:
        raise InputError(f"seed must be at least 0, got {seed}")
    if not 0 <= scale < math.inf:
        raise InputError(f"scale must be finite and at least 0, got {scale}")
    simulator = _FlowSimulator(seed, scale)
    _add_benign_traffic(simulator)
    if attacks:
        _add_attack_traffic(simulator)
    return pl.concat(simulator.batches).sort("start", maintain_order=True)


class _FlowSimulator:
    """Draws start times, in seconds since midnight, and collects the flows in `batches`.

    Every `flow_count` parameter is the count at scale 1.
    """

    def __init__(self, seed: int, scale: float) -> None:
        self.rng = np.random.default_rng(seed)
        self.batches: list[pl.DataFrame] = []
        self._scale = scale

    def draw_office_times(self, flow_count: int) -> NDArray:
        """Draw times from a normal distribution around 13:00."""
        size = self._scale_count(flow_count)
        return self.rng.normal(13 * _HOUR_SECONDS, 3.2 * _HOUR_SECONDS, size) % _DAY_SECONDS

    def draw_burst_times(self, flow_count: int, duration: float) -> NDArray:
        """Draw uniform times within one random interval of `duration` seconds."""
        start = self.rng.uniform(0, _DAY_SECONDS - duration)
        return start + self.rng.uniform(0, duration, self._scale_count(flow_count))

    def draw_periodic_times(
        self, period: float, jitter: float, duration: float = _DAY_SECONDS
    ) -> NDArray:
        """Draw times `period` seconds apart, each gap varying by up to the fraction `jitter`."""
        size = self._scale_count(duration / period)
        gaps = period * (1 + jitter * self.rng.uniform(-1, 1, size))
        return (self.rng.uniform(0, _DAY_SECONDS) + np.cumsum(gaps)) % _DAY_SECONDS

    def add_flows(
        self,
        times: NDArray,
        sources: ArrayLike,
        destinations: ArrayLike,
        ports: ArrayLike,
        pattern: _TrafficPattern,
    ) -> None:
        """Add one flow at each of `times`, with a random source, destination and port."""
        flow_count = len(times)
        measurements = self._draw_measurements(pattern, flow_count)
        columns = {
            "start": ((_START_TIMESTAMP + times) * 1e6).astype(np.int64),
            "duration": measurements.pop("duration"),
            "src_ip": self.rng.choice(np.atleast_1d(sources), flow_count),
            "src_port": self.rng.integers(32_768, 61_000, flow_count),
            "dst_ip": self.rng.choice(np.atleast_1d(destinations), flow_count),
            "dst_port": self.rng.choice(np.atleast_1d(ports), flow_count),
            "protocol": np.full(flow_count, pattern.protocol),
            **measurements,
        }
        self.batches.append(
            pl.DataFrame(columns)
            .cast({name: FLOW_SCHEMA[name] for name in columns})
            .with_columns(
                origin=pl.lit("simulated"),
                label=pl.lit("attack" if pattern.family else "benign"),
                family=pl.lit(pattern.family, pl.String),
            )
        )

    def _draw_measurements(self, pattern: _TrafficPattern, flow_count: int) -> dict[str, NDArray]:
        """Draw the duration, packet counts, byte counts and connection state of each flow."""
        rng = self.rng
        is_tcp = pattern.protocol == TCP
        # A common factor correlates the two payload sizes and the duration.
        log_factor = rng.normal(0, pattern.sigma, flow_count)
        sent_bytes, received_bytes, duration = (
            median * np.exp(0.7 * log_factor + rng.normal(0, 0.7 * pattern.sigma, flow_count))
            for median in (pattern.sent_bytes, pattern.received_bytes, pattern.duration)
        )
        is_failed = rng.random(flow_count) < pattern.failure_rate
        is_rejected = is_failed & is_tcp & (rng.random(flow_count) < 0.5)
        attempts = np.where(is_rejected, 1, rng.choice([1, 2, 3], flow_count, p=[0.6, 0.25, 0.15]))
        # Retransmissions back off exponentially, and a rejection takes 1 ms.
        failure_duration = 2.0 ** (attempts - 1) - 1 + np.where(is_rejected, 1e-3, 0)

        src_packets = np.ceil(sent_bytes / _MAX_SEGMENT_BYTES)
        dst_packets = np.ceil(received_bytes / _MAX_SEGMENT_BYTES)
        # TCP's handshake, teardown and acknowledgements.
        src_control_packets = 3 + dst_packets // 2 + rng.poisson(1, flow_count)
        dst_control_packets = 2 + src_packets // 2 + rng.poisson(1, flow_count)
        if is_tcp:
            src_packets += src_control_packets
            dst_packets += dst_control_packets
        src_packets = np.where(is_failed, attempts, src_packets)
        dst_packets = np.where(is_failed, is_rejected, dst_packets)

        header_bytes = _TCP_HEADER_BYTES if is_tcp else _UDP_HEADER_BYTES
        src_payload = np.where(is_failed & is_tcp, 0, np.ceil(sent_bytes))
        dst_payload = np.where(is_failed, 0, np.ceil(received_bytes))
        final_state = rng.choice(["SF", "RSTO"], flow_count, p=[0.93, 0.07]) if is_tcp else "SF"
        return {
            "duration": np.where(is_failed, failure_duration, duration).round(6),
            "src_packets": src_packets,
            "dst_packets": dst_packets,
            "src_bytes": header_bytes * src_packets + src_payload,
            "dst_bytes": header_bytes * dst_packets + dst_payload,
            "state": np.where(is_rejected, "REJ", np.where(is_failed, "S0", final_state)),
        }

    def _scale_count(self, flow_count: float) -> int:
        return max(1, round(flow_count * self._scale))


def _add_benign_traffic(simulator: _FlowSimulator) -> None:
    rng = simulator.rng
    popularity_ranks = np.minimum(rng.zipf(1.4, 2_000), len(_EXTERNAL_SERVERS))
    popular_servers = _EXTERNAL_SERVERS[popularity_ranks - 1]
    office_traffic: list[tuple[int, ArrayLike, ArrayLike, ArrayLike, _TrafficPattern]] = [
        (14_000, _WORKSTATIONS, popular_servers, [443] * 9 + [80], _WEB_BROWSING),
        (9_000, _WORKSTATIONS, _DNS_SERVER, 53, _DNS_QUERY),
        (2_500, _WORKSTATIONS, _FILE_SERVER, 445, _FILE_ACCESS),
        (1_200, _WORKSTATIONS, _MAIL_SERVERS, 993, _MAIL_FETCH),
        (3_000, _EXTERNAL_CLIENTS, _WEB_SERVER, [443, 443, 80], _WEB_BROWSING),
        (200, _WORKSTATIONS[:6], _SSH_SERVER, 22, _SSH_SESSION),
        (150, _WORKSTATIONS, _EXTERNAL_SERVERS, 443, _UPLOAD),
        (250, _WORKSTATIONS, _EXTERNAL_SERVERS, [443, 8080, 5228, 3478, 22], _FAILED_CONNECTION),
    ]
    for flow_count, sources, destinations, ports, pattern in office_traffic:
        times = simulator.draw_office_times(flow_count)
        simulator.add_flows(times, sources, destinations, ports, pattern)

    # Mistyped passwords, and bursts of page loads.
    for _ in range(12):
        times = simulator.draw_burst_times(4, duration=40)
        simulator.add_flows(times, rng.choice(_EXTERNAL_CLIENTS), _SSH_SERVER, 22, _FAILED_LOGIN)
        times = simulator.draw_burst_times(40, duration=30)
        simulator.add_flows(times, rng.choice(_EXTERNAL_CLIENTS), _WEB_SERVER, 443, _WEB_BROWSING)

    # Health checks.
    for server, port in ((_WEB_SERVER, 443), (_FILE_SERVER, 445), (_SSH_SERVER, 22)):
        times = simulator.draw_periodic_times(300, jitter=0.02)
        simulator.add_flows(times, _MONITORING_SERVER, server, port, _HEARTBEAT)

    # Time synchronization, and applications that poll a server.
    for workstation in _WORKSTATIONS[::4]:
        times = simulator.draw_periodic_times(1_024, jitter=0.01)
        simulator.add_flows(times, workstation, _NTP_SERVER, 123, _NTP_QUERY)
        times = simulator.draw_periodic_times(600, jitter=0.2, duration=9 * _HOUR_SECONDS)
        simulator.add_flows(times, workstation, rng.choice(_EXTERNAL_SERVERS), 443, _HEARTBEAT)

    times = simulator.draw_burst_times(60, duration=2 * _HOUR_SECONDS)
    simulator.add_flows(times, _FILE_SERVER, _BACKUP_SERVER, 443, _UPLOAD)


def _add_attack_traffic(simulator: _FlowSimulator) -> None:
    rng = simulator.rng

    # Vertical scans from outside, and one horizontal scan inside.
    scanned_ports = np.arange(1, 10_000)
    for flow_count, duration in ((500, 40), (300, 600), (120, 7_200), (40, 30_000)):
        times = simulator.draw_burst_times(flow_count, duration)
        simulator.add_flows(times, rng.choice(_EXTERNAL_CLIENTS), _WEB_SERVER, scanned_ports, _SCAN)
    times = simulator.draw_burst_times(200, duration=300)
    simulator.add_flows(times, rng.choice(_WORKSTATIONS), _WORKSTATIONS, [22, 445, 3389], _SCAN)

    for flow_count, duration in ((250, 900), (120, 3_600), (30, 20_000), (8, 60)):
        times = simulator.draw_burst_times(flow_count, duration)
        attacker = rng.choice(_EXTERNAL_CLIENTS)
        simulator.add_flows(times, attacker, _SSH_SERVER, 22, _PASSWORD_GUESSING)

    for flow_count, duration in ((800, 60), (500, 120), (300, 30), (200, 90)):
        times = simulator.draw_burst_times(flow_count, duration)
        simulator.add_flows(times, _EXTERNAL_CLIENTS, _WEB_SERVER, 443, _FLOOD)

    for period, jitter in ((60, 0.1), (90, 0.2), (150, 0.05), (180, 0.3), (600, 0.4)):
        times = simulator.draw_periodic_times(period, jitter, duration=4 * _HOUR_SECONDS)
        victim = rng.choice(_WORKSTATIONS)
        simulator.add_flows(times, victim, rng.choice(_EXTERNAL_SERVERS), 443, _BEACON)

    for flow_count, sent_bytes in ((30, 3e7), (25, 6e5), (12, 9e6), (20, 2e7), (8, 3e6), (25, 5e7)):
        times = simulator.draw_burst_times(flow_count, duration=1_200)
        victim = rng.choice(_WORKSTATIONS)
        pattern = replace(_EXFILTRATION, sent_bytes=sent_bytes)
        simulator.add_flows(times, victim, rng.choice(_EXTERNAL_SERVERS), 443, pattern)
