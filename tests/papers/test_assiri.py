import pytest

from flowvax.papers import assiri
from tests.papers.factories import write_kdd_file, write_unsw_file
from tests.papers.harness import assert_output_is_complete, run_experiment

CONFIG = assiri.AssiriConfig(population_size=4, generation_count=1, max_trees=4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """KDD99 with duplicates and a test-only attack, and UNSW-NB15 with swapped file names."""
    directory = tmp_path_factory.mktemp("both")
    write_kdd_file(directory, "a", {"normal": 60, "smurf": 40}, repeat_count=2)
    test_counts = {"normal": 50, "smurf": 25, "mailbomb": 25}
    write_kdd_file(directory, "b", test_counts, seed=1, repeat_count=3)
    write_unsw_file(directory, "training-set.csv", 60)
    write_unsw_file(directory, "testing-set.csv", 100, seed=1)
    return run_experiment("assiri-2021", assiri, CONFIG, directory)


@pytest.fixture(scope="module")
def single_file_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one-file")
    write_unsw_file(directory, "set.csv", 100)
    return run_experiment("assiri-2021", assiri, CONFIG, directory)


def test_output_is_complete(run):
    assert_output_is_complete(run)


def test_output_is_complete_with_one_unsw_file(single_file_run):
    assert_output_is_complete(single_file_run)


def test_only_the_leak_free_accuracy_counts_new_attack_types(run):
    result = run.results["KDD99, accuracy: the paper's forest"]
    assert (result.paper, result.ours, result.leak_free) == (0.972, 1, 0.75)


def test_recall_is_reported_for_the_removed_attacks(run):
    assert run.results["KDD99, the paper's forest: recall on the removed attacks"].ours == 0


def test_confusion_matrices_count_duplicates_only_for_the_whole_file(run):
    confusion = run.tables["confusion"].filter(data="KDD99", model="the paper's forest")
    assert confusion["test", "tn", "fp", "fn", "tp"].rows() == [
        ("the split", 50, 0, 0, 25),
        ("the whole test file", 150, 0, 75, 75),
    ]


def test_note_gives_the_row_counts_of_the_kdd99_split(run):
    assert "leaves 100 and 75 rows, and removes 25" in run.notes_text


def test_both_unsw_files_are_compared_with_the_paper(run):
    assert run.results["UNSW-NB15, accuracy: the paper's forest"].paper == 0.867


def test_larger_unsw_file_is_the_training_file_whatever_its_name(run):
    assert [(source.role, source.row_count) for source in run.reproduction.sources[2:]] == [
        ("UNSW-NB15's training file", 100),
        ("UNSW-NB15's test file", 60),
    ]


def test_one_unsw_file_is_not_compared_with_the_paper(single_file_run):
    assert {result.paper for result in single_file_run.results.values()} == {None}


def test_note_says_how_to_get_the_missing_data_set(single_file_run):
    assert "flowvax datasets get kdd99" in single_file_run.notes_text
