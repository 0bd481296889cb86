"""Verdicts, undo and suppressions, through the forms alone."""

from datetime import timedelta

import pytest

from tests.storage.factories import make_alert, record_alerts
from tests.web.console import extract_attribute, extract_ids, extract_text, make_ranked_alerts


@pytest.fixture(autouse=True)
def three_incidents(store):
    record_alerts(store.database, *make_ranked_alerts(3))


def test_bulk_verdict_removes_its_incidents_from_the_queue(client):
    response = client.post_verdict("benign", "i0", "i2")
    assert extract_ids(response) == ["i1"]
    assert "Marked 2 incidents as benign" in extract_text(response)


def test_comment_and_expiry_are_stored(client, store):
    client.post_verdict("benign", "i0", comment=" Büro & backup ", expiry_days="7")
    (verdict,) = store.list_suppressions()
    assert verdict.comment == "Büro & backup"
    assert round((verdict.expires_at - verdict.created_at) / timedelta(days=1)) == 7


def test_attack_verdict_does_not_expire(client, store):
    client.post_verdict("attack", "i0", expiry_days="7")
    verdict = store.get_incident("i0").incident.verdict
    assert (verdict.label, verdict.expires_at) == ("attack", None)


def test_verdict_covers_only_the_version_that_the_page_showed(client, store):
    selection = extract_attribute(client.get("/incidents/i0"), 'name="incident" value')
    record_alerts(store.database, make_alert("i0", 0.69, "update", name="unseen.example"))
    response = client.post("/verdicts", {"incident": selection, "verdict": "benign"})
    assert store.list_suppressions()[0].scope.names == ("host0.example",)
    assert "i0" in extract_ids(response)
    assert "changed since the verdict" in extract_text(response)


def test_undo_reverts_its_own_batch_and_not_a_later_one(client):
    batch_id = extract_attribute(client.post_verdict("benign", "i0", "i1"), 'name="batch" value')
    client.post_verdict("attack", "i2")
    response = client.post("/verdicts/undo", {"batch": batch_id})
    assert extract_ids(response) == ["i0", "i1"]
    assert "Undid 2 verdicts" in extract_text(response)


def test_selected_verdicts_can_be_undone(client):
    client.post_verdict("unknown", "i0", "i1", "i2")
    assert extract_ids(client.post("/verdicts/undo", {"incident": ["i0@1", "i2@1"]})) == [
        "i0",
        "i2",
    ]


def test_suppressions_list_what_benign_verdicts_cover(client):
    client.post_verdict("benign", "i0", comment="the updater")
    client.post_verdict("attack", "i1")
    text = client.get_text("/suppressions")
    assert "from 10.0.0.5 to host0.example on TCP port 443" in text
    assert "the updater" in text
    assert "host1.example" not in text


def test_suppression_can_be_undone_from_the_list(client):
    client.post_verdict("benign", "i0")
    verdict_id = extract_attribute(client.get("/suppressions"), 'name="verdict_id" value')
    response = client.post("/verdicts/undo", {"verdict_id": verdict_id, "next": "/suppressions"})
    assert "Nothing is silenced" in extract_text(response)


def test_history_keeps_an_undone_verdict(client, store):
    client.post_verdict("benign", "i0", comment="first thought")
    store.undo_batch()
    client.post_verdict("attack", "i0", comment="second thought")
    text = client.get_text("/incidents/i0")
    assert text.index("second thought") < text.index("first thought Undone at")


@pytest.mark.parametrize(
    ("changes", "expected_status", "expected_text"),
    [
        ({"incident": []}, 400, "no incident is selected"),
        ({"incident": "i0"}, 400, "version must be a whole number"),
        ({"incident": "i0@7"}, 400, "version 7 is not stored"),
        ({"incident": ["i0@1", "gone@1"]}, 404, "no incident has the ID 'gone'"),
        ({"verdict": ""}, 400, "the verdict is empty"),
        ({"expiry_days": "9" * 12}, 400, "expiry_days must be at most"),
        ({"comment": "x" * 3_000}, 400, "comment must have at most"),
    ],
)
def test_invalid_form_is_explained_and_changes_nothing(
    client, store, changes, expected_status, expected_text
):
    response = client.post("/verdicts", {"incident": "i0@1", "verdict": "benign"} | changes)
    assert response.status_code == expected_status
    assert expected_text in extract_text(response)
    assert store.count_suppressions() == 0
