import pytest

import flowvax
from tests import factories


@pytest.fixture(scope="module")
def labelled_rows():
    return factories.make_table(1000, 1)


@pytest.fixture(scope="module", params=[True, False], ids=["labelled", "unlabelled"])
def has_labels(request):
    return request.param


@pytest.fixture(scope="module")
def explanation(has_labels, labelled_rows, table_model):
    rows = labelled_rows if has_labels else factories.drop_labels(labelled_rows)
    return flowvax.explain_model(table_model, rows, alerts=4, features=2)


def test_alerts_replace_labels_only_for_unlabelled_input(explanation, has_labels):
    assert explanation.explains == ("labels" if has_labels else "alerts")


def test_discriminative_features_are_selected(explanation):
    assert set(explanation.features) == {"size", "wait"}


def test_rules_use_the_discriminative_features(explanation):
    assert {rule.premise[0].split()[0] for rule in explanation.rules} == {"size", "wait"}


def test_top_alerts_include_every_family(explanation):
    assert {"flood", "probe"} <= {alert.family for alert in explanation.alerts}


def test_alert_row_numbers_start_at_1(explanation, labelled_rows, table_model):
    scores = table_model.score(labelled_rows)["score"]
    assert len(explanation.alerts) == 4
    for alert in explanation.alerts:
        assert scores[alert.row - 1] == alert.score


def test_input_without_alerts_gives_an_empty_explanation(table_model):
    rows = factories.make_table(50, families=[])
    explanation = flowvax.explain_model(table_model, rows.filter(~table_model.score(rows)["alert"]))
    assert explanation.alert_count == 0
    assert explanation.alerts == []
    assert explanation.lattice is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"alerts": -1}, "alerts must be at least 0, got -1"),
        ({"features": 0}, "features must be at least 1, got 0"),
        ({"min_support": 2}, "min_support must be between 0 and 1, got 2"),
    ],
)
def test_out_of_range_keyword_is_rejected(keywords, message, labelled_rows, table_model):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.explain_model(table_model, labelled_rows, **keywords)
