"""What is known of an exporter beside its templates: its boot time, sampling and counters."""

from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from flowvax.sources.netflow.fields import Integers, RecordFields
from flowvax.sources.netflow.messages import NETFLOW_V9, MessageHeader

MAX_SAMPLING_SCOPES = 1_024
UNSPECIFIED = -1

_SAMPLER_ID_FIELDS = ("sampler_id", "selector_id")
_PROBABILITY_FIELD = "ie311"
# netflume names the scope types of NetFlow v9 after the elements that have the same numbers.
_V9_INTERFACE_SCOPE = "packets"
_V9_TEMPLATE_SCOPE = "tos"
_EGRESS = 1
_MAX_RATE = 2**32
_MIN_REPLY_FRACTION = 0.1


class SamplingScope(NamedTuple):
    """The traffic that a rate is for, or that a record is from. A value can be UNSPECIFIED."""

    domain: int
    interface: int
    sampler_id: int
    template_id: int
    message_domain: int  # the observation domain in the message header


@dataclass
class ExporterOptions:
    """The state of one transport session. A sampling rate of n means one packet in n."""

    boot_time_ms: int = UNSPECIFIED  # since 1970
    sampling_rates: list[tuple[SamplingScope, int]] = field(default_factory=list)  # latest last
    counts_packets: bool = True
    # The records with traffic in elements 23 and 24, and those in which it must be a reply.
    out_record_count: int = 0
    reply_record_count: int = 0

    @property
    def has_replies_in_out_counters(self) -> bool:
        return self.reply_record_count > _MIN_REPLY_FRACTION * self.out_record_count

    def apply_options_records(self, header: MessageHeader, fields: RecordFields) -> ExporterOptions:
        """Return the options for the records that follow the options records `fields`.

        A first value also holds for earlier records, so it is stored in this object. A changed
        value does not, so it is stored in a copy.
        """
        options = self
        boot_time_ms = int(fields.read_integers_or_zeros("system_init_time_ms")[-1])
        if boot_time_ms > 0:
            if self.boot_time_ms not in (UNSPECIFIED, boot_time_ms):
                options = replace(self)
            options.boot_time_ms = boot_time_ms
        record_rates = read_sampling_rates(fields)
        if not record_rates.any():
            return options
        rates = dict(self.sampling_rates)
        for scope, rate in zip(_read_scopes(header, fields), record_rates.tolist(), strict=True):
            if rate:
                if rates.pop(scope, rate) != rate and options is self:
                    options = replace(self)
                rates[scope] = rate
        options.sampling_rates = list(rates.items())[-MAX_SAMPLING_SCOPES:]
        return options

    def find_sampling_rate(self, record: SamplingScope) -> int:
        """Return the most specific and then the latest rate that applies to `record`, or 0.

        The message's domain need not match, because some routers report their samplers in a
        domain other than that of their flows.
        """
        best_rate = 0
        best_matches: tuple[bool, ...] = ()
        for scope, rate in self.sampling_rates:
            pairs = (
                (scope.sampler_id, record.sampler_id),
                (scope.interface, record.interface),
                (scope.domain, record.domain),
            )
            if all(UNSPECIFIED in pair or pair[0] == pair[1] for pair in pairs):
                matches = (
                    *(scope_value == record_value for scope_value, record_value in pairs),
                    scope.message_domain == record.message_domain,
                    scope.template_id == record.template_id,
                )
                if matches >= best_matches:
                    best_rate = rate
                    best_matches = matches
        return best_rate


def read_sampling_rates(fields: RecordFields) -> Integers:
    """Return the rate that each flow record or options record states, or 0 if it states none."""
    rates = fields.read_integers_or_zeros("sampling_interval", "sampler_interval")
    fractions = []  # the selected packets, and the packets that they were selected from
    if fields.has_any("sampling_packet_space"):
        interval = fields.read_integers_or_zeros("sampling_packet_interval")
        fractions.append(
            (interval, interval + fields.read_integers_or_zeros("sampling_packet_space"))
        )
    if fields.has_any("sampling_population"):
        size = fields.read_integers_or_zeros("sampling_size")
        fractions.append((size, fields.read_integers_or_zeros("sampling_population")))
    for length in (4, 8):
        if (packed := fields.read_bytes(_PROBABILITY_FIELD, length)) is not None:
            fractions.append((packed.view(f">f{length}")[:, 0], np.ones(len(packed), np.int64)))
    for selected, population in fractions:
        is_stated = (rates == 0) & (selected >= 1 / _MAX_RATE)
        quotients = population / np.where(is_stated, selected, 1)
        rates = np.where(is_stated, quotients.round().clip(1, _MAX_RATE).astype(np.int64), rates)
    return rates.clip(0, _MAX_RATE)


def read_sampler_columns(fields: RecordFields) -> pl.DataFrame:
    """Return the `interface` and `sampler_id` of flow records, or UNSPECIFIED."""
    is_egress = fields.read_integers_or_zeros("direction") == _EGRESS
    interfaces = np.where(
        is_egress,
        fields.read_integers_or_zeros("out_if", "in_if"),
        fields.read_integers_or_zeros("in_if"),
    )
    return pl.DataFrame(
        {"interface": _mark_zeros_unspecified(interfaces), "sampler_id": _read_sampler_ids(fields)}
    )


def _read_scopes(header: MessageHeader, fields: RecordFields) -> list[SamplingScope]:
    interface_names = ["in_if", "out_if"]
    template_names = ["template_id"]
    if header.version == NETFLOW_V9:
        interface_names.append(_V9_INTERFACE_SCOPE)
        template_names.append(_V9_TEMPLATE_SCOPE)
    columns = (
        _mark_zeros_unspecified(fields.read_integers_or_zeros("observation_domain_id")),
        _mark_zeros_unspecified(fields.read_integers_or_zeros(*interface_names)),
        _read_sampler_ids(fields),
        _mark_zeros_unspecified(fields.read_integers_or_zeros(*template_names)),
    )
    return [SamplingScope._make([*row, header.domain]) for row in np.transpose(columns).tolist()]


def _read_sampler_ids(fields: RecordFields) -> Integers:
    sampler_ids = fields.read_integers(*_SAMPLER_ID_FIELDS)
    return np.full(fields.record_count, UNSPECIFIED) if sampler_ids is None else sampler_ids


def _mark_zeros_unspecified(values: Integers) -> Integers:
    return np.where(values == 0, UNSPECIFIED, values)
