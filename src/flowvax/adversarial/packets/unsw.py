"""The packet model of UNSW-NB15, whose columns come from Argus, Bro and the authors' scripts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.attacker import TTL, WINDOW
from flowvax.adversarial.dimensions import FieldDimension
from flowvax.adversarial.intervals import (
    NON_NEGATIVE,
    Interval,
    compute_hull,
    make_interval,
    select_intervals,
)
from flowvax.adversarial.packets.model import (
    TTL_DIMENSION,
    AddedPackets,
    AdditionBounds,
    ColumnArrays,
    PacketModel,
)
from flowvax.adversarial.packets.statistics import Statistics
from flowvax.schema.profiles.unsw_rules import CONNECTION_COUNT_COLUMNS

# The published files have only one byte of the window.
_WINDOW_DIMENSION = FieldDimension(WINDOW, 256, common_values=(0, 255))
# `ct_state_ttl` is a code, not a count. Each has a state, source TTLs and destination TTLs.
_STATE_TTL_CODES = {
    1: ("FIN", (62, 63, 254, 255), (252, 253)),
    2: ("INT", (0, 62, 254), (0,)),
    3: ("CON", (62, 254), (60, 252, 253)),
    4: ("ACC", (254,), (252,)),
    5: ("CLO", (254,), (252,)),
    6: ("REQ", (254,), (0,)),
}


class UnswPacketModel(PacketModel):
    """The raw files and the official split. Argus's jitter cannot be derived from a row."""

    fixed_columns = (
        "service",
        "state",
        "dpkts",
        "dbytes",
        "dmean",
        "dttl",
        "dwin",
        "dloss",
        "trans_depth",
        "response_body_len",
        "is_ftp_login",
        "is_sm_ips_ports",
        "ct_ftp_cmd",
        "ct_flw_http_mthd",
    )
    header_columns = ((TTL_DIMENSION, ("sttl",)), (_WINDOW_DIMENSION, ("swin",)))
    end_time_column = "ltime"
    needs_added_packet = False

    def add_packets(self, old: ColumnArrays, added: AddedPackets) -> dict[str, NDArray]:
        count = old["spkts"] + added.count
        gap_count = count + old["dpkts"] - 1
        delay = np.where(gap_count == 0, 0, added.seconds)
        duration = old["dur"] + delay
        size = old["sbytes"] + added.payload + added.count * old.header_bytes
        mean_size = np.floor(size / count + 0.5)
        # An added packet is the flow's last, so the source's packets then span the whole duration.
        span = np.where(added.count > 0, 1000 * duration, _get_source_span(old) + 1000 * delay)
        rates = _compute_rates(old, gap_count, size - size // count, duration)
        return {
            **{name: np.where(duration > 0, rate, 0) for name, rate in rates.items()},
            "dur": duration,
            "spkts": count,
            "sbytes": size,
            "smean": mean_size,
            "sinpkt": np.where(count > 1, span / (count - 1), np.nan),
            "sjit": _estimate_jitter(old, added.count, span),
        }

    def bound_columns(self, old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
        count = old["spkts"] + added.count
        duration = old["dur"] + added.seconds
        size = old["sbytes"] + added.payload + added.count * old.header_bytes
        # The loads leave out one packet of the mean size, which is rounded.
        mean_size = (size / count).add_margin(1)
        rates = _compute_rates(old, count + old["dpkts"] - 1, size - mean_size, duration)
        # Records that continue a flow have values that do not follow from their other columns.
        old_rates = _compute_rates(
            old,
            old["spkts"] + old["dpkts"] - 1,
            old["sbytes"] - old["sbytes"] // old["spkts"],
            old["dur"],
        )
        for name, rate in rates.items():
            scaled = rate * np.nan_to_num(old[name] / old_rates[name], nan=1, posinf=np.nan)
            rates[name] = compute_hull(rate, scaled)

        delay = make_interval(0, added.seconds)
        span = compute_hull(_get_source_span(old), 1000 * old["dur"]) + 1000 * delay
        source_gap = span / (count - 1).clip_below(1)
        is_delayed = added.seconds.high > 0
        has_reply_gaps = old["dpkts"] > 1
        setup_delay = delay * old.is_tcp
        return {
            **rates,
            # These count the 100 connections that ended last, so a later end selects others.
            **{
                name: select_intervals(is_delayed, NON_NEGATIVE, old[name])
                for name in CONNECTION_COUNT_COLUMNS
            },
            **{name: old[name] + setup_delay for name in ("synack", "ackdat", "tcprtt")},
            "dur": duration,
            "spkts": count,
            "sbytes": size,
            "smean": mean_size,
            "sloss": old["sloss"] + make_interval(0, added.count),
            "sinpkt": select_intervals(
                old["spkts"] > 1, source_gap, compute_hull(source_gap, old["sinpkt"])
            ),
            "dinpkt": old["dinpkt"] + 1000 * delay * has_reply_gaps / (old["dpkts"] - 1).clip(1),
            "sjit": select_intervals(
                is_delayed | (added.count.high > 0), NON_NEGATIVE, old["sjit"]
            ),
            "djit": select_intervals(is_delayed & has_reply_gaps, NON_NEGATIVE, old["djit"]),
        }

    def set_headers(self, old: ColumnArrays, values: Mapping[str, NDArray]) -> dict[str, NDArray]:
        columns = super().set_headers(old, values)
        if TTL in values:
            codes = _find_state_ttl_code(old, make_interval(values[TTL], values[TTL]))
            is_changed = ~np.isnan(values[TTL]) & (values[TTL] != old["sttl"])
            columns["ct_state_ttl"] = np.where(is_changed, codes, np.nan)
        return columns

    def bound_header_effects(
        self, old: ColumnArrays, headers: Mapping[str, Interval]
    ) -> dict[str, Interval]:
        if "sttl" not in headers:
            return {"ct_state_ttl": compute_hull(old["ct_state_ttl"])}
        ttl = headers["sttl"]
        original = old["ct_state_ttl"]
        codes = compute_hull(0, _find_state_ttl_code(old, ttl), original)
        codes = select_intervals(
            np.isnan(old["dttl"]) | (old.get_text("state") == ""), np.nan, codes
        )
        is_unchanged = (ttl.low == old["sttl"]) & (ttl.high == old["sttl"])
        return {"ct_state_ttl": select_intervals(is_unchanged, original, codes)}


def _get_source_span(old: ColumnArrays) -> NDArray:
    """Return the milliseconds from the source's first packet to its last."""
    return old["sinpkt"] * (old["spkts"] - 1)


def _estimate_jitter(old: ColumnArrays, added_count: NDArray, new_span: NDArray) -> NDArray:
    """Update the jitter as a standard deviation of gaps, of which the first added one is long."""
    span = _get_source_span(old)
    mean = old["sinpkt"]
    gaps = Statistics(old["spkts"] - 1, span, old["sjit"], minimum=mean, maximum=mean)
    gaps = gaps.add_values((new_span - span).clip(0), added_count > 0)
    return gaps.add_values(np.zeros(len(span)), (added_count - 1).clip(0)).std


def _compute_rates[T: (NDArray, Interval)](
    old: ColumnArrays, gap_count: T, later_source_bytes: T, duration: T
) -> dict[str, T]:
    """Return the rates, which leave out the first packet: of the flow, or of their direction."""
    return {
        "rate": gap_count / duration,
        "sload": 8 * later_source_bytes / duration,
        "dload": 8 * (old["dbytes"] - old["dbytes"] // old["dpkts"].clip(1)) / duration,
    }


def _find_state_ttl_code(old: ColumnArrays, ttl: Interval) -> NDArray:
    """Return the code that some source TTL within `ttl` gives, or 0 if none gives one."""
    states = old.get_text("state")
    codes = np.zeros(len(states))
    for code, (state, source_ttls, destination_ttls) in _STATE_TTL_CODES.items():
        has_ttl = np.any(
            [(ttl.low <= value) & (value <= ttl.high) for value in source_ttls], axis=0
        )
        codes[(states == state) & has_ttl & np.isin(old["dttl"], destination_ttls)] = code
    return codes
