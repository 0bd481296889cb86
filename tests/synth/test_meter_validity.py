"""Generated CICFlowMeter rows, checked with arithmetic that is independent of the rules."""

from copy import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax import Generator
from flowvax.schema.validity import RuleChecker
from flowvax.synth import fitting
from flowvax.synth.relations import ColumnRelations
from tests.adversarial import packet_oracle

PACKETS = "(total_fwd_packets + total_bwd_packets)"
PAYLOAD = "(total_length_fwd_packets + total_length_bwd_packets)"
IDENTITIES = [
    "packet_length_max = greatest(fwd_packet_length_max, bwd_packet_length_max)",
    "packet_length_min = least(fwd_packet_length_min, bwd_packet_length_min)",
    f"abs(average_packet_size * {PACKETS} - {PAYLOAD}) < 1e-6",
    f"subflow_fwd_bytes = floor(total_length_fwd_packets / {PACKETS})",
    "idle_max + active_max <= flow_duration",
    "idle_max = 0 or idle_max = flow_iat_max",
    "psh_flag_count = fwd_psh_flags + bwd_psh_flags",
    "total_fwd_packets != 2 or abs(fwd_packet_length_std * sqrt(2) "
    "- (fwd_packet_length_max - fwd_packet_length_min)) < 1e-4",
]


@pytest.fixture(scope="module")
def real_rows():
    rng = np.random.default_rng(0)
    labels = ["BENIGN", "DDoS"] * 200
    flows = (packet_oracle.make_flow(rng, label == "DDoS") for label in labels)
    rows = [packet_oracle.measure_cic(packets, is_corrected=True) for packets in flows]
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(label=pl.Series(labels))


def fit_untrained_generator(rows):
    """Return a generator with random weights, whose rows only the rules can make valid."""

    def initialize_networks(network, encoded, seed, callback):
        layers = network.initialize_layers(
            encoded.class_conditions.shape[1], np.random.default_rng(seed)
        )
        return SimpleNamespace(generator_layers=layers, restart_count=0, history=[])

    with mock.patch.object(fitting, "train_networks", initialize_networks):
        return Generator.fit(rows, generator=(8,), measure=False)


@pytest.fixture(scope="module")
def generator(real_rows):
    return fit_untrained_generator(real_rows)


@pytest.fixture(scope="module")
def generated_rows(generator):
    return generator.sample(2_000)


def test_rows_computed_from_packets_are_valid(real_rows):
    assert flowvax.list_violations(real_rows).is_empty()


@pytest.mark.parametrize("identity", IDENTITIES)
def test_generated_rows_keep_an_identity_of_the_real_rows(real_rows, generated_rows, identity):
    holds = pl.sql_expr(identity).all()
    assert real_rows.cast({pl.Int64: pl.Float64}).select(holds).item()
    assert generated_rows.cast({pl.Int64: pl.Float64}).select(holds).item()


def test_generated_rows_are_valid_and_have_the_requested_classes(generated_rows):
    assert flowvax.is_valid(generated_rows).all()
    assert generated_rows["label"].value_counts()["count"].to_list() == [1_000, 1_000]


def test_saved_generator_keeps_its_rules(generator, generated_rows, tmp_path):
    generator.save(tmp_path / "generator.fvx")
    assert_frame_equal(Generator.load(tmp_path / "generator.fvx").sample(2_000), generated_rows)


def test_generator_stored_without_rules_gets_them_when_loaded(real_rows, tmp_path):
    rows = real_rows.select(pl.col("^.*packet_length_m(in|ax)$", "^total_.*_packets$"), "label")
    with mock.patch.object(RuleChecker, "select_meter_rules", return_value=()):
        generator = fit_untrained_generator(rows)
    gan = replace(generator.gan, spec=replace(generator.gan.spec, meter_rules=None))
    replace(generator, gan=gan).save(tmp_path / "generator.fvx")
    loaded = Generator.load(tmp_path / "generator.fvx")
    assert loaded.sample(500).select(pl.sql_expr(IDENTITIES[0]).all()).item()


def test_relations_of_the_real_rows_are_found():
    rng = np.random.default_rng(0)
    logins = rng.integers(0, 3, 2_000)
    real = pl.DataFrame({"logins": logins, "shells": logins * rng.integers(0, 9, 2_000)})
    real = real.with_columns(total=pl.col("shells") + rng.integers(1, 4, 2_000))
    relations = ColumnRelations.fit(real, tuple(real.columns))
    candidates = pl.DataFrame([(1, 5, 6), (0, 5, 6), (1, 5, 4)], real.columns, orient="row")
    assert relations.is_broken(candidates).tolist() == [False, True, True]
