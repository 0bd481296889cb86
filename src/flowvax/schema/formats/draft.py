"""A first definition of an unknown format, for the user to check."""

import json
import re
from collections.abc import Iterable

import polars as pl

from flowvax.schema.column_kinds import ColumnKind, guess_kind, is_end_time_name
from flowvax.schema.column_names import normalize_name, split_name
from flowvax.schema.labels import LabelVocabulary

_WORDS_BY_SIDE = {
    "src": {"src", "client", "cli", "orig", "originator", "initiator", "from", "local", "fwd"}
    | {"sent", "send", "tx", "up", "upload", "toserver", "c2s", "request", "a"},
    "dst": {"dst", "server", "srv", "resp", "responder", "to", "remote", "bwd", "rev", "reverse"}
    | {"received", "recv", "rcvd", "rx", "down", "download", "toclient", "s2c", "reply", "b"},
}
_PATTERNS_BY_SIDE = {
    "src": r"^(src|source|sent|s(ip|addr|a|port|pt?|bytes|pkts)$)",
    "dst": r"^(dst|dest|rcvd|d(ip|addr|a|port|pt?|bytes|pkts)$)",
}
# Words of an address, port or time that is not that of the flow itself.
_SECONDARY_WORDS = {"nat", "hop", "nexthop", "exporter", "sampler", "router", "sensor", "gateway"}
_KEY_SUFFIXES: dict[ColumnKind, str] = {
    "address": "ip",
    "port": "port",
    "packets": "packets",
    "bytes": "bytes",
}
_UNITS_BY_WORD = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "milliseconds"),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), "microseconds"),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), "nanoseconds"),
}
_ADDRESS_WITH_PORT = r"^(\d[\d.]+|\[.+\]):\d+$"
_DATE = r"^\d+[-/.]\w+[-/.]\d+$"
_TIME_OF_DAY = r"^\d\d?:\d\d:\d\d(\.\d+)?$"


def draft_definition(sample: pl.DataFrame, labels: LabelVocabulary) -> str:
    """Return a TOML definition with the columns of `sample` that seem to be those of a flow."""
    kinds = {values.name: kind for values in sample if (kind := guess_kind(values))}
    sources = _choose_sources(kinds)
    types = {name: "ignored" for name in kinds if name not in sources.values()}
    comments = {}
    for key, name in list(sources.items()):
        if key == "duration":
            units = (_UNITS_BY_WORD[word] for word in split_name(name) if word in _UNITS_BY_WORD)
            types[name] = next(units, "seconds")
            comments[name] = "seconds, milliseconds, microseconds or nanoseconds"
        elif key.endswith("_bytes"):
            types[name] = "bytes"
            comments[name] = '"bytes" (of IP packets), "frame bytes" or "payload bytes"'
        elif key == "start" and (clock_name := _find_time_of_day(sample, name)):
            types |= {name: "text", clock_name: "text"}
            sources[key] = f"=concat(`{name}`, ' ', `{clock_name}`)"
        elif key.endswith("_ip") and _has_match(sample[name], _ADDRESS_WITH_PORT):
            types[name] = "id"
            sources[key] = rf"=extract(`{name}`, r'^\[?(.+?)\]?:\d+$')"
            sources[key.replace("_ip", "_port")] = rf"=number(extract(`{name}`, r':(\d+)$'))"
    is_labelled = labels.column in sample.columns
    is_one_way = not sources.keys() & {"dst_packets", "dst_bytes"}
    lines = [
        "# A draft. Check each line, save it as my.toml, and pass --format my.toml.",
        'name = "custom"',
        f"complete = {json.dumps(not is_labelled)}  # whether it has every flow of its hosts",
        f"one_way = {json.dumps(is_one_way)}  # whether the replies are in separate records",
        *_format_table("flow", sources, {}),
        *(f'# {key} = ""' for key in _list_missing_keys(sources, is_one_way)),
        *_format_table("columns", types, comments),
    ]
    if is_labelled:
        label_columns = dict(zip(("column", "detail"), labels.columns, strict=False))
        lines += _format_table("labels", label_columns, {})
    return "\n".join(lines) + "\n"


