"""Stored results: which are reused, and which are not. Running on a cluster."""

import importlib
import logging
import sys

import distributed
import pytest
from sklearn.naive_bayes import GaussianNB

import flowvax
from tests import factories
from tests.comparison import estimators

ROWS = factories.make_table(400)
FITS_PER_RUN = 6
MODULE_SOURCE = """
from sklearn.naive_bayes import GaussianNB
from local_settings import SIGN

class Model(GaussianNB):
    def predict_proba(self, X):
        return SIGN * super().predict_proba(X)
"""


@pytest.fixture
def count_runs(tmp_path):
    """A function that calls `compare` with a work directory, and counts the runs that it fits."""

    def count_fitted_runs(model=None, rows=ROWS, seeds=2, **keywords):
        estimators.RecordingClassifier.fits.clear()
        models = {"model": model or estimators.RecordingClassifier()}
        flowvax.compare(models, rows, seeds=seeds, work=tmp_path, **keywords)
        return len(estimators.RecordingClassifier.fits) / FITS_PER_RUN

    assert count_fitted_runs() == 2
    return count_fitted_runs


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """A function that writes the module `local_models`, whose scores have the given sign."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        sys.modules.pop("local_models", None)
        sys.modules.pop("local_settings", None)

    def write_source(sign):
        (tmp_path / "local_models.py").write_text(MODULE_SOURCE)
        (tmp_path / "local_settings.py").write_text(f"SIGN = {sign}")
        unload_modules()
        importlib.invalidate_caches()

    yield write_source
    unload_modules()


def test_only_new_seeds_are_fitted(count_runs):
    assert count_runs(seeds=3) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"model": estimators.RecordingClassifier(var_smoothing=0.1)},
        {"rows": ROWS.with_columns(ROWS["size"].clone().scatter(0, 1.0))},
        {"false_alarms": 0.05},
        {"exclude": "hops"},
    ],
    ids=["parameter", "value", "budget", "features"],
)
def test_change_invalidates_stored_results(count_runs, change):
    assert count_runs(**change) == 2


def test_damaged_result_is_fitted_again(count_runs, tmp_path):
    next(tmp_path.iterdir()).write_text('{"runs": [')
    assert count_runs() == 1


def test_change_in_an_imported_source_file_invalidates_stored_results(
    write_module, tmp_path, caplog
):
    areas = []
    for sign in (1, 1, -1):
        write_module(sign)
        comparison = flowvax.compare(["local_models:Model"], ROWS, seeds=1, work=tmp_path / "work")
        areas.append(comparison.runs[0].roc_auc)
    assert areas == pytest.approx([areas[0], areas[0], 1 - areas[0]])
    assert caplog.text.count("Resumed 1 of 1") == 1


def test_resumed_comparison_equals_an_uninterrupted_one(tmp_path, caplog):
    work = tmp_path / ".flowvax-work"
    models = {"bayes": GaussianNB()}
    interrupting_model = estimators.FailingClassifier("interrupt")
    with pytest.raises(KeyboardInterrupt):
        flowvax.compare(models | {"other": interrupting_model}, ROWS, seeds=2, work=work)
    resumed = flowvax.compare(models, ROWS, seeds=2, work=work)
    assert "Resumed 1 of 2" in caplog.text
    assert resumed.to_dict() == flowvax.compare(models, ROWS, seeds=2).to_dict()
    assert not work.exists()


def test_progress_names_each_fit(caplog):
    with caplog.at_level(logging.INFO, "flowvax"):
        flowvax.compare({"bayes": GaussianNB()}, ROWS, seeds=[7, 8])
    assert "Fit 2 of 2: bayes, held-out, seed 8" in caplog.messages


def test_cluster_gives_the_same_result(write_module, tmp_path):
    write_module(1)
    path = tmp_path / "rows.parquet"
    ROWS.write_parquet(path)
    models = {"local": "local_models:Model", "bad": estimators.FailingClassifier()}
    expected = flowvax.compare(models, path, seeds=2)
    with distributed.Client(
        processes=False,
        protocol="tcp",
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as client:
        cluster = flowvax.Cluster(client, work=tmp_path / "work")
        actual = flowvax.compare(models, path, seeds=2, cluster=cluster)
    assert len(actual.runs) == 2
    assert actual.to_dict() == expected.to_dict()
