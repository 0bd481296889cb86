import polars as pl

from tests.factories import drop_labels, make_table


def test_score_does_not_warn_without_drift(table_model, caplog):
    table_model.score(drop_labels(make_table(2000, 1)))
    assert not caplog.text


def test_score_warns_of_drifted_column(table_model, caplog):
    table_model.score(drop_labels(make_table(2000, 1)).with_columns(service=pl.lit("web")))
    assert "drifted from the training data in 1 of 4 features, most in service" in caplog.text


def test_score_warns_if_every_row_alerts(table_model, caplog):
    rows = drop_labels(make_table(300, 1, [])).with_columns(hops=9000)
    assert table_model.score(rows)["alert"].all()
    assert "all attack, or has drifted" in caplog.text
