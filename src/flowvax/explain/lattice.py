"""The concept lattice of a table (Aziz et al. 2012, section 5.5)."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from flowvax.explain import hasse
from flowvax.explain.formal_context import (
    Bitset,
    FormalContext,
    get_size_sort_key,
    is_subset,
    to_bitset,
    to_indices,
)
from flowvax.explain.scaling import Attributes, Thresholds, scale_column
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.records import Record
from flowvax.sources.readers.frames import from_pandas, is_pandas_frame

# A rule is redundant unless its confidence exceeds that of every more general rule by this much.
_MIN_CONFIDENCE_GAIN = 0.02


@dataclass(frozen=True)
class Concept:
    """A formal concept: a maximal set of rows, and all attributes (`intent`) that they share.

    `support` is the fraction of all rows that are in the concept. `attack_fraction` is the
    fraction of its rows that are attacks, or None without labels or without rows.
    """

    intent: tuple[str, ...]
    support: float
    attack_fraction: float | None
    extent_bitset: Bitset = field(repr=False)

    @property
    def extent(self) -> list[int]:
        """The indices of the concept's rows."""
        return to_indices(self.extent_bitset)


class Rule(Record, frozen=True):
    """An association rule between sets of attributes.

    `support` is the fraction of all rows that satisfy `premise`, and `confidence` is the fraction
    of those that also satisfy `conclusion`.
    """

    premise: tuple[str, ...] = msgspec.field(name="premise")
    conclusion: tuple[str, ...] = msgspec.field(name="conclusion")
    support: float = msgspec.field(name="support")
    confidence: float = msgspec.field(name="confidence")

    def __str__(self) -> str:
        return f"{' and '.join(self.premise) or 'any row'} -> {' and '.join(self.conclusion)}"


