"""The verdicts of triage tools are understood, and an unclear one is refused."""

import pytest

from flowvax.errors import InputError
from flowvax.incidents.verdict_words import parse_verdict

BENIGN = (
    *("benign", "FalsePositive", "BenignPositive", "false_positive", "False Positive", "FP"),
    *("not malicious", "Non-malicious", "not an attack", "ok", " OK. ", "false alarm", "0"),
    *("Benign Positive - Suspicious But Expected", "False Positive - Inaccurate Data"),
    *("True positive (benign)", "InformationalExpectedActivity"),
)
ATTACK = ("attack", "TruePositive", "true-positive", "TP", "malicious", "confirmed", "1")
UNDECIDED = ("TBD", "pending", "unknown", "Undetermined", "In Progress", "", None, "n/a", "?")
UNCLEAR = (
    "bengin",
    "maybe",
    "not a scan",
    "scan?",
    "closed",
    "yes",
    "benign?",
    "誤検知",
)


@pytest.mark.parametrize("text", BENIGN)
def test_benign_verdict(text):
    assert parse_verdict(text) == ("benign", None, None)


@pytest.mark.parametrize("text", ATTACK)
def test_attack_verdict_without_family(text):
    assert parse_verdict(text) == ("attack", "attack", "attack")


@pytest.mark.parametrize("text", UNDECIDED)
def test_undecided_verdict_is_unknown(text):
    assert parse_verdict(text).label_class == "unknown"


@pytest.mark.parametrize(
    ("text", "family"),
    [("Scan", "scan"), ("SSH brute-force", "ssh brute-force"), ("Attack: Miuref", "miuref")],
)
def test_verdict_names_family(text, family):
    assert parse_verdict(text) == ("attack", family, family)


def test_family_of_the_training_data_is_accepted():
    assert parse_verdict("Hakai", families={"hakai"}).family == "hakai"


@pytest.mark.parametrize("text", UNCLEAR)
def test_unclear_verdict_is_refused(text):
    with pytest.raises(InputError, match="is unclear; write benign, attack or unknown"):
        parse_verdict(text)
