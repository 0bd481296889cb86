import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors
from numpy.testing import assert_equal
from polars.testing import assert_frame_equal

import flowvax
from flowvax import model_file
from flowvax.files import write_atomically
from tests.behavior_factories import make_beacon, make_site_day, merge_flows
from tests.factories import FAST_TRAINING_OPTIONS, make_table, write_file

# The fixtures are never regenerated: they represent the models that users have saved.
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def model_path(table_model, tmp_path):
    path = tmp_path / "model.fvx"
    table_model.save(path)
    return path


@pytest.fixture(scope="module", params=["hybrid", "forest", "immune", "tree", "logistic", "mlp"])
def trained_and_loaded(request, tmp_path_factory):
    model = flowvax.train(make_table(300), 0.05, method=request.param, **FAST_TRAINING_OPTIONS)
    path = tmp_path_factory.mktemp("models") / "model.fvx"
    model.save(path)
    return model, flowvax.load(path)


def read_header(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["flowvax"])


def assert_rejected_after_edit(path, edit_content, message):
    """Apply `edit_content(manifest, arrays)` to a model file, keeping its checksum valid."""
    manifest, arrays = model_file.read_file(path, "model")
    edit_content(manifest, arrays)
    model_file.write_file(path, "model", manifest, arrays)
    with pytest.raises(flowvax.InputError, match=rf"model\.fvx: is damaged: .*{message}"):
        flowvax.load(path)


def sample_offsets(file_size):
    """Return 30 random offsets in the whole file, and 30 in its header."""
    rng = np.random.default_rng(0)
    return [*rng.integers(file_size, size=30), *rng.integers(30_000, size=30)]


def test_loaded_model_gives_same_predictions(trained_and_loaded):
    trained, loaded = trained_and_loaded
    rows = make_table(200, 1)
    assert loaded.score(rows).equals(trained.score(rows))


def test_loaded_model_has_same_summary(trained_and_loaded):
    trained, loaded = trained_and_loaded
    assert loaded.to_dict() == trained.to_dict()


def test_file_is_safetensors_with_format_version(model_path):
    assert read_header(model_path)["format"] == 2


def test_digest_equals_stored_checksum(table_model, model_path):
    assert table_model.compute_digest() == read_header(model_path)["sha256"]


@pytest.mark.parametrize("method", ["hybrid", "mlp"])
def test_format_1_model_gives_its_recorded_scores(method):
    expected = pl.read_parquet(FIXTURES / "format-1-scores.parquet")[method].struct.unnest()
    model = flowvax.load(FIXTURES / f"format-1-{method}.fvx")
    predictions = model.score(FIXTURES / "simulated-flows.parquet")
    assert_frame_equal(predictions.select("score", "alert", "family"), expected, abs_tol=1e-4)


@pytest.mark.parametrize("method", ["hybrid", "mlp"])
def test_format_1_model_has_its_held_out_metrics(method):
    assert flowvax.load(FIXTURES / f"format-1-{method}.fvx").held_out.rows > 0


def test_format_1_model_raises_an_incident_for_every_flagged_flow():
    model = flowvax.load(FIXTURES / "format-1-hybrid.fvx")
    flows_path = FIXTURES / "simulated-flows.parquet"
    incidents = [alert for alert in flowvax.detect(model, flows_path) if alert.state == "close"]
    assert (model.site_baseline, {alert.kind for alert in incidents}) == (None, {"flow"})
    assert sum(alert.flows for alert in incidents) == model.score(flows_path)["alert"].sum()


def test_format_2_baseline_tells_its_own_beacon_from_a_new_one():
    # The fixture was trained on `make_site_day(0)`, with a benign verdict on `make_beacon(0)`.
    model = flowvax.load(FIXTURES / "format-2-site.fvx")
    flows = merge_flows(make_site_day(1), make_beacon(1), make_beacon(1, "192.0.2.1"))
    assert {alert.destinations.top for alert in flowvax.detect(model, flows)} == {("192.0.2.1",)}


def test_loaded_site_model_has_same_baseline_and_budget(site_model, tmp_path):
    site_model.save(tmp_path / "model.fvx")
    loaded = flowvax.load(tmp_path / "model.fvx")
    assert loaded.to_dict() == site_model.to_dict()
    assert_equal(loaded.site_baseline.get_arrays(), site_model.site_baseline.get_arrays())


