"""Alerts, and receivers on loopback, for tests of delivery."""

import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from flowvax.incidents.alert import Alert, DistinctValueSummary
from flowvax.incidents.finding import Evidence

TIMEOUT_SECONDS = 120  # only a broken test waits this long


def make_alert(index, severity="medium", family="scan", reasons=()):
    time = datetime(2025, 3, 4, tzinfo=UTC)
    return Alert(
        incident=f"{index:012x}",
        state="open",
        time=time,
        start=time,
        end=time,
        direction=None,
        family=family,
        families={family: 1},
        flows=1,
        packets=1,
        bytes=40,
        sources=DistinctValueSummary(1, ("10.0.0.5",)),
        destinations=DistinctValueSummary(1, ("203.0.113.9",)),
        ports=DistinctValueSummary(1, ("443",)),
        score=0.6,
        severity_name=severity,
        evidence=Evidence(reasons),
    )


def make_alerts(count, first_index=0):
    return [make_alert(index) for index in range(first_index, first_index + count)]


def parse_indices(lines):
    """Return the index of the alert in each line of EVE."""
    return [json.loads(line)["flow_id"] for line in lines]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class WebhookServer(ThreadingHTTPServer):
    """Answers with the next of `responses`, which are statuses and headers, and then with 200.

    It answers only while `can_answer` is set.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/secret-path"
        self.responses = []
        self.requests = []
        self.accepted_documents = []
        self.can_answer = threading.Event()
        self.can_answer.set()

    @property
    def accepted_indices(self):
        return [document.get("flow_id") for document in self.accepted_documents]

    def handle_error(self, request, client_address):
        """A client that has timed out is expected."""


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        self.server.can_answer.wait(TIMEOUT_SECONDS)
        status, headers = self.server.responses.pop(0) if self.server.responses else (200, {})
        if status == 200:
            self.server.accepted_documents.append(json.loads(body or "{}"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
