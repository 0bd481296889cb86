import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.pipeline.column_choice import find_input_leaks

ROW_COUNT = 1_200
# The simulated recording is ordered by label: benign traffic, and then two attacks.
TYPES = np.repeat([0, 1, 2], [700, 300, 200])
IS_ATTACK = TYPES > 0
INDICES = np.arange(ROW_COUNT)

LEAKS = {
    "copy": lambda rng: IS_ATTACK * 1,
    "recoded copy": lambda rng: np.where(IS_ATTACK, -7.5, 42),
    "copy with errors": lambda rng: (IS_ATTACK ^ (rng.random(ROW_COUNT) < 0.02)) * 1,
    "copy with noise": lambda rng: IS_ATTACK + rng.normal(0, 0.05, ROW_COUNT),
    "attack type": lambda rng: np.array([11, 3, 20])[TYPES],
    "attack subtype": lambda rng: IS_ATTACK * rng.integers(1, 15, ROW_COUNT),
    "attack type as text": lambda rng: np.array(["c", "a", "b"])[TYPES],
    "missing if benign": lambda rng: np.where(IS_ATTACK, TYPES, np.nan),
    "epoch seconds": lambda rng: 1_500_000_000 + INDICES // 10,
    "epoch milliseconds": lambda rng: 1.7e12 + rng.exponential(900, ROW_COUNT).cumsum(),
    "epochs years apart": lambda rng: 1.3e9 + 3e8 * IS_ATTACK + rng.integers(0, 999, ROW_COUNT),
    "compact date": lambda rng: 20170703 + TYPES + rng.integers(0, 2, ROW_COUNT),
    "elapsed time": lambda rng: rng.exponential(1, ROW_COUNT).cumsum(),
    "counter": lambda rng: INDICES,
    "counter of a sample": lambda rng: np.sort(rng.choice(10 * ROW_COUNT, ROW_COUNT, False)),
    "scaled counter": lambda rng: INDICES / ROW_COUNT,
    "address": lambda rng: 0xC0A80000 + 9 * TYPES + rng.integers(0, 9, ROW_COUNT),
}
STRONG_FEATURES = {
    "separated sizes": lambda rng: rng.lognormal(np.where(IS_ATTACK, 12, 4), 0.5).round(),
    "separated reals": lambda rng: rng.normal(np.where(IS_ATTACK, 50, 10), 1),
    "separated ranges": lambda rng: rng.integers(0, 400, ROW_COUNT) + 1_000 * IS_ATTACK,
    "constant in attacks": lambda rng: np.where(IS_ATTACK, 22, rng.choice([80, 443], ROW_COUNT)),
    "zero if benign": lambda rng: IS_ATTACK * rng.exponential(5, ROW_COUNT),
    "rate": lambda rng: rng.beta(np.where(IS_ATTACK, 50, 1), np.where(IS_ATTACK, 1, 50)),
    "gigabit throughput": lambda rng: rng.lognormal(np.where(IS_ATTACK, 21.3, 20.8), 0.1),
    "flag of one family": lambda rng: (TYPES == 2) * 1,
}


def find_leak_names(rows):
    flows = flowvax.read(rows)
    return [leak.column for leak in find_input_leaks(flows, flows.frame)]


def make_shuffled_table(**columns):
    size = np.random.default_rng(1).lognormal(5, 1, ROW_COUNT)
    labels = np.array(["benign", "flood", "probe"])[TYPES]
    return pl.DataFrame({"size": size, **columns, "label": labels}).sample(
        fraction=1, shuffle=True, seed=0
    )


@pytest.mark.parametrize("name", LEAKS)
def test_leak_is_found_under_a_neutral_name(name):
    assert find_leak_names(make_shuffled_table(f7=LEAKS[name](np.random.default_rng(0)))) == ["f7"]


@pytest.mark.parametrize("name", STRONG_FEATURES)
def test_strong_feature_is_no_leak(name):
    values = STRONG_FEATURES[name](np.random.default_rng(0))
    assert find_leak_names(make_shuffled_table(f7=values)) == []


def test_one_hot_attack_type_is_found():
    rows = make_shuffled_table(f1=(TYPES == 1) * 1, f2=(TYPES == 2) * 1)
    assert find_leak_names(rows) == ["f1", "f2"]


def test_counter_is_found_among_repeated_rows():
    rows = make_shuffled_table(f7=INDICES)
    assert find_leak_names(pl.concat([rows, rows[:400]])) == ["f7"]


@pytest.mark.parametrize(
    "name",
    [
        "cicids2017/mlcve79_10labels.csv.gz",
        "cse-cic-ids2018/validation_180rows.csv.gz",
        "unsw-nb15/raw49_UNSW-NB15_1_head3400.csv.gz",
        "nsl-kdd/KDDTest+.txt.gz",
    ],
)
def test_no_real_feature_is_a_leak_under_another_name(shared, name):
    flows = flowvax.read(shared / "data" / name)
    features = {f"f{index}": column.name for index, column in enumerate(flows.profile.features)}
    label = pl.coalesce("_attack", pl.lit("benign"))
    assert find_leak_names(flows.frame.select(**features, label=label)) == []
