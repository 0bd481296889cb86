import json
import re
import socket
import tempfile

import pytest

from flowvax import InputError
from flowvax.sensor.formats import ecs, eve
from flowvax.sensor.sinks import DeliveryError, Dispatcher, SyslogSink
from tests.sensor.sinks.factories import TIMEOUT_SECONDS, make_alert, make_alerts, wait_until

# The grammar of RFC 5424, section 6, without structured data.
MESSAGE_PATTERN = re.compile(
    rb"<(?P<priority>\d{1,3})>1 \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?Z [!-~]{1,255} flowvax "
    rb"[!-~]{1,128} (?P<id>[!-~]{1,32}) - (?P<body>[ -~]*)"
)


@pytest.fixture
def bind_receiver():
    """Takes a transport, and returns a bound socket and its address."""
    receivers = []

    def bind_socket(transport):
        is_local = transport.startswith("unix")
        is_stream = transport in ("tcp", "unix-stream")
        receiver = socket.socket(
            socket.AF_UNIX if is_local else socket.AF_INET,
            socket.SOCK_STREAM if is_stream else socket.SOCK_DGRAM,
        )
        receivers.append(receiver)
        receiver.settimeout(TIMEOUT_SECONDS)
        receiver.bind(f"{directory}/log" if is_local else ("127.0.0.1", 0))
        if is_local:
            return receiver, receiver.getsockname()
        return receiver, f"{transport}://127.0.0.1:{receiver.getsockname()[1]}"

    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # a socket's path must be short
        yield bind_socket
    for receiver in receivers:
        receiver.close()


def receive_messages(receiver, count):
    if receiver.type == socket.SOCK_DGRAM:
        messages = [receiver.recv(65_536) for _ in range(count)]
    else:
        with receiver.accept()[0] as connection, connection.makefile("rb") as stream:
            messages = [stream.readline().removesuffix(b"\n") for _ in range(count)]
    return [MESSAGE_PATTERN.fullmatch(message) for message in messages]


@pytest.mark.parametrize("transport", ["udp", "tcp", "unix-datagram", "unix-stream"])
def test_each_alert_is_one_rfc_5424_message(bind_receiver, transport):
    receiver, address = bind_receiver(transport)
    if receiver.type == socket.SOCK_STREAM:
        receiver.listen()
    alerts = [make_alert(1, "critical", family="é\n<130>1 forged"), make_alert(2, "low")]
    with Dispatcher([SyslogSink(address)], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(alerts)
    messages = receive_messages(receiver, 2)
    assert [int(message["priority"]) for message in messages] == [130, 133]
    assert [json.loads(message["body"]) for message in messages] == list(map(eve, alerts))


def test_overflow_is_one_message_with_the_highest_severity(bind_receiver):
    receiver, address = bind_receiver("udp")
    sink = SyslogSink(address, max_per_minute=1, format="ecs")
    alerts = [make_alert(1, "low"), make_alert(2, "high"), make_alert(3, "critical")]
    with Dispatcher([sink], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(alerts)
    first, summary = receive_messages(receiver, 2)
    assert json.loads(first["body"]) == ecs(alerts[2])
    assert (summary["id"], summary["priority"]) == (b"overflow", b"131")
    assert json.loads(summary["body"])["message"] == "Alerts over the rate cap: 2 (1 high, 1 low)"


def test_alerts_wait_for_a_tcp_receiver_that_starts_later(bind_receiver):
    receiver, address = bind_receiver("tcp")
    with Dispatcher([SyslogSink(address)], exit_timeout_seconds=TIMEOUT_SECONDS) as dispatcher:
        dispatcher.write_alerts(make_alerts(2))
        wait_until(lambda: dispatcher.list_statuses()[0].last_error == "Connection refused")
        receiver.listen()
    messages = receive_messages(receiver, 2)
    assert [json.loads(message["body"])["flow_id"] for message in messages] == [0, 1]


def test_first_alert_after_the_receiver_disconnects_is_not_lost(bind_receiver):
    receiver, address = bind_receiver("unix-stream")
    receiver.listen()
    sink = SyslogSink(address)
    for index in range(2):
        sink.send_alert(make_alert(index))
        (message,) = receive_messages(receiver, 1)
        assert json.loads(message["body"])["flow_id"] == index
    sink.close()


def test_missing_local_socket_is_a_delivery_error(tmp_path):
    with pytest.raises(DeliveryError):
        SyslogSink(str(tmp_path / "log")).send_alert(make_alert(1))


@pytest.mark.parametrize(
    "address", ["", "514", "http://127.0.0.1", "tcp://", "udp://127.0.0.1:70000", "dev/log"]
)
def test_invalid_address_is_refused(address):
    with pytest.raises(InputError, match="is not a syslog address"):
        SyslogSink(address)
