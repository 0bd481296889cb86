"""Synthetic nfdump CSV: one-way records that an exporter cuts into slices."""

import numpy as np

from tests.sources.log_factories import CLIENT_IP, SERVER_IP, START_SECONDS

HEADER = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes,label\n"


def make_record(
    offset, duration, flags="AP", is_reply=False, port=40000, label="normal", server_port=443
):
    client = (CLIENT_IP, port)
    server = (SERVER_IP, server_port)
    endpoints = (*server, *client) if is_reply else (*client, *server)
    byte_count = 1001 if is_reply else 1000
    fields = (START_SECONDS + offset, duration, 6, *endpoints, flags, 10, byte_count, label)
    return ",".join(map(str, fields)) + "\n"


def make_record_pair(offset, duration, flags="AP", **options):
    request = make_record(offset, duration, flags, **options)
    return request + make_record(offset + 0.01, duration - 0.01, flags, is_reply=True, **options)


def make_sliced_records(seed=0):
    """Return 150 connections in order of end time. The directions are cut at different times."""
    rng = np.random.default_rng(seed)
    records = []
    for port in range(2000, 2150):
        start = int(rng.integers(900))
        slice_count = int(rng.choice([1, 1, 2, 5]))
        reply_delay = int(rng.choice([1, 40])) if slice_count > 1 else 1
        label = "normal" if port % 3 else "exfil"
        for is_reply, delay in ((False, 0), (True, reply_delay)):
            boundaries = [delay + 60 * index for index in range(slice_count)]
            boundaries.append(60 * slice_count - 10)
            for index in range(slice_count):
                flags = "APS" if index == 0 else "AP"
                if index == slice_count - 1 and port % 7:
                    flags += "F"
                duration = boundaries[index + 1] - boundaries[index]
                line = make_record(
                    start + boundaries[index], duration, flags, is_reply, port, label
                )
                records.append((start + boundaries[index + 1], line))
    return [line for _, line in sorted(records)]
