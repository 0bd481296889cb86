"""Normalizing the untrusted text of names, sensors and MAC addresses."""

import re
from collections.abc import Collection

import polars as pl

from flowvax.schema.column_names import normalize_name
from flowvax.schema.distinct import map_distinct_values

MAX_NAME_LENGTH = 253  # the limit of DNS
MAX_SENSOR_LENGTH = 64
ADDRESS_PATTERN = r"^(\d{1,3}(\.\d{1,3}){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)$"

# In order of preference. The name of a Zeek worker is not among them: workers share a network.
SENSOR_KEYS = ("agent_hostname", "agent_uuid", "_system_name", "sensorname", "sensor_name")

# A backslash is kept, so that Zeek's own escapes equal these.
_ESCAPED_CHARACTER = r"[^a-z0-9._:*\\-]"
_MAC_PATTERN = r"([0-9a-f]{2}(?::[0-9a-f]{2}){5})"


def normalize_domains(names: pl.Series) -> pl.Series:
    r"""Return `names` in lower case, without a trailing dot, and with unusual bytes escaped.

    A name that is too long keeps its end, which has the registered domain. An empty one is null.

    >>> normalize_domains(pl.Series(["WWW.Example.com.", "a\x1b[2J", "."])).to_list()
    ['www.example.com', 'a\\x1b\\x5b2j', None]
    """
    names = names.str.strip_chars_end(".").str.tail(MAX_NAME_LENGTH).str.to_lowercase()
    indices = names.str.contains(_ESCAPED_CHARACTER).arg_true()
    if len(indices):
        escaped = [re.sub(_ESCAPED_CHARACTER, _escape_match, name) for name in names[indices]]
        names = names.scatter(indices, [name[-MAX_NAME_LENGTH:] for name in escaped])
    return names.set(names == "", None)


def normalize_hosts(authorities: pl.Series) -> pl.Series:
    """Return the normalized host of each URL authority or Host header.

    >>> normalize_hosts(pl.Series(["user@Example.com.:8080", "[2001:DB8::1]:443"])).to_list()
    ['example.com', '2001:db8::1']
    """

    def normalize_values(values: pl.Series) -> pl.Series:
        hosts = values.str.strip_chars().str.replace(r"(?s)^.*@", "")
        hosts = hosts.str.replace(r"^(?:\[(.*)\](?::\d*)?|([^:]*):\d*)$", "${1}${2}")
        return normalize_domains(hosts)

    return map_distinct_values(authorities, normalize_values)


def normalize_sensors(sensors: pl.Series) -> pl.Series:
    """Return `sensors` with a bounded length, and without control or formatting characters."""

    def normalize_values(values: pl.Series) -> pl.Series:
        values = values.str.strip_chars().str.head(MAX_SENSOR_LENGTH)
        values = values.str.replace_all(r"[\p{C}\p{Zl}\p{Zp}]", "?")
        return values.set(values == "", None)

    return map_distinct_values(sensors, normalize_values)


def normalize_macs(text: pl.Series) -> pl.Series:
    """Return the first MAC address in each value of `text`, which may be a JSON array."""

    def normalize_values(values: pl.Series) -> pl.Series:
        return values.str.to_lowercase().str.replace_all("-", ":").str.extract(_MAC_PATTERN)

    return map_distinct_values(text, normalize_values)


def find_columns(column_names: Collection[str], keys: Collection[str]) -> list[str]:
    """Return the columns that are `keys` in any spelling, in the order of `keys`."""
    spellings = {normalize_name(name): name for name in column_names}
    return [spellings[key] for key in map(normalize_name, keys) if key in spellings]


def _escape_match(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in match[0].encode())
