"""A bounded buffer for data sets that arrive before their template."""

from collections import Counter, deque
from collections.abc import Collection

from flowvax.sources.netflow.messages import ExportSet, TemplateKey

TEMPLATE_TIMEOUT_SECONDS = 7_200  # exporters can wait 30 minutes or more to repeat a template
MAX_BUFFERED_BYTES = 32 << 20
_SET_OVERHEAD_BYTES = 400  # for the Python objects of one set


class SetBuffer:
    """Data sets in order of arrival. Times are in seconds, on any clock."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, ExportSet]] = deque()
        self._count_by_template: Counter[TemplateKey] = Counter()
        self._size_bytes = 0

    def add_set(self, data_set: ExportSet, now: float) -> None:
        self._entries.append((now, data_set))
        self._count_by_template[data_set.template_key] += 1
        self._size_bytes += len(data_set.body) + _SET_OVERHEAD_BYTES

    def take_sets(self, template_keys: Collection[TemplateKey]) -> list[ExportSet]:
        """Remove and return the sets that need any of `template_keys`."""
        if not any(key in self._count_by_template for key in template_keys):
            return []
        taken_sets = []
        remaining_entries: deque[tuple[float, ExportSet]] = deque()
        for arrival_time, data_set in self._entries:
            if data_set.template_key in template_keys:
                self._subtract_from_totals(data_set)
                taken_sets.append(data_set)
            else:
                remaining_entries.append((arrival_time, data_set))
        self._entries = remaining_entries
        return taken_sets

    def expire_sets(self, now: float) -> int:
        """Drop the oldest sets that exceed the timeout or the size limit. Returns their number."""
        expired_count = 0
        while self._entries:
            arrival_time, data_set = self._entries[0]
            has_timed_out = now - arrival_time > TEMPLATE_TIMEOUT_SECONDS
            if not has_timed_out and self._size_bytes <= MAX_BUFFERED_BYTES:
                break
            self._entries.popleft()
            self._subtract_from_totals(data_set)
            expired_count += 1
        return expired_count

    def _subtract_from_totals(self, data_set: ExportSet) -> None:
        key = data_set.template_key
        self._size_bytes -= len(data_set.body) + _SET_OVERHEAD_BYTES
        self._count_by_template[key] -= 1
        if not self._count_by_template[key]:
            del self._count_by_template[key]
