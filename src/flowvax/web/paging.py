"""The position of one page in a long list."""

import math
from dataclasses import dataclass

PAGE_SIZE = 50


@dataclass(frozen=True)
class Pager:
    """Page `requested_page`, counted from 1, of `total_count` rows."""

    requested_page: int
    total_count: int

    @property
    def page_count(self) -> int:
        return max(1, math.ceil(self.total_count / PAGE_SIZE))

    @property
    def page(self) -> int:
        """The requested page, or the last one if the list has become shorter."""
        return min(self.requested_page, self.page_count)

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_SIZE

    @property
    def end(self) -> int:
        return min(self.offset + PAGE_SIZE, self.total_count)
