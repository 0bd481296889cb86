"""Bounded, mergeable summaries of conversations.

A conversation's summary is its totals and its history. The history has one row for each of its
latest `RECENT_FLOW_COUNT` flows, and one row for each time bin of the older ones. Neither depends
on the order in which flows arrive, so no driver has to sort them.
"""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.frames import append_rows, copy_strings
from flowvax.behavior.units import MINUTE
from flowvax.counters import CounterKey, Counts

RECENT_FLOW_COUNT = 256
BIN_DURATION = 30 * MINUTE
MIN_GROWTH = 0.25
MIN_COMPACTION_ROWS = 1 << 21
HISTORY_ROWS_PER_CONVERSATION = 4  # on average, at the limit of conversations

IDENTITY_SCHEMA: dict[str, pl.DataType] = {
    "sensor": pl.String(),
    "src_mac": pl.String(),
    "src_ip": pl.String(),
    "dst_ip": pl.String(),
    "name": pl.String(),
    "is_proxied": pl.Boolean(),
    "protocol": pl.Int32(),
    "dst_port": pl.Int32(),
}
_COUNT_COLUMNS = ("flow_count", "failed_count", "flagged_count", "continuation_count")
_AMOUNT_COLUMNS = ("packet_count", "src_bytes", "dst_bytes")
_MERGE_FUNCTIONS: dict[str, np.ufunc] = {
    "first_seen": np.minimum,
    "last_seen": np.maximum,
    "max_duration": np.maximum,
    **dict.fromkeys(_COUNT_COLUMNS + _AMOUNT_COLUMNS, np.add),
}
TOTALS = (
    pl.col("first_seen").min(),
    pl.col("last_seen", "max_duration").max(),
    pl.col(*_COUNT_COLUMNS, *_AMOUNT_COLUMNS).sum(),
)
"""The aggregations that merge rows of history, or conversations."""
IS_ANSWERED = pl.col("failed_count") < pl.col("flow_count")
SPAN = pl.col("last_seen") - pl.col("first_seen")

_HISTORY_SCHEMA: dict[str, pl.DataType] = {
    "key": pl.UInt64(),
    "src_port": pl.Int32(),
    "uid": pl.String(),
    "is_open": pl.Boolean(),
    **{name: pl.UInt32() if name in _COUNT_COLUMNS else pl.Int64() for name in _MERGE_FUNCTIONS},
}
_SIZE_COLUMNS = ("flow_count", "span", "max_duration", "failed_count", "src_bytes", "dst_bytes")
_EVICTION_TARGET = 0.8  # of the limits, so that evictions are rare
_PROTECTED_FLOW_COUNT = 8
_MAX_HISTORY_CHUNKS = 16

# Takes the `key` and first history `row` of new conversations, and returns their identities.
type _IdentityLookup = Callable[[pl.DataFrame], pl.DataFrame]


class Summaries(TypedDict):
    """The identities of some conversations, and their history."""

    identities: pl.DataFrame
    history: pl.DataFrame


