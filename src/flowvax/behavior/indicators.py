"""Local lists of known malicious addresses, networks and domains."""

import csv
import ipaddress
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.schema.distinct import map_distinct_values
from flowvax.sources.inputs import expand_source
from flowvax.sources.networks import Network, NetworkSet
from flowvax.sources.readers.text import read_line_blocks

_COMMENT = re.compile(r"(^|\s)(#|//).*|^\s*(;|!|@@).*")
_FIELD_SEPARATOR = re.compile(r"""[\s,;|"'{}<>^]+""")
_DEFANGED_DOT = re.compile(r"\s?[\[({](\.|dot)[\])}]\s?|\\\.")
_DEFANGED_COLON = re.compile(r"\[(:|://)\]")
_RANGE_SEPARATOR = re.compile(r"(?<=\d) - (?=\d)")
_PADDED_IPV4 = re.compile(r"\d{1,3}(\.\d{1,3}){3}")
_URL_HOST = re.compile(
    r"([a-z]+://([^/@]*@)?)?(\[(?P<ipv6>[^\]]+)\]|(?P<host>[^/:?#@]+))(?![^/:?#])"
)
_DOMAIN = re.compile(r"([a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
_VALUE_HEADER = re.compile(
    r"(indicator|ioc|observable)s?([ _]value)?|value|(dst[ _])?ip([ _]?address)?|address|cidr"
    r"|network|domain([ _]name)?|fqdn|host(name)?|url"
)
_LOCAL_NAMES = {"localhost.localdomain"}
_MIN_PREFIX_LENGTH = 3


@dataclass(frozen=True)
class IndicatorSet:
    """Networks and domains, each with the name of its list. A domain covers its subdomains."""

    networks: dict[Network, str] = field(default_factory=dict)
    domains: dict[str, str] = field(default_factory=dict)
    skipped_line_counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, paths: Iterable[PathLike]) -> Self:
        """Read lists with one indicator on a line.

        Plain lists, hosts files, ad-block lists, CSV exports and Zeek intelligence files work, with
        comments, URLs, ports, ranges, wildcards and defanged forms such as `evil[.]example`.

        Raises
        ------
        InputError
            A file cannot be read, or has no indicator.
        """
        indicators = cls()
        for path in paths:
            for file in expand_source(path):
                text = b"".join(read_line_blocks(file)).decode(errors="replace")
                indicators._add_list(text, file.name)
        return indicators

    @classmethod
    def parse(cls, text: str, name: str = "indicators") -> Self:
        """Like `read`, for the `text` of one list."""
        indicators = cls()
        indicators._add_list(text, name)
        return indicators

    def __len__(self) -> int:
        return len(self.networks) + len(self.domains)

    def get_notes(self) -> list[str]:
        """Return a note for each list that has lines without an indicator."""
        return [
            f"{name}: skipped lines without an address, a network or a domain: {count:,}."
            for name, count in self.skipped_line_counts.items()
        ]

    @cached_property
    def network_set(self) -> NetworkSet:
        return NetworkSet(tuple(self.networks))

    def match_names(self, names: pl.Series) -> pl.Series:
        """Return whether each of `names` is a listed address or domain, or is under one."""

        def match_domains(values: pl.Series) -> pl.Series:
            return pl.Series([bool(name and self.find_domain(name)) for name in values])

        return map_distinct_values(names, match_domains) | self.network_set.contains(names)

    def find_domain(self, name: str) -> tuple[str, str] | None:
        """Return the listed domain that covers `name`, and the name of its list."""
        while name and name not in self.domains:
            name = name.partition(".")[2]
        return (name, self.domains[name]) if name else None

    def find_network(self, address: str) -> tuple[str, str] | None:
        """Return the smallest listed network that contains `address`, and the name of its list."""
        parsed = _parse_networks(address.partition("%")[0].removeprefix("::ffff:"))
        for network in parsed:
            for prefix_length in range(network.prefixlen, 0, -1):
                supernet = network.supernet(new_prefix=prefix_length)
                if supernet in self.networks:
                    return str(NetworkSet((supernet,))), self.networks[supernet]
        return None

    def _add_list(self, text: str, name: str) -> None:
        list_name = Path(name).name
        has_indicator = False
        for line in _select_values(text.lower().splitlines()):
            indicators = _parse_line(line)
            if not indicators:
                self.skipped_line_counts[name] = self.skipped_line_counts.get(name, 0) + 1
            for indicator in indicators:
                has_indicator = True
                if isinstance(indicator, str):
                    self.domains.setdefault(indicator, list_name)
                else:
                    self.networks.setdefault(indicator, list_name)
        if not has_indicator:
            raise InputError(f"{name}: has no address, network or domain")


