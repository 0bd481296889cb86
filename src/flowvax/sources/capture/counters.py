"""The meter's counters."""

from flowvax.counters import CounterCategory, CounterKey
from flowvax.sources.capture import records


def _define_skipped(cause: str, note: str) -> CounterKey:
    return CounterKey(f"capture: {cause}", CounterCategory.SKIPPED_PACKET, note)


def _define_malformed(cause: str) -> CounterKey:
    return _define_skipped(
        f"malformed: {cause}", f"Skipped malformed packets ({cause}): {{count:,}}."
    )


def _define_notice(event: str, note: str) -> CounterKey:
    return CounterKey(f"capture: {event}", CounterCategory.NOTICE, note)


FLOWS = CounterKey("capture: flows", CounterCategory.TOTAL)
PACKETS = CounterKey(
    "capture: packets",
    CounterCategory.TOTAL,
    "Packets read: {count:,}. Flows: {related_count:,}.",
    related=FLOWS,
)
EVICTED = _define_notice(
    "evicted flows", "Flows ended early because the flow table was full: {count:,}."
)
# The subject of these two is a file name. The second counts the bytes that were not read.
CUT_SHORT = _define_notice(
    "cut short", "{subject}: the capture is cut short; its whole packets were read."
)
DAMAGED = _define_notice(
    "damaged", "{subject}: the capture is damaged; its last {count:,} bytes were not read."
)

# The counter for each decoding status.
BY_DECODING_STATUS = {
    records.NOT_IP: _define_skipped(
        "not IP", "Skipped frames that are not IP, such as ARP: {count:,}."
    ),
    records.UNKNOWN_LINK_TYPE: _define_skipped(
        "unknown link type", "Skipped frames of a link type that flowvax cannot read: {count:,}."
    ),
    records.INCOMPLETE_FRAGMENT: _define_skipped(
        "incomplete fragments", "Skipped fragments of packets that never came whole: {count:,}."
    ),
    records.LONGER_THAN_FRAME: _define_notice(
        "longer than their frame",
        "Packets longer than their frame, counted as their IP header says: {count:,}.",
    ),
    records.TRUNCATED_LINK_HEADER: _define_malformed("link header cut off"),
    records.TRUNCATED_IP_HEADER: _define_malformed("IP header cut off"),
    records.BAD_IP_VERSION: _define_malformed("wrong IP version"),
    records.BAD_IP_LENGTH: _define_malformed("impossible IP length"),
    records.TRUNCATED_TRANSPORT_HEADER: _define_malformed("transport header cut off"),
    records.BAD_TCP_HEADER_LENGTH: _define_malformed("impossible TCP header length"),
    records.BAD_FRAGMENT: _define_malformed("impossible fragment"),
}