class ConversationStore:
    """The summaries of at most `max_conversations` conversations.

    `identities` has one row for each conversation, with its `key`. Rows are only appended, until
    an eviction or an expiry renumbers them and increments `generation`. An eviction first calls
    `list_protected_keys`, for the conversations to keep before all others. If `spill` is set,
    nothing is evicted: at the limits, it is called with all summaries, and the store is emptied.
    """

    def __init__(
        self,
        max_conversations: int,
        counts: Counts,
        eviction_counter: CounterKey,
        list_protected_keys: Callable[[], pl.Series],
    ) -> None:
        self.identities = pl.DataFrame(schema={"key": pl.UInt64(), **IDENTITY_SCHEMA})
        self.generation = 0
        self.evicted_flow_count = 0
        self.spill: Callable[[Summaries], None] | None = None
        self._has_spilled = False
        self._list_protected_keys = list_protected_keys
        self._max_conversations = max_conversations
        self._counts = counts
        self._eviction_counter = eviction_counter
        self._totals = {name: np.zeros(0, np.int64) for name in _MERGE_FUNCTIONS}
        self._taken_sizes = np.zeros((0, len(_SIZE_COLUMNS)), np.int64)
        self._history = pl.DataFrame(schema=_HISTORY_SCHEMA)
        self._compaction_row_count = MIN_COMPACTION_ROWS

    def __len__(self) -> int:
        return self.identities.height

    @property
    def history(self) -> pl.DataFrame:
        return self._history

    def add(self, observations: pl.DataFrame) -> None:
        """Merge `observations` into the summaries."""
        if observations.is_empty():
            return
        observations = observations.with_columns(key=_hash_identities(observations))
        self._add_history(
            observations, lambda new: observations.select(self.identities.columns)[new["row"]]
        )

    def spill_summaries(self) -> None:
        """Pass all summaries to `spill`, and remove them."""
        assert self.spill
        self.spill({"identities": self.identities, "history": self._history})
        self.replace_history(self._history.clear())
        self._has_spilled = True
        self._compaction_row_count = MIN_COMPACTION_ROWS

    def get_totals(self) -> pl.DataFrame:
        """Return the totals of each row of `identities`. They are valid until the next update."""
        return pl.DataFrame(self._totals)

    def get_history(self, keys: pl.Series) -> pl.DataFrame:
        """Return the history of the conversations with these `keys`, in no particular order."""
        return self._history.filter(pl.col("key").is_in(keys.implode()))

    def select_summaries(self, keys: pl.Series) -> Summaries:
        """Return copies of the summaries of the conversations with these `keys`."""
        identities = self.identities.filter(pl.col("key").is_in(keys.implode()))
        return {"identities": identities, "history": copy_strings(self.get_history(keys))}

    def take_changes(self, watched_keys: pl.Series) -> NDArray[np.bool_]:
        """Return whether each conversation has changed since it was last returned.

        One that is not among `watched_keys` counts only once it has grown by `MIN_GROWTH`, so it is
        returned a logarithmic number of times.
        """
        indices = np.flatnonzero(self._totals["flow_count"] != self._taken_sizes[:, 0])
        sizes = self._measure_sizes(indices)
        is_due = (sizes > (1 + MIN_GROWTH) * self._taken_sizes[indices]).any(axis=1)
        is_due |= self.identities["key"].gather(indices).is_in(watched_keys.implode()).to_numpy()
        self._taken_sizes[indices[is_due]] = sizes[is_due]
        is_changed = np.zeros(len(self), np.bool_)
        is_changed[indices[is_due]] = True
        return is_changed

    def expire(self, cutoff_time: int) -> None:
        """Drop the history that ended before `cutoff_time`, a multiple of `BIN_DURATION`."""
        if len(self) and self._totals["first_seen"].min() < cutoff_time:
            self.replace_history(self._history.filter(pl.col("last_seen") >= cutoff_time))

    def get_expiring_totals(self, cutoff_time: int) -> pl.DataFrame:
        """Return, by `key`, the totals of the history that `expire` would drop."""
        return _sum_history(self._history.filter(pl.col("last_seen") < cutoff_time))

    def get_state(self) -> Summaries:
        self._compact_history()
        return {"identities": self.identities.clone(), "history": self._history.clone()}

    def merge_state(self, state: Summaries) -> None:
        history = state["history"]
        if history.is_empty():
            return
        identities, convert_keys = _rehash_identities(state["identities"])
        self._add_history(
            history.with_columns(convert_keys(history["key"])),
            lambda new: new.select("key").join(identities, on="key", maintain_order="left"),
        )

    def get_snapshot(self) -> dict[str, Any]:
        """Return all that `restore_snapshot` needs. Unlike `get_state`, it includes what is new."""
        taken_sizes = pl.DataFrame(self._taken_sizes.copy(), _SIZE_COLUMNS, orient="row")
        return {
            "identities": self.identities.clone(),
            "history": self._history.clone(),
            "taken_sizes": taken_sizes,
            "compaction_row_count": self._compaction_row_count,
        }

    def restore_snapshot(self, snapshot: dict[str, Any]) -> Callable[[pl.Series], pl.Series]:
        """Replace the summaries. Return the function from the snapshot's keys to the new ones."""
        self.identities, convert_keys = _rehash_identities(snapshot["identities"])
        self._history = snapshot["history"].with_columns(convert_keys(snapshot["history"]["key"]))
        totals = self.identities.select("key").join(
            _sum_history(self._history), on="key", maintain_order="left"
        )
        self._totals = {name: totals[name].to_numpy().astype(np.int64) for name in _MERGE_FUNCTIONS}
        self._taken_sizes = snapshot["taken_sizes"].to_numpy().astype(np.int64, order="C")
        self._compaction_row_count = snapshot["compaction_row_count"]
        self.generation += 1
        return convert_keys

    def _measure_sizes(self, indices: NDArray | slice) -> NDArray[np.int64]:
        """Return the totals whose growth can raise a score, with the flow count first."""
        totals = {name: values[indices] for name, values in self._totals.items()}
        totals["span"] = totals["last_seen"] - totals["first_seen"]
        return np.column_stack([totals[name] for name in _SIZE_COLUMNS])

    def _add_history(self, history: pl.DataFrame, get_identities: _IdentityLookup) -> None:
        self._history.vstack(history.select(*_HISTORY_SCHEMA), in_place=True)
        if self._history.n_chunks() > _MAX_HISTORY_CHUNKS:
            self._history = self._history.rechunk()
        self._update_totals(history, get_identities)
        if len(self) > self._max_conversations or self._history.height > self._compaction_row_count:
            self._enforce_limits()

    def _enforce_limits(self) -> None:
        if self._has_spilled:  # the rest of the input goes to disk too, so compaction gains little
            self.spill_summaries()
            return
        self._compact_history()
        max_rows = max(MIN_COMPACTION_ROWS, HISTORY_ROWS_PER_CONVERSATION * self._max_conversations)
        if len(self) > self._max_conversations or self._history.height > max_rows:
            if self.spill:
                self.spill_summaries()
            else:
                self._evict_conversations(max_rows)
        self._compaction_row_count = max(MIN_COMPACTION_ROWS, 2 * self._history.height)

    def _update_totals(self, history: pl.DataFrame, get_identities: _IdentityLookup) -> None:
        updates = (
            history.select("key", *_MERGE_FUNCTIONS)
            .with_row_index("row")
            .group_by("key")
            .agg(pl.col("row").first(), *TOTALS)
        )
        known = self.identities.select("key").with_row_index("index").join(updates, on="key")
        new = updates.filter(~pl.col("key").is_in(known["key"].implode()))
        indices = known["index"].to_numpy()
        for name, merge in _MERGE_FUNCTIONS.items():
            totals = np.concatenate([self._totals[name], new[name].to_numpy()])
            totals[indices] = merge(totals[indices], known[name].to_numpy())
            self._totals[name] = totals
        self._taken_sizes = np.pad(self._taken_sizes, ((0, new.height), (0, 0)))
        self.identities = append_rows(self.identities, copy_strings(get_identities(new)))

    def _compact_history(self) -> None:
        """Merge all but the latest flows of each conversation by time bin."""
        large_keys = self.identities["key"].filter(self._totals["flow_count"] > RECENT_FLOW_COUNT)
        is_large = self._history["key"].is_in(large_keys.implode())
        large = sort_history(self._history.filter(is_large), "key")
        is_recent = mark_latest_rows(large["key"])
        binned = (
            large.filter(~is_recent)
            .group_by(
                "key",
                "is_open",
                # Later records of an open connection are recognized by its source port.
                src_port=pl.when("is_open").then("src_port"),
                first_bin=pl.col("first_seen") // BIN_DURATION,
                last_bin=pl.col("last_seen") // BIN_DURATION,
            )
            .agg(TOTALS)
            .with_columns(uid=pl.lit(None, pl.String))
            .select(*_HISTORY_SCHEMA)
        )
        history = pl.concat([self._history.filter(~is_large), large.filter(is_recent), binned])
        self._history = copy_strings(history)
        self.identities = copy_strings(self.identities)

    def _evict_conversations(self, max_rows: int) -> None:
        """Enforce the limits. Conversations with few flows, to common destinations, go first.

        The priority falls with each further conversation of a destination. So a common one keeps
        enough of them to still count as common. At the limit of rows, it falls with the rows too.
        """
        row_counts = self._history["key"].value_counts(name="row_count")
        capped_flow_count = pl.col("flow_count").clip(upper_bound=_PROTECTED_FLOW_COUNT)
        destination_rank = pl.col("key").cum_count().over("destination")
        kept = (
            self.identities.select("key", destination=pl.coalesce("name", "dst_ip").hash())
            .hstack(self.get_totals().select("flow_count", "last_seen"))
            .join(row_counts, on="key")
            .sort(capped_flow_count, "last_seen", "key", descending=True)
            .with_columns(
                is_protected=pl.col("key").is_in(self._list_protected_keys().implode()),
                priority=capped_flow_count / destination_rank.sqrt(),
            )
            .sort("is_protected", "priority", descending=True, maintain_order=True)
            .head(max(1, int(_EVICTION_TARGET * self._max_conversations)))
            .with_columns(pl.col("priority") / pl.col("row_count").sqrt())
            .sort("is_protected", "priority", descending=True, maintain_order=True)
            .filter(pl.col("row_count").cum_sum() <= _EVICTION_TARGET * max_rows)
        )
        self._counts[self._eviction_counter] += len(self) - kept.height
        kept_flow_count = int(kept["flow_count"].sum())
        self.evicted_flow_count += int(self._totals["flow_count"].sum()) - kept_flow_count
        self.replace_history(self.get_history(kept["key"]))

    def replace_history(self, history: pl.DataFrame) -> None:
        """Keep only the conversations that have rows in `history`, with its totals."""
        kept = self.identities.with_row_index("index").join(_sum_history(history), on="key")
        self.identities = kept.select(self.identities.columns)
        indices = kept["index"].to_numpy()
        is_pending = self._totals["flow_count"][indices] != self._taken_sizes[indices, 0]
        self._totals = {name: kept[name].to_numpy().astype(np.int64) for name in _MERGE_FUNCTIONS}
        # Losing history is not a change, but a change that was held back becomes due.
        self._taken_sizes = self._measure_sizes(slice(None)) * ~is_pending[:, None]
        self._history = history
        self.generation += 1


