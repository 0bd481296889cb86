"""The start and end of exported records, from any of the encodings of time."""

from typing import Literal, NamedTuple

import numpy as np

from flowvax.sources.netflow.fields import Integers, RecordFields

_DELTA_MICROSECONDS_FIELDS = {"start": "ie158", "end": "ie159"}
_DURATION_MILLISECONDS_FIELD = "ie161"
_DURATION_MICROSECONDS_FIELD = "ie162"
_NTP_SECONDS_AT_1970 = 2_208_988_800
_MAX_TIME = 2**53  # microseconds since 1970


class ExporterClocks(NamedTuple):
    """The exporter's clocks when it sent each record. -1 stands for an unreported value."""

    export_time: Integers  # microseconds since 1970
    uptime_ms: Integers
    boot_time_ms: Integers  # since 1970


def read_time_range(fields: RecordFields, clocks: ExporterClocks) -> tuple[Integers, Integers]:
    """Return start and end in microseconds since 1970. The end is never before the start."""
    start, end = _read_best_times(fields, clocks)
    start = start.clip(0, _MAX_TIME)
    return start, end.clip(start, _MAX_TIME)


def _read_best_times(fields: RecordFields, clocks: ExporterClocks) -> tuple[Integers, Integers]:
    """Return start and end from the most precise fields that are present."""
    start = _read_absolute_time(fields, "start", clocks.export_time)
    end = _read_absolute_time(fields, "end", clocks.export_time)
    if start is None:
        time_range = _read_uptime_range(fields, clocks)
        if time_range is not None:
            return time_range
    duration = fields.read_integers_or_zeros(_DURATION_MILLISECONDS_FIELD) * 1000
    duration += fields.read_integers_or_zeros(_DURATION_MICROSECONDS_FIELD)
    if end is None:
        observation_time = fields.read_integers_or_zeros("observation_time_ms") * 1000
        default_end = clocks.export_time if start is None else start + duration
        end = np.where(observation_time > 0, observation_time, default_end)
    if start is None:
        start = end - duration
    return start, end


def _read_absolute_time(
    fields: RecordFields, edge: Literal["start", "end"], export_time: Integers
) -> Integers | None:
    """Return microseconds since 1970, or None if no field gives `edge` independently of uptime."""
    ntp_time = fields.read_integers(f"flow_{edge}_us", f"flow_{edge}_ns")
    if ntp_time is not None:  # seconds since 1900, in 32.32 fixed point
        seconds = ((ntp_time >> 32) - _NTP_SECONDS_AT_1970) % 2**32
        microseconds = ((ntp_time & 0xFFFFFFFF) * 10**6 + 2**31) >> 32
        return seconds * 10**6 + microseconds
    for unit, microseconds_per_unit in (("ms", 1000), ("s", 10**6)):
        time = fields.read_integers(f"flow_{edge}_{unit}")
        if time is not None:
            return np.where(time > 0, time * microseconds_per_unit, export_time)
    delta = fields.read_integers(_DELTA_MICROSECONDS_FIELDS[edge])
    return None if delta is None else export_time - delta


def _read_uptime_range(
    fields: RecordFields, clocks: ExporterClocks
) -> tuple[Integers, Integers] | None:
    """Return start and end from the exporter's uptime at the first and last packets, if present."""
    first_ms = fields.read_integers("first_switched")
    last_ms = fields.read_integers("last_switched")
    if first_ms is None or last_ms is None:
        return None
    boot_time_ms = fields.read_integers("system_init_time_ms")
    if boot_time_ms is None:
        boot_time_ms = clocks.boot_time_ms
    # With neither an uptime nor a boot time, assume that the flow ended at its export.
    estimated_uptime_ms = np.where(
        boot_time_ms > 0, clocks.export_time // 1000 - boot_time_ms, last_ms
    )
    uptime_ms = np.where(clocks.uptime_ms >= 0, clocks.uptime_ms, estimated_uptime_ms)
    # Uptime wraps around after 49.7 days, so count back from the export time.
    end = clocks.export_time - _wrap_to_int32(uptime_ms - last_ms) * 1000
    duration = _wrap_to_int32(last_ms - first_ms).clip(0) * 1000
    return end - duration, end


def _wrap_to_int32(values: Integers) -> Integers:
    return (values + 2**31) % 2**32 - 2**31
