import inspect
import json

import polars as pl
import pytest

import flowvax
from tests import factories
from tests.auditing.assertions import assert_recalls_are_ordered

EVASION_ONLY = {"queries": 100, "gan": False, "poisoning": False}
UNHARDENED = {"harden": False, "hold_out": False, **factories.FAST_TRAINING_OPTIONS}


@pytest.fixture(scope="module")
def model():
    rows = factories.make_evadable_flows(900, overlap=True)
    return flowvax.train(rows, 0.02, method="forest", **UNHARDENED)


@pytest.fixture(scope="module")
def flows():
    """Test flows whose `uid` is their row index."""
    rows = factories.make_evadable_flows(300, 1, overlap=True)
    return rows.with_columns(uid=pl.int_range(pl.len()).cast(pl.String))


@pytest.fixture(scope="module")
def evasion_audit(model, flows):
    return flowvax.audit(model, flows, **EVASION_ONLY)


@pytest.fixture(scope="module")
def small_budget_audit(model, flows):
    attacker = flowvax.Attacker(seconds=0.001, packets=0, payload=2)
    return flowvax.audit(model, flows, attacker, **EVASION_ONLY)


def test_recall_does_not_increase_with_the_budget(evasion_audit):
    assert_recalls_are_ordered(evasion_audit.evasion)


def test_clean_recall_equals_evaluated_recall(evasion_audit, model, flows):
    assert evasion_audit.evasion.clean_recall == model.evaluate(flows).recall


def test_each_evaded_row_has_one_example(evasion_audit):
    evasion = evasion_audit.evasion
    evaded_count = round((evasion.clean_recall - evasion.attacked_recall) * evasion.row_count)
    assert evasion_audit.examples.height == evaded_count > 50


def test_examples_have_the_input_columns(evasion_audit, flows):
    assert evasion_audit.examples.columns == flows.columns


def test_examples_raise_no_alert(evasion_audit, model):
    assert not model.score(evasion_audit.examples)["alert"].any()


def test_examples_are_within_the_budget(evasion_audit, flows):
    examples = evasion_audit.examples
    originals = flows[examples["uid"].cast(int)]
    added_seconds = examples["duration"] - originals["duration"]
    added_packets = examples["src_packets"] - originals["src_packets"]
    added_payload = examples["src_bytes"] - originals["src_bytes"] - 40 * added_packets
    assert added_seconds.is_between(0, 10 + 1e-9).all()
    assert added_packets.is_between(0, 10).all()
    assert added_payload.is_between(0, 1024).all()
    assert examples["dst_bytes"].equals(originals["dst_bytes"])


def test_evadable_model_gets_a_high_severity_finding_that_advises_hardening(evasion_audit):
    finding = evasion_audit.findings[0]
    assert finding.kind == "evasion"
    assert finding.severity == "high"
    assert "hardening" in finding.advice


def test_evadable_model_does_not_have_min_recall(evasion_audit):
    assert not evasion_audit.has_min_recall(0.9)


def test_audit_is_deterministic(evasion_audit, model, flows):
    assert flowvax.audit(model, flows, **EVASION_ONLY).to_dict() == evasion_audit.to_dict()


def test_small_budget_is_fully_certified(small_budget_audit):
    evasion = small_budget_audit.evasion
    assert evasion.certified_recall == evasion.attacked_recall > 0.95


def test_robust_model_has_min_recall(small_budget_audit):
    assert small_budget_audit.has_min_recall(0.95)


@pytest.fixture(scope="module")
def simulated_day():
    return flowvax.simulate(0, 0.05)


@pytest.fixture(scope="module")
def zeek_log(simulated_day, tmp_path_factory):
    directory = tmp_path_factory.mktemp("zeek")
    return factories.write_file(directory, factories.make_zeek_log(simulated_day))


@pytest.fixture(scope="module")
def context_free_model(zeek_log):
    return flowvax.train(zeek_log, 0.01, method="tree", context="off", **UNHARDENED)


@pytest.fixture(scope="module")
def zeek_examples(context_free_model, zeek_log):
    return flowvax.audit(context_free_model, zeek_log, rows=60, **EVASION_ONLY).examples


def test_examples_from_a_zeek_log_have_its_columns(zeek_examples, simulated_day):
    assert zeek_examples.columns == factories.make_zeek_table(simulated_day).columns


def test_examples_from_a_zeek_log_raise_no_alert(zeek_examples, context_free_model):
    assert zeek_examples.height > 0
    assert not context_free_model.score(zeek_examples)["alert"].any()


def test_slowdown_alone_evades_host_context(zeek_log):
    context_model = flowvax.train(zeek_log, 0.01, method="tree", **UNHARDENED)
    attacker = flowvax.Attacker(0, 0, 0, slowdown=1000)
    audit = flowvax.audit(context_model, zeek_log, attacker, **EVASION_ONLY)
    assert audit.evasion.dimensions == {"slowdown": 1.0}
    assert (audit.examples["slowdown"] > 1).all()


@pytest.fixture(scope="module")
def no_budget_audit(table_model):
    """An audit on a table in which no column is marked as controlled by the attacker."""
    return flowvax.audit(table_model, factories.make_table(300, 1), **EVASION_ONLY)


