import pytest

from flowvax.papers import yilmaz
from tests.papers.factories import write_ugr_file
from tests.papers.harness import assert_output_is_complete, run_experiment

CONFIG = yilmaz.YilmazConfig(
    sweep_sizes=(100, 10_000), hidden_layer_sizes=(16, 16), mlp_iterations=40
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ugr16")
    write_ugr_file(directory, "week", background_count=400, scan_count=30, blacklist_count=20)
    return run_experiment("yilmaz-2019", yilmaz, CONFIG, directory)


def test_output_is_complete(run):
    assert_output_is_complete(run)


def test_attack_defined_by_address_is_detected_only_under_the_published_protocol(run):
    result = run.results["blacklist: F1, balanced"]
    assert result.ours > 0.95
    assert result.leak_free < 0.4


def test_attack_defined_by_behavior_is_detected_without_leaks(run):
    assert run.results["scan11: F1, balanced"].leak_free > 0.9


def test_published_values_match_their_condition_and_measure(run):
    assert run.results["blacklist: F1, balanced"].paper == 0.9968
    assert run.results["scan11: recall, unbalanced"].paper == 0.08


def test_only_the_published_protocol_tests_on_generated_attacks(run):
    result = run.results["blacklist: test attacks that were generated"]
    # Oversampling adds 380 attacks to the 20 real ones before the split.
    assert result.ours == pytest.approx(380 / 400, abs=0.05)
    assert result.leak_free == 0


def test_leak_free_scores_come_from_the_real_test_rows_only(run):
    # 8 of the 168 real test rows are attacks, and no feature separates them. A test set with
    # generated attacks would be balanced, and its PR area would be near 0.5 or above.
    scores = run.tables["scores"].filter(attack="blacklist", protocol="leak-free", way="balanced")
    assert scores["PR area"][0] < 0.3


def test_leak_free_gans_get_only_training_attacks_and_no_identity_columns(run):
    published_shapes = {(20, 11), (30, 11), (5, 11)}
    leak_free_shapes = {(12, 8), (18, 8), (3, 8)}  # 60% of the rows, without 3 columns
    assert {gan.training_rows.shape for gan in run.gans} == published_shapes | leak_free_shapes


def test_sets_table_counts_the_real_rows_of_each_sample(run):
    assert run.tables["sets"].rows() == [
        ("blacklist", 20, 400),
        ("scan11", 30, 400),
        ("blacklist, 100 rows", 5, 95),
        ("blacklist, 420 rows", 20, 400),
    ]


def test_note_says_that_the_file_is_too_small_for_the_sweep(run):
    assert "sweep stops short of 10,000 rows" in run.notes_text
