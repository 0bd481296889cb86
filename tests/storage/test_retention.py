from datetime import UTC, datetime, timedelta

from flowvax.storage.recorder import StateRecorder
from flowvax.storage.retention import RetentionPolicy, prune_database
from flowvax.storage.times import DAY, get_wall_time
from tests.behavior_factories import INFECTED_HOST, make_beacon
from tests.storage.factories import add_times, list_ids, make_alert, record_alerts, record_traffic


def apply_retention(store, days_later=0, **limits):
    with store.database.write_transaction() as connection:
        prune_database(connection, RetentionPolicy(**limits), get_wall_time() + days_later * DAY)
    return store.get_health().pruned


def test_age_spares_open_incidents_and_verdicts_in_force(store):
    closed_ids = ["attack", "benign", "expired", "old", "undone", "unknown"]
    closed_alerts = (make_alert(name, state="close") for name in closed_ids)
    record_alerts(store.database, make_alert("open"), *closed_alerts)
    for label in ("attack", "benign", "unknown"):
        store.add_verdicts(label, label)
    store.add_verdicts("expired", "benign", expires_at=datetime.now(UTC) + timedelta(days=1))
    store.add_verdicts("undone", "benign")
    store.undo_batch()
    assert apply_retention(store, days_later=89) == {}
    assert apply_retention(store, days_later=91) == {"incidents": 4, "verdicts": 3}
    assert list_ids(store) == ["attack", "benign", "open"]


def test_count_limit_prunes_the_oldest_minor_incidents_first(store):
    scores = {"severe": 0.9, "old": 0.6, "new": 0.6}
    record_alerts(store.database, *(make_alert(*entry, "close") for entry in scores.items()))
    assert apply_retention(store, max_incident_count=2) == {"incidents": 1}
    assert list_ids(store) == ["severe", "new"]


def test_flow_limit_spares_confirmed_attacks(store):
    recorder = StateRecorder(store.database)
    recorder.add_alerts(make_alert(name, state="close") for name in "ab")
    recorder.add_incident_flows(add_times(make_beacon(0).head(20)), list("ab") * 10)
    recorder.write()
    store.add_verdicts("a", "attack")
    assert apply_retention(store, max_flow_count=13) == {"incident flows": 7}
    assert [len(store.get_incident(name).flows) for name in "ab"] == [10, 3]


def test_old_traffic_is_pruned(store):
    record_traffic(store, make_beacon(0))
    assert apply_retention(store, days_later=29) == {}
    assert apply_retention(store, days_later=31) == {"traffic rows": 6}
    assert store.get_host(INFECTED_HOST) is None


def test_traffic_limit_keeps_the_latest_segments(store):
    record_traffic(store, make_beacon(0), make_beacon(1).head(1))
    assert apply_retention(store, max_traffic_row_count=3) == {"traffic rows": 6}
    assert store.get_host(INFECTED_HOST).flow_count == 1


def test_byte_limit_bounds_the_database(store):
    record_alerts(store.database, *(make_alert(str(index), state="close") for index in range(500)))
    max_bytes = store.get_health().database_bytes // 2
    pruned = apply_retention(store, max_bytes=max_bytes)
    assert store.get_health().database_bytes <= max_bytes
    assert 100 < len(list_ids(store)) == 500 - pruned["incidents"]
