import csv
import io
from datetime import timedelta

import pytest

from flowvax.errors import InputError
from flowvax.storage.export import format_incidents_csv
from flowvax.storage.incidents import NotFoundError
from flowvax.storage.records import IncidentFilter
from tests.factories import NOON
from tests.storage.factories import list_ids, make_alert, record_alerts

NEXT_DAY = NOON + timedelta(days=1)


@pytest.fixture
def queue(store):
    record_alerts(
        store.database,
        make_alert(
            "low", 0.3, "close", summary="100%_sure", first_seen=NEXT_DAY, last_seen=NEXT_DAY
        ),
        make_alert("critical", 0.9, kind="scan", src_ip="2001:db8::1", sources=(), name=None),
        make_alert("medium", 0.6, destinations=tuple(f"192.0.2.{index}" for index in range(20))),
    )
    store.add_verdicts("medium", "attack")
    return store


@pytest.mark.parametrize(
    ("conditions", "expected_ids"),
    [
        ({}, ["critical", "medium", "low"]),
        ({"statuses": ("closed",)}, ["low"]),
        ({"verdicts": ("unreviewed",)}, ["critical", "low"]),
        ({"verdicts": ("attack", "benign")}, ["medium"]),
        ({"min_severity": "medium"}, ["critical", "medium"]),
        ({"kinds": ("scan",)}, ["critical"]),
        ({"host": "2001:DB8:0::1"}, ["critical"]),
        ({"host": "192.0.2.19"}, ["medium"]),
        ({"host": "192.0.2"}, []),
        ({"host": "Sync.Beacon.Example."}, ["medium", "low"]),
        ({"since": NEXT_DAY}, ["low"]),
        ({"until": NOON.replace(tzinfo=None)}, ["critical", "medium"]),
        ({"search": "SYNC 192.0.2"}, ["medium"]),
        ({"search": "%"}, ["low"]),
        ({"search": "' OR 1 --"}, []),
    ],
)
def test_filter_selects_ranked_incidents(queue, conditions, expected_ids):
    assert list_ids(queue, **conditions) == expected_ids


@pytest.mark.parametrize("order", ["rank", "newest", "oldest"])
def test_pages_cover_tied_incidents_once(store, order):
    record_alerts(store.database, *(make_alert(str(index)) for index in range(7)))
    pages = [store.list_incidents(order=order, limit=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert sorted(incident.id for page in pages for incident in page.incidents) == list("0123456")
    assert {page.total_count for page in pages} == {7}


def test_newest_order_starts_with_the_latest_traffic(queue):
    assert queue.list_incidents(order="newest").incidents[0].id == "low"


def test_counts_separate_unreviewed_incidents(queue):
    counts = queue.count_incidents()
    assert (counts.by_status["open"], counts.unreviewed_by_status["open"]) == (2, 1)
    assert counts.kinds == ("beacon", "scan")


@pytest.mark.parametrize(
    "conditions", [{"statuses": ("new",)}, {"verdicts": ("ok",)}, {"min_severity": "severe"}]
)
def test_invalid_filter_lists_the_choices(store, conditions):
    with pytest.raises(InputError, match="must be one of"):
        store.list_incidents(IncidentFilter(**conditions))


def test_unknown_incident_is_refused(store):
    with pytest.raises(NotFoundError, match="'missing'"):
        store.get_incident("missing")


def test_damaged_record_names_the_file(queue):
    with queue.database.write_transaction() as connection:
        connection.execute("UPDATE alerts SET data = substr(data, 1, 100)")
    with pytest.raises(InputError, match=r"state\.db is damaged"):
        queue.list_incidents()


def test_csv_has_no_formulas(store):
    record_alerts(store.database, make_alert("a", name="=cmd|x", summary='@SUM(1),"\n'))
    store.add_verdicts("a", "attack:scan", comment="+1")
    (row,) = csv.DictReader(io.StringIO("".join(format_incidents_csv(store.iter_incidents()))))
    cells = [row[name] for name in ("name", "summary", "comment", "verdict")]
    assert cells == ["'=cmd|x", "'@SUM(1),\"\n", "'+1", "attack:scan"]


def test_empty_csv_has_a_header():
    assert "".join(format_incidents_csv([])).startswith("incident,verdict,")
