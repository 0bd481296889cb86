"""Parsing the lines of a rules file or an allowlist."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, get_args

import polars as pl

from flowvax.errors import InputError, format_name_list, quote_name
from flowvax.schema import parsing, protocols
from flowvax.sources.networks import NetworkSet
from flowvax.sources.rules.rule import (
    ALLOWLIST_CONDITIONS,
    CONDITION_COLUMNS,
    DOCUMENTED_KEYS,
    Direction,
    PortRange,
    Rule,
)

MAX_RULES = 20_000

_MAX_PORT = 65_535
_KEY = re.compile(r"(?:^|[\s,;])([A-Za-z_-]+)\s*=")
_LABEL = re.compile(r"\w[\w &+./()\u2013-]*")
_ADDRESS_LIKE = re.compile(r"\d+\.\d|.*:.*:")
_DOMAIN = re.compile(r"(?:\*?\.)?(?P<name>(?:[a-z0-9_-]+\.)*[a-z][a-z0-9-]*)\.?", re.IGNORECASE)
_YEAR_OR_EPOCH_SECONDS = re.compile(r"\d{4}\D|\D\d{4}|\d{9}")
_PORT_RANGE = re.compile(r"(?P<low>[0-9]{1,5})(?:-(?P<high>[0-9]{1,5}))?")
_KEY_ALIASES = {
    "from": "start",
    "to": "end",
    "until": "end",
    "proto": "protocol",
    "src_ip": "src",
    "dst_ip": "dst",
    "sport": "src_port",
    "dport": "dst_port",
    "name": "domain",
}


def parse_lines(
    lines: Iterable[str], name: str, labelled: bool, time_zone: str | None
) -> tuple[Rule, ...]:
    """Return one rule for each line that has one. `Rules.parse` describes the parameters."""
    rules: list[Rule] = []
    for line_number, line in enumerate(lines, 1):
        line = line.partition("#")[0].strip()
        if not _split_items(line):  # a spreadsheet saves a blank row as separators and quotes
            continue
        location = f"{name}: line {line_number}"
        if len(rules) == MAX_RULES:
            raise InputError(
                f"{location}: the limit is {MAX_RULES:,} rules; one rule can list many addresses"
            )
        if labelled and rules and not rules[-1].conditions:
            raise InputError(
                f"{rules[-1].location}: {quote_name(rules[-1].label)} has no condition, so it "
                "labels every flow and must be the last rule; a comment starts with #"
            )
        try:
            rules.append(_parse_rule(line, location, labelled, time_zone))
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
    return tuple(rules)


def _parse_rule(line: str, location: str, labelled: bool, time_zone: str | None) -> Rule:
    prefix, *keys_and_values = _KEY.split(line)
    words = _split_items(prefix)
    hosts = [word for word in words if _ADDRESS_LIKE.match(word)]
    words = [word for word in words if not _ADDRESS_LIKE.match(word)]
    domains = [] if labelled else [word for word in words if _is_qualified_domain(word)]
    label = " ".join(word for word in words if word not in domains)
    if labelled and not label:
        raise InputError("starts with no label, such as benign or portscan")
    if label and not labelled:
        raise InputError(
            f"{quote_name(label)} is neither an address, a domain nor a key=value pair"
        )
    if labelled:
        _check_label(label, _split_items(prefix), has_conditions=bool(hosts or keys_and_values))
    conditions: dict[str, Any] = {"host": NetworkSet.parse(hosts)} if hosts else {}
    if domains:
        conditions["domain"] = tuple(map(_parse_domain, domains))
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        condition = _parse_key(key, labelled)
        if condition in conditions:
            raise InputError(f"has {key!r} twice; separate several values with commas")
        if not _split_items(value):
            raise InputError(f"{key!r} has no value")
        conditions[condition] = _parse_value(condition, value.strip("\"',; \t"), time_zone)
    rule = Rule(label, **conditions, location=location)
    if rule.start and rule.end and rule.start > rule.end:
        raise InputError(f"the time range from {rule.start} to {rule.end} ends before it starts")
    return rule


def _check_label(label: str, words: list[str], has_conditions: bool) -> None:
    """Raise InputError if `label` holds a condition without "=", or a comment without "#".

    `words` are those of the label, with the addresses among them.
    """
    keys = (*CONDITION_COLUMNS, *_KEY_ALIASES)
    has_key = any(
        word.lower().replace("-", "_") in keys
        and (value[0].isdigit() or ":" in value or value.lower() in protocols.PROTOCOL_SPELLINGS)
        for word, value in pairwise(words)
    )
    has_stray_number = not has_conditions and any(word[0].isdigit() for word in words[1:])
    if has_key or has_stray_number or not _LABEL.fullmatch(label):
        raise InputError(
            f"{quote_name(' '.join(words))} is not a label; write a condition as key=value, such "
            "as src=10.0.0.6 or port=22, and start a comment with #"
        )


def _split_items(text: str) -> list[str]:
    """Split a list of values. A range stays one item even with spaces around its hyphen."""
    return re.findall(r"[^\s,;\"']+", re.sub(r"\s+-\s+", "-", text))


def _parse_key(key: str, labelled: bool) -> str:
    """Return the name of the condition that `key` sets."""
    normalized_key = key.lower().replace("-", "_")
    condition = _KEY_ALIASES.get(normalized_key, normalized_key)
    excluded = ALLOWLIST_CONDITIONS if labelled else ()
    valid_conditions = [name for name in CONDITION_COLUMNS if name not in excluded]
    if condition not in valid_conditions:
        valid_keys = [DOCUMENTED_KEYS.get(name, name) for name in valid_conditions]
        choices = format_name_list(valid_keys, max_count=len(valid_keys))
        raise InputError(f"there is no key {quote_name(key)}; use {choices}")
    return condition


def _parse_value(condition: str, text: str, time_zone: str | None) -> Any:
    if condition in ("start", "end"):
        return _parse_time(text, time_zone, is_range_end=condition == "end")
    items = _split_items(text)
    if condition == "protocol":
        return tuple(map(_parse_protocol, items))
    if condition.endswith("port"):
        return tuple(map(_parse_port_range, items))
    if condition == "domain":
        return tuple(map(_parse_domain, items))
    if condition == "direction":
        return tuple(map(_parse_direction, items))
    if condition == "kind":
        return tuple(item.lower().replace("-", "_") for item in items)
    return NetworkSet.parse(items)


def _is_qualified_domain(text: str) -> bool:
    match = _DOMAIN.fullmatch(text)
    return match is not None and "." in match["name"]


def _parse_domain(text: str) -> str:
    match = _DOMAIN.fullmatch(text)
    if match is None:
        raise InputError(f"{quote_name(text)} is not a domain, such as example.com")
    return match["name"].lower()


def _parse_direction(text: str) -> str:
    directions = get_args(Direction)
    if text.lower() not in directions:
        choices = format_name_list(directions)
        raise InputError(f"there is no direction {quote_name(text)}; use {choices}")
    return text.lower()


def _parse_time(text: str, time_zone: str | None, is_range_end: bool) -> datetime:
    """Parse a time. A date that ends a range includes that whole day."""
    time = parsing.to_time(pl.Series([text]), zone=time_zone).item()
    if time is None or not _YEAR_OR_EPOCH_SECONDS.search(text):
        raise InputError(f"{quote_name(text)} is not a time; write it like 2025-03-25 14:30")
    is_date = ":" not in text and not text.replace(".", "", 1).isdigit()
    if is_date and is_range_end:
        return time + timedelta(days=1, microseconds=-1)
    return time


def _parse_protocol(text: str) -> int:
    number = protocols.PROTOCOL_SPELLINGS.get(text.lower())
    if number is None:
        raise InputError(f"{quote_name(text)} is not an IP protocol")
    return number


def _parse_port_range(text: str) -> PortRange:
    if match := _PORT_RANGE.fullmatch(text):
        low = int(match["low"])
        high = int(match["high"] or low)
        if low <= high <= _MAX_PORT:
            return low, high
    raise InputError(f"{quote_name(text)} is not a port or a range of ports, such as 1-1023")
