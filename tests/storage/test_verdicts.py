from datetime import UTC, datetime, timedelta

import pytest

from flowvax.errors import InputError
from flowvax.storage import store as store_module
from flowvax.storage import verdicts
from flowvax.storage.times import to_microseconds
from flowvax.storage.verdicts import get_verdict_revision, read_active_verdicts
from tests.storage.factories import list_ids, make_alert, record_alerts

EXPIRY = datetime.now(UTC) + timedelta(days=30)
GROWN_ALERT = make_alert("a", state="update", ports=(443, 4_444))


@pytest.fixture(autouse=True)
def add_incidents(store):
    record_alerts(store.database, make_alert("a"), make_alert("b"))


def list_active(store):
    return [(each.incident, each.label) for each in read_active_verdicts(store.database)]


def test_bulk_verdict_is_undone_as_one(store):
    store.add_verdicts("a", "attack")
    store.add_verdicts(["a", "b", "b"], "FalsePositive")
    assert list_active(store) == [("a", "benign"), ("b", "benign")]
    undone = store.undo_batch()
    assert len(undone) == 2
    assert store.get_batch(undone[0].batch_id) == undone
    assert list_active(store) == [("a", "attack")]
    assert list_ids(store, verdicts=("unreviewed",)) == ["b"]


def test_undone_verdict_stays_in_the_history(store):
    (verdict,) = store.add_verdicts("a", "benign", comment="backup")
    (undone,) = store.undo_verdicts([verdict.id])
    assert store.get_incident("a").verdicts == (undone,)
    assert undone.undone_at and undone.comment == "backup"
    assert store.undo_verdicts([verdict.id]) == []


def test_unknown_replaces_a_suppression(store):
    store.add_verdicts("a", "benign")
    store.add_verdicts("a", "unknown")
    assert (list_active(store), store.list_suppressions()) == ([], [])


def test_revision_grows_with_each_change(store):
    revisions = [get_verdict_revision(store.database)]
    for change in (lambda: store.add_verdicts("a", "benign"), store.undo_batch):
        change()
        revisions.append(get_verdict_revision(store.database))
    assert revisions == sorted(set(revisions))


@pytest.mark.parametrize(
    ("incident_ids", "verdict", "options", "message"),
    [
        (["a", "missing"], "benign", {}, "no incident has the ID 'missing'"),
        (["a"], "perhaps", {}, "is unclear"),
        (["a"], " ", {}, "is empty"),
        (["a"], "benign", {"expires_at": datetime(2020, 1, 1)}, "must be in the future"),
        (["a"], "benign", {"comment": "x" * 2_001}, "at most 2,000"),
        (["b", "a"], "benign", {"versions": {"a": 7}}, "version 7 is not stored"),
    ],
)
def test_invalid_verdict_stores_nothing(store, incident_ids, verdict, options, message):
    with pytest.raises(InputError, match=message):
        store.add_verdicts(incident_ids, verdict, **options)
    assert list_ids(store, verdicts=("unreviewed",)) == ["a", "b"]
    assert list_active(store) == []


def test_verdict_covers_only_the_version_that_was_seen(store):
    record_alerts(store.database, GROWN_ALERT)
    (verdict,) = store.add_verdicts("a", "benign", versions={"a": 1})
    assert verdict.scope.ports == (443,)
    assert not store.get_incident("a").incident.is_reviewed


@pytest.mark.parametrize(
    ("verdict", "alert", "is_reviewed"),
    [
        ("benign", make_alert("a", state="close", flow_count=70), True),
        ("benign", GROWN_ALERT, False),
        ("benign", make_alert("a", last_seen=EXPIRY), False),
        ("attack", GROWN_ALERT, True),
    ],
)
def test_incident_returns_to_the_queue_beyond_a_benign_verdict(store, verdict, alert, is_reviewed):
    store.add_verdicts("a", verdict, expires_at=EXPIRY)
    record_alerts(store.database, alert)
    assert ("a" not in list_ids(store, verdicts=("unreviewed",))) == is_reviewed


def test_expired_verdict_is_no_suppression(store, monkeypatch):
    store.add_verdicts("a", "benign", expires_at=EXPIRY)
    store.add_verdicts("b", "benign")
    assert [each.incident_id for each in store.list_suppressions()] == ["b", "a"]
    for module in (store_module, verdicts):
        monkeypatch.setattr(module, "get_wall_time", lambda: to_microseconds(EXPIRY))
    assert list_active(store) == [("b", "benign")]
    assert store.count_suppressions() == 1
