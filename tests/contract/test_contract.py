"""Every import, keyword, option and output key of the last release still exists."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.contract.surface import list_options, list_output_keys


def read_released(name):
    return (Path(__file__).parent / "released" / name).read_text().splitlines()


@pytest.mark.parametrize("line", read_released("python-names.txt"), ids=lambda x: x.split()[0])
def test_python_name_takes_released_parameters(line):
    """A line is a name, the parameters that go by position, "*", and those that go by keyword."""
    name, *parameters = line.split()
    target = resolve_name(name)
    if not parameters:
        assert target is not None
        return
    separator_index = parameters.index("*")
    actual = [name for name in inspect.signature(target).parameters if name != "self"]
    assert actual[:separator_index] == parameters[:separator_index]
    assert set(parameters[separator_index + 1 :]) <= set(actual)


def test_released_options_exist():
    assert set(read_released("options.txt")) - list_options() == set()


def test_released_output_keys_exist(monkeypatch):
    # Further poisoning rates and training steps give the same keys.
    monkeypatch.setattr("flowvax.auditing.poisoning.POISONING_RATES", (0.25,))
    monkeypatch.setattr("flowvax.auditing.gan_attacks._TRAINING_STEP_COUNT", 2)
    monkeypatch.setattr("flowvax.auditing.gan_attacks._GENERATED_ROW_COUNT", 100)
    assert set(read_released("output-keys.txt")) - list_output_keys() == set()
