"""Decoding export datagrams, with the templates and options of each exporter."""

from collections import Counter, OrderedDict
from typing import Any

import msgspec
import polars as pl

from flowvax.counters import Counts
from flowvax.errors import make_missing_extra_error
from flowvax.sources.netflow import counters
from flowvax.sources.netflow.connections import ConnectionTable
from flowvax.sources.netflow.exporter_options import ExporterOptions
from flowvax.sources.netflow.fields import RecordFields, Template, extract_fixed_fields
from flowvax.sources.netflow.messages import (
    FIRST_DATA_SET_ID,
    NETFLOW_V5,
    V5_RECORD_BYTES,
    ExportSet,
    MessageHeader,
    Session,
    TemplateKey,
    parse_header,
    split_sets,
)
from flowvax.sources.netflow.records import (
    EMPTY_REPORTS,
    SCHEMA,
    finish_records,
    is_flow_record,
    lacks_packet_counts,
)
from flowvax.sources.netflow.set_batch import PendingSet, SetBatch
from flowvax.sources.netflow.set_buffer import SetBuffer

# Not lazy, because _TemplateStore subclasses it. Import this module lazily instead.
try:
    import netflume
except ImportError:
    raise make_missing_extra_error("NetFlow", "live") from None

MAX_TEMPLATES = 2_048
MAX_TEMPLATE_FIELDS = 256
MAX_EXPORTERS = 2_048

_V5_TEMPLATE: Template = (
    ("src_addr", "", 4),
    ("dst_addr", "", 4),
    ("", "", 8),  # next hop and interfaces
    ("packets", "", 4),
    ("octets", "", 4),
    ("first_switched", "", 4),
    ("last_switched", "", 4),
    ("src_port", "", 2),
    ("dst_port", "", 2),
    ("", "", 1),  # padding
    ("tcp_flags", "", 1),
    ("proto", "", 1),
    ("", "", 9),  # type of service, autonomous systems, masks and padding
)

_SavedTemplates = list[tuple[TemplateKey, tuple[Template, bool]]]
_SavedOptions = list[tuple[Session, ExporterOptions]]


class _TemplateStore(netflume.TemplateStore):
    """A store that rejects templates that would be expensive to decode."""

    rejected_count = 0

    def put(
        self, exporter: Session, domain: int, tid: int, fields: list, options: bool = False
    ) -> bool:
        # With more fields than bytes per record, a small datagram could cause much work.
        record_length = sum(length for _, _, length in fields)
        if len(fields) > min(MAX_TEMPLATE_FIELDS, record_length):
            self.rejected_count += 1
            self.templates.pop((exporter, domain, tid), None)
            return False
        return super().put(exporter, domain, tid, tuple(fields), options)