def _choose_sources(kinds: dict[str, ColumnKind]) -> dict[str, str]:
    """Return the column for each key of the table [flow]."""

    def list_names(kind: ColumnKind) -> list[str]:
        names = (name for name in kinds if kinds[name] == kind)
        return sorted(names, key=lambda name: not _SECONDARY_WORDS.isdisjoint(split_name(name)))

    start_names = [name for name in list_names("time") if not is_end_time_name(name)]
    start_names.sort(key=lambda name: not re.search("start|first|begin|open", name.lower()))
    choices: dict[str, Iterable[str]] = {
        "start": start_names,
        "end": filter(is_end_time_name, list_names("time")),
        "duration": list_names("duration"),
        "protocol": list_names("protocol"),
    }
    sources = {key: name for key, names in choices.items() if (name := next(iter(names), None))}
    for kind, suffix in _KEY_SUFFIXES.items():
        for side, name in _assign_sides(list_names(kind), kind).items():
            sources[f"{side}_{suffix}"] = name
    return sources


def _list_missing_keys(sources: dict[str, str], is_one_way: bool) -> list[str]:
    keys = [] if "end" in sources else ["start", "duration"]
    keys += ["protocol", "src_ip", "dst_ip", "src_port", "dst_port", "src_packets", "src_bytes"]
    if not is_one_way:
        keys += ["dst_packets", "dst_bytes"]
    return [key for key in keys if key not in sources]


def _assign_sides(names: list[str], kind: ColumnKind) -> dict[str, str]:
    """Columns whose names show no side fill the free sides in order. A lone port is a server's."""
    names_by_side: dict[str | None, list[str]] = {"src": [], "dst": [], None: []}
    for name in names:
        names_by_side[_guess_side(name)].append(name)
    unsided_names = names_by_side[None]
    if len(names) > 1:
        unsided_names = [name for name in unsided_names if not _is_total_name(name)]
    sides = ("dst",) if kind == "port" and len(names) == 1 and unsided_names else ("src", "dst")
    assigned = {}
    for side in sides:
        if candidates := names_by_side[side] or unsided_names:
            assigned[side] = candidates.pop(0)
    return assigned


def _guess_side(name: str) -> str | None:
    """The first word with a side decides, as in "client_to_server"."""
    words = split_name(name)
    for index, word in enumerate(words):
        if word == "to" and words[index + 1 : index + 2] in (("server",), ("client",)):
            word += words[index + 1]
        for side, side_words in _WORDS_BY_SIDE.items():
            if word in side_words:
                return side
    if words[1:] and words[-1] in ("out", "in"):  # unlike NetFlow's "in_bytes", seen by the source
        return "src" if words[-1] == "out" else "dst"
    patterns = _PATTERNS_BY_SIDE.items()
    return next((side for side, each in patterns if re.match(each, normalize_name(name))), None)


def _is_total_name(name: str) -> bool:
    return set(split_name(name)) <= {"total", "bytes", "packets", "octets", "network"}


def _find_time_of_day(sample: pl.DataFrame, date_name: str) -> str | None:
    """Return the column that completes the column `date_name`, if that has only dates."""
    if not _has_match(sample[date_name], _DATE):
        return None
    return next((values.name for values in sample if _has_match(values, _TIME_OF_DAY)), None)


def _has_match(values: pl.Series, pattern: str) -> bool:
    return values.dtype == pl.String and bool(values.str.contains(pattern).any())


def _format_table(title: str, entries: dict[str, str], comments: dict[str, str]) -> list[str]:
    lines = ["", f"[{title}]"]
    for key, value in entries.items():
        quoted_key = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _quote_text(key)
        comment = f"  # {comments[key]}" if key in comments else ""
        lines.append(f"{quoted_key} = {_quote_text(value)}{comment}")
    return lines


def _quote_text(text: str) -> str:
    """Return a TOML string. Characters that a terminal would interpret are escaped."""
    characters = (
        character if character.isprintable() else f"\\U{ord(character):08x}"
        for character in text.replace("\\", "\\\\").replace('"', '\\"')
    )
    return f'"{"".join(characters)}"'
