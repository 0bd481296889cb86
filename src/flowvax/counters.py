"""Typed counters of what happened to the input, and the notes that report them."""

from collections import Counter
from copy import replace
from dataclasses import dataclass
from enum import IntEnum, auto


class CounterCategory(IntEnum):
    """Notes are listed in this order."""

    SKIPPED_LINE = auto()  # a line or row of a table that gave no record
    TOTAL = auto()  # input that was processed normally
    SKIPPED_RECORD = auto()  # a record that was read, and then merged into another
    SKIPPED_PACKET = auto()  # a packet, datagram or exported record that gave no flow
    NOTICE = auto()  # any other event that the user should know about


@dataclass(frozen=True, repr=False)
class CounterKey:
    """Identifies one counter.

    `name` appears in JSON output and Prometheus labels, so it must not change. `note` is a format
    string for the user, with the fields `count`, `subject`, and `related_count`, the value of the
    counter `related`. `subject` tells apart the instances of one counter, such as one per file.
    """

    name: str
    category: CounterCategory
    note: str = ""
    subject: str = ""
    related: CounterKey | None = None

    def __repr__(self) -> str:
        return repr(f"{self.name}: {self.subject}" if self.subject else self.name)

    def with_subject(self, subject: str) -> CounterKey:
        return replace(self, subject=subject)


Counts = Counter[CounterKey]

RECORDS = CounterKey("records", CounterCategory.TOTAL)


def define_skipped_line(name: str) -> CounterKey:
    """Return the key of the lines that are skipped because they are `name`, such as blank rows."""
    return CounterKey(name, CounterCategory.SKIPPED_LINE, f"Skipped {name}: {{count:,}}.")


def select_counts(counts: Counts, *categories: CounterCategory) -> dict[str, int]:
    """Return the non-zero counts of `categories`, by counter name."""
    selected: Counter[str] = Counter()
    for key, count in counts.items():
        if count and key.category in categories:
            selected[key.name] += count
    return dict(selected)


def format_notes(counts: Counts) -> list[str]:
    """Return the note of each non-zero counter that has one."""
    notes = []
    for key in sorted(counts, key=lambda key: key.category):
        if counts[key] and key.note:
            related_count = counts[key.related] if key.related else 0
            notes.append(
                key.note.format(count=counts[key], subject=key.subject, related_count=related_count)
            )
    return notes
