"""Other hosts that use the destination of a confirmed attack are findings, unless it is shared."""

import pytest

from flowvax.behavior.config import ConfirmedAttack
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE, PROXY_SOURCE
from tests.behavior.traffic import (
    HOST,
    SERVER,
    build_baseline,
    create_analyzer,
    make_flows,
    make_queries,
    select_kind,
)

OTHER_HOST = "10.1.0.15"
NAME = "sync.beacon.example"
NAMED = ConfirmedAttack("abc", (HOST,), (NAME,), (SERVER,))
UNNAMED = ConfirmedAttack("abc", (HOST,), (), (SERVER,))


def make_contact(name=None, **columns):
    return make_flows([0], **{"src_ip": OTHER_HOST, DST_NAME: name} | columns)


def list_related_hosts(attack, *parts, baseline=None):
    analyzer = create_analyzer(*parts, baseline=baseline, confirmed_attacks=(attack,))
    return [each.src_ip for each in select_kind(analyzer.get_findings(), "confirmed_destination")]


@pytest.mark.parametrize(
    ("attack", "contact"),
    [
        (NAMED, make_contact(NAME, dst_ip="45.9.9.9")),
        (NAMED, make_contact(NAME, dst_ip="10.1.0.3", **{NAME_SOURCE: PROXY_SOURCE})),
        (NAMED, make_contact()),
        (UNNAMED, make_contact(dst_port=22)),
        (UNNAMED, make_contact(NAME)),
        (
            ConfirmedAttack("abc", (HOST,), ("tunnel.example",), (), is_tunnel=True),
            make_queries(["a.tunnel.example"], src_ip=OTHER_HOST),
        ),
    ],
    ids=["name", "proxy", "address of a name", "address", "name of an address", "query"],
)
def test_contact_from_another_host_is_a_finding(attack, contact):
    assert list_related_hosts(attack, contact) == [OTHER_HOST]


def test_host_of_the_incident_is_not_reported_again():
    assert list_related_hosts(UNNAMED, make_contact(src_ip=HOST)) == []


@pytest.mark.parametrize(
    ("attack", "names"), [(NAMED, ["news.example", None]), (UNNAMED, ["a.example", "b.example"])]
)
def test_address_of_a_cdn_is_not_matched(attack, names):
    assert list_related_hosts(attack, *map(make_contact, names)) == []


@pytest.mark.parametrize(
    ("attack", "host_count", "columns"),
    [(UNNAMED, 3, {}), (NAMED, 3, {DST_NAME: NAME}), (UNNAMED, 1, {"dst_port": 53})],
    ids=["address", "name", "resolver"],
)
def test_service_in_the_baseline_is_not_matched(attack, host_count, columns):
    hosts = [f"10.1.0.{20 + index}" for index in range(host_count)]
    baseline = build_baseline(make_flows(range(host_count), src_ip=hosts, **columns))
    assert list_related_hosts(attack, make_contact(**columns), baseline=baseline) == []
