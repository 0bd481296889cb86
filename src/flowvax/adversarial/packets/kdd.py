"""The packet model of KDD Cup 1999 and NSL-KDD, which count no packets."""

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import NON_NEGATIVE, Interval, select_intervals
from flowvax.adversarial.packets.model import (
    AddedPackets,
    AdditionBounds,
    ColumnArrays,
    PacketModel,
)
from flowvax.schema.protocols import ICMP

# These summarize the connections of the last two seconds, or the last connections. The data sets
# do not say whether a connection's time is its start or its end, so a delay may change them all.
_TRAFFIC_COLUMNS = (
    *(
        f"{window}{name}"
        for window in ("", "dst_host_")
        for name in (
            "count",
            "srv_count",
            "serror_rate",
            "srv_serror_rate",
            "rerror_rate",
            "srv_rerror_rate",
            "same_srv_rate",
            "diff_srv_rate",
            "srv_diff_host_rate",
        )
    ),
    "dst_host_same_src_port_rate",
)


class KddPacketModel(PacketModel):
    """Added packets show only in the duration, the source's bytes and the urgent count."""

    fixed_columns = (
        "service",
        "flag",
        "dst_bytes",
        "land",
        "wrong_fragment",
        "hot",
        "num_failed_logins",
        "logged_in",
        "num_compromised",
        "root_shell",
        "su_attempted",
        "num_root",
        "num_file_creations",
        "num_shells",
        "num_access_files",
        "num_outbound_cmds",
        "is_host_login",
        "is_guest_login",
    )
    counts_packets = False
    needs_added_packet = False
    steps_per_second = 1

    def add_packets(self, old: ColumnArrays, added: AddedPackets) -> dict[str, NDArray]:
        # Each ICMP packet is a record of its own, and a refused connection carries no data.
        is_icmp = np.isin(old.get_text("protocol_type"), ("ICMP", str(ICMP)))
        return {
            "duration": old["duration"] + added.seconds * ~is_icmp,
            "src_bytes": old["src_bytes"] + added.payload * (old.get_text("flag") != "REJ"),
        }

    def bound_columns(self, old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
        is_delayed = added.seconds.high > 0
        urgent_count = Interval(old["urgent"], old["urgent"] + added.payload.high * old.is_tcp)
        return {
            **{
                name: select_intervals(is_delayed, NON_NEGATIVE, old[name])
                for name in _TRAFFIC_COLUMNS
            },
            "duration": old["duration"] + added.seconds,
            "src_bytes": old["src_bytes"] + added.payload,
            # An urgent packet has at least one byte.
            "urgent": urgent_count,
        }
