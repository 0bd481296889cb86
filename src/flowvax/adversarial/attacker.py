"""The attacker's perturbation budget."""

from collections.abc import Mapping

from msgspec import field

from flowvax.errors import InputError
from flowvax.schema.records import Record

# The names of the built-in perturbation dimensions, which are also fields of `Attacker`.
SECONDS = "seconds"
PACKETS = "packets"
PAYLOAD = "payload"
SLOWDOWN = "slowdown"
# The header fields that `Attacker.headers` enables.
TTL = "ip_ttl"
WINDOW = "tcp_window"
RANGE_SEPARATOR = ".."

_AMOUNT_TEMPLATES = {
    SECONDS: "{amount} s",
    PACKETS: "{amount} packets",
    PAYLOAD: "{amount} payload bytes",
    SLOWDOWN: "a slowdown of {amount} times",
}
_HEADER_TITLES = {TTL: "TTL", WINDOW: "TCP window"}
_COLUMN_AMOUNT_TEMPLATE = "{amount} more in {name}"
_MAX_AMOUNT = 10**9


class Attacker(Record, frozen=True):
    """What an attacker can add to one flow, and set in it, in the direction that it sends.

    Parameters
    ----------
    seconds : float, default 10
        Added duration, in seconds.
    packets : int, default 10
        Added packets. In a column of IP bytes, each also adds its header: 40 bytes for TCP and 28
        for other protocols.
    payload : int, default 1024
        Added payload, in bytes.
    slowdown : float, default 10
        The factor by which the attack may run slower, at least 1. It divides the counts of the
        host context, so it has no effect on a model without host context.
    adds : dict of str to float, optional
        Other numeric columns that the attacker can increase, each with the maximum increase in
        the column's own unit. A maximum of 0 declares that the attacker cannot change a column.
    headers : bool, default True
        Whether the attacker sets the TTL and the TCP window of its packets to any value, in the
        formats that record them.
    sets : dict of str to (float, float), optional
        Other numeric columns that the attacker sets, each with the lowest and the highest value.
    inserts : bool, default True
        Whether the attacker can add packets anywhere in a flow, and pad or delay those that are
        there. With False, it only appends packets, which tightens the bounds on CICFlowMeter's
        columns.

    Raises
    ------
    InputError
        If an amount is negative, NaN or above one billion, if `slowdown` is below 1, or if a
        range of `sets` is empty.

    Examples
    --------
    >>> Attacker(seconds=1, adds={"hops": 3}, sets={"ttl": (1, 255)}).packets
    10
    """

    seconds: float = field(name="seconds", default=10)
    packets: int = field(name="packets", default=10)
    payload: int = field(name="payload", default=1024)
    slowdown: float = field(name="slowdown", default=10)
    adds: dict[str, float] = field(name="adds", default_factory=dict)
    headers: bool = field(name="headers", default=True)
    sets: dict[str, tuple[float, float]] = field(name="sets", default_factory=dict)
    inserts: bool = field(name="inserts", default=True)

    def __post_init__(self) -> None:
        _check_amount(SECONDS, self.seconds)
        _check_amount(PACKETS, self.packets)
        _check_amount(PAYLOAD, self.payload)
        _check_amount(SLOWDOWN, self.slowdown, min_amount=1)
        for column_name, amount in self.adds.items():
            _check_amount(f"amount for column {column_name!r}", amount)
        for column_name, (low, high) in self.sets.items():
            _check_amount(f"lowest value for column {column_name!r}", low, -_MAX_AMOUNT)
            _check_amount(f"highest value for column {column_name!r}", high, low)


def _check_amount(name: str, amount: float, min_amount: float = 0) -> None:
    if not min_amount <= amount <= _MAX_AMOUNT:
        raise InputError(
            f"the attacker's {name} must be between {min_amount} and {_MAX_AMOUNT:,}, got {amount}"
        )


def format_range_name(column_name: str, low: float, high: float) -> str:
    """Return the name of the dimension that sets a column of `Attacker.sets`.

    >>> format_range_name("ttl", 1, 255)
    'ttl=1..255'
    """
    return f"{column_name}={low:.10g}{RANGE_SEPARATOR}{high:.10g}"


def format_budget(budget: Mapping[str, float]) -> str:
    """Format a non-empty `budget`, which maps dimension names to maximum amounts, as a phrase.

    >>> format_budget({"seconds": 10, "payload": 1024, "hops": 3})
    'up to 10 s, 1,024 payload bytes and 3 more in hops'
    >>> format_budget({"packets": 2, "ip_ttl": 255, "mss=536..1460": 1460})
    'up to 2 packets, any TTL and any mss from 536 to 1460'
    """
    amounts = []
    fields = []
    for name, amount in budget.items():
        column_name, _, limits = name.rpartition("=")
        if name in _HEADER_TITLES:
            fields.append(f"any {_HEADER_TITLES[name]}")
        elif column_name and RANGE_SEPARATOR in limits:
            fields.append(f"any {column_name} from {limits.replace(RANGE_SEPARATOR, ' to ')}")
        else:
            template = _AMOUNT_TEMPLATES.get(name, _COLUMN_AMOUNT_TEMPLATE)
            amounts.append(template.format(amount=f"{amount:,.10g}", name=name))
    *others, last = amounts + fields
    text = f"{', '.join(others)} and {last}" if others else last
    return f"up to {text}" if amounts else text
