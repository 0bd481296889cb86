"""Helpers for tests that write a log while a sensor reads it."""

from tests import factories


def split_zeek_log(flows):
    """Return the header of a Zeek log of `flows`, and its rows."""
    lines = factories.make_zeek_log(flows).encode().splitlines(keepends=True)
    return b"".join(lines[:4]), lines[4:-1]


def append_bytes(path, *parts):
    with path.open("ab") as file:
        file.write(b"".join(parts))
    return path


def get_totals(alerts):
    """Return the id, flow count and score of each closed incident."""
    return sorted((a.incident, a.flows, a.score) for a in alerts if a.state == "close")


def make_probes(flow_count):
    changes = ({"at": i, "dst_port": 100 + i, "state": "SF"} for i in range(flow_count))
    return factories.make_flows(*changes)
