"""Speed of the detectors, compared with peers. Run these on an otherwise idle machine."""

import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits
lazy import onnxruntime
lazy from aisp.nsa import RNSA
lazy from pyod.models.knn import KNN
lazy from skl2onnx import to_onnx
lazy from sklearn_genetic import GASearchCV
lazy from sklearn_genetic.space import Integer

import flowvax
from benchmarks import datasets
from benchmarks.datasets import IS_BENIGN, encode_tables, get_attack_mask, load_table, shuffle_rows
from benchmarks.measurement import FLOWVAX_COMMAND, measure_process, time_call
from benchmarks.reporting import format_ratio, print_absent_peer, print_result
from flowvax.features.encoder import Encoder

_IMMUNE_FIT_SCRIPT = """
import sys, flowvax, numpy
shape = int(sys.argv[1]), int(sys.argv[2])
flowvax.ImmuneDetector().fit(numpy.random.default_rng(0).random(shape, numpy.float32))
"""


def _format_seconds(seconds):
    return f"{seconds:.3g} s"


def _load_shuffled_distinct_rows(path):
    return shuffle_rows(load_table(path, deduplicate=True), seed=0)


def _create_onnx_predictor(forest, example_rows):
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    onnx_model = to_onnx(forest, example_rows, options={"zipmap": False})
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString(), session_options)
    return lambda rows: session.run(None, {"X": rows})


def time_forest_prediction():
    """The same 100 trees on one thread, on shuffled distinct test rows."""
    has_onnx = all(find_spec(module) for module in ("onnxruntime", "skl2onnx"))
    if not has_onnx:
        print_absent_peer("ONNX Runtime with skl2onnx")
    unsw = _load_shuffled_distinct_rows(datasets.UNSW)
    splits = {
        "shallow (KDD99)": (
            _load_shuffled_distinct_rows(datasets.KDD_TRAIN),
            _load_shuffled_distinct_rows(datasets.KDD_TEST),
        ),
        "deep (UNSW-NB15)": (unsw[:35_000], unsw[35_000:]),
    }
    for name, (train, test) in splits.items():
        X_train, X_test = encode_tables(train, test)
        forest = RandomForestClassifier(n_jobs=-1, random_state=0)
        forest.fit(X_train, get_attack_mask(train).astype(int))
        predictors = {"scikit_learn": forest.set_params(n_jobs=1).predict_proba}
        if has_onnx:
            predictors["onnx"] = _create_onnx_predictor(forest, X_train[:1])
        predictors["flowvax"] = flowvax.CompiledForest.from_sklearn(forest, n_jobs=1).predict_proba
        for rows in (X_test, X_test[:1000], X_test[:1]):
            repeats = 5 if len(rows) > 1 else 200
            seconds = {
                library: time_call(predict, rows, repeats=repeats)
                for library, predict in predictors.items()
            }
            speeds = {library: f"{len(rows) / seconds[library]:,.0f} rows/s" for library in seconds}
            peer_seconds = min(seconds[library] for library in seconds if library != "flowvax")
            ratio = format_ratio(peer_seconds / seconds["flowvax"])
            print_result(f"{name}, {len(rows):,} rows", **speeds, ratio=ratio)


def time_genetic_search():
    """Search 1 to 100 trees and split sizes 2 to 50 by accuracy, on 25,192 rows with 3 folds."""
    train = load_table(datasets.NSL_TRAIN_20_PERCENT)
    test = load_table(datasets.NSL_TRAIN)[train.height :]  # the 20% file is its first rows
    X_train, X_test = encode_tables(train, test)

    def time_estimator(name, estimator, repeats):
        seconds = time_call(estimator.fit, X_train, get_attack_mask(train), repeats=repeats)
        accuracy = np.mean(estimator.predict(X_test) == get_attack_mask(test))
        print_result(name, time=_format_seconds(seconds), test_accuracy=accuracy)
        return seconds

    forest = flowvax.GeneticForestClassifier(10, 5, fitness="accuracy", n_jobs=-1, random_state=0)
    flowvax_seconds = time_estimator("flowvax", forest, repeats=3)
    peer = GASearchCV(
        RandomForestClassifier(random_state=0),
        cv=3,
        param_grid={"n_estimators": Integer(1, 100), "min_samples_split": Integer(2, 50)},
        scoring="accuracy",
        population_size=10,
        generations=5,
        n_jobs=-1,
        verbose=False,
    )
    peer_seconds = time_estimator("sklearn-genetic-opt", peer, repeats=1)
    print_result("ratio", time=format_ratio(peer_seconds / flowvax_seconds))


