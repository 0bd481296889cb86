"""Rules that match flows by address, port, protocol and time, for labels and allowlists.

An allowlist's rules can also test the domain, the direction and the kind of finding.
"""

from flowvax.sources.rules.rule import DIRECTION_COLUMN, KIND_COLUMN, Direction, Rule
from flowvax.sources.rules.rule_set import Rules

__all__ = ["DIRECTION_COLUMN", "KIND_COLUMN", "Direction", "Rule", "Rules"]
