"""The pages of an incident, a host and a destination."""

import re
from copy import replace

import pytest

from flowvax.incidents.alert import DistinctValueSummary
from flowvax.incidents.finding import Evidence, Flow
from flowvax.storage.recorder import StateRecorder
from flowvax.web.paging import PAGE_SIZE
from tests import behavior_factories
from tests.hunting.traffic import BEACON_NAME, VICTIM
from tests.storage.factories import add_times, make_alert, record_alerts, record_traffic
from tests.web.console import extract_attribute, extract_text, make_markup_alert, make_ranked_alerts


@pytest.fixture
def beacon(hunted_store):
    (incident,) = hunted_store.list_incidents().incidents
    return hunted_store.get_incident(incident.id)


def test_incident_shows_its_reasons_and_what_a_verdict_covers(client, beacon):
    text = client.get_text(f"/incidents/{beacon.incident.id}")
    assert f"Beacon: {VICTIM} → {BEACON_NAME}" in text
    assert beacon.incident.alert.reasons[0] in text
    assert f"Benign silences beacon findings from {VICTIM} to {BEACON_NAME}" in text


def test_incident_lists_each_flow_with_its_identifiers(client, beacon):
    words = set(client.get_text(f"/incidents/{beacon.incident.id}").split())
    assert len(beacon.flows) > 100
    assert {flow.uid for flow in beacon.flows} <= words
    assert {flow.community_id for flow in beacon.flows} <= words


def test_timeline_counts_every_flow(client, beacon):
    timeline, gaps, sizes = client.get(f"/incidents/{beacon.incident.id}").text.split("<figure")[1:]
    counts = re.findall(r": (\d+) flows?</title>", timeline)
    assert sum(map(int, counts)) == beacon.incident.alert.flows
    assert "Seconds since the previous flow" in gaps
    assert "Sizes of flows" in sizes


def test_timeline_of_a_burst_has_short_bins_and_says_what_it_lacks(client, store):
    flows = add_times(behavior_factories.make_beacon(0).head(5))
    recorder = StateRecorder(store.database)
    recorder.add_alerts([make_alert("a", flow_count=60)])
    recorder.add_incident_flows(flows, ["a"] * 5)
    recorder.write()
    text = client.get_text("/incidents/a")
    assert "Flows per 15 s" in text
    assert "It shows 5 of the incident's 60 flows." in text


def test_incident_lists_the_other_hosts_of_its_destination(client, store):
    record_traffic(store, behavior_factories.make_site_day(0))
    record_alerts(store.database, make_alert("a", name=None, destinations=("198.51.100.1",)))
    text = client.get_text("/incidents/a")
    assert "Other hosts that use 198.51.100.1" in text
    assert "7 other hosts use it in all" in text


def test_long_history_is_searched_only_on_request(client, beacon, monkeypatch):
    monkeypatch.setattr("flowvax.web.pages.incident.MAX_INLINE_TRAFFIC_ROWS", 1)
    response = client.get(f"/incidents/{beacon.incident.id}")
    assert "No flow from another host" not in response.text
    complete_url = extract_attribute(response, "data-deferred href")
    assert "No flow from another host" in client.get_text(complete_url)


def test_other_hosts_are_unknown_without_any_history(client, store):
    record_alerts(store.database, make_alert("a"))
    assert "sync.beacon.example Not known." in client.get_text("/incidents/a")


def test_incident_lists_every_destination_that_a_verdict_would_cover(client, store):
    destinations = tuple(f"192.0.{index}.1" for index in range(20))
    alert = make_alert("a", name=None, destinations=destinations, destination_count=20)
    record_alerts(store.database, alert)
    assert set(destinations) <= set(client.get_text("/incidents/a").split())


def test_related_finding_links_to_the_confirmed_attack(client, store):
    record_alerts(store.database, make_alert("a", evidence={"confirmed_incident": "confirmed"}))
    assert 'href="/incidents/confirmed"' in client.get("/incidents/a").text


def test_flow_incident_without_addresses_or_times_has_a_page(client, store):
    no_values = DistinctValueSummary(0, ())
    alert = replace(
        make_alert("bare"),
        finding=None,
        start=None,
        end=None,
        direction=None,
        family="flood",
        sources=no_values,
        destinations=no_values,
        ports=no_values,
        evidence=Evidence(("size: 9; normal is 1",), Flow(), 0.001),
    )
    record_alerts(store.database, alert)
    assert client.list_ids() == ["bare"]
    assert "size: 9; normal is 1" in client.get_text("/incidents/bare")


def test_verdict_leads_to_the_next_incident_across_pages(client, store):
    record_alerts(store.database, *make_ranked_alerts(PAGE_SIZE + 1))
    index = PAGE_SIZE - 1
    page = client.get(f"/incidents/i{index}?index={index}")
    response = client.post_verdict(
        "attack", f"i{index}", next=extract_attribute(page, 'name="next" value')
    )
    assert f"/incidents/i{PAGE_SIZE}?" in response.url
    assert f"{PAGE_SIZE} of {PAGE_SIZE}" in extract_text(response)


def test_missing_incident_gets_an_error_page(client, store):
    response = client.get("/incidents/gone")
    assert response.status_code == 404
    assert "Incident not found" in extract_text(response)


@pytest.mark.parametrize(
    "disguised_name",
    ["a\u202eb.example", "a\u200bb.example", "ex\u0430mple.org", "a\x1bb.example", "a\u3164b"],
)
def test_name_cannot_be_disguised(client, store, disguised_name):
    record_alerts(store.database, make_markup_alert(disguised_name))
    notice_page = client.post_verdict("benign", "markup", next="/?view=all")
    responses = [
        notice_page,
        client.get("/incidents/markup"),
        client.get("/suppressions"),
        client.get("/destination", params={"name": disguised_name}),
    ]
    for response in responses:
        assert disguised_name not in response.text
        assert ascii(disguised_name).strip("'") in extract_text(response)


def test_comment_keeps_its_letters_but_not_its_overrides(client, store):
    record_alerts(store.database, make_alert("a"))
    client.post_verdict("benign", "a", comment="Büro\u202e")
    assert r"Büro\u202e" in client.get_text("/incidents/a")


def test_host_page_separates_new_destinations_from_usual_ones(client, store):
    days = map(behavior_factories.make_site_day, range(7))
    record_traffic(store, *days, behavior_factories.make_beacon(6))
    text = client.get_text("/host", address=behavior_factories.INFECTED_HOST)
    new_text, usual_text = text.partition("New destinations since")[2].split("Usual destinations")
    assert behavior_factories.COMMAND_SERVER in new_text
    assert "198.51.100.1" in usual_text
    assert "198.51.100.1" not in new_text


def test_destination_page_lists_its_hosts_and_incidents(client, beacon):
    path = f"/destination?name={BEACON_NAME.upper()}"
    assert client.list_ids(path) == [beacon.incident.id]
    assert f"Last seen {VICTIM} 443 {beacon.incident.alert.flows}" in client.get_text(path)


def test_unknown_host_gets_an_explanation(client, store):
    assert "No recorded traffic from this host" in client.get_text("/host", address="10.9.9.9")
