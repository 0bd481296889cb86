import math

import pytest

import flowvax


def test_output_depends_only_on_the_seed():
    flows = flowvax.simulate(0, scale=0.02)
    assert flows.equals(flowvax.simulate(0, scale=0.02))
    assert not flows.equals(flowvax.simulate(1, scale=0.02))


def test_default_scale_gives_about_36000_flows():
    assert flowvax.simulate().height == pytest.approx(36_000, rel=0.05)


def test_flows_are_sorted_by_start():
    assert flowvax.simulate(scale=0.02)["start"].is_sorted()


def test_every_attack_family_occurs_at_scale_0():
    families = set(flowvax.simulate(scale=0)["family"].drop_nulls())
    assert families == {"scan", "password guessing", "flood", "beaconing", "exfiltration"}


def test_disabling_attacks_leaves_the_same_benign_flows():
    expected = flowvax.simulate(scale=0.02).filter(label="benign")
    assert flowvax.simulate(scale=0.02, attacks=False).equals(expected)


@pytest.mark.parametrize(
    ("name", "value"), [("seed", -1), ("scale", -1), ("scale", math.inf), ("scale", math.nan)]
)
def test_invalid_argument_is_named_with_its_value(name, value):
    with pytest.raises(flowvax.InputError, match=f"{name} must be .* got {value}"):
        flowvax.simulate(**{name: value})
