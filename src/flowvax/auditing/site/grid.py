"""The simulated attacks of a site audit, and their descriptions."""

from itertools import product

from flowvax.behavior.units import format_bytes, format_duration
from flowvax.datasets.attacks import (
    ATTACK_WINDOW_SECONDS,
    Attack,
    Beacon,
    PasswordGuessing,
    Shell,
    Sweep,
    Upload,
)

BEACON_PERIODS = (30, 300, 900, 3_600)
BEACON_JITTERS = (0.0, 0.2, 0.5)
SERVER_COUNTS = (1, 4, 16)
ROTATION_JITTER = 0.2  # of the beacons that have several servers
UPLOAD_RATES = (1e6, 3e6, 10e6, 30e6, 100e6)  # bytes per hour

_UPLOAD_FLOWS_PER_HOUR = 10
_WINDOW_HOURS = ATTACK_WINDOW_SECONDS // 3_600

ATTACKS: tuple[Attack, ...] = (
    *(Beacon(period, jitter) for period, jitter in product(BEACON_PERIODS, BEACON_JITTERS)),
    *(
        Beacon(period, ROTATION_JITTER, server_count)
        for period, server_count in product(BEACON_PERIODS, SERVER_COUNTS[1:])
    ),
    *(
        Upload(rate * _WINDOW_HOURS, ATTACK_WINDOW_SECONDS, _UPLOAD_FLOWS_PER_HOUR * _WINDOW_HOURS)
        for rate in UPLOAD_RATES
    ),
    Upload(byte_count=500e6, duration_seconds=600),
    Shell(),
    Sweep(gap_seconds=0.05),
    Sweep(gap_seconds=150),
    PasswordGuessing(),
)


def describe_attack(attack: Attack) -> str:
    """Describe `attack` with its parameters.

    >>> describe_attack(Beacon(30, jitter=0.2, server_count=4))
    'a beacon every 30 s ± 20% that rotates among 4 servers'
    """
    match attack:
        case Beacon(period_seconds, jitter, server_count):
            text = f"a beacon every {format_duration(period_seconds)}"
            if jitter:
                text += f" ± {jitter:.0%}"
            if server_count > 1:
                text += f" that rotates among {server_count} servers"
            return text
        case Upload(byte_count, duration_seconds, flow_count=1):
            return f"an upload of {format_bytes(byte_count)} in {format_duration(duration_seconds)}"
        case Upload():
            return f"an upload of {format_bytes(attack.bytes_per_hour)} an hour"
        case Shell(duration_seconds, port):
            return f"a shell on port {port} that stays open for {format_duration(duration_seconds)}"
        case Sweep(gap_seconds, port):
            return f"a sweep of port {port}, {3_600 / gap_seconds:,.0f} addresses an hour"
        case PasswordGuessing(attempt_count, port=port):
            return f"{attempt_count} password guesses on port {port}"
    raise TypeError(f"attack has the unknown type {type(attack).__name__}")
