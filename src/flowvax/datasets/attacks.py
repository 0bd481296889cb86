"""Seeded simulated attacks, as the traffic of an existing host in a day of canonical flows.

The flows exist only as rows of a table. Nothing is sent, and no address is contacted.
"""

import ipaddress
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.schema.enrichment import (
    DST_NAME,
    NAME_SOURCE,
    PROXY_SOURCE,
    SENSOR,
    SRC_MAC,
)
from flowvax.schema.protocols import TCP

type Seed = int | Sequence[int]

ATTACK_WINDOW_SECONDS = 12 * 3_600

_HTTPS_PORT = 443
_WEB_PORTS = (80, _HTTPS_PORT)
_MAX_WEB_FLOW_SECONDS = 300
_MAX_SEGMENT_BYTES = 1_400
_HEADER_BYTES = 52  # of IP and TCP
_SYN_BYTES = 60
_MEASUREMENT_COLUMNS = (
    "duration",
    "dst_port",
    "protocol",
    "src_packets",
    "dst_packets",
    "src_bytes",
    "dst_bytes",
    "state",
    "src_payload",
    "dst_payload",
    "src_flags",
    "dst_flags",
)
# These identify the host and its sensor, so an attack's flows inherit them.
_HOST_COLUMNS = ("src_ip", "origin", SENSOR, SRC_MAC)


@dataclass(frozen=True)
class Attack:
    """The parameters of a simulated attack. Every one must be positive, except `jitter`."""

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            if parameter.name == "jitter":
                if not 0 <= value < 1:
                    raise InputError(f"jitter must be at least 0 and below 1, got {value}")
            elif not 0 < value < math.inf:
                raise InputError(f"{parameter.name} must be positive and finite, got {value}")

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        """Return flows with `offset`, in seconds since the attack's start, and no source."""
        raise NotImplementedError


@dataclass(frozen=True)
class Beacon(Attack):
    """Periodic connections, each a copy of a randomly drawn web flow of the host.

    Each gap is uniform within the fraction `jitter` of `period_seconds`. The connections rotate
    among `server_count` servers in unrelated networks.
    """

    kind = "beacon"
    period_seconds: float = 300
    jitter: float = 0.0
    server_count: int = 1

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        max_gap_count = math.ceil(context.window_seconds / self.period_seconds / (1 - self.jitter))
        offsets = context.draw_offsets(max_gap_count + 1, self.period_seconds, self.jitter)
        flows = context.draw_web_flows(len(offsets)).with_columns(offset=offsets)
        return context.assign_servers(flows, self.server_count)


@dataclass(frozen=True)
class Upload(Attack):
    """`byte_count` bytes sent to one HTTPS server in `flow_count` connections.

    One connection lasts `duration_seconds`. Several start at uniformly random times within
    `duration_seconds`, so that they are not periodic.
    """

    kind = "upload"
    byte_count: float = 500e6
    duration_seconds: float = 600
    flow_count: int = 1

    @property
    def bytes_per_hour(self) -> float:
        return self.byte_count * 3_600 / self.duration_seconds

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        offsets = np.sort(context.rng.uniform(0, self.duration_seconds, self.flow_count))
        offsets[0] = 0
        weights = context.rng.uniform(0.5, 1.5, self.flow_count)
        sent_bytes = self.byte_count * weights / weights.sum()
        is_single = self.flow_count == 1
        durations = self.duration_seconds if is_single else 1 + sent_bytes / 1e6
        flows = _make_connections(_HTTPS_PORT, durations, sent_bytes, 5_000)
        return context.assign_servers(flows.with_columns(offset=offsets), 1)


@dataclass(frozen=True)
class Shell(Attack):
    """One interactive connection to an outside server, with a keep-alive every minute."""

    kind = "shell"
    duration_seconds: float = 10 * 3_600
    port: int = _HTTPS_PORT

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        minutes = self.duration_seconds / 60
        flows = _make_connections(
            self.port, self.duration_seconds, 600 * minutes, 100 * minutes, 2 * round(minutes)
        )
        return context.assign_servers(flows.with_columns(offset=0.0), 1)


@dataclass(frozen=True)
class Sweep(Attack):
    """One probe of `port` on each address of the host's /24 that the host does not already use.

    Probes are `gap_seconds` ± 50% apart, in random order. A tenth of them are rejected, and the
    others are unanswered.
    """

    kind = "sweep"
    gap_seconds: float = 0.05
    port: int = 445

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        targets = context.draw_neighbors()
        offsets = context.draw_offsets(len(targets), self.gap_seconds, 0.5)
        is_rejected = context.rng.random(len(offsets)) < 0.1
        return pl.DataFrame(
            {
                "offset": offsets,
                "dst_ip": targets[: len(offsets)],
                "duration": np.where(is_rejected, 0.001, 0.0),
                "dst_packets": is_rejected.astype(np.int64),
                "dst_bytes": 40 * is_rejected,
                "state": np.where(is_rejected, "REJ", "S0"),
            }
        ).with_columns(
            dst_port=self.port,
            protocol=TCP,
            src_packets=1,
            src_bytes=_SYN_BYTES,
            src_payload=0,
            dst_payload=0,
        )


