"""Receiving NetFlow and IPFIX on a UDP port."""

import math
import socket
import time
from threading import Lock
from typing import Any, Self

import polars as pl

from flowvax.errors import InputError
from flowvax.sources.listen_address import parse_listen_address
from flowvax.sources.netflow.decoder import NetflowDecoder

SAVED_STATE_LIFETIME_SECONDS = 86_400

_RECEIVE_BUFFER_BYTES = 4 << 20  # the operating system may grant less
_MAX_DATAGRAM_BYTES = 65_535
_MAX_BATCH_RECORDS = 50_000
_MAX_BUFFERED_DATAGRAMS = 16_384  # more than the receive buffer holds


class NetflowListener:
    """Listens on `address`: "PORT", "HOST:PORT" or "[IPV6]:PORT". The default host is loopback.

    The attribute `address` is the bound host and port, and `counts` is the decoder's.
    """

    def __init__(self, address: str) -> None:
        host, port = parse_listen_address(address)
        self._decoder = NetflowDecoder()
        self._decoder_lock = Lock()
        self.counts = self._decoder.counts
        try:
            self._socket = _bind_udp_socket(host, port)
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from None
        except UnicodeError as error:  # an invalid host name
            raise InputError(f"cannot listen on {address}: {error}") from None
        self.address: tuple[str, int] = self._socket.getsockname()[:2]

    def receive_records(self, timeout: float, is_last: bool = False) -> pl.DataFrame:
        """Return the one-way records of the next `timeout` seconds, or sooner if a batch fills.

        With `is_last`, they include the datagrams that the socket has buffered, and the updates
        that wait for the teardown of their connection.
        """
        now = time.monotonic()
        deadline = now + timeout
        while now <= deadline and self._decoder.pending_record_count < _MAX_BATCH_RECORDS:
            if not self._receive_datagram(deadline - now):
                break
            now = time.monotonic()
        if is_last:
            self._drain_socket()
        with self._decoder_lock:
            self._decoder.expire_buffered_sets(now)
            return self._decoder.take_records(is_last)

    def get_state(self) -> dict[str, Any]:
        """Return what the exporters have told the decoder. Any thread may call it."""
        with self._decoder_lock:
            return self._decoder.get_state() | {"saved_at": time.time()}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `state`, unless it is so old that the templates may have changed."""
        if time.time() - state["saved_at"] <= SAVED_STATE_LIFETIME_SECONDS:
            self._decoder.restore_state(state)

    def close(self) -> None:
        """Close the socket. Data sets that still have no template are counted as dropped."""
        self._decoder.expire_buffered_sets(math.inf)
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _receive_datagram(self, timeout: float) -> bool:
        """Decode the next datagram. Return False if none arrives within `timeout` seconds."""
        self._socket.settimeout(timeout)
        try:
            datagram, sender = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
        except TimeoutError, BlockingIOError:
            return False
        exporter = sender[0].removeprefix("::ffff:")
        with self._decoder_lock:
            self._decoder.decode_datagram(datagram, exporter, time.monotonic(), port=sender[1])
        return True

    def _drain_socket(self) -> None:
        for _ in range(_MAX_BUFFERED_DATAGRAMS):  # an exporter may never pause
            if not self._receive_datagram(0):
                return


def _bind_udp_socket(host: str, port: int) -> socket.socket:
    family, socket_type, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    udp_socket = socket.socket(family, socket_type)
    try:
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
        udp_socket.bind(address)
    except OSError:
        udp_socket.close()
        raise
    return udp_socket
