import numpy as np
import polars as pl
import pytest

from flowvax.papers import alshahrani
from flowvax.papers.cicids import GROUPS
from tests.papers.factories import make_cicids_table
from tests.papers.harness import assert_output_is_complete, run_experiment

CONFIG = alshahrani.AlshahraniConfig(dense_steps=11, convolutional_steps=22, flowvax_steps=33)
# Of the 400 labelled rows, 30% are test rows. The generated counts keep the paper's ratios.
TRAINING_COUNT = 280
TEST_COUNT = 120
EVASION_COUNT = 20
POISONING_COUNT = 141


def make_evasive_rows(network, rows):
    """Make the dense GAN output benign rows under the label 1.2, which rounds to "botnet"."""
    if network != "alshahrani":
        return rows
    label_column = rows.columns[-1]
    return rows.filter(pl.col(label_column) == 0).with_columns(pl.lit(1.2).alias(label_column))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """200 distinct labelled rows, each twice, and 9 rows of unknown class."""
    directory = tmp_path_factory.mktemp("cicids")
    labelled_rows = make_cicids_table({"BENIGN": 100, "Bot": 40, "PortScan": 60})
    unknown_rows = make_cicids_table({"Botnet - Attempted": 9})
    pl.concat([labelled_rows, labelled_rows, unknown_rows]).write_csv(directory / "day.csv")
    return directory


@pytest.fixture(scope="module")
def run(directory):
    """A run whose GANs output real rows with their true labels."""
    return run_experiment("alshahrani-2022", alshahrani, CONFIG, directory)


@pytest.fixture(scope="module")
def evasive_run(directory):
    return run_experiment("alshahrani-2022", alshahrani, CONFIG, directory, make_evasive_rows)


def test_output_is_complete(run):
    assert_output_is_complete(run)


def test_note_counts_the_rows_of_unknown_class(run):
    assert "9 rows with an unknown label" in run.reproduction.notes[1]


def test_groups_table_counts_the_real_rows(run):
    assert run.tables["groups"]["rows"].to_list() == [200, 80, 0, 0, 120, 0, 0]


def test_only_the_leak_free_gan_is_limited_to_distinct_training_rows(run):
    row_counts = sorted((gan.network, gan.training_rows.height) for gan in run.gans)
    assert row_counts == [("alshahrani", 400), ("dcgan", 400), ("default", 140)]


def test_each_gan_gets_its_own_step_count(run):
    steps = {gan.network: gan.steps for gan in run.gans}
    assert steps == {"alshahrani": 11, "dcgan": 22, "default": 33}


@pytest.mark.parametrize(
    ("title", "expected_range", "published_range"),
    [
        ("the notebooks' dense GAN", (0.55, 0.71), (0.85, 0.92)),
        ("a convolutional GAN", (0.74, 0.93), (None, None)),
    ],
)
def test_gan_accuracy_is_the_range_of_the_second_half_of_its_own_log(
    run, title, expected_range, published_range
):
    lowest = run.results[f"Training accuracy of {title}: lowest in the second half"]
    highest = run.results[f"Training accuracy of {title}: highest in the second half"]
    assert (lowest.ours, highest.ours) == expected_range
    assert (lowest.paper, highest.paper) == published_range


def test_correctly_labelled_generated_rows_do_not_evade(run):
    assert run.results["Evasion, accuracy: tree, with generated rows"].ours == 1
    assert run.results["Evasion, called benign: tree, generated attacks"].ours == 0


def test_evasive_rows_lower_only_the_accuracy_with_generated_rows(evasive_run):
    results = evasive_run.results
    assert results["Evasion, accuracy: tree, real test rows"].ours == 1
    assert results["Evasion, accuracy: tree, with generated rows"].ours == pytest.approx(
        TEST_COUNT / (TEST_COUNT + EVASION_COUNT)
    )


def test_evasive_rows_are_counted_as_botnet_rows_predicted_benign(evasive_run):
    scores = evasive_run.tables["scores"].filter(
        protocol="paper's", model="tree", rows="with generated rows"
    )
    confusion = np.reshape(scores["confusion"].item(), (len(GROUPS), len(GROUPS)))
    assert confusion[GROUPS.index("botnet"), GROUPS.index("benign")] == EVASION_COUNT
    assert evasive_run.results["Evasion, called benign: tree, generated attacks"].ours == 1


def test_leak_free_evasion_does_not_use_the_dense_gan(evasive_run):
    assert evasive_run.results["Evasion, accuracy: tree, with generated rows"].leak_free == 1


def test_poisoning_adds_the_generated_rows_to_training(run):
    scores = run.tables["scores"].filter(
        protocol="paper's", experiment="Poisoning, training rows", model="tree"
    )
    assert scores.select("rows", pl.col("confusion").list.sum()).rows() == [
        ("clean", TRAINING_COUNT),
        ("labels flipped", TRAINING_COUNT + POISONING_COUNT),
        ("flips left out", TRAINING_COUNT + POISONING_COUNT),
    ]


def test_only_flipped_labels_lower_the_training_accuracy(run):
    topic = "Poisoning, training rows, accuracy"
    assert run.results[f"{topic}: regression, labels flipped"].ours < 0.8
    assert run.results[f"{topic}: regression, flips left out"].ours > 0.8


def test_flip_labels_changes_three_quarters_of_the_labels():
    classes = np.array([0, 3, 4])
    labels = np.repeat(classes, 400)
    assert (alshahrani.flip_labels(labels, classes, seed=0) != labels).sum() == 900


def test_flip_labels_uses_every_class_and_no_other_value():
    classes = np.array([0, 3, 4])
    assert set(alshahrani.flip_labels(np.zeros(400, int), classes, seed=0)) == set(classes)
