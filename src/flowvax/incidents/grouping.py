"""Which flow findings belong to one incident."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, field

from flowvax.behavior.units import HOUR, SECOND
from flowvax.incidents.finding import UNKNOWN_FAMILY, Finding

Shape = Literal["one-to-one", "one-to-many", "many-to-one"]

QUIET_SECONDS = 900.0
MAX_GROUP_SECONDS = 86_400
MAX_OPEN_GROUPS = 20_000
# A source with more outside destinations at once is a sweep or a worm, so the rest share a group.
MAX_DESTINATION_GROUPS_PER_SOURCE = 5
# After this many groups in an hour, only the highest-scoring flows open one, up to twice as many.
MAX_GROUPS_PER_HOUR = 200
_RANKED_GROUP_COUNT = 20
_OVERFLOW = "overflow"
# The first flows of an attack often have no family yet, so a new group can still take one.
_FAMILY_ASSIGNMENT_SECONDS = 60


class Group(Struct, eq=False):
    """Findings with one source key or one destination key in common. Times are in microseconds.

    `outbound_source` is set if the group is that source's traffic with one outside destination.
    """

    src: Any = field(name="src")
    dst: Any = field(name="dst")
    first_time: int = field(name="first_time")
    last_time: int = field(name="last_time")
    shape: Shape = field(name="shape", default="one-to-one")
    family: str = field(name="family", default=UNKNOWN_FAMILY)
    outbound_source: str | None = field(name="outbound_source", default=None)

    @property
    def is_overflow(self) -> bool:
        """Whether the group holds unrelated findings, which came over the hourly limit."""
        return self.src == (_OVERFLOW, self.family)


class OpeningLimiter(Struct):
    """The groups that opened in `hour`. `top_ranks` is a heap of the highest ranks among them."""

    hour: int = field(name="hour", default=0)
    group_count: int = field(name="group_count", default=0)
    top_ranks: list[float] = field(name="top_ranks", default_factory=list)

    def admit_finding(self, finding: Finding, now: int) -> bool:
        """Return whether `finding` may open a group, and if so count that group."""
        if now // HOUR != self.hour:
            self.hour = now // HOUR
            self.group_count = 0
            self.top_ranks = []
        rank = finding.score + finding.is_upload
        if self.group_count >= MAX_GROUPS_PER_HOUR and (
            rank <= self.top_ranks[0] or self.group_count >= 2 * MAX_GROUPS_PER_HOUR
        ):
            return False
        self.group_count += 1
        heapq.heappush(self.top_ranks, rank)
        if len(self.top_ranks) > _RANKED_GROUP_COUNT:
            heapq.heappop(self.top_ranks)
        return True


class IncidentGrouper:
    """Takes findings in time order. A group closes after `quiet_seconds` without one.

    A group starts as a pair of hosts. The first finding that shares only one of them decides
    whether it grows around the source or the destination. An upload, another attack family and an
    exchange of data with another outside destination each get a group of their own. The findings
    that `limiter` refuses share one group for each family.
    """

    def __init__(self, quiet_seconds: float = QUIET_SECONDS) -> None:
        self.open_groups: OrderedDict[Group, None] = OrderedDict()  # least recently active first
        self.evicted_count = 0
        self.limiter = OpeningLimiter()
        self._timeout = round(quiet_seconds * SECOND)
        self._by_src: dict[Hashable, Group] = {}
        self._by_dst: dict[Hashable, Group] = {}
        self._destination_group_counts: Counter[str] = Counter()

    def assign_group(self, finding: Finding, now: int) -> Group:
        """Return the group of `finding`. Call `close_expired_groups` first."""
        src, dst, outbound_source = self._build_keys(finding)
        if self._needs_family_group(src, dst, finding.family, now):
            src = (src, finding.family)
            dst = (dst, finding.family)
        group = self._find_group(src, dst)
        if group is None and not self.limiter.admit_finding(finding, now):
            key = (_OVERFLOW, finding.family)
            group = self._by_src.get(key) or self._open_group(Group(key, key, now, now))
        elif group is None:
            group = self._open_group(Group(src, dst, now, now, outbound_source=outbound_source))
        elif group.shape == "one-to-one" and group.src != src:
            del self._by_src[group.src]
            group.shape = "many-to-one"
        elif group.shape == "one-to-one" and group.dst != dst:
            del self._by_dst[group.dst]
            group.shape = "one-to-many"
        if finding.family != UNKNOWN_FAMILY:
            group.family = finding.family
        self._record_activity(group, now)
        return group

    def restore_group(self, group: Group) -> None:
        """Add a decoded `group`, as the most recently active one."""
        group.src = _convert_lists(group.src)
        group.dst = _convert_lists(group.dst)
        self._open_group(group)

    def get_expiry_time(self, group: Group) -> int:
        """Return when `group` closes, unless another finding joins it."""
        return group.last_time + self._timeout

    def close_expired_groups(self, now: int) -> Iterator[tuple[Group, int]]:
        """Close the groups that have expired or exceed the limit. Yields each with its end time."""
        while self.open_groups:
            group = next(iter(self.open_groups))
            expiry_time = self.get_expiry_time(group)
            if expiry_time > now:
                if len(self.open_groups) <= MAX_OPEN_GROUPS:
                    return
                self.evicted_count += 1
            self.remove_group(group)
            yield group, min(expiry_time, now)

    def _build_keys(self, finding: Finding) -> tuple[Hashable, Hashable, str | None]:
        """Return the source key, the destination key, and the `outbound_source` of a new group."""
        # Findings without addresses are grouped by family.
        src_ip = finding.family if finding.src_ip is None else finding.src_ip
        dst_ip = finding.destinations[0] if finding.destinations else finding.family
        # Noise from outside must not hide an inside host that attacks the same destination.
        dst = (dst_ip, finding.direction, finding.is_upload)
        if finding.is_upload:
            return (src_ip, dst), dst, None
        if finding.is_outbound and finding.has_payload:
            has_capacity = (
                self._destination_group_counts[src_ip] < MAX_DESTINATION_GROUPS_PER_SOURCE
            )
            if has_capacity or (src_ip, dst) in self._by_src:
                return (src_ip, dst), dst, src_ip
        return src_ip, dst, None

    def _needs_family_group(self, src: Hashable, dst: Hashable, family: str, now: int) -> bool:
        """Return whether the group of these keys is about something other than `family`."""
        if family == UNKNOWN_FAMILY:
            return False
        if self._find_group((src, family), (dst, family)):
            return True
        group = self._find_group(src, dst)
        if group is None or group.family == family:
            return False
        is_new = now - group.first_time < _FAMILY_ASSIGNMENT_SECONDS * SECOND
        return group.family != UNKNOWN_FAMILY or not is_new

    def _find_group(self, src: Hashable, dst: Hashable) -> Group | None:
        src_group = self._by_src.get(src)
        dst_group = self._by_dst.get(dst)
        if src_group is None:
            return dst_group
        has_many_sources = dst_group is not None and dst_group.shape == "many-to-one"
        return dst_group if has_many_sources and src_group.shape == "one-to-one" else src_group

    def _open_group(self, group: Group) -> Group:
        if group.shape != "many-to-one":
            self._by_src[group.src] = group
        if group.shape != "one-to-many":
            self._by_dst[group.dst] = group
        self.open_groups[group] = None
        if group.outbound_source:
            self._destination_group_counts[group.outbound_source] += 1
        return group

    def remove_group(self, group: Group) -> None:
        del self.open_groups[group]
        if group.shape != "many-to-one":
            del self._by_src[group.src]
        if group.shape != "one-to-many":
            del self._by_dst[group.dst]
        if group.outbound_source:
            self._destination_group_counts[group.outbound_source] -= 1
            if not self._destination_group_counts[group.outbound_source]:
                del self._destination_group_counts[group.outbound_source]

    def _record_activity(self, group: Group, now: int) -> None:
        if now - group.first_time < MAX_GROUP_SECONDS * SECOND:
            group.last_time = now
            self.open_groups.move_to_end(group)
        else:  # it expires now, so that its totals are reported
            group.last_time = now - self._timeout
            self.open_groups.move_to_end(group, last=False)


def _convert_lists(key: Any) -> Hashable:
    """JSON has made lists of the tuples in `key`."""
    return tuple(map(_convert_lists, key)) if isinstance(key, list) else key


def count_groups(findings: Iterable[Finding]) -> int:
    """Return the number of incidents that `findings`, which are in order of event time, make."""
    grouper = IncidentGrouper()
    closed_count = 0
    for finding in findings:
        closed_count += len(list(grouper.close_expired_groups(finding.event_time)))
        grouper.assign_group(finding, finding.event_time)
    return closed_count + len(grouper.open_groups)
