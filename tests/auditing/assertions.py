"""Assertions on audit results that several test modules use."""


def assert_recalls_are_ordered(evasion):
    """Check that recall never increases with the budget, overall and for each family."""
    for recalls in (evasion, *evasion.families.values()):
        assert (recalls.certified_recall or 0) <= recalls.attacked_recall <= recalls.clean_recall
        assert list(recalls.curve) == sorted(recalls.curve, reverse=True)
        assert recalls.curve[0] == recalls.clean_recall
        assert recalls.curve[-1] == recalls.attacked_recall
