"""Robustness to evasion and poisoning. Detection figures are means of three seeds."""

import time
from functools import partial

import numpy as np
import polars as pl
lazy from art.attacks.evasion import HopSkipJump
lazy from art.estimators.classification import BlackBoxClassifier

import flowvax
from benchmarks import datasets
from benchmarks.datasets import SEEDS, load_table, shuffle_rows
from benchmarks.measurement import compute_rates
from benchmarks.models import compare_on_tables, create_forest
from benchmarks.reporting import print_comparison, print_mean_result, print_result
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import search_perturbations
from flowvax.schema.flow import FLOW_PROFILE, PORTABLE_FEATURES

COLUMNS = PORTABLE_FEATURES[:7]  # those that are not derived from others
TRAINING_ROW_COUNT = 30_000
PADDED_ROW_COUNT = 1_000
VARIANTS_PER_ROW = 1_000
_ROWS_PER_BATCH = 100
_HARDENING_OPTIONS = {
    "default": {},
    "no-harden": {"harden": False},
    "harden-gan": {"harden_gan": True},
}


def _split_canonical_flows(seed):
    """Return training flows, test flows, and the test attacks to pad."""
    rows = shuffle_rows(datasets.load_canonical_flows(datasets.CICIDS), seed)
    rows = rows.select(*COLUMNS, "label", "family")
    test = rows[TRAINING_ROW_COUNT:]
    return rows[:TRAINING_ROW_COUNT], test, test.filter(label="attack").head(PADDED_ROW_COUNT)


def _fit_baseline_forest(train, seed):
    """Return a forest to attack, and its threshold from its out-of-bag benign scores."""
    is_attack = (train["label"] == "attack").to_numpy()
    forest = create_forest().set_params(oob_score=True, random_state=seed)
    forest.fit(train.select(COLUMNS).to_numpy(), is_attack)
    return forest, np.quantile(forest.oob_decision_function_[~is_attack, 1], 1 - 0.001)


def _score_with_forest(forest, rows):
    return forest.predict_proba(rows.select(COLUMNS).to_numpy())[:, 1]


def _score_with_model(model, rows):
    return model.score(rows)["score"].to_numpy()


def _detect_all_variants(score_rows, threshold, attacks, seed):
    """Return whether each attack alerts both unchanged and in every randomly padded variant.

    The padding is implemented here, so that it is independent of flowvax's hardening and audit.
    """
    rng = np.random.default_rng(seed)
    is_detected = score_rows(attacks) > threshold
    for start in range(0, attacks.height, _ROWS_PER_BATCH):
        block = slice(start, start + _ROWS_PER_BATCH)
        originals = attacks[block]
        variant_count = originals.height * VARIANTS_PER_ROW
        added_packets = rng.integers(0, 11, variant_count)
        added_seconds = rng.uniform(0, 10, variant_count)
        added_payload = rng.integers(0, 1025, variant_count)
        variants = originals[np.arange(variant_count) // VARIANTS_PER_ROW].with_columns(
            pl.col("duration") + added_seconds,
            pl.col("src_packets") + added_packets,
            pl.col("src_bytes") + 40 * added_packets + added_payload,
        )
        alerts = score_rows(variants) > threshold
        is_detected[block] &= alerts.reshape(-1, VARIANTS_PER_ROW).all(axis=1)
    return is_detected


def _measure_padding(model_name, seed):
    train, test, attacks = _split_canonical_flows(seed)
    if model_name == "calibrated forest":
        model, threshold = _fit_baseline_forest(train, seed)
        score_rows = partial(_score_with_forest, flowvax.CompiledForest.from_sklearn(model))
        audit_options = {"threshold": threshold, "columns": COLUMNS}
    else:
        model = flowvax.train(train, seed=seed, hold_out=False, **_HARDENING_OPTIONS[model_name])
        threshold = model.threshold
        score_rows = partial(_score_with_model, model)
        audit_options = {}
    # The audit gets the same attacks as the random variants, so no sampling error separates them.
    options = {"rows": attacks.height, "gan": False, "poisoning": False, **audit_options}
    evasion = flowvax.audit(model, attacks, **options).evasion
    rates = compute_rates(score_rows(test) > threshold, (test["label"] == "attack").to_numpy())
    return {
        "clean": rates["recall"],
        "false_alarms": rates["false_alarms"],
        "random_variants": _detect_all_variants(score_rows, threshold, attacks, seed).mean(),
        "audit": evasion.attacked_recall,
        "certified": evasion.certified_recall,
    }