class ConceptLattice(BaseEstimator):
    """Formal concept analysis: which attributes occur together, and which indicate an attack.

    Columns are first scaled to binary attributes. A boolean column is one attribute. A numeric
    column gives "above a threshold". A text column gives its two values that are most associated
    with the label, or without labels its two most frequent values.

    The number of concepts can be exponential in the number of attributes, so select a few features
    first, or set `min_support`.

    Parameters
    ----------
    min_support : float, default 0
        The minimum fraction of the rows that a concept or an implication must cover.
    thresholds : mapping of str to float or sequence of float, optional
        The thresholds of numeric columns, by name. Any other numeric column gets the one that best
        separates attacks from benign rows, or without labels the most balanced one.
    both_sides : bool, default False
        Whether each threshold also gives the attribute "at most the threshold".
    max_concepts : int, default 100000
        `fit` raises `InputError` if the lattice has more concepts than this.

    Attributes
    ----------
    attributes_ : list of str
        The names of the binary attributes.
    concepts_ : list of Concept
        The concepts, in order of decreasing support.
    edges_ : list of (int, int)
        The covering relation, as indices into `concepts_` of a concept and of a lower neighbor.

    Examples
    --------
    >>> table = pl.DataFrame({"failed": [True, True, False], "many ports": [True, False, False]})
    >>> lattice = ConceptLattice().fit(table)
    >>> [concept.intent for concept in lattice.concepts_]
    [(), ('failed',), ('failed', 'many ports')]
    >>> print(*lattice.implications())
    many ports -> failed
    """

    def __init__(
        self,
        min_support: float = 0.0,
        *,
        thresholds: Thresholds | None = None,
        both_sides: bool = False,
        max_concepts: int = 100_000,
    ) -> None:
        self.min_support = min_support
        self.thresholds = thresholds
        self.both_sides = both_sides
        self.max_concepts = max_concepts

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Build the lattice.

        Parameters
        ----------
        X : pandas or Polars frame, or array of shape (n_samples, n_features)
            The columns of an array are named "x0", "x1" and so on.
        y : array of shape (n_samples,), optional
            Labels, which `rules` needs. 0, False, "normal" and "benign" are benign.
        """
        if not 0 <= self.min_support <= 1:
            raise ValueError(f"min_support must be between 0 and 1, got {self.min_support}")
        table = self._validate_table(X)
        is_attack = None
        if y is not None:
            check_consistent_length(table, np.asarray(y))
            is_attack = _parse_attack_labels(np.asarray(y))

        attributes: Attributes = {}
        for column in table:
            attributes |= scale_column(column, is_attack, self.thresholds or {}, self.both_sides)
        incidence = np.array(list(attributes.values()), bool).reshape(-1, table.height).T
        self.attributes_ = list(attributes)
        self._context = FormalContext(incidence)
        self._attack_rows = None if is_attack is None else to_bitset(is_attack)
        # Rounding first keeps a floating-point error in the product from adding a row.
        self._min_row_count = math.ceil(round(self.min_support * table.height, 9))

        lower_neighbors = self._context.build_lattice(self._min_row_count, self.max_concepts)
        extents = sorted(lower_neighbors, key=get_size_sort_key)
        concept_indices = {extent: index for index, extent in enumerate(extents)}
        self.concepts_ = [self._build_concept(extent) for extent in extents]
        self.edges_ = [
            (concept_indices[extent], concept_indices[neighbor])
            for extent in extents
            for neighbor in lower_neighbors[extent]
        ]
        return self

    def implications(self) -> list[Rule]:
        """Return the Duquenne-Guigues basis, in order of decreasing support.

        It is a minimum set of exact rules from which all others with `min_support` follow.
        """
        check_is_fitted(self)
        rules = [
            Rule(
                premise=self._get_attribute_names(premise),
                conclusion=self._get_attribute_names(closure & ~premise),
                support=self._compute_support(self._context.compute_extent(premise)),
                confidence=1.0,
            )
            for premise, closure in self._context.generate_basis(self._min_row_count)
        ]
        return sorted(rules, key=lambda rule: -rule.support)

    def rules(self, min_confidence: float = 0.9) -> list[Rule]:
        """Return the rules that conclude "attack" with `min_confidence`, by decreasing support.

        A rule is omitted unless its confidence is over 0.02 above that of all more general rules.
        """
        check_is_fitted(self)
        if self._attack_rows is None:
            raise ValueError("attack rules need labels, but fit was called with y=None")
        confidences: dict[Bitset, float] = {}
        for concept in self.concepts_:
            extent = concept.extent_bitset
            confidence = concept.attack_fraction
            if confidence is None or confidence < min_confidence:
                continue
            is_redundant = any(
                is_subset(extent, other_extent)
                and confidence <= other_confidence + _MIN_CONFIDENCE_GAIN
                for other_extent, other_confidence in confidences.items()
            )
            if not is_redundant:
                confidences[extent] = confidence
        return [
            Rule(
                premise=self._get_attribute_names(self._find_minimal_generator(extent)),
                conclusion=("attack",),
                support=self._compute_support(extent),
                confidence=confidence,
            )
            for extent, confidence in confidences.items()
        ]

    def to_svg(self, max_concepts: int = 30) -> str:
        """Return the Hasse diagram of the `max_concepts` largest concepts, as an SVG document."""
        check_is_fitted(self)
        nodes = [
            hasse.Node(concept.intent, concept.support, concept.attack_fraction)
            for concept in self.concepts_[:max_concepts]
        ]
        edges = [(upper, lower) for upper, lower in self.edges_ if lower < len(nodes)]
        return hasse.render_svg(nodes, edges, len(self.concepts_))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Show a fitted lattice in a notebook as its diagram."""
        try:
            return {"text/plain": repr(self), "image/svg+xml": self.to_svg()}
        except NotFittedError:
            return super()._repr_mimebundle_(**options)

    def _validate_table(self, X: Any) -> pl.DataFrame:
        """Validate `X`, record its feature count and names, and convert it to a Polars frame."""
        if not isinstance(X, pl.DataFrame) and not is_pandas_frame(X):
            matrix = validate_data(self, X)
            return pl.DataFrame({f"x{i}": column for i, column in enumerate(matrix.T)})
        validate_data(self, X, skip_check_array=True)
        table = X if isinstance(X, pl.DataFrame) else from_pandas(X)
        if table.is_empty():
            raise ValueError(f"X must have at least one row, got shape {table.shape}")
        return table

    def _build_concept(self, extent: Bitset) -> Concept:
        attack_fraction = None
        if self._attack_rows is not None and extent:
            attack_fraction = (extent & self._attack_rows).bit_count() / extent.bit_count()
        return Concept(
            intent=self._get_attribute_names(self._context.compute_intent(extent)),
            support=self._compute_support(extent),
            attack_fraction=attack_fraction,
            extent_bitset=extent,
        )

    def _get_attribute_names(self, intent: Bitset) -> tuple[str, ...]:
        return tuple(self.attributes_[index] for index in to_indices(intent))

    def _compute_support(self, extent: Bitset) -> float:
        return extent.bit_count() / self._context.row_count

    def _find_minimal_generator(self, extent: Bitset) -> Bitset:
        """Return attributes that select exactly `extent`, of which none can be removed."""
        generator = self._context.compute_intent(extent)
        for attribute in reversed(to_indices(generator)):
            reduced = generator & ~(1 << attribute)
            if self._context.compute_extent(reduced) == extent:
                generator = reduced
        return generator


def _parse_attack_labels(y: NDArray) -> NDArray[np.bool_]:
    """Return whether each label of `y` means an attack under the default label vocabulary."""
    vocabulary = LabelVocabulary()
    labels, label_indices = np.unique(y.astype(str), return_inverse=True)
    is_attack_label = [vocabulary.parse_label(label).label_class == "attack" for label in labels]
    return np.array(is_attack_label)[label_indices]
