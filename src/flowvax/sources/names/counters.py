"""The counters of name logs and name tables."""

from flowvax.counters import CounterCategory, CounterKey, Counts, define_skipped_line


def _define_notice(event: str, note: str) -> CounterKey:
    return CounterKey(f"names: {event}", CounterCategory.NOTICE, note)


NAME_RECORDS = CounterKey(
    "names: records", CounterCategory.TOTAL, "DNS, TLS and HTTP records read for names: {count:,}."
)
EXPIRED = CounterKey("names: expired", CounterCategory.TOTAL)
# The name records of a flow log. The subject is the counter under which its reader skips them.
INLINE_RECORDS = CounterKey("names: inline records", CounterCategory.TOTAL)

EVICTED = _define_notice(
    "evicted",
    "Names dropped early because the name table was full, so some flows may lack theirs: "
    "{count:,}.",
)
EXCESS_QUERIES = _define_notice(
    "excess queries", "DNS records left out because their flow has too many: {count:,}."
)
UNREADABLE_MESSAGES = _define_notice(
    "unreadable messages",
    "DNS messages and TLS handshakes that were cut off or malformed, so names are missing: "
    "{count:,}.",
)
DAMAGED_LINES = _define_notice("damaged lines", "{subject}: skipped damaged name lines: {count:,}.")
# The subject is the message of the error, which names the file.
DAMAGED_LOG = _define_notice("damaged log", "{subject}; the rest of its names are missing.")


def discount_inline_records(counts: Counts) -> None:
    """Stop counting as skipped the lines of a flow log that were read for names."""
    for key in [key for key in counts if key.name == INLINE_RECORDS.name]:
        skipped_key = define_skipped_line(key.subject)
        line_count = min(counts[key], counts[skipped_key])
        counts[key] -= line_count
        counts[skipped_key] -= line_count
