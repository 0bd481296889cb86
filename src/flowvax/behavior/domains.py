"""Registered domains, by the copy of the Public Suffix List that tldextract ships."""

from functools import cache, lru_cache

import polars as pl
lazy import tldextract

from flowvax.schema.distinct import map_distinct_values


@cache
def _load_extractor() -> tldextract.TLDExtract:
    # Without URLs or a cache directory, it uses neither the network nor the home directory.
    return tldextract.TLDExtract(
        cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True
    )


@lru_cache(maxsize=1 << 16)
def get_registered_domain(name: str) -> str:
    """Return the part of `name` that one owner controls.

    >>> [get_registered_domain(name) for name in ("a.b.co.uk", "a.github.io", "a.b.example")]
    ['b.co.uk', 'a.github.io', 'b.example']
    """
    if ":" in name or name[-1].isdigit():  # an address that was requested from a proxy
        return name
    suffix = _load_extractor().extract_str(name).suffix
    return ".".join(name.split(".")[-2 - suffix.count(".") :])


def map_registered_domains(names: pl.Series) -> pl.Series:
    """Apply `get_registered_domain` to each of `names` that is not null."""
    if names.null_count() == len(names):
        return names

    def convert_names(values: pl.Series) -> pl.Series:
        return pl.Series([name and get_registered_domain(name) for name in values], dtype=pl.String)

    return map_distinct_values(names, convert_names)
