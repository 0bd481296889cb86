import polars as pl
import pytest

import flowvax
from flowvax.papers import aziz
from flowvax.papers.figures.aziz import build_chart_sections
from tests.papers.factories import write_kdd_file
from tests.papers.harness import assert_output_is_complete, run_experiment

CONFIG = aziz.AzizConfig(
    population_sizes=(10, 20),
    generation_counts=(30,),
    variabilities=(0.05, 0.1),
    thresholds=(0.4, 0.6),
    selection_row_count=80,
    max_selected_features=1,
)
TEST_COUNTS = {"normal": 50, "smurf": 30, "mailbomb": 20}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nsl-kdd")
    write_kdd_file(directory, "a", {"normal": 120, "smurf": 80}, is_nsl=True)
    write_kdd_file(directory, "b", TEST_COUNTS, seed=1, is_nsl=True)
    return directory


@pytest.fixture(scope="module")
def run(directory):
    return run_experiment("aziz-2012", aziz, CONFIG, directory)


def test_output_is_complete(run):
    assert_output_is_complete(run)


def test_grid_has_a_row_for_each_point_distance_and_threshold(run):
    # 2 populations, 2 distances and 2 thresholds; and 2 variabilities where they apply.
    assert dict(run.tables["grid"]["reading"].value_counts().iter_rows()) == {
        "no evolution": 8,
        "self prototypes": 16,
        "non-self boxes": 16,
        "coverage fitness": 8,
    }


def test_grid_rates_are_consistent(run):
    grid = run.tables["grid"]
    assert (1 - grid["false negatives"]).to_list() == pytest.approx(
        grid["true positives"].to_list()
    )
    # Half of the test rows are attacks.
    balanced_accuracy = (grid["true positives"] + grid["true negatives"]) / 2
    assert grid["accuracy"].to_list() == pytest.approx(balanced_accuracy.to_list())


@pytest.mark.parametrize(("distance", "p"), [("Minkowski", 0.5), ("Euclidean", 2.0)])
@pytest.mark.parametrize(
    ("reading", "options"),
    [
        ("no evolution", {"generations": 0}),
        ("self prototypes", {"generations": 30, "variability": 0.1}),
        ("non-self boxes", {"generations": 30, "variability": 0.1, "reading": "nonself"}),
    ],
)
def test_grid_row_matches_a_separately_fitted_detector(
    run, directory, distance, p, reading, options
):
    rates = pl.col("^.*_rate$")
    benign_rows = flowvax.read(directory / "a").frame.filter(label="normal")
    test_rows = flowvax.read(directory / "b").frame
    # The score of a non-self box is the negated distance to it.
    threshold = -0.6 if reading == "non-self boxes" else 0.6
    detector = flowvax.ImmuneDetector.paper(
        n_detectors=20, p=p, threshold=threshold, random_state=0, **options
    )
    detector.fit(benign_rows.select(rates).to_numpy())
    is_alert = detector.predict(test_rows.select(rates).to_numpy()) < 0
    is_attack = (test_rows["label"] != "normal").to_numpy()

    row = run.tables["grid"].filter(
        pl.col("variability").eq_missing(options.get("variability")),
        reading=reading,
        distance=distance,
        population=20,
        threshold=0.6,
    )
    assert row["accuracy"].item() == pytest.approx((is_alert == is_attack).mean())
    assert row["true positives"].item() == pytest.approx(is_alert[is_attack].mean())
    assert row["false positives"].item() == pytest.approx(is_alert[~is_attack].mean())


def test_grid_result_is_the_mean_of_its_rows_beside_the_published_value(run):
    result = run.results["Mean accuracy over the grid: Minkowski, no evolution"]
    rows = run.tables["grid"].filter(reading="no evolution", distance="Minkowski")
    assert result.ours == pytest.approx(rows["accuracy"].mean())
    assert result.paper == 0.8174


def test_figures_4_to_7_plot_the_maximum_over_the_other_settings(run):
    sections = {section.title: section for section in build_chart_sections(run.reproduction)}
    _, *charts = sections["Maximum accuracy"].blocks
    assert len(charts) == 4
    (chart,) = (chart for chart in charts if chart.title == "Minkowski, maximum by threshold")
    grid = run.tables["grid"].filter(distance="Minkowski")
    assert len(chart.spec["data"]["values"]) == 8
    for point in chart.spec["data"]["values"]:
        accuracies = grid.filter(reading=point["series"], threshold=point["x"])["accuracy"]
        assert point["y"] == pytest.approx(accuracies.max())


def test_baseline_misses_only_the_attacks_with_benign_rates(run):
    assert run.results["Baselines' accuracy: default forest"].ours == pytest.approx(0.8)


def test_selected_feature_separates_the_held_out_training_rows(run):
    assert run.results["Forward selection: accuracy with our features"].leak_free == 1


def test_selected_feature_is_evaluated_on_the_test_file(run):
    assert run.results["Forward selection: accuracy on the test file"].ours == pytest.approx(0.8)


def test_lattice_is_drawn_as_svg(run):
    assert run.reproduction.drawings["lattice"].startswith("<svg")


def test_too_few_training_attacks_are_rejected(tmp_path):
    write_kdd_file(tmp_path, "a", {"normal": 30, "smurf": 19}, is_nsl=True)
    write_kdd_file(tmp_path, "b", TEST_COUNTS, is_nsl=True)
    with pytest.raises(flowvax.InputError, match="got 30 benign rows and 19 attacks"):
        flowvax.reproduce("aziz-2012", tmp_path)
