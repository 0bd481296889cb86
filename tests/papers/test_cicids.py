from collections import Counter

import pytest

import flowvax
from flowvax.papers.cicids import GROUPS, load_cicids
from tests.papers.factories import make_cicids_table


def count_groups(data):
    return Counter(GROUPS[index] for index in data.group_indices)


@pytest.fixture(scope="module")
def data_with_exclusions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cicids")
    rows = make_cicids_table({"BENIGN": 80, "DDoS": 40, "Worm": 7, "Botnet - Attempted": 3})
    rows[0, " Idle Max"] = float("inf")
    rows.write_csv(directory / "day.csv")
    rows[10:20].write_csv(directory / "part of the day.csv")
    rows_2018 = make_cicids_table({"Benign": 50, "Bot": 50}, 1, Timestamp="14/02/2018 08:31:01")
    rows_2018.write_csv(directory / "2018.csv")
    return load_cicids(directory, max_rows=None, seed=0)


@pytest.fixture
def two_releases(tmp_path):
    """A directory with 2 groups of the original release, and 3 of the corrected one."""
    make_cicids_table({"BENIGN": 80, "DDoS": 40}).write_csv(tmp_path / "original.csv")
    corrected_rows = make_cicids_table(
        {"BENIGN": 60, "DDoS": 30, "Botnet": 20}, **{"Total TCP Flow Time": 5}
    )
    corrected_rows.write_csv(tmp_path / "corrected.csv")
    return tmp_path


def test_unusable_rows_and_2018_files_are_excluded(data_with_exclusions):
    assert count_groups(data_with_exclusions) == {"benign": 79, "DoS and DDoS": 40}


def test_notes_count_the_excluded_rows(data_with_exclusions):
    assert [note for note in data_with_exclusions.notes if note.startswith("Rows left")] == [
        "Rows left out, in none of the seven groups: 7.",
        "Rows left out, with a missing or infinite value: 1.",
        "Rows left out, already in another file: 10.",
    ]


def test_only_the_release_with_more_groups_is_used(two_releases):
    assert load_cicids(two_releases, max_rows=None, seed=0).source.row_count == 110


def test_original_release_is_used_in_a_tie(two_releases):
    make_cicids_table({"Bot": 10}).write_csv(two_releases / "more.csv")
    assert load_cicids(two_releases, max_rows=None, seed=0).source.row_count == 130


def test_sampling_keeps_rare_classes_whole(tmp_path):
    rows = make_cicids_table({"BENIGN": 3000, "DDoS": 990, "Heartbleed": 10})
    rows.write_csv(tmp_path / "day.csv")
    data = load_cicids(tmp_path, max_rows=2000, seed=0)
    assert count_groups(data) == {"benign": 1500, "DoS and DDoS": 495, "other": 10}


def test_files_without_attacks_are_rejected(tmp_path):
    make_cicids_table({"BENIGN": 200}).write_csv(tmp_path / "monday.csv")
    with pytest.raises(flowvax.InputError, match="with attacks and benign rows"):
        load_cicids(tmp_path, max_rows=None, seed=0)
