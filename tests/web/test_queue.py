"""The queue: its views, filters and pages, and its export."""

import csv
import io
from datetime import timedelta

import pytest

from flowvax.storage.database import Database
from flowvax.storage.incidents import write_alert
from flowvax.web.paging import PAGE_SIZE
from tests.factories import NOON
from tests.storage.factories import make_alert, record_alerts
from tests.web.console import extract_attribute, extract_text, make_ranked_alerts

LATER = NOON + timedelta(days=2)


@pytest.fixture
def mixed_store(store):
    record_alerts(
        store.database,
        make_alert("medium", 0.6),
        make_alert("critical", 0.9, "close", kind="scan", name="scanned.example"),
        make_alert("high", 0.75, sources=("10.0.0.9",), first_seen=LATER, last_seen=LATER),
        make_alert("confirmed", 0.55),
    )
    with store.database.write_transaction() as connection:
        for status in ("suppressed", "standing", "silenced"):
            write_alert(connection, make_alert(status, 0.3), status, "detect")
    store.add_verdicts("confirmed", "attack")
    return store


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ("", "critical high medium"),
        ("view=under-budget", "suppressed"),
        ("view=standing", "standing"),
        ("view=silenced", "silenced"),
        ("view=reviewed", "confirmed"),
        ("view=reviewed&verdict=benign", ""),
        ("view=all&severity=medium", "critical high medium confirmed"),
        ("severity=HIGH", "critical high"),
        ("kind=scan", "critical"),
        ("status=open", "high medium"),
        ("host=10.0.0.9", "high"),
        ("q=SCANNED.example", "critical"),
        ("q=%25", ""),
        (f"since={LATER.date()}", "high"),
        (f"until={NOON.date()}", "critical medium"),
        ("order=newest&status=open", "high medium"),
        ("order=oldest&status=open", "medium high"),
        ("q=&severity=&kind=&since=&page=", "critical high medium"),
    ],
)
def test_url_selects_and_orders_the_rows(client, mixed_store, query, expected_ids):
    assert client.list_ids(f"/?{query}") == expected_ids.split()


def test_tabs_count_the_rows_of_each_view(client, mixed_store):
    expected = "To review 3 Under the budget 1 Recurring noise 1 Silenced 1 Reviewed 1 All 7"
    assert expected in client.get_text("/")


def test_next_page_keeps_the_filters(client, store):
    record_alerts(store.database, *make_ranked_alerts(PAGE_SIZE + 2), make_alert("other", 0.5))
    next_url = extract_attribute(client.get("/?q=host"), 'rel="next"[^>]* href')
    assert client.list_ids(next_url) == [f"i{PAGE_SIZE}", f"i{PAGE_SIZE + 1}"]


def test_page_past_the_end_shows_the_last_page(client, store):
    record_alerts(store.database, *make_ranked_alerts(PAGE_SIZE + 1))
    assert client.list_ids("/?page=9") == [f"i{PAGE_SIZE}"]


def test_export_has_every_page_of_the_filter(client, store):
    record_alerts(store.database, *make_ranked_alerts(PAGE_SIZE + 2), make_alert("other", 0.5))
    export_url = extract_attribute(client.get("/?q=host&page=2"), '<a class="button" download href')
    rows = csv.DictReader(io.StringIO(client.get(export_url).text))
    assert [row["incident"] for row in rows] == [f"i{index}" for index in range(PAGE_SIZE + 2)]


def test_export_has_no_formula_or_control_character(client, store):
    record_alerts(store.database, make_alert("a", name="=1+1", summary="a\u202eb\x1b"))
    (row,) = csv.DictReader(io.StringIO(client.get("/incidents.csv").text))
    assert row["name"] == "'=1+1"
    assert row["summary"] == r"a\u202eb\x1b"


def test_empty_directory_says_how_to_fill_it(client, store):
    assert "No incidents yet Sensor not running" in client.get_text("/")
    assert "flowvax hunt LOGS --state" in client.get_text("/")


@pytest.mark.parametrize("path", ["/", "/health"])
def test_suggested_command_quotes_the_directory(path, app, client, tmp_path):
    app.state.directory = tmp_path / "my state"
    Database.open(app.state.directory, create=True).close()
    assert f"--state '{app.state.directory}'" in client.get_text(path)


def test_finished_queue_points_to_the_findings_under_the_budget(client, mixed_store):
    mixed_store.add_verdicts(["critical", "high", "medium"], "attack")
    assert "See 1 finding under the budget" in client.get_text("/")


def test_search_without_a_match_offers_the_other_views(client, mixed_store):
    assert "Search all views" in client.get_text("/", q="confirmed")


def test_invalid_filter_is_named(client, store):
    response = client.get("/?severity=urgent")
    assert response.status_code == 400
    assert "severity must be one of 'low'" in extract_text(response)


@pytest.mark.parametrize("value", ["9" * 12, "9" * 30, "²\x00'", "9999-12-31", "a " * 99])
def test_no_parameter_value_causes_a_server_error(client, mixed_store, value):
    queue_names = "view q severity kind status verdict host since until order page batch undone"
    requests = [
        *(("/", name) for name in queue_names.split()),
        *(("/incidents/high", name) for name in ("index", "q")),
        ("/incidents.csv", "q"),
        ("/host", "address"),
        ("/destination", "name"),
        ("/suppressions", "page"),
    ]
    for path, name in requests:
        assert client.get(path, params={name: value}).status_code in (200, 400), (path, name)


def test_pages_load_while_the_sensor_writes(client, mixed_store):
    with mixed_store.database.write_transaction():
        record_alerts(mixed_store.database, make_alert("new", 0.99))
        assert client.list_ids()[0] == "critical"
    assert client.list_ids()[0] == "new"


def test_deleted_state_directory_gets_an_error_page(app, client, tmp_path):
    app.state.directory = tmp_path / "deleted"
    response = client.get("/")
    assert response.status_code == 503
    assert "not a state directory" in extract_text(response)
