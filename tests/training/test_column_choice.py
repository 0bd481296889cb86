import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.pipeline.column_choice import ColumnChoice
from tests import factories

FAST_OPTIONS = {"method": "tree", "harden": False, "hold_out": False}


@pytest.fixture(scope="module")
def leaky_rows():
    rng = np.random.default_rng(0)
    is_attack = np.arange(400) >= 250
    return pl.DataFrame(
        {
            "Size": rng.normal(is_attack, 1),
            "gap": rng.normal(0, 1, 400),
            "f1": is_attack * 1,
            "f2": 1_600_000_000 + 7 * np.arange(400),
            "attack_surface": rng.integers(0, 5, 400),
            "label": np.where(is_attack, "flood", "benign"),
        }
    ).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def default_model(leaky_rows):
    return flowvax.train(leaky_rows, **FAST_OPTIONS)


def test_leaks_are_left_out_and_named(default_model):
    assert set(default_model.encoder.feature_slices) == {"Size", "gap"}
    assert "'f1' (the label or attack type, encoded), 'f2' (a time)" in default_model.notes[0]


def test_scoring_does_not_need_the_leaks(default_model, leaky_rows):
    assert default_model.score(leaky_rows.drop("f1", "f2")).height == leaky_rows.height


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": "f1"}, {"Size", "gap", "f1"}),
        ({"keep": ["attack_surface"]}, {"Size", "gap", "attack_surface"}),
        ({"columns": "size,f2"}, {"Size", "f2"}),
        ({"exclude": ["gap"]}, {"Size"}),
    ],
)
def test_options_choose_the_features(leaky_rows, options, expected):
    model = flowvax.train(leaky_rows, **FAST_OPTIONS, **options)
    assert set(model.encoder.feature_slices) == expected


def test_leak_in_a_given_profile_is_used_and_named(leaky_rows):
    flows = flowvax.read(leaky_rows, profile=flowvax.read(leaky_rows).profile)
    profile, notes = ColumnChoice().exclude_leaks(flows, flows.frame)
    assert profile == flows.profile
    assert "Used as requested" in notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "size,weight"}, "no column 'weight' for --columns"),
        ({"keep": "label"}, "holds the labels"),
        ({"keep": "gap", "exclude": "gap"}, "both name 'gap'"),
        ({"exclude": "size,gap"}, "no column that can be a feature.*'f1'"),
    ],
)
def test_impossible_choice_is_refused(leaky_rows, options, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.train(leaky_rows, **FAST_OPTIONS, **options)


def test_columns_of_a_known_format_can_be_chosen():
    flows = flowvax.read(factories.make_flows({}, {}))
    chosen = ColumnChoice.parse(flows, columns="src_bytes,src_port").apply(flows)
    assert {column.name for column in chosen.profile.features} == {"src_bytes", "src_port"}


def test_inspect_names_the_leaks(leaky_rows):
    assert [leak.column for leak in flowvax.inspect(leaky_rows).leaks] == ["f1", "f2"]
