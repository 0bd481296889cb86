import pytest

from flowvax.papers.results import LEAK_FREE_PROTOCOL, PAPER_PROTOCOL, ResultAccumulator


def test_result_has_the_mean_and_range_over_seeds():
    accumulator = ResultAccumulator()
    for value in (0.2, 0.3, 0.7):
        accumulator.add_values("topic", "measure", ours=value, paper=0.9)
    (result,) = accumulator.get_results()
    assert result.ours == pytest.approx(0.4)
    assert (result.paper, result.spread, result.leak_free) == (0.9, (0.2, 0.7), None)


def test_result_without_a_measured_value_is_omitted():
    accumulator = ResultAccumulator()
    accumulator.add_values("topic", "measure", ours=None, paper=0.9)
    assert accumulator.get_results() == []


def test_protocol_selects_the_field_of_a_value():
    accumulator = ResultAccumulator()
    accumulator.add_protocol_value(PAPER_PROTOCOL, "topic", "measure", 0.9)
    accumulator.add_protocol_value(LEAK_FREE_PROTOCOL, "topic", "measure", 0.1)
    (result,) = accumulator.get_results()
    assert (result.ours, result.leak_free) == (0.9, 0.1)


def test_results_are_grouped_by_topic_in_insertion_order():
    accumulator = ResultAccumulator()
    for topic, measure in (("b", "y"), ("a", "y"), ("b", "x")):
        accumulator.add_values(topic, measure, ours=1)
    assert [result.name for result in accumulator.get_results()] == ["b: y", "b: x", "a: y"]