def test_recall_under_attack_is_none_without_controlled_columns(no_budget_audit):
    assert no_budget_audit.evasion.attacked_recall is None
    assert no_budget_audit.evasion.certified_recall is None


def test_unmeasured_evasion_is_the_first_finding(no_budget_audit):
    assert no_budget_audit.findings[0].kind == "not measured"
    assert "--attacker COLUMN=MOST" in no_budget_audit.findings[0].advice


def test_unmeasured_recall_does_not_reach_any_minimum(no_budget_audit):
    assert not no_budget_audit.has_min_recall(0)


def test_column_budget_evades_only_the_family_that_depends_on_the_column(table_model):
    attacker = flowvax.Attacker(adds={"wait": 2})
    audit = flowvax.audit(table_model, factories.make_table(300, 1), attacker, **EVASION_ONLY)
    assert audit.evasion.families["probe"].attacked_recall < 0.2
    assert audit.evasion.families["flood"].attacked_recall > 0.8


def test_columns_of_unknown_dependence_are_free_in_the_certificate(table_model):
    attacker = flowvax.Attacker(adds={"wait": 0.001})
    audit = flowvax.audit(table_model, factories.make_table(300, 1), attacker, **EVASION_ONLY)
    assert set(audit.evasion.free_columns) == set(table_model.encoder.feature_slices) - {"wait"}
    assert audit.evasion.families["flood"].certified_recall == 0
    assert any("holds for any value of them" in note for note in audit.notes)


def test_columns_that_are_declared_fixed_are_certified(table_model):
    adds = dict.fromkeys(table_model.encoder.feature_slices, 0) | {"wait": 0.001}
    attacker = flowvax.Attacker(adds=adds)
    audit = flowvax.audit(table_model, factories.make_table(300, 1), attacker, **EVASION_ONLY)
    assert audit.evasion.free_columns == []
    assert audit.evasion.families["flood"].certified_recall > 0.8


def test_unlabelled_input_is_rejected(model, flows):
    with pytest.raises(flowvax.InputError, match="has no labels"):
        flowvax.audit(model, factories.drop_labels(flows))


def test_input_without_attacks_is_rejected(model, flows):
    with pytest.raises(flowvax.InputError, match="no labelled attacks"):
        flowvax.audit(model, flows.filter(label="benign"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rows": 0}, "rows must be at least 1, got 0"),
        ({"queries": 0}, "queries must be at least 1, got 0"),
        ({"time_limit": float("nan")}, "time_limit must be at least 0 seconds, got nan"),
        ({"threshold": 0.0}, "'threshold' cannot be used with a flowvax model"),
        ({"columns": ["duration"]}, "'columns' cannot be used with a flowvax model"),
    ],
)
def test_invalid_keyword_is_rejected(keywords, message, model, flows):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.audit(model, flows, **keywords)


@pytest.mark.parametrize("name", ["audit", "inspect", "explain_model", "Attacker"])
def test_docstring_lists_every_parameter(name):
    function = getattr(flowvax, name)
    for parameter_name in inspect.signature(function).parameters:
        assert f"\n{parameter_name} : " in inspect.getdoc(function)


@pytest.fixture(scope="module")
def full_audit():
    """An audit with the GAN and poisoning tests."""
    model = flowvax.train(factories.make_table(1000), 0.02, method="forest", **UNHARDENED)
    return flowvax.audit(model, factories.make_table(3000, 1))


def test_generated_attacks_are_mostly_classified_correctly(full_audit):
    assert full_audit.evasion.gan.generated.benign_rate < 0.3
    assert full_audit.evasion.gan.generated.wrong_family_rate < 0.1


def test_gan_generates_every_family(full_audit):
    assert set(full_audit.evasion.gan.families) == {"flood", "probe"}


def test_poisoning_has_a_trial_for_every_kind_and_rate(full_audit):
    trials_by_kind = full_audit.poisoning.trials
    assert list(trials_by_kind) == ["gan", "flipped", "relabelled", "slipped"]
    for trials in trials_by_kind.values():
        assert [trial.rate for trial in trials] == [0, 0.01, 0.05, 0.1, 0.25]


def test_relabelling_reduces_undefended_recall(full_audit):
    assert full_audit.poisoning.trials["relabelled"][-1].undefended.test.recall < 0.5


def test_defence_preserves_recall_under_relabelling(full_audit):
    baseline, *_, worst = full_audit.poisoning.trials["relabelled"]
    assert worst.defended.test.recall > baseline.defended.test.recall - 0.03


def test_defence_excludes_about_as_many_rows_as_were_relabelled(full_audit):
    worst = full_audit.poisoning.trials["relabelled"][-1]
    assert worst.defended.excluded_count == pytest.approx(worst.poisoned_row_count, rel=0.1)


def test_undefended_model_is_advised_to_exclude_label_errors(full_audit):
    assert any("Set suspect labels aside" in finding.advice for finding in full_audit.findings)


def test_result_round_trips_through_strict_json(full_audit):
    result = full_audit.to_dict()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
