from copy import replace
from pathlib import Path

import pytest

import flowvax
from flowvax.schema.formats import FORMATS_BY_NAME
from flowvax.schema.profile_file import dump_profile, load_profile
from tests import factories

FORMAT_1_PROFILE = Path(__file__).parents[1] / "fixtures" / "format-1-profile.toml"


@pytest.fixture(scope="module")
def zeek_log(tmp_path_factory):
    text = factories.make_zeek_log(flowvax.simulate(0, 0.02))
    return factories.write_file(tmp_path_factory.mktemp("zeek"), text)


@pytest.fixture(scope="module")
def zeek_profile(zeek_log):
    return flowvax.read(zeek_log).profile


def read_profile_with_toml(log_path, toml, directory):
    toml_path = factories.write_file(directory, toml, "profile.toml")
    return flowvax.read(log_path, profile=toml_path).profile


@pytest.mark.parametrize("format_name", FORMATS_BY_NAME)
def test_profile_round_trips_through_toml(format_name, tmp_path):
    profile = FORMATS_BY_NAME[format_name].profile
    assert load_profile(factories.write_file(tmp_path, dump_profile(profile))) == profile


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("[columns.a]\nrole = 'numbr'", "role: .*'numbr'; use one of .*'number'"),
        ("[columns.a]\nrol = 'number'", "unknown field `rol`; use one of .*'role'"),
        ("[columns.a]\nlow = 'x'", "low: Expected `float"),
        ("[columns.a]\nformula = 'open(1)'", "only columns, numbers"),
        ("[columns.label]\nrole = 'number'", "holds labels"),
        ("[columns.a", "Expected ']'"),
        ("format = 2", "newer flowvax"),
        ("name = 'x'", r"\[columns.NAME\]"),
    ],
)
def test_invalid_profile_error_names_the_cause(toml, expected_message, tmp_path):
    with pytest.raises(flowvax.InputError, match=expected_message):
        load_profile(factories.write_file(tmp_path, toml))


def test_unedited_profile_changes_nothing(zeek_log, zeek_profile, tmp_path):
    assert read_profile_with_toml(zeek_log, dump_profile(zeek_profile), tmp_path) == zeek_profile


def test_edited_role_adds_a_feature(zeek_log, zeek_profile, tmp_path):
    toml = dump_profile(zeek_profile).replace(
        '[columns.history]\nrole = "ignored"', '[columns.history]\nrole = "category"'
    )
    assert read_profile_with_toml(zeek_log, toml, tmp_path)["history"].role == "category"


def test_edited_complete_overrides_the_format(zeek_log, zeek_profile, tmp_path):
    toml = dump_profile(zeek_profile).replace("complete = true", "complete = false")
    assert zeek_profile.complete
    assert not read_profile_with_toml(zeek_log, toml, tmp_path).complete


def test_format_1_profile_loads(zeek_profile):
    profile = load_profile(FORMAT_1_PROFILE)
    assert profile == replace(zeek_profile, labels=profile.labels)  # it has fewer label patterns


def test_dumped_profile_is_in_format_1(zeek_profile):
    profile = replace(zeek_profile, labels=load_profile(FORMAT_1_PROFILE).labels)
    assert dump_profile(profile) == FORMAT_1_PROFILE.read_text()
