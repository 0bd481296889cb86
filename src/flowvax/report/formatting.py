"""Formatting of numbers and names as plain text."""

from collections.abc import Iterable

from flowvax.errors import CONTROL_CHARACTER_ESCAPES

_ESCAPE_TABLE = str.maketrans(CONTROL_CHARACTER_ESCAPES)


def escape_control_characters(text: object) -> str:
    r"""Replace terminal control and bidirectional override characters with escape sequences.

    Line feeds are kept.

    >>> print(escape_control_characters("a\x1b[2J"))
    a\x1b[2J
    """
    return str(text).translate(_ESCAPE_TABLE)


def escape_line_feeds(text: str) -> str:
    """Keep `text` on one line, so that a name from traffic cannot imitate another entry."""
    return text.replace("\n", r"\n")


def capitalize_first(text: str) -> str:
    """Upper-case the first character. Unlike `str.capitalize`, this keeps "ROC" as it is."""
    return text[:1].upper() + text[1:]


def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage. A fraction below 1 is never rounded up to 100%.

    >>> [format_percent(fraction) for fraction in (None, 0, 0.000012, 0.5, 0.999999, 1)]
    ['-', '0.00%', '0.0012%', '50.00%', '99.99%', '100.00%']
    """
    if fraction is None:
        return "-"
    if 0 < fraction < 0.001:
        return f"{100 * fraction:.2g}%"
    upper_limit = 0.9999 if fraction < 1 else 1
    return f"{min(fraction, upper_limit):.2%}"


def format_budget_percent(fraction: float) -> str:
    """Format a false-alarm budget as the user would have typed it.

    >>> format_budget_percent(0.001), format_budget_percent(0.000179182)
    ('0.1%', '0.0179%')
    """
    return f"{100 * fraction:.3g}%"


def format_incident_rate(incidents_per_day: float) -> str:
    """Format a budget in incidents.

    >>> format_incident_rate(1), format_incident_rate(2.5)
    ('1 incident a day', '2.5 incidents a day')
    """
    noun = "incident" if incidents_per_day == 1 else "incidents"
    return f"{incidents_per_day:g} {noun} a day"


def format_estimate(value: float) -> str:
    """Round to three significant digits, or to two below 10.

    >>> [format_estimate(value) for value in (0, 0.0412, 7.26, 123.4, 1_234_567)]
    ['0', '0.041', '7.3', '123', '1,230,000']
    """
    if value < 10:
        return f"{round(value, 3):.2g}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}"


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join the first `max_count` items with commas, and count the rest.

    >>> format_list("abcd", max_count=2)
    'a, b and 2 more'
    """
    names = [str(item) for item in items]
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text


def format_cell(value: object) -> str:
    """Format a table cell. Integers get thousands separators."""
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return str(value)
