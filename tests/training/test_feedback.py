from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

import flowvax
from flowvax.errors import InputError
from tests.factories import FAST_TRAINING_OPTIONS, drop_labels, write_file

TRAINING_OPTIONS = {"hold_out": False, "harden": False, **FAST_TRAINING_OPTIONS}


class Triage(NamedTuple):
    """An unlabelled day of flows, and the true verdict on each incident that `detect` raised."""

    flows: pl.DataFrame
    flagged_path: Path
    verdicts: dict[str, str]
    benign_flow_count: int
    attack_flow_count: int


@pytest.fixture(scope="module")
def triage(tmp_path_factory):
    benign_flows = drop_labels(flowvax.simulate(0, 0.1, attacks=False))
    anomaly_detector = flowvax.train(benign_flows, 0.02, **TRAINING_OPTIONS)
    labelled_flows = flowvax.simulate(1, 0.5)
    flows = drop_labels(labelled_flows)
    flagged_path = tmp_path_factory.mktemp("triage") / "flagged.jsonl"
    list(flowvax.detect(anomaly_detector, flows, flagged=flagged_path, per_flow=True))

    flagged = pl.read_ndjson(flagged_path).drop("family")
    verdict_table = (
        flagged.join(labelled_flows, ["src_ip", "src_port", "dst_ip"])
        .group_by("incident")
        .agg(verdict=pl.col("family").fill_null("benign").mode().min())
    )
    is_benign = flagged.join(verdict_table, "incident")["verdict"] == "benign"
    return Triage(
        flows=flows,
        flagged_path=flagged_path,
        verdicts=dict(verdict_table.rows()),
        benign_flow_count=is_benign.sum(),
        attack_flow_count=(~is_benign).sum(),
    )


@pytest.fixture(scope="module")
def feedback(triage):
    return flowvax.Feedback(triage.flagged_path, triage.verdicts)


@pytest.fixture(scope="module")
def retrained_model(triage, feedback):
    return flowvax.train(triage.flows, 0.02, feedback=feedback, **TRAINING_OPTIONS)


@pytest.fixture(scope="module")
def sampled_model(triage, feedback):
    return flowvax.train(
        triage.flows, 0.02, feedback, method="tree", max_rows=300, **TRAINING_OPTIONS
    )


def test_verdicts_label_matching_flows(retrained_model, triage):
    assert retrained_model.training.rows["attack"] == triage.attack_flow_count


def test_matching_flows_are_not_duplicated(retrained_model, triage):
    assert sum(retrained_model.training.rows.values()) == triage.flows.height


def test_retrained_model_predicts_families_from_verdicts(retrained_model):
    flows = flowvax.simulate(2, 0.5)
    floods = retrained_model.score(flows).filter(flows["family"].eq_missing("flood"))
    assert floods["family"].eq_missing("flood").mean() > 0.5


def test_flagged_flows_missing_from_input_are_appended(triage, feedback):
    other_day = flowvax.simulate(3, 0.1, attacks=False)
    model = flowvax.train(other_day, 0.02, feedback=feedback, method="tree", hold_out=False)
    assert model.training.rows["attack"] == triage.attack_flow_count
    other_count = model.training.rows["benign"] + model.training.rows["unknown"]
    assert other_count == other_day.height + triage.benign_flow_count


def test_informal_spreadsheet_of_verdicts_is_parsed(triage, tmp_path):
    first, second, third, fourth = sorted(triage.verdicts)[:4]
    spreadsheet = (
        f"Triage\n\nIncident;Verdict;Note\n{first.upper()};False positive;ours\n\n"
        f"{second}; Port Scan ;\n{third};TP;\n{fourth};;later\n"
    )
    feedback = flowvax.Feedback(triage.flagged_path, write_file(tmp_path, spreadsheet))
    model = flowvax.train(triage.flows, feedback=feedback, method="tree", hold_out=False)
    assert "Verdicts on 3 incidents (attack 1, benign 1, port scan 1)" in " ".join(model.notes)


@pytest.mark.parametrize(
    ("spreadsheet", "message"),
    [
        ("incident,verdict\nabc,benign\n", "has no flow of the incidents 'abc'"),
        ("incident,verdict\nabc,benign\nabc,scan\n", "two different verdicts"),
        ("incident,opinion\nabc,benign\n", "lacks the columns 'verdict'"),
    ],
)
def test_invalid_verdicts_are_rejected(spreadsheet, message, triage, tmp_path):
    with pytest.raises(InputError, match=message):
        flowvax.Feedback(triage.flagged_path, write_file(tmp_path, spreadsheet))


def test_sampling_keeps_every_flow_with_attack_verdict(sampled_model, triage):
    assert sampled_model.training.rows["attack"] == triage.attack_flow_count


def test_sampling_with_feedback_counts_whole_input(sampled_model, triage):
    assert sum(sampled_model.training.rows.values()) == triage.flows.height


def test_sampling_subsamples_flows_with_benign_verdict(sampled_model, triage):
    assert 300 <= sampled_model.calibration.row_count < 300 + triage.benign_flow_count / 3
