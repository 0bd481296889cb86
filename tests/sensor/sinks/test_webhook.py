import re

import pytest

from flowvax import InputError
from flowvax.sensor.formats import eve
from flowvax.sensor.sinks import DeliveryError, Dispatcher, WebhookSink
from flowvax.sensor.sinks.chat import format_alert_text
from tests.sensor.sinks.factories import TIMEOUT_SECONDS, make_alert, make_alerts, wait_until


def test_body_is_the_document_and_a_text(webhook_server):
    alert = make_alert(1, "high", reasons=("It is new.",))
    WebhookSink(webhook_server.url, headers={"Authorization": "Bearer t"}).send_alert(alert)
    text = (
        "flowvax: high incident 000000000001 (open)\n"
        "```\nscan: 1 flow from 10.0.0.5 to 203.0.113.9, port 443\nIt is new.\n```"
    )
    assert webhook_server.accepted_documents == [{"text": text} | eve(alert)]
    ((path, headers),) = webhook_server.requests
    assert path == "/hooks/secret-path"
    assert headers["Content-Type"] == "application/json"
    assert headers["Authorization"] == "Bearer t"


def test_text_format_has_no_other_field(webhook_server):
    WebhookSink(webhook_server.url, format="text").send_alert(make_alert(1))
    assert list(webhook_server.accepted_documents[0]) == ["text"]


@pytest.mark.parametrize(
    "name",
    ["<!channel>", "@everyone", "```\n# title", "<https://bad.example|click>", "\x1b[2J\u202e"],
)
def test_strings_from_traffic_cannot_add_markup_mentions_or_links(name):
    text = format_alert_text(make_alert(1, family=name))
    _, opening, line, closing = text.split("\n")
    assert opening == closing == "```"
    assert line.isprintable()
    assert not re.search(r"[<>@`]|://|\w\.[a-z]", line)


def test_text_fits_the_smallest_limit_of_a_chat_service():
    assert len(format_alert_text(make_alert(1, reasons=("<" * 5_000,) * 9))) <= 2_000


@pytest.mark.parametrize("status", [301, 302, 307])
def test_redirect_is_not_followed(webhook_server, status):
    webhook_server.responses = [(status, {"Location": "/elsewhere"})]
    with pytest.raises(DeliveryError, match="redirects are not followed"):
        WebhookSink(webhook_server.url).send_alert(make_alert(1))
    assert len(webhook_server.requests) == 1


def test_server_that_does_not_answer_times_out(webhook_server):
    webhook_server.can_answer.clear()
    with pytest.raises(DeliveryError, match="timed out"):
        WebhookSink(webhook_server.url, timeout_seconds=0.05).send_alert(make_alert(1))


def test_server_errors_are_retried_in_order(webhook_server):
    webhook_server.responses = [(200, {}), (500, {}), (429, {}), (404, {})]
    sink = WebhookSink(webhook_server.url)
    with Dispatcher([sink], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(3))
    assert webhook_server.accepted_indices == [0, 1, 2]
    (status,) = dispatcher.list_statuses()
    assert (status.delivered_count, status.failure_count, status.failing_since) == (3, 3, None)


def test_retry_after_is_obeyed_even_at_exit(webhook_server, database):
    webhook_server.responses = [(429, {"Retry-After": "3000"})]
    sink = WebhookSink(webhook_server.url)
    with Dispatcher([sink], database, exit_timeout_seconds=0.2) as dispatcher:
        dispatcher.write_alerts(make_alerts(1))
        wait_until(lambda: dispatcher.list_statuses()[0].failure_count)
    assert len(webhook_server.requests) == 1


def test_rejected_alert_is_counted_and_does_not_block_the_next(webhook_server):
    webhook_server.responses = [(400, {})]
    sink = WebhookSink(webhook_server.url)
    with (
        pytest.raises(OSError, match=r"HTTP 400 Bad Request\. Undelivered alerts: 1 rejected"),
        Dispatcher([sink], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher,
    ):
        dispatcher.write_alerts(make_alerts(2))
    assert webhook_server.accepted_indices == [1]


def test_secrets_are_not_logged_or_stored(webhook_server, database, caplog):
    caplog.set_level("DEBUG")
    webhook_server.responses = [(302, {"Location": "/secret-path"}), (403, {})]
    sink = WebhookSink(webhook_server.url, headers={"Authorization": "secret-token"})
    with Dispatcher([sink], database, exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(1))
    assert "HTTP 302" in caplog.text
    assert "secret-" not in caplog.text
    with database.read_transaction() as connection:
        assert "secret-" not in "".join(connection.iterdump())


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("file:///secret", {}),
        ("http://127.0.0.1/secret path", {}),
        ("http://user:secret@127.0.0.1/", {}),
        ("http://127.0.0.1:secret/", {}),
        ("http://127.0.0.1/", {"Authorization": "secret\r\nHost: other"}),
    ],
)
def test_invalid_request_is_refused_without_quoting_it(url, headers):
    with pytest.raises(InputError) as error_info:
        WebhookSink(url, headers=headers)
    assert "secret" not in str(error_info.value)