@dataclass(frozen=True)
class PasswordGuessing(Attack):
    """`attempt_count` failed logins, `gap_seconds` ± 50% apart, on one host of the same /24."""

    kind = "password_guessing"
    attempt_count: int = 300
    gap_seconds: float = 4
    port: int = 22

    def generate_flows(self, context: _HostContext) -> pl.DataFrame:
        offsets = context.draw_offsets(self.attempt_count, self.gap_seconds, 0.5)
        factors = context.rng.uniform(0.97, 1.03, (2, len(offsets)))
        durations = context.rng.uniform(1.5, 3.5, len(offsets))
        flows = _make_connections(self.port, durations, 1_300 * factors[0], 2_100 * factors[1], 7)
        return flows.with_columns(offset=offsets, dst_ip=pl.lit(context.draw_neighbors()[0]))


@dataclass(frozen=True)
class AttackTraffic:
    """The flows of one attack, with the columns of the day that they are added to.

    Attributes
    ----------
    host
        The address of the attacking host.
    destinations
        The attack's destination addresses, without those that `host` also uses in the original day.
        An alert on one of them is therefore caused by the attack.
    start
        The start of the attack's first flow.
    """

    flows: pl.DataFrame
    host: str
    destinations: frozenset[str]
    start: datetime

    def is_shown_by(self, sources: Iterable[str], destinations: Iterable[str]) -> bool:
        """Return whether an alert with these addresses shows the host and an attack destination."""
        return self.host in sources and not self.destinations.isdisjoint(destinations)


