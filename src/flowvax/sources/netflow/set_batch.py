"""Converting the data sets that share a template, all at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.schema.keys import hash_texts
from flowvax.sources.netflow import counters
from flowvax.sources.netflow.biflows import compare_out_counters
from flowvax.sources.netflow.exporter_options import (
    ExporterOptions,
    SamplingScope,
    read_sampler_columns,
    read_sampling_rates,
)
from flowvax.sources.netflow.fields import Integers, RecordFields, Template
from flowvax.sources.netflow.messages import MessageHeader
from flowvax.sources.netflow.records import RecordContext, build_record_frame
from flowvax.sources.netflow.times import ExporterClocks


class PendingSet(NamedTuple):
    """The complete records of a data set, and their exporter's options when they arrived."""

    header: MessageHeader
    template_id: int
    options: ExporterOptions
    data: bytes
    record_count: int
    arrival_index: int  # of the first record


class SetBatch:
    """`sets` share `template`. Sets of one session, domain and options form a stream."""

    def __init__(self, template: Template, sets: Sequence[PendingSet]) -> None:
        self._sets = sets
        self._record_counts = np.array([each.record_count for each in sets])
        data = b"".join(each.data for each in sets)
        self._fields = RecordFields(template, data, int(self._record_counts.sum()))
        stream_ids = [(id(each.options), each.header.domain, each.template_id) for each in sets]
        sets_by_stream = dict(zip(stream_ids, sets, strict=True))
        stream_indices = {stream_id: index for index, stream_id in enumerate(sets_by_stream)}
        self._streams = list(sets_by_stream.values())  # one set of each
        self._stream_indices = self._expand_set_values([stream_indices[i] for i in stream_ids])

    def build_frame(self, counts: Counts) -> pl.DataFrame:
        """Return the records in REPORT_SCHEMA, and add the sampled ones to `counts`."""
        headers = [each.header for each in self._sets]
        options = [stream.options for stream in self._streams]
        clocks = ExporterClocks(
            export_time=self._expand_set_values([header.export_time for header in headers]),
            uptime_ms=self._expand_set_values([header.uptime_ms for header in headers]),
            boot_time_ms=self._expand_stream_values([each.boot_time_ms for each in options]),
        )
        stream_names = [f"{each.header.session} {each.header.domain}" for each in self._streams]
        context = RecordContext(
            clocks,
            sampling_rates=self._resolve_sampling_rates(counts),
            stream_keys=self._expand_stream_values(hash_texts(pl.Series(stream_names)).to_numpy()),
            counts_packets=self._expand_stream_values([each.counts_packets for each in options]),
            has_reply_in_out_counters=self._classify_out_counters(),
        )
        exporters = pl.Series([stream.header.session[0] for stream in self._streams])
        return build_record_frame(self._fields, context).with_columns(
            netflow_exporter=exporters.gather(self._stream_indices),
            arrival_index=self._expand_set_values([each.arrival_index for each in self._sets]),
        )

    def _expand_set_values(self, values: list[int]) -> Integers:
        return np.repeat(np.array(values, np.int64), self._record_counts)

    def _expand_stream_values(self, values: Any) -> NDArray:
        return np.asarray(values)[self._stream_indices]

    def _resolve_sampling_rates(self, counts: Counts) -> Integers:
        """Return the rate in each record, or else in its header, or else in the options."""
        rates = read_sampling_rates(self._fields)
        header_rates = self._expand_set_values([s.header.sampling_interval for s in self._sets])
        rates = np.where(rates > 0, rates, header_rates)
        samplers = read_sampler_columns(self._fields)
        if any(stream.options.sampling_rates for stream in self._streams):
            rates = np.where(rates > 0, rates, self._look_up_sampling_rates(samplers))
        names_sampler = samplers["sampler_id"].to_numpy() > 0
        counts[counters.UNKNOWN_SAMPLER_RECORDS] += int(np.sum(names_sampler & (rates == 0)))
        counts[counters.SAMPLED_RECORDS] += int(np.sum(rates > 1))
        return rates.clip(1)

    def _look_up_sampling_rates(self, samplers: pl.DataFrame) -> Integers:
        samplers = samplers.with_columns(stream_index=self._stream_indices)
        distinct_samplers = samplers.unique()
        rates = []
        for interface, sampler_id, stream_index in distinct_samplers.iter_rows():
            stream = self._streams[stream_index]
            domain = stream.header.domain
            scope = SamplingScope(domain, interface, sampler_id, stream.template_id, domain)
            rates.append(stream.options.find_sampling_rate(scope))
        rate_table = distinct_samplers.with_columns(rate=pl.Series(rates, dtype=pl.Int64))
        joined = samplers.join(rate_table, on=samplers.columns, maintain_order="left")
        return joined["rate"].to_numpy()

    def _classify_out_counters(self) -> NDArray[np.bool_]:
        """Return whether elements 23 and 24 are the reply, by all of the exporter's records."""
        if self._fields.has_any("out_octets"):
            out_counts, reply_counts = (
                np.bincount(self._stream_indices[mask], minlength=len(self._streams)).tolist()
                for mask in compare_out_counters(self._fields)
            )
            for index, stream in enumerate(self._streams):
                stream.options.out_record_count += out_counts[index]
                stream.options.reply_record_count += reply_counts[index]
        return self._expand_stream_values(
            [stream.options.has_replies_in_out_counters for stream in self._streams]
        )
