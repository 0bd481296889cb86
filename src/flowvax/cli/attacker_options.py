"""The options for the attacker and for suspected label errors, of `train` and `audit`."""

from collections.abc import Iterable
from contextlib import suppress
from copy import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from flowvax.adversarial.attacker import (
    PACKETS,
    PAYLOAD,
    RANGE_SEPARATOR,
    SECONDS,
    SLOWDOWN,
    Attacker,
)
from flowvax.errors import InputError

_SWITCHES = ("headers", "inserts")

AttackerLimits = Annotated[
    list[str] | None,
    typer.Option(
        "--attacker",
        metavar="NAME=MOST",
        help="Change one limit of the attacker. The defaults are seconds=10, packets=10, "
        "payload=1024 (bytes), slowdown=10, headers=1 (0 keeps the TTL and TCP window) "
        "and inserts=1 (0 only appends packets). NAME can also be a column, with its "
        "maximum increase or its range (ttl=1..255). Repeat the option for several.",
    ),
]
SuspectsPath = Annotated[
    Path | None,
    typer.Option(
        "--suspects", metavar="FILE", help="Write the suspected label errors to this table."
    ),
]


def parse_attacker(assignments: Iterable[str] | None, default: Attacker | None = None) -> Attacker:
    """Apply the values of `--attacker` to `default`, or to the default attacker if that is None.

    >>> attacker = parse_attacker(["Seconds=0.5", "src_bytes=100"])
    >>> attacker.seconds, attacker.adds
    (0.5, {'src_bytes': 100.0})
    >>> attacker = parse_attacker(["headers=0", "ttl=1..255"])
    >>> attacker.headers, attacker.sets
    (False, {'ttl': (1.0, 255.0)})
    """
    attacker = default or Attacker()
    for assignment in assignments or ():
        attacker = replace(attacker, **_parse_assignment(assignment, attacker))
    return attacker


def _parse_assignment(assignment: str, attacker: Attacker) -> dict[str, Any]:
    """Return the fields of `attacker` that `assignment` changes."""
    name, _, text = assignment.rpartition("=")
    name = name.strip()
    numbers = []
    with suppress(ValueError):
        numbers = [float(part) for part in text.split(RANGE_SEPARATOR)]
    is_built_in = name.lower() in (SECONDS, PACKETS, PAYLOAD, SLOWDOWN)
    match numbers:
        case [limit] if is_built_in:
            return {name.lower(): int(limit) if limit.is_integer() else limit}
        case [limit] if name.lower() in _SWITCHES and limit in (0, 1):
            return {name.lower(): bool(limit)}
        case [limit] if name:
            return {"adds": attacker.adds | {name: limit}}
        case [low, high] if name:
            return {"sets": attacker.sets | {name: (low, high)}}
    raise InputError(
        "--attacker must be NAME=MOST or COLUMN=LOW..HIGH, such as seconds=5 or ttl=1..255, "
        f"got {assignment!r}"
    )