def _select_values(lines: list[str]) -> Iterator[str]:
    """Yield the text that may hold an indicator: each line, or its value columns under a header."""
    delimiter = ","
    value_indices: list[int] = []
    has_data = False
    for line in lines:
        if not has_data and (header := _parse_header(line)):
            delimiter, value_indices = header
        elif text := _COMMENT.sub("", line).strip(' \t,;"\ufeff'):
            has_data = True
            if value_indices:
                cells = _split_cells(line, delimiter)
                values = [cells[index] for index in value_indices if index < len(cells)]
                yield from list(filter(None, values)) or [""]
            else:
                yield text


def _parse_header(line: str) -> tuple[str, list[int]] | None:
    """Return the delimiter and the indices of the value columns, if `line` is a header."""
    is_comment = line.startswith("#")
    line = line.removeprefix("#fields\t").lstrip("#\ufeff ")
    delimiter = max(",\t;|", key=line.count)
    cells = _split_cells(line, delimiter)
    indices = [index for index, cell in enumerate(cells) if _VALUE_HEADER.fullmatch(cell)]
    is_prose = is_comment and (len(cells) == 1 or any(" " in cell for cell in cells))
    return (delimiter, indices) if indices and not is_prose and not _parse_line(line) else None


def _split_cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader)]


def _parse_line(line: str) -> list[Network | str]:
    """Return the indicators at the start of `line`, or else its first one.

    Later fields are often references, such as the URL of a report, which must not be matched.
    """
    line = _DEFANGED_COLON.sub(r"\1", _DEFANGED_DOT.sub(".", line))
    indicators: list[Network | str] = []
    for text in filter(None, _FIELD_SEPARATOR.split(_RANGE_SEPARATOR.sub("-", line))):
        parsed = _parse_field(text)
        if indicators and (not parsed or "://" in text):
            break
        indicators += parsed
    return indicators


def _parse_field(text: str) -> list[Network | str]:
    networks = _parse_networks(text)
    if not networks and (match := _URL_HOST.match(text)):
        host = match["ipv6"] or match["host"]
        networks = _parse_networks(host)
        if not networks:
            return _parse_domain(host)
    # A hosts file maps its names to an unspecified or a loopback address.
    return [
        network
        for network in networks
        if network.prefixlen >= _MIN_PREFIX_LENGTH
        and not (network.is_unspecified or network.is_loopback or network.is_multicast)
        and network.network_address != ipaddress.IPv4Address("255.255.255.255")
    ]


def _parse_networks(text: str) -> tuple[Network, ...]:
    if not text[:1].isdigit() and ":" not in text:
        return ()
    if _PADDED_IPV4.fullmatch(text):
        text = ".".join(str(int(octet)) for octet in text.split("."))
    try:
        return NetworkSet.parse([text]).members
    except InputError:
        return ()


def _parse_domain(text: str) -> list[Network | str]:
    domain = text.lstrip("*.").rstrip(".")
    if not domain.isascii():
        try:
            domain = domain.encode("idna").decode()
        except UnicodeError:
            return []
    return [domain] if _DOMAIN.fullmatch(domain) and domain not in _LOCAL_NAMES else []
