import inspect
from copy import replace

import pytest

import flowvax
from flowvax import Column, Profile
from tests import factories


def test_formula_adds_a_column_when_reading():
    rows = factories.make_table(20)
    profile = flowvax.read(rows).profile
    profile = replace(profile, columns=(*profile.columns, Column("speed", formula="size / wait")))
    speeds = flowvax.read(rows, profile=profile).frame["speed"]
    assert speeds.to_list() == (rows["size"] / rows["wait"]).to_list()


def test_column_rejects_low_above_high():
    with pytest.raises(flowvax.InputError, match="got low=2 and high=1"):
        Column("size", low=2, high=1)


def test_profile_rejects_duplicate_column_names():
    with pytest.raises(flowvax.InputError, match="'size' more than once"):
        Profile("table", (Column("size"), Column("size")))


@pytest.mark.parametrize("public_object", [Column, Profile, flowvax.is_valid])
def test_docstring_lists_every_parameter(public_object):
    lines = inspect.getdoc(public_object).splitlines()
    documented = {name for line in lines for name in line.partition(" : ")[0].split(", ")}
    parameters = set(inspect.signature(public_object).parameters)
    assert parameters
    assert parameters <= documented
