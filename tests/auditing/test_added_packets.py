"""Audits and hardening of research formats, checked with packets that an oracle adds."""

import numpy as np
import polars as pl
import pytest

import flowvax
from tests import factories
from tests.adversarial import packet_oracle as oracle

EVASION_ONLY = {"queries": 300, "rows": 60, "gan": False, "poisoning": False}
TRAINING_OPTIONS = {"method": "forest", "hold_out": False, **factories.FAST_TRAINING_OPTIONS}


def make_flows(flow_count, seed):
    """Return scans and benign flows in turn. The latter have one more packet, a large one."""
    rng = np.random.default_rng(seed)
    flows = []
    for _ in range(flow_count // 2):
        syn = oracle.Packet(0, True, 0, 20, oracle.SYN, 254, 1024)
        scan = [syn, oracle.Packet(int(rng.integers(20, 90)), False, 0, 20, oracle.RST, 252, 0)]
        payload = int(rng.integers(1200, 1460))
        delay = oracle.draw_log_uniform(rng, 4_000_000)
        flows += [scan, oracle.append_packets(scan, [payload], [delay], None, oracle.ACK, 2)]
    return flows


def measure_cic(flows):
    """Return rows of the original CICIDS2017, which has one column twice."""
    rows = pl.DataFrame(oracle.measure_cic(packets, is_corrected=False) for packets in flows)
    return rows.with_columns(pl.col("fwd_header_length").alias("Fwd Header Length.1"))


def add_labels(rows):
    return rows.with_columns(label=np.tile(["attack", "benign"], rows.height // 2))


def measure_recall_with_one_packet(model, flows):
    attacks = flows[::2]
    variants = [
        oracle.append_packets(packets, [payload], [delay], None, oracle.ACK, len(packets))
        for packets in attacks
        for payload in (0, 500, 1024)
        for delay in (3, 4_000_000)
    ]
    alerts = model.score(measure_cic(variants))["alert"].to_numpy()
    return alerts.reshape(len(attacks), -1).all(axis=1).mean()


@pytest.fixture(scope="module")
def training_rows():
    return add_labels(measure_cic(make_flows(500, seed=0)))


@pytest.fixture(scope="module")
def test_flows():
    return make_flows(100, seed=1)


@pytest.fixture(scope="module")
def unhardened_model(training_rows):
    return flowvax.train(training_rows, 0.01, harden=False, **TRAINING_OPTIONS)


@pytest.fixture(scope="module")
def unhardened_audit(unhardened_model, test_flows):
    return flowvax.audit(unhardened_model, add_labels(measure_cic(test_flows)), **EVASION_ONLY)


def test_audit_reports_no_more_than_one_added_packet_leaves(
    unhardened_audit, unhardened_model, test_flows
):
    evasion = unhardened_audit.evasion
    recall = measure_recall_with_one_packet(unhardened_model, test_flows)
    assert evasion.certified_recall <= evasion.attacked_recall <= recall < evasion.clean_recall / 2


def test_audit_also_certifies_the_attacker_that_only_appends(unhardened_model, test_flows):
    rows = add_labels(measure_cic(test_flows))
    options = {"packets": 1, "payload": 20, "headers": False}
    default, appending = (
        flowvax.audit(
            unhardened_model, rows, flowvax.Attacker(**options, inserts=inserts), **EVASION_ONLY
        ).evasion
        for inserts in (True, False)
    )
    assert default.certified_appending_recall == pytest.approx(appending.certified_recall)
    assert appending.certified_recall > 0
    assert appending.certified_appending_recall is None


def test_audit_counts_the_attacked_flows_that_were_in_training(unhardened_model, training_rows):
    audit = flowvax.audit(unhardened_model, training_rows.head(40), **EVASION_ONLY)
    assert any("20 of the 20 attacked flows were also in training" in note for note in audit.notes)


def test_examples_raise_no_alert(unhardened_audit, unhardened_model):
    assert unhardened_audit.examples.height > 0
    assert not unhardened_model.score(unhardened_audit.examples)["alert"].any()


def test_examples_update_a_column_that_the_model_does_not_read(unhardened_audit):
    examples = unhardened_audit.examples
    assert (examples["fwd_header_length"] > 20).any()
    assert examples["Fwd Header Length.1"].to_list() == examples["fwd_header_length"].to_list()


def test_audit_finds_the_evasion_that_pads_an_existing_packet():
    scans = make_flows(200, seed=2)[::2]
    benign_flows = [oracle.pad_packets(packets, [300]) for packets in scans]
    flows = [packets for pair in zip(scans, benign_flows, strict=True) for packets in pair]
    rows = add_labels(measure_cic(flows))
    model = flowvax.train(rows, 0.05, harden=False, **TRAINING_OPTIONS)
    attacker = flowvax.Attacker(packets=0, seconds=0, headers=False)
    evasion = flowvax.audit(model, rows, attacker, **EVASION_ONLY).evasion
    assert (evasion.clean_recall, evasion.attacked_recall) == (1, 0)


def test_hardened_model_keeps_its_recall_with_one_added_packet(training_rows, test_flows):
    model = flowvax.train(training_rows, 0.01, **TRAINING_OPTIONS)
    assert measure_recall_with_one_packet(model, test_flows) > 0.9


@pytest.mark.parametrize(("headers", "expected_recall"), [(True, 0), (False, 1)])
def test_attacker_lowers_a_ttl_that_reveals_the_attack(headers, expected_recall):
    rng = np.random.default_rng(2)
    flows = [oracle.set_forward_headers(oracle.make_flow(rng), ttl) for ttl in (254, 31) * 100]
    rows = add_labels(pl.DataFrame(map(oracle.measure_unsw, flows)))
    model = flowvax.train(rows, 0.05, harden=False, **TRAINING_OPTIONS | {"method": "tree"})
    audit = flowvax.audit(model, rows, flowvax.Attacker(headers=headers), **EVASION_ONLY)
    assert audit.evasion.attacked_recall == audit.evasion.certified_recall == expected_recall