def sort_history(history: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return `history` with the rows of each `key` together, and in order of start."""
    return history.sort(key, "first_seen", "last_seen", "src_port")


def mark_latest_rows(sorted_keys: pl.Series) -> pl.Series:
    """Return whether each row is among the last `RECENT_FLOW_COUNT` with its key."""
    return sorted_keys.ne_missing(sorted_keys.shift(-RECENT_FLOW_COUNT))


def _sum_history(history: pl.DataFrame) -> pl.DataFrame:
    """Return the totals by `key`. Grouping copies every column, so the others are dropped first."""
    return history.select("key", *_MERGE_FUNCTIONS).group_by("key").agg(TOTALS)


def _rehash_identities(
    identities: pl.DataFrame,
) -> tuple[pl.DataFrame, Callable[[pl.Series], pl.Series]]:
    """Return stored `identities` with new keys, and the function from old keys to new ones.

    Polars' hash may differ between its versions.
    """
    new_keys = _hash_identities(identities)
    is_same_hash = new_keys.equals(identities["key"])

    def convert_keys(keys: pl.Series) -> pl.Series:
        if is_same_hash:
            return keys
        return keys.replace_strict(identities["key"], new_keys, default=None).drop_nulls()

    return identities.with_columns(key=new_keys), convert_keys


def _hash_identities(observations: pl.DataFrame) -> pl.Series:
    keys = np.zeros(observations.height, np.uint64)
    # A null adds nothing, so that a column without any value can be skipped.
    hashes = observations.select(
        pl.col(name).hash(seed) * pl.col(name).is_not_null()
        for seed, name in enumerate(IDENTITY_SCHEMA)
        if observations[name].null_count() < observations.height
    )
    for column in hashes:
        keys += column.to_numpy() * np.uint64(_get_multiplier(column.name))
    return pl.Series(keys)


def _get_multiplier(column_name: str) -> int:
    """Return a distinct odd multiplier, so that swapping two columns' values changes the key."""
    return pow(0x9E3779B97F4A7C15, list(IDENTITY_SCHEMA).index(column_name), 1 << 64)
