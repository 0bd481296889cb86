import runpy
import struct
import sys

import pytest

import flowvax
from flowvax.counters import format_notes
from flowvax.sources.netflow import counters, decoder, set_buffer
from flowvax.sources.netflow.decoder import NetflowDecoder
from tests import factories
from tests.sources.log_factories import (
    CLIENT_IP,
    DATA_SET,
    FLOW_FIELDS,
    MILLISECOND_TIME_FIELDS,
    PACKED_TIMES,
    START_SECONDS,
    TEMPLATE_SET,
    pack_flow_set,
    pack_ipfix_message,
    pack_options_template,
    pack_record,
    pack_template,
    pack_v5_datagram,
    pack_v9_datagram,
)

UPTIME_FIELDS = [(22, 4), (21, 4)]
START_NTP = (START_SECONDS + 2_208_988_800) << 32
DATA_MESSAGE = pack_ipfix_message(DATA_SET)
TEMPLATE_MESSAGE = pack_ipfix_message(TEMPLATE_SET)


def decode_datagrams(*datagrams):
    netflow_decoder = NetflowDecoder()
    for datagram in datagrams:
        netflow_decoder.decode_datagram(datagram, "router", 0)
    return netflow_decoder.take_records(), netflow_decoder.counts


def pack_single_record(extra_fields, extra_values):
    """Return an IPFIX message with a template and one record, which ends in `extra_values`."""
    return pack_ipfix_message(
        pack_template(FLOW_FIELDS + extra_fields), pack_flow_set(256, pack_record() + extra_values)
    )


DATAGRAMS_BY_TIME_ENCODING = {
    "v5": [pack_v5_datagram()],
    "v9 with uptime wraparound": [
        pack_v9_datagram(
            pack_template(FLOW_FIELDS + UPTIME_FIELDS, version=9),
            pack_flow_set(256, pack_record() + struct.pack("!II", 2**32 - 1000, 1000)),
            uptime=9000,
        )
    ],
    "seconds": [
        pack_single_record(
            [(150, 4), (151, 4)], struct.pack("!II", START_SECONDS, START_SECONDS + 2)
        )
    ],
    "milliseconds": [pack_single_record(MILLISECOND_TIME_FIELDS, PACKED_TIMES)],
    "ntp": [
        pack_single_record(
            [(154, 8), (155, 8)], struct.pack("!QQ", START_NTP, START_NTP + (2 << 32))
        )
    ],
    "delta from export time": [
        pack_single_record([(158, 4), (159, 4)], struct.pack("!II", 10**7, 8 * 10**6))
    ],
    "start and duration": [
        pack_single_record([(152, 8), (161, 4)], struct.pack("!QI", START_SECONDS * 1000, 2000))
    ],
    "uptime and boot time": [
        pack_ipfix_message(
            pack_options_template([(143, 4), (160, 8)]),
            pack_flow_set(300, struct.pack("!IQ", 1, START_SECONDS * 1000 - 5000)),
        ),
        pack_single_record(UPTIME_FIELDS, struct.pack("!II", 5000, 7000)),
    ],
    "after variable-length fields": [
        pack_single_record(
            [(82, 0xFFFF), (83, 0xFFFF), *MILLISECOND_TIME_FIELDS],
            b"\4eth0\xff\1\0" + bytes(256) + PACKED_TIMES,
        )
    ],
}


@pytest.mark.parametrize("encoding", DATAGRAMS_BY_TIME_ENCODING)
def test_every_time_encoding_gives_the_same_record(encoding):
    records, _ = decode_datagrams(*DATAGRAMS_BY_TIME_ENCODING[encoding])
    columns = ("start", "duration", "src_ip", "dst_port", "src_packets", "src_bytes", "src_flags")
    assert records[columns].rows() == [(factories.NOON, 2, CLIENT_IP, 80, 6, 1491, 27)]


def test_record_with_reverse_fields_is_a_complete_flow():
    reverse_fields = [(0x8002, 4, 29305), (0x8001, 4, 29305), (0x8006, 1, 29305)]
    message = pack_single_record(
        MILLISECOND_TIME_FIELDS + reverse_fields, PACKED_TIMES + struct.pack("!IIB", 4, 949, 27)
    )
    records, _ = decode_datagrams(message)
    flows = flowvax.read(records).frame
    assert flows["dst_packets", "dst_bytes", "state"].rows() == [(4, 949, "SF")]


@pytest.fixture
def decoder_without_template():
    """A decoder that received a data set at time 0, and no template."""
    netflow_decoder = NetflowDecoder()
    netflow_decoder.decode_datagram(DATA_MESSAGE, "router", 0)
    return netflow_decoder


def test_buffered_set_is_decoded_when_its_template_arrives(decoder_without_template):
    now = set_buffer.TEMPLATE_TIMEOUT_SECONDS
    decoder_without_template.decode_datagram(TEMPLATE_MESSAGE, "router", now)
    assert decoder_without_template.take_records()["src_bytes"].to_list() == [1491, 949]
    assert format_notes(decoder_without_template.counts) == []


