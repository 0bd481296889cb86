import gzip

import pytest

from flowvax.behavior.finding import ALERT_SCORE
from flowvax.behavior.indicators import IndicatorSet
from flowvax.errors import InputError
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE
from tests.behavior.traffic import (
    HOST,
    SERVER,
    UNANSWERED,
    find_behavior,
    make_flows,
    make_queries,
    select_kind,
)


def list_values(indicators):
    return [*map(str, indicators.networks), *indicators.domains]


def find_matches(text, *parts):
    findings = find_behavior(*parts, indicators=IndicatorSet.parse(text, "feed.txt"))
    return select_kind(findings, "indicator")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# list\n\n45.61.130.7 # c2\n", ["45.61.130.7/32"]),
        ("; list\n45.61.128.0/22 ; SBL1", ["45.61.128.0/22"]),
        ("45.61.130.0 - 45.61.130.3", ["45.61.130.0/30"]),
        ("045.061.130.007", ["45.61.130.7/32"]),
        ("45.61.130[.]7:443", ["45.61.130.7/32"]),
        ("[2001:DB8::1]:443", ["2001:db8::1/128"]),
        ("45.1.1.1, 45.2.2.2", ["45.1.1.1/32", "45.2.2.2/32"]),
        ("hxxps[://]Evil[.]example/gate.php?id=1", ["evil.example"]),
        ("*.evil.example.", ["evil.example"]),
        ("127.0.0.1 localhost\n0.0.0.0 evil.example", ["evil.example"]),
        ("! title\n||evil.example^\n@@||good.example^", ["evil.example"]),
        ("bücher.example", ["xn--bcher-kva.example"]),
        ("evil.example,https://vendor.example/report", ["evil.example"]),
        (
            'reference,"Indicator"\nvendor.example,evil.example\nvendor.example,9f86d0',
            ["evil.example"],
        ),
        (
            '# "first_seen_utc","dst_ip","dst_port"\n"2025-01-01 10:00:00", "45.1.1.1", "443"',
            ["45.1.1.1/32"],
        ),
        (
            "#fields\tindicator\tindicator_type\tmeta.source\nevil.example\tIntel::DOMAIN\tfeed.example",
            ["evil.example"],
        ),
        ('{"cidr":"45.61.128.0/22","sblid":"SBL1"}', ["45.61.128.0/22"]),
        ("0.0.0.0/0\nuser@mail.example\nevil.example", ["evil.example"]),
    ],
)
def test_list_formats(text, expected):
    assert list_values(IndicatorSet.parse(text)) == expected


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_file_encodings(tmp_path, encode):
    path = tmp_path / "feed.txt"
    path.write_bytes(encode("45.1.1.1\r\nevil.example\r\n"))
    assert list_values(IndicatorSet.read([path])) == ["45.1.1.1/32", "evil.example"]


def test_lines_without_an_indicator_are_counted():
    (note,) = IndicatorSet.parse("evil.example\n9f86d081\n999.1.1.1\n,,\n", "feed.txt").get_notes()
    assert note.startswith("feed.txt: ")
    assert note.endswith(": 2.")


def test_list_without_an_indicator_is_refused():
    with pytest.raises(InputError, match=r"feed\.txt: has no address"):
        IndicatorSet.parse("# nothing\n", "feed.txt")


def test_one_flow_to_a_listed_network_alerts():
    (finding,) = find_matches("45.61.128.0/22", make_flows([0]))
    assert finding.severity == "critical"
    assert "45.61.128.0/22 is listed in feed.txt" in finding.summary


@pytest.mark.parametrize(("name", "count"), [("a.evil.example", 1), ("notevil.example", 0)])
def test_domain_covers_only_its_subdomains(name, count):
    assert len(find_matches("evil.example", make_flows([0], **{DST_NAME: name}))) == count


def test_query_for_a_listed_domain_alerts():
    (finding,) = find_matches("evil.example", make_queries(["a.evil.example", "good.example"]))
    assert (finding.name, finding.flow_count) == ("a.evil.example", 1)
    assert finding.score >= ALERT_SCORE


def test_listed_address_behind_a_proxy_matches():
    flow = make_flows([0], dst_ip="10.1.0.2", **{DST_NAME: SERVER, NAME_SOURCE: "proxy"})
    assert [each.evidence["indicator"] for each in find_matches(SERVER, flow)] == [SERVER]


def test_unanswered_probe_from_a_listed_address_does_not_alert():
    (finding,) = find_matches(SERVER, make_flows([0], src_ip=SERVER, dst_ip=HOST, **UNANSWERED))
    assert finding.score < ALERT_SCORE