class NetflowDecoder:
    """Decodes datagrams from any number of exporters to one-way records, in bounded memory.

    Templates and options belong to a transport session (RFC 7011, section 8.4). A data set that
    arrives before its template is buffered. `counts` reports everything that is dropped, and
    `pending_record_count` is the number of records that wait for `take_records`.
    """

    def __init__(self) -> None:
        self.counts: Counts = Counter(dict.fromkeys(counters.ALL_COUNTERS, 0))
        self.pending_record_count = 0
        self._templates = _TemplateStore(MAX_TEMPLATES)
        self._sequences = netflume.SequenceWatch(MAX_EXPORTERS)
        self._options_by_session: OrderedDict[Session, ExporterOptions] = OrderedDict()
        self._sets_without_template = SetBuffer()
        self._pending_sets: dict[Template, list[PendingSet]] = {}
        self._connections = ConnectionTable(self.counts)

    def decode_datagram(self, datagram: bytes, exporter: str, now: float, port: int = 0) -> None:
        """Decode a datagram from `port` at the address `exporter`. `now` is in seconds."""
        self.counts[counters.DATAGRAMS] += 1
        self.expire_buffered_sets(now)
        header = parse_header(datagram, (exporter, port))
        if header is None:
            self.counts[counters.UNKNOWN_DATAGRAMS] += 1
        elif header.version == NETFLOW_V5:
            self._decode_v5_records(header, datagram)
        else:
            self._decode_sets(header, datagram, now)

    def expire_buffered_sets(self, now: float) -> None:
        """Drop and count the data sets whose template has not arrived in time."""
        expired_count = self._sets_without_template.expire_sets(now)
        if expired_count:
            self.counts[counters.SETS_WITHOUT_TEMPLATE] += expired_count

    def take_records(self, is_last: bool = False) -> pl.DataFrame:
        """Return the records that were decoded since the last call, in arrival order.

        A firewall's updates wait for the teardown of their connection, unless `is_last`.
        """
        frames = [
            SetBatch(template, sets).build_frame(self.counts)
            for template, sets in self._pending_sets.items()
        ]
        self._pending_sets = {}
        self.pending_record_count = 0
        if not (frames or is_last):
            return SCHEMA.to_frame()
        records = _sort_by_arrival(pl.concat([EMPTY_REPORTS, *frames]))
        flows = records.filter(is_flow_record())
        creation_count = int(records["is_creation"].sum())
        self.counts[counters.MERGED_REPORTS] += creation_count
        self.counts[counters.INCOMPLETE_RECORDS] += records.height - flows.height - creation_count
        self.counts[counters.DENIALS] += int(flows["is_denial"].sum())
        flows = _sort_by_arrival(self._connections.process_records(flows, is_last))
        self.counts[counters.RECORDS] += flows.height
        return finish_records(flows)

    def get_state(self) -> dict[str, Any]:
        """Return the templates, options and open connections, as JSON values and a data frame."""
        return {
            "templates": msgspec.to_builtins(list(self._templates.templates.items())),
            "options": msgspec.to_builtins(list(self._options_by_session.items())),
            "connections": self._connections.get_state(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from the result of `get_state`. The decoder must be new."""
        self._templates.templates.update(msgspec.convert(state["templates"], _SavedTemplates))
        self._options_by_session.update(msgspec.convert(state["options"], _SavedOptions))
        self._connections.restore_state(state["connections"])

    def _decode_v5_records(self, header: MessageHeader, datagram: bytes) -> None:
        body = datagram[len(header.raw) :][: header.declared_size * V5_RECORD_BYTES]
        flow_count = self._queue_records(ExportSet(header, 0, body), _V5_TEMPLATE)
        if flow_count < header.declared_size:
            self.counts[counters.MALFORMED_DATAGRAMS] += 1
        self._check_sequence(header, flow_count, options_count=0)

    def _decode_sets(self, header: MessageHeader, datagram: bytes, now: float) -> None:
        sets, is_malformed = split_sets(header, datagram)
        if is_malformed:
            self.counts[counters.MALFORMED_DATAGRAMS] += 1
        flow_count = 0
        options_count = 0
        has_all_templates = True
        for export_set in sets:
            if export_set.set_id < FIRST_DATA_SET_ID:
                self._decode_template_set(export_set)
                continue
            record_counts = self._decode_data_set(export_set)
            if record_counts is None:
                has_all_templates = False
                self._sets_without_template.add_set(export_set, now)
            else:
                flow_count += record_counts[0]
                options_count += record_counts[1]
        if has_all_templates:
            self._check_sequence(header, flow_count, options_count)
        else:  # the number of records is unknown, and so is the next sequence number
            self._sequences.streams.pop((header.session, header.domain, header.version), None)

    def _decode_template_set(self, template_set: ExportSet) -> None:
        """Store the templates, and decode the buffered data sets that need them."""
        session = template_set.header.session
        netflume.parse_v9_or_ipfix(template_set.to_datagram(), session, self._templates)
        self.counts[counters.REFUSED_TEMPLATES] = self._templates.rejected_count
        self.counts[counters.EVICTED_TEMPLATES] = self._templates.evicted
        events = self._templates.take_events()
        if any(lacks_packet_counts(event.fields) for event in events):
            self._get_options(session).counts_packets = False
        new_keys = {(session, event.domain, event.template_id) for event in events}
        # A later template of the same set may have evicted or invalidated an earlier one.
        stored_keys = {key for key in new_keys if key in self._templates.templates}
        for data_set in self._sets_without_template.take_sets(stored_keys):
            self._decode_data_set(data_set)

    def _decode_data_set(self, data_set: ExportSet) -> tuple[int, int] | None:
        """Return the numbers of flow and options records, or None if the template is unknown."""
        template, is_options_template = self._templates.get(*data_set.template_key)
        if template is None:
            return None
        if not is_options_template:
            return self._queue_records(data_set, template), 0
        data, record_count = extract_fixed_fields(template, data_set.body)
        if record_count:
            header = data_set.header
            fields = RecordFields(template, data, record_count)
            options = self._get_options(header.session).apply_options_records(header, fields)
            self._options_by_session[header.session] = options
            self.counts[counters.OPTIONS_RECORDS] += record_count
        return 0, record_count

    def _get_options(self, session: Session) -> ExporterOptions:
        if session in self._options_by_session:
            self._options_by_session.move_to_end(session)
        else:
            self._options_by_session[session] = ExporterOptions()
            if len(self._options_by_session) > MAX_EXPORTERS:
                self._options_by_session.popitem(last=False)
        return self._options_by_session[session]

    def _queue_records(self, data_set: ExportSet, template: Template) -> int:
        """Keep the complete records of `data_set` for `take_records`, and return their number."""
        header, template_id, body = data_set
        data, record_count = extract_fixed_fields(template, body)
        if record_count:
            options = self._get_options(header.session)
            self._pending_sets.setdefault(template, []).append(
                PendingSet(
                    header, template_id, options, data, record_count, self.pending_record_count
                )
            )
            self.pending_record_count += record_count
        return record_count

    def _check_sequence(self, header: MessageHeader, flow_count: int, options_count: int) -> None:
        """Count the records or datagrams in any gap before the sequence number of `header`."""
        stream = (header.session, header.domain, header.version)
        lost_count = self._sequences.observe(*stream, header.sequence, flow_count, options_count)
        if not lost_count:
            return
        # Remove netflume's own record of the gap, which would grow without bound.
        sequence_unit = self._sequences.units.pop(stream)
        del self._sequences.missed[stream]
        self._sequences.take_events()
        counter = counters.LOST_DATAGRAMS if "messages" in sequence_unit else counters.LOST_RECORDS
        self.counts[counter] += lost_count


def _sort_by_arrival(records: pl.DataFrame) -> pl.DataFrame:
    if records["arrival_index"].is_sorted():
        return records
    return records.sort("arrival_index", maintain_order=True)
