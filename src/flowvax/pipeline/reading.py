"""`read`: from paths or data frames to `Flows`."""

from collections.abc import Sequence
from typing import Any

from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.labelling import RuleSources, load_rules
from flowvax.pipeline.options import ReadOptions
from flowvax.schema.formats import load_format
from flowvax.schema.parsing import normalize_time_zone
from flowvax.schema.profile import Profile
from flowvax.schema.profile_file import load_profile
from flowvax.sources.capture import Limits
from flowvax.sources.tables import open_tables


def read(
    *sources: Any,
    format: PathLike | None = None,
    label: str | None = None,
    benign: str | Sequence[str] | None = None,
    profile: Profile | PathLike | None = None,
    rules: RuleSources | None = None,
    time_zone: str | None = None,
    limits: Limits | None = None,
    reorder_window: float | None = None,
) -> Flows:
    """Open input as one stream of flows. Rows are read when they are first needed.

    Parameters
    ----------
    sources
        Files, directories, globs, "-" for standard input, or pandas or Polars frames.
    format
        The name of a format, or the path of a TOML file that defines one. By default the format is
        detected from the content.
    label
        The name of the label column.
    benign
        More label values that mean no attack.
    profile
        A Profile, or the path of its TOML file.
    rules
        Files or `Rules` that label flows by address, port and time.
    time_zone
        The zone of times without an offset, such as "Europe/Prague" or "+02:00". The default is
        UTC.
    limits
        The limits of the packet meter, for captures.
    reorder_window
        The seconds that a flow waits for flows that ended earlier. Later ones are counted. By
        default, flows that need time order are sorted exactly, on disk if needed.
    """
    if len(sources) == 1 and isinstance(sources[0], Flows):
        has_options = any((format, label, benign, profile, rules, time_zone, limits))
        if has_options or reorder_window is not None:
            raise InputError("these flows are already open; give options when first reading them")
        return sources[0]
    if profile is not None and not isinstance(profile, Profile):
        profile = load_profile(profile)
    time_zone = normalize_time_zone(time_zone)
    log_format = None if format is None else load_format(format)
    options = ReadOptions(
        format=log_format,
        label=label,
        benign=(benign,) if isinstance(benign, str) else tuple(map(str, benign or ())),
        profile=profile,
        rules=load_rules(rules or (), time_zone),
        time_zone=time_zone,
        reorder_window=reorder_window,
    )
    tables, skipped_files = open_tables(sources, log_format, limits)
    return Flows(tables, options, skipped_files)
