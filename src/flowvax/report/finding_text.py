"""The text of a finding's fields, which is the same in the terminal, the report and the console."""

import math
from datetime import datetime, timedelta


def format_kind(kind: str) -> str:
    """Format the kind of a finding as a heading.

    >>> format_kind("long_connection"), format_kind("dns_tunnel")
    ('Long connection', 'DNS tunnel')
    """
    return kind.replace("_", " ").capitalize().replace("Dns", "DNS")


def format_score(score: float) -> str:
    """Round down, so that a score never seems to reach the threshold of the next severity."""
    return f"{math.floor(round(100 * score, 6)) / 100:.2f}"


def format_time_range(start: datetime, end: datetime) -> str:
    """Format two UTC times, with seconds if they are close and one date if they share it."""
    time_format = "%H:%M:%S" if end - start < timedelta(minutes=10) else "%H:%M"
    end_date = "" if start.date() == end.date() else f"{end:%Y-%m-%d} "
    return f"{start:%Y-%m-%d} {start:{time_format}} to {end_date}{end:{time_format}} UTC"


def format_evidence_value(value: object) -> object:
    """Round a float to three decimals, and return any other value as it is."""
    return f"{round(value, 3):,.12g}" if isinstance(value, float) else value
