import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    make_table,
    make_zeek_log,
    make_zeek_table,
    write_file,
)


@pytest.fixture(scope="module")
def flows():
    return flowvax.simulate(1, 0.02)


@pytest.fixture(scope="module")
def shuffled_flows():
    return flowvax.simulate(1, 0.05).sample(fraction=1, shuffle=True, seed=0)


def test_known_families_are_predicted(table_model):
    rows = make_table(1000, 1)
    is_correct = table_model.score(rows)["family"].eq_missing(rows["label"])
    assert is_correct.filter(rows["label"] != "normal").mean() > 0.95


def test_only_alerts_have_a_family(table_model):
    predictions = table_model.score(make_table(1000, 1))
    assert predictions["family"].is_not_null().to_list() == predictions["alert"].to_list()


def test_score_equal_to_threshold_is_not_an_alert():
    rows = pl.DataFrame({"x": [0.0] * 300 + [9.0] * 50, "label": ["normal"] * 300 + ["dos"] * 50})
    model = flowvax.train(
        rows, 0.01, method="forest", split="random", keep="x", **FAST_TRAINING_OPTIONS
    )
    predictions = model.score(rows)
    assert predictions["score"][0] == model.threshold
    assert predictions["alert"].to_list() == [False] * 300 + [True] * 50


def test_column_order_case_and_extra_columns_do_not_affect_scores(table_model):
    rows = make_table(200, 1)
    exported = rows.select(reversed(rows.columns)).rename(str.upper).with_columns(extra=pl.lit("x"))
    assert_frame_equal(table_model.score(exported), table_model.score(rows))


def test_missing_feature_columns_are_rejected(table_model):
    with pytest.raises(flowvax.InputError, match=r"lacks columns .* 'hops', 'wait'"):
        table_model.score(make_table(20).drop("wait", "hops"))


def test_missing_context_column_error_suggests_context_off(log_model, flows):
    with pytest.raises(flowvax.InputError, match=r"'src_ip'.*--context off"):
        log_model.score(flows.drop("src_ip"))


def test_all_null_feature_column_is_rejected(log_model, flows):
    with pytest.raises(flowvax.InputError, match="'dst_bytes'"):
        log_model.score(flows.with_columns(dst_bytes=None))


def test_other_format_error_suggests_portable_features(table_model, flows):
    with pytest.raises(flowvax.InputError, match="--features portable"):
        table_model.score(flows)


def test_zeek_log_in_small_batches_scores_like_canonical_flows_in_input_order(
    log_model, shuffled_flows, tmp_path, small_batches
):
    expected = log_model.score(shuffled_flows)
    small_batches()
    predictions = log_model.score(write_file(tmp_path, make_zeek_log(shuffled_flows)))
    assert_frame_equal(predictions.drop("uid"), expected, check_exact=True)
    assert predictions["uid"].equals(make_zeek_table(shuffled_flows)["uid"])


def test_portable_model_from_research_table_scores_zeek_log(tmp_path):
    flows = flowvax.simulate(0, 0.05)
    unsw_table = flows.select(
        dur="duration",
        dsport="dst_port",
        proto="protocol",
        spkts="src_packets",
        dpkts="dst_packets",
        sbytes="src_bytes",
        dbytes="dst_bytes",
        sttl=pl.lit(64),
        label="label",
    )
    model = flowvax.train(
        unsw_table, 0.02, method="forest", features="portable", **FAST_TRAINING_OPTIONS
    )
    assert model.training.format == "unsw-nb15"
    zeek_scores = model.score(write_file(tmp_path, make_zeek_log(flows)))["score"]
    assert zeek_scores.equals(model.score(unsw_table)["score"])


def test_score_has_the_start_time_of_each_flow(log_model):
    flows = flowvax.simulate(1, 0.02)
    assert log_model.score(flows)["start"].equals(flows["start"])