def time_training():
    """`flowvax train` with every default on KDDTrain+, against one plain 100-tree fit."""
    rows = load_table(datasets.NSL_TRAIN)
    (X,) = encode_tables(rows)
    plain_seconds = time_call(RandomForestClassifier().fit, X, get_attack_mask(rows), repeats=2)
    print_result("one plain fit, one thread", time=_format_seconds(plain_seconds))
    with tempfile.TemporaryDirectory() as directory:
        command = (*FLOWVAX_COMMAND, "train", datasets.NSL_TRAIN, "-o", Path(directory, "model"))
        for method in ("hybrid", "forest"):
            usage = measure_process(*command, "--method", method, repeats=2)
            print_result(
                f"train, {method}",
                time=_format_seconds(usage.seconds),
                memory=f"{usage.peak_megabytes} MB",
                plain_fits=format_ratio(usage.seconds / plain_seconds),
            )


def time_distances():
    """Minkowski distances over 15 features, on one thread."""
    rng = np.random.default_rng(0)
    rows = rng.random((5000, 15), np.float32)
    points = rng.random((600, 15), np.float32)
    million_pairs = len(rows) * len(points) / 1e6
    for p in (0.5, 1, 2, np.inf):
        flowvax_seconds = time_call(flowvax.minkowski, rows, points, p, repeats=9)
        scipy_seconds = time_call(partial(cdist, p=p), rows, points, "minkowski", repeats=3)
        print_result(
            f"p = {p}",
            flowvax=f"{million_pairs / flowvax_seconds:,.0f}M pairs/s",
            scipy=f"{million_pairs / scipy_seconds:,.1f}M pairs/s",
            ratio=format_ratio(scipy_seconds / flowvax_seconds),
        )


def _compare_outlier_detectors(title, X_train, X_test, is_attack):
    def time_detector(library, fit, score):
        with threadpool_limits(1):
            fit_seconds = time_call(fit, repeats=2)
            score_seconds = time_call(score, repeats=2)
        print_result(
            f"{title}, {library}",
            fit=_format_seconds(fit_seconds),
            predict=_format_seconds(score_seconds),
            roc_auc=roc_auc_score(is_attack, score()),
        )

    detector = flowvax.ImmuneDetector(600, random_state=0)
    time_detector("flowvax", lambda: detector.fit(X_train), lambda: -detector.score_samples(X_test))
    knn = KNN()
    time_detector("PyOD KNN", lambda: knn.fit(X_train), lambda: knn.decision_function(X_test))
    # aisp accepts only values in the unit cube.
    clipped_train = np.ascontiguousarray(X_train.clip(0, 1), float)
    clipped_test = np.ascontiguousarray(X_test.clip(0, 1), float)
    rnsa = RNSA(N=600, r=0.2, algorithm="V-detector", seed=0)
    time_detector(
        "aisp",
        lambda: rnsa.fit(clipped_train, np.full(len(X_train), "self"), verbose=False),
        lambda: rnsa.predict(clipped_test) != "self",
    )


def time_immune_detectors():
    """Fit on the normal rows of NSL-KDD's 20% file and score KDDTest+, on one thread."""
    train = load_table(datasets.NSL_TRAIN_20_PERCENT).filter(IS_BENIGN)
    test = load_table(datasets.NSL_TEST)
    is_attack = get_attack_mask(test)
    train_rates = train.select("^.*_rate$").to_numpy()
    test_rates = test.select("^.*_rate$").to_numpy()
    _compare_outlier_detectors("15 rates", train_rates, test_rates, is_attack)
    encoder = Encoder.fit(train, flowvax.read(datasets.NSL_TRAIN_20_PERCENT).profile.features)
    _compare_outlier_detectors(
        "all features", encoder.transform(train), encoder.transform(test), is_attack
    )
    for reading in ("self", "nonself"):
        detector = flowvax.ImmuneDetector.paper(
            n_detectors=600, generations=2000, reading=reading, random_state=0
        )
        seconds = time_call(detector.fit, train_rates, repeats=2)
        print_result(f"600 detectors, 2,000 generations, {reading}", fit=_format_seconds(seconds))


def measure_immune_memory():
    """Peak memory of a process that generates 15-feature rows and fits ImmuneDetector on them."""
    feature_count = 15
    for row_count in (100_000, 10_000_000):
        usage = measure_process(sys.executable, "-c", _IMMUNE_FIT_SCRIPT, row_count, feature_count)
        input_megabytes = row_count * feature_count * np.float32().itemsize // 2**20
        print_result(
            f"{row_count:,} rows",
            time=_format_seconds(usage.seconds),
            memory_beyond_the_input=f"{usage.peak_megabytes - input_megabytes} MB",
        )
