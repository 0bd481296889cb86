import inspect

import pytest

import flowvax
from flowvax.schema.records import to_builtins
from flowvax.synth.config import NETWORK_PRESETS, GanConfig, build_gan_config


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"network": "other"}, "no network 'other'; use one of 'default'"),
        ({"steps": 0}, "steps must be at least 1, got 0"),
        ({"generator": ()}, r"generator must be one or more widths .*, got \(\)"),
        ({"bins": 0}, "bins must be from 1 to 250 for layers='chained', got 0"),
        ({"layers": "dense"}, "bins must be 0 for layers='dense', got 31"),
        ({"layers": "lstm"}, "layers: .*'lstm'; use one of 'chained'"),
        ({"dropout": 1}, "dropout must be at least 0 and below 1, got 1"),
    ],
)
def test_invalid_keyword_error_names_the_keyword_and_value(overrides, expected_message):
    with pytest.raises(flowvax.InputError, match=expected_message):
        flowvax.Generator.fit("unread.csv", **overrides)


def test_none_keeps_the_value_of_the_preset():
    assert build_gan_config("yilmaz", steps=None) == NETWORK_PRESETS["yilmaz"]


@pytest.mark.parametrize("key", to_builtins(GanConfig()))
def test_generator_fit_passes_keyword_to_the_config(key):
    with pytest.raises(flowvax.InputError, match=rf"settings\.{key}:"):
        flowvax.Generator.fit("unread.csv", **{key: "invalid"})


@pytest.mark.parametrize(
    "public_object", [flowvax.Generator.fit, flowvax.GANSampler], ids=["fit", "GANSampler"]
)
def test_docstring_lists_every_parameter(public_object):
    lines = inspect.getdoc(public_object).splitlines()
    documented = {name for line in lines for name in line.partition(" : ")[0].split(", ")}
    assert set(inspect.signature(public_object).parameters) <= documented
