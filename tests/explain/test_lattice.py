from itertools import combinations
from xml.etree import ElementTree

import concepts
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowvax
from flowvax import ConceptLattice
from tests import factories


def make_binary_table(seed, row_count, column_count):
    values = np.random.default_rng(seed).random((row_count, column_count)) < 0.55
    return pl.DataFrame(values, list("abcdef"[:column_count]), orient="row")


TABLES = st.builds(make_binary_table, st.integers(0, 999), st.integers(1, 25), st.integers(1, 6))
MIN_SUPPORTS = st.sampled_from([0, 0.2])
NUMERIC_TABLE = pl.DataFrame({"x": [1.0, 2.0, 3.0, 17.25, None], "constant": 1})


def make_reference_context(table):
    """Return `table` as a context of the `concepts` package, an independent implementation."""
    return concepts.Context([str(i) for i in range(table.height)], table.columns, table.rows())


def has_support(extent, table, min_support):
    return len(extent) >= min_support * table.height - 1e-9


def list_reference_concepts(table, min_support):
    lattice = make_reference_context(table).lattice
    return [concept for concept in lattice if has_support(concept.extent, table, min_support)]


def compute_closure(attributes, rules):
    closure = set(attributes)
    while True:
        previous_size = len(closure)
        for rule in rules:
            if closure.issuperset(rule.premise):
                closure.update(rule.conclusion)
        if len(closure) == previous_size:
            return closure


@given(TABLES, MIN_SUPPORTS)
def test_concepts_match_reference_implementation(table, min_support):
    lattice = ConceptLattice(min_support).fit(table)
    expected = {
        concept.intent: [int(name) for name in concept.extent]
        for concept in list_reference_concepts(table, min_support)
    }
    assert {concept.intent: concept.extent for concept in lattice.concepts_} == expected


@given(TABLES, MIN_SUPPORTS)
def test_edges_match_reference_implementation(table, min_support):
    lattice = ConceptLattice(min_support).fit(table)
    intents = [concept.intent for concept in lattice.concepts_]
    expected = {
        (upper.intent, concept.intent)
        for concept in list_reference_concepts(table, min_support)
        for upper in concept.upper_neighbors
    }
    assert {(intents[upper], intents[lower]) for upper, lower in lattice.edges_} == expected


@given(TABLES, MIN_SUPPORTS)
def test_implications_are_sound_and_complete(table, min_support):
    rules = ConceptLattice(min_support).fit(table).implications()
    context = make_reference_context(table)
    for size in range(1, table.width + 1):
        for attributes in combinations(table.columns, size):
            extent = context.extension(attributes)
            if has_support(extent, table, min_support):
                assert compute_closure(attributes, rules) == set(context.intension(extent))


@given(TABLES, MIN_SUPPORTS)
def test_no_implication_follows_from_the_others(table, min_support):
    rules = ConceptLattice(min_support).fit(table).implications()
    for rule in rules:
        other_rules = [other for other in rules if other != rule]
        assert not compute_closure(rule.premise, other_rules).issuperset(rule.conclusion)


def test_threshold_without_labels_is_the_most_balanced_split():
    assert ConceptLattice().fit(NUMERIC_TABLE).attributes_ == ["x > 2"]


def test_threshold_with_labels_separates_the_classes():
    assert ConceptLattice().fit(NUMERIC_TABLE, [0, 0, 0, 1, 0]).attributes_ == ["x > 3"]


def test_both_sides_gives_two_attributes_for_each_explicit_threshold():
    lattice = ConceptLattice(thresholds={"x": [1.5, 10]}, both_sides=True).fit(NUMERIC_TABLE)
    assert lattice.attributes_ == ["x > 1.5", "x <= 1.5", "x > 10", "x <= 10"]


@pytest.fixture(scope="module")
def labelled_rows():
    return factories.make_table(1000)


@pytest.fixture(scope="module")
def attack_rules(labelled_rows):
    lattice = ConceptLattice(0.05, thresholds={"size": 1500, "wait": 0.3}, both_sides=True)
    return lattice.fit(labelled_rows.select("size", "wait"), labelled_rows["label"]).rules()


def test_attack_rules_identify_each_family(attack_rules):
    assert {rule.premise for rule in attack_rules} >= {("size > 1,500",), ("wait <= 0.3",)}


def test_attack_rules_report_their_support_and_confidence(attack_rules, labelled_rows):
    assert attack_rules
    for rule in attack_rules:
        matches = labelled_rows.filter(pl.sql_expr(" and ".join(rule.premise).replace(",", "")))
        assert rule.support == pytest.approx(matches.height / labelled_rows.height)
        assert rule.confidence == pytest.approx((matches["label"] != "normal").mean())


@pytest.fixture(scope="module")
def diagram():
    """The SVG of 20 concepts, from a table with markup and a control character in a name."""
    values = np.random.default_rng(0).random((99, 5)) < 0.6
    table = pl.DataFrame(values, ["<script>\x01", *"abcd"])
    return ElementTree.fromstring(ConceptLattice().fit(table).to_svg(20))


def test_diagram_escapes_attribute_names(diagram):
    assert "<script>?" in [element.text for element in diagram.findall(".//{*}text")]


def test_diagram_has_max_concepts_boxes(diagram):
    assert len(diagram.findall("{*}g/{*}rect")) == 20


def is_before(first, second, position_key, size_key):
    first_end = float(first.get(position_key)) + float(first.get(size_key))
    return first_end < float(second.get(position_key))


def test_diagram_boxes_do_not_overlap(diagram):
    for first, second in combinations(diagram.findall("{*}g/{*}rect"), 2):
        assert (
            is_before(first, second, "x", "width")
            or is_before(second, first, "x", "width")
            or is_before(first, second, "y", "height")
            or is_before(second, first, "y", "height")
        )


def test_unfitted_lattice_is_displayed_without_a_diagram():
    assert "image/svg+xml" not in ConceptLattice()._repr_mimebundle_()


def test_lattice_above_max_concepts_is_rejected():
    with pytest.raises(flowvax.InputError, match="over 100 concepts"):
        ConceptLattice(max_concepts=100).fit(~np.eye(30, dtype=bool))
