"""Formal concept analysis on bitsets, in which bit i of an integer represents element i."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flowvax.errors import InputError

type Bitset = int
# The attribute sets of a premise and of its closure.
type Implication = tuple[Bitset, Bitset]


def to_bitset(mask: NDArray[np.bool_]) -> Bitset:
    """Convert a boolean array to the set of its true indices."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def to_indices(bitset: Bitset) -> list[int]:
    """Convert `bitset` to the list of its elements, in ascending order."""
    packed = np.frombuffer(bitset.to_bytes(bitset.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little")).tolist()


def is_subset(subset: Bitset, superset: Bitset) -> bool:
    return subset & superset == subset


class FormalContext:
    """The relation between rows and attributes in `incidence`, of shape (n_rows, n_attributes).

    An extent is a set of rows, and an intent is a set of attributes.
    """

    def __init__(self, incidence: NDArray[np.bool_]) -> None:
        self.row_count = len(incidence)
        self._all_rows = (1 << self.row_count) - 1
        self._attribute_extents = [to_bitset(column) for column in incidence.T]

    def compute_extent(self, intent: Bitset) -> Bitset:
        """Return the rows that have all attributes in `intent`."""
        extent = self._all_rows
        for attribute, attribute_extent in enumerate(self._attribute_extents):
            if intent & (1 << attribute):
                extent &= attribute_extent
        return extent

    def compute_intent(self, extent: Bitset) -> Bitset:
        """Return the attributes that all rows in `extent` have."""
        intent = 0
        for attribute, attribute_extent in enumerate(self._attribute_extents):
            if extent & attribute_extent == extent:
                intent |= 1 << attribute
        return intent

    def build_lattice(self, min_row_count: int, max_concepts: int) -> dict[Bitset, list[Bitset]]:
        """Map each concept's extent to those of its lower neighbors (Lindig's algorithm).

        Only concepts with at least `min_row_count` rows are included. Raises `InputError` if there
        are more than `max_concepts`.
        """
        lower_neighbors: dict[Bitset, list[Bitset]] = {}
        stack = [self._all_rows]
        while stack:
            extent = stack.pop()
            if extent in lower_neighbors:
                continue
            lower_neighbors[extent] = self._find_lower_neighbors(extent, min_row_count)
            stack.extend(lower_neighbors[extent])
            if len(lower_neighbors) > max_concepts:
                raise InputError(
                    f"the lattice has over {max_concepts:,} concepts; increase min_support or use "
                    "fewer features"
                )
        return lower_neighbors

    def generate_basis(self, min_row_count: int) -> Iterator[Implication]:
        """Yield the Duquenne-Guigues basis, computed with Ganter's NextClosure algorithm.

        Premises that fewer than `min_row_count` rows satisfy are skipped.
        """
        basis: list[Implication] = []
        premise: Bitset | None = 0
        while premise is not None:
            closure = self.compute_intent(self.compute_extent(premise))
            if closure != premise:
                basis.append((premise, closure))
                yield premise, closure
            premise = self._find_next_closed_set(premise, basis, min_row_count)

    def _find_lower_neighbors(self, extent: Bitset, min_row_count: int) -> list[Bitset]:
        """Return the maximal proper subsets of `extent` that are extents, the largest first."""
        candidates = {extent & attribute_extent for attribute_extent in self._attribute_extents}
        candidates.discard(extent)
        neighbors: list[Bitset] = []
        for candidate in sorted(candidates, key=get_size_sort_key):
            if candidate.bit_count() < min_row_count:
                break
            if all(candidate & neighbor != candidate for neighbor in neighbors):
                neighbors.append(candidate)
        return neighbors

    def _find_next_closed_set(
        self, current: Bitset, implications: list[Implication], min_row_count: int
    ) -> Bitset | None:
        """Return the successor of `current`, in lectic order, that `implications` leave closed."""
        for attribute in reversed(range(len(self._attribute_extents))):
            attribute_bit = 1 << attribute
            if current & attribute_bit:
                continue
            prefix_mask = attribute_bit - 1
            prefix = current & prefix_mask
            candidate = prefix | attribute_bit
            if self.compute_extent(candidate).bit_count() < min_row_count:
                continue
            # A closure that adds an attribute before `attribute` is not the lectic successor.
            while candidate & prefix_mask == prefix:
                extended = _apply_implications(candidate, implications)
                if extended == candidate:
                    return candidate
                candidate = extended
        return None


def get_size_sort_key(bitset: Bitset) -> tuple[int, Bitset]:
    """Return a key that sorts bitsets by decreasing size, with deterministic ties."""
    return -bitset.bit_count(), bitset


def _apply_implications(attributes: Bitset, implications: list[Implication]) -> Bitset:
    """Add the closure of each premise that `attributes` contains, in one pass."""
    for premise, closure in implications:
        if premise & attributes == premise:
            attributes |= closure
    return attributes
