"""The registry of the rules of each flow meter."""

from collections.abc import Collection

from flowvax.schema.flow import FLOW_PROFILE
from flowvax.schema.profile import Column, Profile
from flowvax.schema.profiles.cic import CIC_PROFILE
from flowvax.schema.profiles.cic_rules import CIC_RULES
from flowvax.schema.profiles.flow_rules import FLOW_RULES
from flowvax.schema.profiles.kdd import KDD_PROFILE
from flowvax.schema.profiles.kdd_rules import KDD_RULES
from flowvax.schema.profiles.nf import NF_PROFILE
from flowvax.schema.profiles.nf_rules import NF_RULES
from flowvax.schema.profiles.unsw import UNSW_PROFILE
from flowvax.schema.profiles.unsw_rules import UNSW_RULES
from flowvax.schema.rules import MeterRules

_METERS = (
    (FLOW_PROFILE, FLOW_RULES),
    (CIC_PROFILE, CIC_RULES),
    (UNSW_PROFILE, UNSW_RULES),
    (NF_PROFILE, NF_RULES),
    (KDD_PROFILE, KDD_RULES),
)
_RULES_BY_PROFILE_NAME = {profile.name: rules for profile, rules in _METERS}
_MIN_MATCHING_COLUMNS = 3


def get_meter_rules(profile: Profile) -> MeterRules:
    """Return the rules of the meter that `profile` is named after, or no rules."""
    if profile.canonical:
        return FLOW_RULES
    return _RULES_BY_PROFILE_NAME.get(profile.name, MeterRules())


def build_feature_profile(columns: Collection[Column]) -> Profile:
    """Return a profile of `columns`, named after the built-in profile that they are from."""
    match_counts = {profile.name: len({*profile.columns} & {*columns}) for profile, _ in _METERS}
    name = max(match_counts, key=match_counts.__getitem__)
    return Profile(name if match_counts[name] >= _MIN_MATCHING_COLUMNS else "table", tuple(columns))