@pytest.mark.parametrize(
    ("edit_content", "message"),
    [
        (lambda _, arrays: arrays.pop("site_baseline.keys"), "site baseline's keys"),
        (lambda manifest, _: manifest["incident_budget"].update(min_score=2), "min_score"),
        (
            lambda manifest, _: manifest["site_baseline"].update(home_network=["x"]),
            "not an address",
        ),
    ],
)
def test_invalid_site_baseline_is_rejected(edit_content, message, site_model, tmp_path):
    site_model.save(tmp_path / "model.fvx")
    assert_rejected_after_edit(tmp_path / "model.fvx", edit_content, message)


@pytest.mark.parametrize(
    ("array_name", "index", "value", "message"),
    [
        ("scorer.forest.left", 0, 10**8, "index is out of range"),
        ("scorer.forest.right", 0, -7, "index is out of range"),
        ("scorer.forest.left", 0, 0, "cycle"),
        ("scorer.forest.roots", 1, 0, "shared or unreachable"),
        ("scorer.boundary.feature", 0, 99, "feature is out of range"),
        ("scorer.forest.threshold", 0, np.nan, "not finite"),
        ("scorer.forest.value", 0, 2, "no probability"),
        ("scorer.immune.radius", 0, 0, "must be positive"),
        ("calibration.levels", 0, 9, "out of order"),
        ("scorer.known_scale.scores", 0, 9, "out of order"),
        ("scorer.known_scale.weight", 0, 0, "must be positive"),
    ],
)
def test_invalid_array_value_is_rejected(array_name, index, value, message, model_path):
    def set_value(manifest, arrays):
        arrays[array_name] = arrays[array_name].copy()
        arrays[array_name].flat[index] = value

    assert_rejected_after_edit(model_path, set_value, message)


@pytest.mark.parametrize(
    ("array_name", "message"),
    [
        ("scorer.forest.right", "wrong shape"),
        ("scorer.immune.points", "wrong shape"),
        ("scorer.forest.value", "classes and families"),
    ],
)
def test_truncated_array_is_rejected(array_name, message, model_path):
    def truncate_array(manifest, arrays):
        arrays[array_name] = arrays[array_name][..., :-1]

    assert_rejected_after_edit(model_path, truncate_array, message)


def test_missing_array_is_rejected(model_path):
    def remove_array(manifest, arrays):
        del arrays["scorer.forest.value"]

    assert_rejected_after_edit(model_path, remove_array, "is missing")


@pytest.mark.parametrize(
    ("edit_manifest", "message"),
    [
        (lambda manifest: manifest.pop("encoder"), "encoder"),
        (lambda manifest: manifest.update(budget="all"), "budget: Expected `float`"),
        (lambda manifest: manifest.update(budget=0.9), "budget must be"),
        (lambda manifest: manifest["usual"].pop("size"), "benign distribution of 'size'"),
        (lambda manifest: manifest["encoder"]["numbers"][0].update(span=0), "not positive"),
    ],
)
def test_invalid_manifest_is_rejected(edit_manifest, message, model_path):
    assert_rejected_after_edit(model_path, lambda manifest, _: edit_manifest(manifest), message)


def test_truncated_file_is_rejected(model_path):
    content = model_path.read_bytes()
    for offset in sample_offsets(len(content)):
        model_path.write_bytes(content[:offset])
        with pytest.raises(flowvax.InputError, match=r"model\.fvx: "):
            flowvax.load(model_path)


def test_flipped_bit_is_detected(model_path):
    content = model_path.read_bytes()
    for offset in sample_offsets(len(content)):
        corrupted = bytearray(content)
        corrupted[offset] ^= 2
        model_path.write_bytes(corrupted)
        with pytest.raises(flowvax.InputError, match=r"model\.fvx: "):
            flowvax.load(model_path)


def test_newer_format_version_is_rejected(table_model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(model_file.FORMAT_VERSIONS, "model", 99)
        table_model.save(tmp_path / "model.fvx")
    with pytest.raises(flowvax.InputError, match="has format 99"):
        flowvax.load(tmp_path / "model.fvx")


def test_interrupted_write_leaves_only_the_previous_file(tmp_path):
    path = write_file(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