class AttackSimulator:
    """Creates attacks in the last `window_seconds` of `flows`, or in all of a shorter input."""

    def __init__(self, flows: pl.DataFrame, window_seconds: float = ATTACK_WINDOW_SECONDS) -> None:
        first_start: Any = flows["start"].min()
        last_start: Any = flows["start"].max()
        if first_start is None:
            raise InputError("attacks can be added only to flows that have a start time")
        self._flows = flows
        self.window_seconds = min(window_seconds, (last_start - first_start).total_seconds())
        self.window_start: datetime = last_start - timedelta(seconds=self.window_seconds)
        self._used_networks = set(flows["dst_ip"].unique().str.replace(r"\.\d+$", ""))

    def simulate_attack(self, attack: Attack, host: str, seed: Seed = 0) -> AttackTraffic:
        """Return the flows of `attack` by `host`, which must be a source in the day."""
        context = self._create_context(host, seed)
        return self._attach_to_host(attack.generate_flows(context), context)

    def splice_flows(self, flows: pl.DataFrame, host: str, seed: Seed = 0) -> AttackTraffic:
        """Return recorded `flows` as traffic of `host`, shifted to the start of the window."""
        offsets = (pl.col("start") - pl.col("start").min()).dt.total_microseconds() / 1e6
        kept_columns = [name for name in _MEASUREMENT_COLUMNS if name in flows]
        shifted = flows.select("src_port", "dst_ip", *kept_columns, offset=offsets)
        return self._attach_to_host(shifted, self._create_context(host, seed))

    def _create_context(self, host: str, seed: Seed) -> _HostContext:
        host_flows = self._flows.filter(pl.col("src_ip") == host)
        if host_flows.is_empty():
            raise InputError(f"host {host!r} is not the source of any flow")
        rng = np.random.default_rng(seed)
        return _HostContext(host, host_flows, self._used_networks, self.window_seconds, rng)

    def _attach_to_host(self, flows: pl.DataFrame, context: _HostContext) -> AttackTraffic:
        flows = flows.filter(pl.col("offset") <= self.window_seconds).sort("offset")
        latest_flow = context.flows.sort("start").row(-1, named=True)
        offsets = pl.duration(microseconds=(pl.col("offset") * 1e6).cast(pl.Int64))
        uid_numbers = context.rng.integers(2**62, size=flows.height)
        if "src_port" not in flows:
            flows = flows.with_columns(src_port=context.rng.integers(49_152, 65_536, flows.height))
        flows = flows.with_columns(
            *(
                pl.lit(latest_flow[name]).alias(name)
                for name in _HOST_COLUMNS
                if name in latest_flow
            ),
            start=pl.lit(self.window_start) + offsets,
            uid=pl.Series([f"C{number:017x}" for number in uid_numbers]),
        )
        # A field that the day's sensor never reports stays null in the attack too.
        unreported = [column.name for column in self._flows if column.is_null().all()]
        flows = flows.drop(unreported, strict=False)
        flows = flows.select(
            (pl.col(name) if name in flows else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in self._flows.schema.items()
        )
        destinations = frozenset(flows["dst_ip"]) - frozenset(context.flows["dst_ip"])
        return AttackTraffic(flows, context.host, destinations, flows["start"][0])


def select_web_flows(flows: pl.DataFrame) -> pl.DataFrame:
    """Return the ordinary web flows: TCP to port 80 or 443, short, with data in both directions."""
    return flows.filter(
        pl.col("protocol") == TCP,
        pl.col("dst_port").is_in(_WEB_PORTS),
        pl.col("duration") <= _MAX_WEB_FLOW_SECONDS,
        pl.col("src_bytes") > _SYN_BYTES * pl.col("src_packets"),
        pl.col("dst_bytes") > _SYN_BYTES * pl.col("dst_packets"),
    )


@dataclass(frozen=True)
class _HostContext:
    """What an attack draws from: the host's own flows, unused addresses, and random numbers."""

    host: str
    flows: pl.DataFrame
    used_networks: set[str]  # the first three octets of the day's destinations
    window_seconds: float
    rng: np.random.Generator

    def draw_offsets(self, count: int, gap_seconds: float, jitter: float) -> NDArray[np.float64]:
        """Return up to `count` times from 0 within the window, `gap_seconds` ± `jitter` apart."""
        gaps = gap_seconds * (1 + jitter * self.rng.uniform(-1, 1, count - 1))
        offsets = np.concatenate([[0.0], gaps.cumsum()])
        return offsets[offsets <= self.window_seconds]

    def draw_web_flows(self, count: int) -> pl.DataFrame:
        """Draw from the host's web flows on its most used web port, or else from a typical size."""
        templates = select_web_flows(self.flows)
        if templates.is_empty():
            factors = self.rng.lognormal(0, 0.8, (3, count))
            return _make_connections(_HTTPS_PORT, factors[0], 900 * factors[1], 6e3 * factors[2])
        templates = templates.filter(pl.col("dst_port") == pl.col("dst_port").mode().max())
        templates = templates.select(name for name in _MEASUREMENT_COLUMNS if name in templates)
        return templates[self.rng.integers(templates.height, size=count)]

    def draw_neighbors(self) -> list[str]:
        """Return the addresses next to the host's that it does not use, in random order."""
        address = ipaddress.ip_address(self.host)
        network = ipaddress.ip_network((address, address.max_prefixlen - 8), strict=False)
        used = {self.host, *self.flows["dst_ip"].unique()}
        neighbors = [str(neighbor) for neighbor in network.hosts()]
        unused = [neighbor for neighbor in neighbors if neighbor not in used]
        return self.rng.permutation(unused or neighbors).tolist()

    def assign_servers(self, flows: pl.DataFrame, server_count: int) -> pl.DataFrame:
        """Rotate `flows` among new public servers, which have names if the host's servers do."""
        indices = np.arange(flows.height) % server_count
        addresses = np.array([self._draw_public_address() for _ in range(server_count)])
        flows = flows.with_columns(dst_ip=pl.Series(addresses[indices]))
        if NAME_SOURCE not in self.flows:
            return flows
        name_sources = self.flows[NAME_SOURCE].drop_nulls()
        name_sources = name_sources.filter(name_sources != PROXY_SOURCE)
        if name_sources.is_empty():
            return flows
        # A destination without a name would stand out in a log where the others have one.
        names = pl.Series(DST_NAME, [f"www.simulated-{index + 1}.example" for index in indices])
        return flows.with_columns(names, pl.lit(name_sources.mode().min()).alias(NAME_SOURCE))

    def _draw_public_address(self) -> str:
        while True:
            address = ipaddress.IPv4Address(int(self.rng.integers(1 << 24, 224 << 24)))
            if address.is_global and str(address).rpartition(".")[0] not in self.used_networks:
                return str(address)


def _make_connections(
    port: int,
    durations: NDArray | float,
    sent_bytes: NDArray | float,
    received_bytes: NDArray | float,
    extra_packet_count: int = 0,
) -> pl.DataFrame:
    """Return completed TCP connections that carry the given payloads."""
    duration, sent, received = np.broadcast_arrays(
        *np.atleast_1d(durations, np.round(sent_bytes), np.round(received_bytes))
    )
    sent_segments = np.ceil(sent / _MAX_SEGMENT_BYTES)
    received_segments = np.ceil(received / _MAX_SEGMENT_BYTES)
    # Each side adds the handshake and teardown, and acknowledges every second segment.
    src_packets = 4 + extra_packet_count + sent_segments + received_segments // 2
    dst_packets = 3 + extra_packet_count + received_segments + sent_segments // 2
    return pl.DataFrame(
        {
            "duration": duration.astype(np.float64),
            "src_packets": src_packets,
            "dst_packets": dst_packets,
            "src_bytes": sent + _HEADER_BYTES * src_packets,
            "dst_bytes": received + _HEADER_BYTES * dst_packets,
            "src_payload": sent,
            "dst_payload": received,
        }
    ).with_columns(dst_port=port, protocol=TCP, state=pl.lit("SF"))