def evaluate_padding(model_names=("default", "no-harden", "calibrated forest")):
    """Corrected CICIDS2017 as canonical flows, under 1,000 random variants and under `audit`."""
    for model_name in model_names:
        runs = []
        for seed in SEEDS:
            runs.append(_measure_padding(model_name, seed))
            print_result(f"  seed {seed}", **runs[-1])
        print_mean_result(model_name, runs)


def evaluate_padding_with_gan_hardening():
    """`padded`, for a model that is also hardened with GAN rows."""
    evaluate_padding(["harden-gan"])


def _measure_hop_skip_jump_speed(forest, threshold, train, attacks):
    """Return the rows per second that ART's HopSkipJump attacks with its defaults."""

    def predict_one_hot(X):
        is_alert = forest.predict_proba(X)[:, 1] > threshold
        return np.eye(2)[is_alert.astype(int)]

    X = attacks.to_numpy().astype(np.float32)
    value_range = (0, train.select(COLUMNS).to_numpy().max())
    classifier = BlackBoxClassifier(predict_one_hot, X.shape[1:], 2, value_range)
    attack = HopSkipJump(classifier, verbose=False)
    benign = train.filter(label="benign").select(COLUMNS).head(len(X))
    initial_rows = benign.to_numpy().astype(np.float32)
    start = time.perf_counter()
    attack.generate(X, x_adv_init=initial_rows)
    return len(X) / (time.perf_counter() - start)


def compare_evasion_searches():
    """The black-box search against random variants and ART's HopSkipJump, on one forest."""
    for seed in SEEDS:
        train, _, attacks = _split_canonical_flows(seed)
        forest, threshold = _fit_baseline_forest(train, seed)
        forest.set_params(n_jobs=1)
        score_rows = partial(_score_with_forest, forest)
        detected = attacks.filter(score_rows(attacks) > threshold).select(COLUMNS)
        space = PerturbationSpace(FLOW_PROFILE, flowvax.Attacker(), COLUMNS)
        start = time.perf_counter()
        result = search_perturbations(
            detected, space, score_rows, VARIANTS_PER_ROW, np.random.default_rng(seed), threshold
        )
        search_speed = detected.height / (time.perf_counter() - start)
        score_compiled = partial(_score_with_forest, flowvax.CompiledForest.from_sklearn(forest))
        is_robust = _detect_all_variants(score_compiled, threshold, detected, seed)
        print_result(
            f"seed {seed}, {detected.height} rows",
            search_evasions=np.count_nonzero(result.scores <= threshold),
            random_variant_evasions=np.count_nonzero(~is_robust),
            rows_per_second=f"{search_speed:,.0f}",
        )
    # HopSkipJump is slow, so it gets only five rows of the last seed.
    peer_speed = _measure_hop_skip_jump_speed(forest, threshold, train, detected[:5])
    print_result(
        "HopSkipJump",
        rows_per_second=f"{peer_speed:.2f}",
        flowvax_speedup=f"{search_speed / peer_speed:,.0f}x",
    )


def evaluate_label_poisoning():
    """25,000 KDDTrain+ rows with a quarter of the attacks labelled normal, at a 1% budget."""
    rows = shuffle_rows(load_table(datasets.NSL_TRAIN), seed=0)
    models = {name: _HARDENING_OPTIONS[name] for name in ("default", "no-harden")}
    models["calibrated forest"] = create_forest()
    comparison = compare_on_tables(
        models, rows[:25_000], 0.01, test=rows[25_000:55_000], poisoning_rate=0.25
    )
    print_comparison("KDDTrain+", comparison)
