"""Matching column names across spellings, so that a re-export reads like the original."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from flowvax.schema.profile import Column

_MIN_WRAPPED_COLUMNS = 4
_MAX_PREFIXES = 20
_VARIANTS_BY_WORD = {
    "bulk": ("b", "blk"),
    "bwd": ("backward",),
    "bytes": ("byte", "byts"),
    "count": ("cnt",),
    "cwr": ("cwe",),
    "dst": ("destination", "dest"),
    "duration": ("dur",),
    "flag": ("flags",),
    "fwd": ("forward",),
    "ip": ("addr", "address"),
    "length": ("len",),
    "mean": ("avg", "average"),
    "packets": ("packet", "pkt", "pkts"),
    "protocol": ("proto",),
    "segment": ("seg",),
    "src": ("source",),
    "total": ("tot",),
    "total length": ("totlen",),
    "variance": ("var",),
    "": ("of",),  # a stop word
}
_CANONICAL_WORDS = {
    variant: word for word, variants in _VARIANTS_BY_WORD.items() for variant in variants
}


@lru_cache(maxsize=8192)
def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces or punctuation.

    >>> normalize_name(" Flow Bytes/s")
    'flowbytess'
    """
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=8192)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Return the words of `name` in their canonical spelling, sorted.

    >>> tokenize_name("TotLen Fwd Pkts")
    ('fwd', 'length', 'packets', 'total')
    """
    return tuple(sorted(split_name(name)))


def split_name(name: str) -> tuple[str, ...]:
    """Return the words of `name` in their canonical spelling and their own order."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = (_CANONICAL_WORDS.get(word, word) for word in re.findall(r"[^\W_]+", spaced))
    return tuple(" ".join(words).split())


def is_spelling_of(name: str, column: Column) -> bool:
    """Return whether `name` has the words of a name of `column` in the same order."""
    return any(
        normalize_name(name) == normalize_name(spelling) or split_name(name) == split_name(spelling)
        for spelling in (column.name, *column.aliases)
    )


def list_prefixes(names: Sequence[str]) -> list[str]:
    """Return "", and the dotted prefixes under which a log shipper may have put a whole record.

    >>> list_prefixes(["time", "result.a", "result.b", "result.c", "result.d.e"])
    ['', 'result.']
    """
    prefixes = Counter(name[: dot.end()] for name in names for dot in re.finditer(r"\.", name))
    common_prefixes = prefixes.most_common(_MAX_PREFIXES)
    return ["", *(prefix for prefix, count in common_prefixes if count >= _MIN_WRAPPED_COLUMNS)]


def find_prefix(names: Sequence[str], columns: Sequence[Column]) -> str:
    """Return the prefix under which `names` has the most of `columns`."""
    spellings = {
        normalize_name(name) for column in columns for name in (column.name, *column.aliases)
    }

    def count_matches(prefix: str) -> int:
        inner_names = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
        match_count = len(spellings.intersection(map(normalize_name, inner_names)))
        return match_count if match_count >= _MIN_WRAPPED_COLUMNS or not prefix else 0

    return max(list_prefixes(names), key=count_matches)


def match_wrapped_columns(names: Sequence[str], columns: Sequence[Column]) -> dict[str, str]:
    """Like `match_columns`, where most of `columns` may have a prefix such as "_source."."""
    prefix = find_prefix(names, columns)
    if not prefix:
        return match_columns(names, columns)
    inner_names = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    matches = {prefix + name: match for name, match in match_columns(inner_names, columns).items()}
    outer_names = [name for name in names if not name.startswith(prefix)]
    other_columns = [column for column in columns if column.name not in matches.values()]
    return matches | match_columns(outer_names, other_columns)


def match_columns(names: Sequence[str], columns: Sequence[Column]) -> dict[str, str]:
    """Map each of `names` that denotes one of `columns` to the name of that column.

    Exact matches take precedence over normalized ones, and those over matches by words. At each
    level, names take precedence over aliases. Each column is matched at most once.
    """
    primary_names = [(column.name, column.name) for column in columns]
    aliases = [(alias, column.name) for column in columns for alias in column.aliases]
    key_functions: list[Callable[[str], object]] = [str, normalize_name, tokenize_name]
    matches: dict[str, str] = {}
    matched_columns: set[str] = set()
    for get_key in key_functions:
        for spellings in (primary_names, aliases):
            column_by_key = _index_spellings(spellings, get_key)
            for name in names:
                if name in matches:
                    continue
                column_name = column_by_key.get(get_key(name))
                if column_name is not None and column_name not in matched_columns:
                    matches[name] = column_name
                    matched_columns.add(column_name)
    return matches


def _index_spellings(
    spellings: list[tuple[str, str]], get_key: Callable[[str], object]
) -> dict[object, str]:
    """Map the key of each (spelling, column name) pair to the column name."""
    pairs = {(get_key(spelling), column_name) for spelling, column_name in spellings}
    # Word order can matter ("src to dst"), so a key that two columns have in common is dropped.
    key_counts = Counter(key for key, _ in pairs)
    return {key: column_name for key, column_name in pairs if key and key_counts[key] == 1}
