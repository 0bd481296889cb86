"""Which records a template or a sampling rate applies to."""

import pytest

from tests.sources.log_factories import (
    pack_ipfix_message,
    pack_template,
    pack_v9_datagram,
)
from tests.sources.netflow.factories import (
    ONE_PACKET,
    REQUEST,
    list_fields,
    pack_data_set,
    pack_options,
    pack_records,
    pack_v9_options,
    read_export,
)

FIRST = REQUEST | ONE_PACKET | {7: 50_001}
SECOND = REQUEST | ONE_PACKET | {7: 50_002}
V9_TEMPLATE = pack_template(list_fields(FIRST | {10: 0}), version=9)
# The datagrams, and the sampling rates of FIRST and SECOND.
SAMPLED_EXPORTS = {
    "changed rate": (
        [
            *(pack_options({149: 1, 34: 10}), pack_records(FIRST)),
            *(pack_options({149: 1, 34: 1000}), pack_records(SECOND)),
        ],
        [10, 1000],
    ),
    "first rate after the records": (
        [pack_records(FIRST, SECOND), pack_options({144: 1, 34: 10})],
        [10, 10],
    ),
    "interface": (
        [
            pack_options({10: 1, 34: 10}, {10: 2, 34: 1000}),
            pack_records(FIRST | {10: 1}, SECOND | {10: 2}),
        ],
        [10, 1000],
    ),
    "unsampled interface": (
        [pack_options({10: 1, 34: 10}), pack_records(FIRST | {10: 1}, SECOND | {10: 2})],
        [10, 1],
    ),
    "interface before the exporter's default": (
        [
            pack_options({10: 1, 34: 10}, {144: 1, 34: 1000}),
            pack_records(FIRST | {10: 1}, SECOND | {10: 2}),
        ],
        [10, 1000],
    ),
    "egress interface": (
        [
            pack_options({10: 1, 34: 10}, {10: 2, 34: 1000}),
            pack_records(FIRST | {10: 1, 14: 2, 61: 0}, SECOND | {10: 1, 14: 2, 61: 1}),
        ],
        [10, 1000],
    ),
    "v9 interface": (
        [
            *(pack_v9_options(2, 1, {34: 10}), pack_v9_options(2, 2, {34: 1000})),
            pack_v9_datagram(
                V9_TEMPLATE, pack_data_set(FIRST | {10: 1}), pack_data_set(SECOND | {10: 2})
            ),
        ],
        [10, 1000],
    ),
    "domain in the scope": (
        [
            pack_options({149: 1, 305: 1, 306: 999}),
            pack_records(FIRST),
            pack_records(SECOND, domain=2),
        ],
        [1000, 1],
    ),
    "no domain in the scope": (
        [pack_options({144: 1, 34: 10}), pack_records(FIRST), pack_records(SECOND, domain=2)],
        [10, 10],
    ),
    "other session": (
        [(1, pack_options({144: 1, 34: 10})), (1, pack_records(FIRST)), (2, pack_records(SECOND))],
        [10, 1],
    ),
    "record before options": (
        [pack_options({144: 1, 34: 10}), pack_records(FIRST | {305: 1, 306: 99}, SECOND)],
        [100, 10],
    ),
    "population and probability": (
        [pack_records(FIRST | {309: 2, 310: 100}, SECOND | {311: 0.001})],
        [50, 1000],
    ),
}


@pytest.mark.parametrize("scope", SAMPLED_EXPORTS)
def test_counts_are_scaled_by_the_rate_of_their_scope(scope, tmp_path):
    datagrams, expected_rates = SAMPLED_EXPORTS[scope]
    flows, _ = read_export(tmp_path, *datagrams)
    assert flows.sort("src_port")["src_packets"].to_list() == expected_rates


def test_record_of_an_unknown_sampler_is_reported_and_not_scaled(tmp_path):
    flows, notes = read_export(
        tmp_path, pack_options({48: 1, 50: 10}), pack_records(FIRST | {48: 2})
    )
    assert flows["src_packets"].to_list() == [1]
    assert "the rate of their sampler had not come: 1" in notes


def test_templates_belong_to_the_source_port(tmp_path):
    records = {1: REQUEST | {7: 50_001, 2: 5, 1: 3000}, 2: REQUEST | {7: 50_002, 1: 3000, 2: 5}}
    templates = [(p, pack_ipfix_message(pack_template(list_fields(r)))) for p, r in records.items()]
    data = [(port, pack_ipfix_message(pack_data_set(record))) for port, record in records.items()]
    flows, _ = read_export(tmp_path, *templates, *data)
    assert flows["src_packets", "src_bytes"].rows() == [(5, 3000)] * 2


def test_template_withdrawal_over_udp_is_ignored(tmp_path):
    withdrawal = pack_ipfix_message(pack_template([]))
    data = pack_ipfix_message(pack_data_set(SECOND))
    flows, _ = read_export(tmp_path, pack_records(FIRST), withdrawal, data)
    assert flows.height == 2