@pytest.mark.parametrize(("exporter", "domain"), [("another router", 1), ("router", 2)])
def test_buffered_set_ignores_templates_of_other_exporters_and_domains(
    decoder_without_template, exporter, domain
):
    message = pack_ipfix_message(TEMPLATE_SET, domain=domain)
    decoder_without_template.decode_datagram(message, exporter, 1)
    assert decoder_without_template.take_records().is_empty()
    decoder_without_template.decode_datagram(TEMPLATE_MESSAGE, "router", 2)
    assert decoder_without_template.take_records().height == 2


def test_buffered_set_is_dropped_after_the_timeout(decoder_without_template):
    now = set_buffer.TEMPLATE_TIMEOUT_SECONDS + 1
    decoder_without_template.decode_datagram(TEMPLATE_MESSAGE, "router", now)
    assert decoder_without_template.take_records().is_empty()
    assert format_notes(decoder_without_template.counts) == [
        "Sets of records dropped because their template never came: 1."
    ]


def test_buffered_sets_are_limited_in_size(monkeypatch):
    monkeypatch.setattr(set_buffer, "MAX_BUFFERED_BYTES", 5000)
    records, counts = decode_datagrams(*[DATA_MESSAGE] * 100, TEMPLATE_MESSAGE)
    assert 0 < records.height < 30
    assert records.height == 2 * (100 - counts[counters.SETS_WITHOUT_TEMPLATE])


def test_templates_beyond_the_limit_are_evicted(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_TEMPLATES", 10)
    messages = [pack_ipfix_message(TEMPLATE_SET, domain=domain) for domain in range(50)]
    _, counts = decode_datagrams(*messages)
    assert counts[counters.EVICTED_TEMPLATES] == 40


@pytest.mark.parametrize(
    "fields",
    [[(1, 1)] * 300, [(1, 0), (2, 0), (3, 1)]],
    ids=["too many fields", "more fields than bytes"],
)
def test_expensive_template_is_rejected(fields):
    _, counts = decode_datagrams(pack_ipfix_message(pack_template(fields)))
    assert counts[counters.REFUSED_TEMPLATES] == 1


def test_redefined_template_applies_to_later_sets():
    original = pack_ipfix_message(TEMPLATE_SET, DATA_SET)
    redefined = pack_ipfix_message(
        pack_template(MILLISECOND_TIME_FIELDS + FLOW_FIELDS),
        pack_flow_set(256, PACKED_TIMES + pack_record(size=60)),
    )
    records, _ = decode_datagrams(original, redefined, original)
    assert records["src_bytes"].to_list() == [1491, 949, 60, 1491, 949]


def test_options_records_set_the_rate_of_each_sampler():
    rates = pack_flow_set(300, struct.pack("!HIHI", 1, 100, 2, 5))
    body = b"".join(pack_record() + PACKED_TIMES + sampler_id.to_bytes(2) for sampler_id in (2, 1))
    records, counts = decode_datagrams(
        pack_ipfix_message(pack_options_template([(48, 2), (50, 4)]), rates),
        pack_ipfix_message(
            pack_template([*FLOW_FIELDS, *MILLISECOND_TIME_FIELDS, (48, 2)]),
            pack_flow_set(256, body),
        ),
    )
    assert records["src_packets"].to_list() == [6 * 5, 6 * 100]
    assert counts[counters.OPTIONS_RECORDS] == 2
    assert counts[counters.SAMPLED_RECORDS] == 2


def test_v5_header_sets_the_sampling_rate():
    records, counts = decode_datagrams(pack_v5_datagram(sampling=0x4000 + 10))
    assert records["src_packets"].to_list() == [6 * 10]
    assert counts[counters.SAMPLED_RECORDS] == 1


def test_v5_sequence_gap_is_counted_in_records():
    _, counts = decode_datagrams(*(pack_v5_datagram(3, sequence) for sequence in (0, 3, 6, 15, 18)))
    assert counts[counters.LOST_RECORDS] == 6


def test_v9_sequence_gap_is_counted_in_datagrams_across_wraparound():
    template_set = pack_template(FLOW_FIELDS + MILLISECOND_TIME_FIELDS, version=9)
    datagrams = [
        pack_v9_datagram(template_set, DATA_SET, sequence=sequence)
        for sequence in (2**32 - 2, 2**32 - 1, 2)
    ]
    _, counts = decode_datagrams(*datagrams)
    assert counts[counters.LOST_DATAGRAMS] == 2
    assert counts[counters.LOST_RECORDS] == 0


def test_datagrams_of_other_protocols_are_counted():
    records, counts = decode_datagrams(b"", b"hello" * 9)
    assert records.is_empty()
    assert counts[counters.UNKNOWN_DATAGRAMS] == 2


@pytest.mark.parametrize(
    ("datagram", "record_count"),
    [(pack_v5_datagram(3), 2), (pack_ipfix_message(TEMPLATE_SET, DATA_SET), 0)],
    ids=["v5", "ipfix"],
)
def test_truncated_datagram_is_counted_and_read_up_to_the_error(datagram, record_count):
    records, counts = decode_datagrams(datagram[:-9])
    assert records.height == record_count
    assert counts[counters.MALFORMED_DATAGRAMS] == 1


def test_missing_netflume_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "netflume", None)
    with pytest.raises(flowvax.InputError, match=r"\.\[live\]"):
        runpy.run_path(decoder.__file__)
