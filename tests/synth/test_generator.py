import io
from itertools import chain, repeat

import numpy as np
import polars as pl
import pytest
from scipy.stats import ks_2samp
from typer.testing import CliRunner

import flowvax
from flowvax import Generator
from flowvax.cli.app import app
from flowvax.pipeline.writers import write_table
from flowvax.synth import fitting, training
from flowvax.synth.gan import Gan
from flowvax.synth.networks import Layer
from flowvax.synth.quality import measure_quality, select_held_out_rows
from flowvax.synth.training_table import build_training_table
from tests import factories

# Each distinct configuration and column count costs one compilation of the training loop.
SMALL_GAN = {"generator": (48,), "discriminator": (32,), "steps": 400}
UNDERTRAINED_GAN = SMALL_GAN | {"steps": 20}
ROWS = factories.make_table(3000).with_columns(
    padding=pl.when(pl.col("service") == "web")
    .then(pl.col("size") * 3 + pl.col("hops"))
    .otherwise(0),
)
MIN_FLOOD_SIZE = 1200


def count_labels(rows):
    return dict(rows["label"].value_counts().rows())


@pytest.fixture(scope="module")
def generator():
    return Generator.fit(ROWS, **SMALL_GAN)


@pytest.fixture(scope="module")
def generated_rows(generator):
    return generator.sample()


# Sampling


def test_sample_has_the_input_columns_and_the_marker(generated_rows):
    assert generated_rows.columns == [*ROWS.columns, "flowvax_synthetic"]


def test_sample_without_the_marker_has_only_the_input_columns(generator):
    assert generator.sample(5, marker=False).columns == ROWS.columns


def test_sample_has_the_input_class_sizes(generated_rows):
    assert count_labels(generated_rows) == count_labels(ROWS)


@pytest.mark.parametrize("label", ["normal", "flood", "probe"])
@pytest.mark.parametrize("column_name", ["size", "wait", "hops", "padding"])
def test_sample_follows_the_distribution_of_each_class(generated_rows, label, column_name):
    generated = generated_rows.filter(label=label)[column_name]
    real = ROWS.filter(label=label)[column_name]
    assert ks_2samp(generated, real).statistic < 0.15


def test_point_mass_keeps_its_dependence_on_a_category(generated_rows):
    has_no_padding = generated_rows["padding"] == 0
    assert (has_no_padding == (generated_rows["service"] != "web")).mean() > 0.93


def test_sample_by_family_gives_rows_of_that_family(generator):
    rows = generator.sample({"flood": 500})
    assert count_labels(rows) == {"flood": 500}
    assert (rows["size"] > MIN_FLOOD_SIZE).mean() > 0.95


def test_sample_by_family_filters_out_atypical_rows():
    generator = Generator.fit(ROWS, **UNDERTRAINED_GAN)
    unfiltered_sizes = generator.sample().filter(label="flood")["size"]
    filtered_sizes = generator.sample({"flood": 400})["size"]
    assert (filtered_sizes > MIN_FLOOD_SIZE).mean() > (
        unfiltered_sizes > MIN_FLOOD_SIZE
    ).mean() + 0.1


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        (-1, "rows must be at least 0, got -1"),
        (0, "no rows to generate: rows is 0"),
        ({}, "no rows to generate: every family is large enough"),
        ({"worm": 5}, "no family 'worm'; use one of 'benign'"),
    ],
)
def test_sample_rejects_invalid_rows(generator, rows, expected_message):
    with pytest.raises(flowvax.InputError, match=expected_message):
        generator.sample(rows)


def test_balancing_counts_reach_the_largest_class(generator):
    sizes = count_labels(ROWS)
    expected = {family: sizes["normal"] - sizes[family] for family in ("flood", "probe")}
    assert generator.get_balancing_counts() == expected


def test_same_seeds_give_the_same_rows(generator):
    refitted = Generator.fit(ROWS, **SMALL_GAN)
    assert refitted.sample(200, seed=1).equals(generator.sample(200, seed=1))


def test_different_sampling_seeds_give_different_rows(generator):
    assert not generator.sample(200, seed=2).equals(generator.sample(200, seed=1))


def test_loaded_generator_gives_the_same_rows(generator, tmp_path):
    generator.save(tmp_path / "saved")
    assert Generator.load(tmp_path / "saved").sample(300).equals(generator.sample(300))


def test_flows_that_differ_only_in_source_port_are_not_rejected_as_copies():
    constant_size = [{"src_port": 1024 + 17 * i} for i in range(1500)]
    varying_size = [{"src_port": 1030 + 17 * i, "src_bytes": 400 + i} for i in range(1500)]
    flows = factories.make_flows(*constant_size, *varying_size)
    rows = Generator.fit(flows, **SMALL_GAN).sample()
    assert (rows["src_bytes"] == 300).mean() == pytest.approx(0.5, abs=0.06)


# Quality metrics


@pytest.fixture(scope="module")
def training_table():
    return build_training_table(flowvax.read(ROWS), learn_addresses=False, seed=0)


@pytest.fixture(scope="module")
def held_out_mask(training_table):
    return select_held_out_rows(training_table.class_indices, np.random.default_rng(0))


@pytest.fixture(scope="module")
def training_rows(training_table, held_out_mask):
    return training_table.rows.filter(~held_out_mask)


@pytest.fixture(scope="module")
def quality_of(generator, training_table, held_out_mask):
    """A function that measures the quality of a GAN whose output is the given rows."""

    def measure_rows(rows):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(Gan, "sample", lambda *_: rows)
            return measure_quality(generator.gan, training_table, held_out_mask, seed=0)

    return measure_rows


@pytest.fixture(scope="module")
def noise_quality(quality_of, training_rows):
    return quality_of(
        training_rows.with_columns(pl.col("padding").shuffle(1), pl.col("size").shuffle(2) - 300)
    )


def test_fitted_generator_gives_only_valid_rows(generator):
    assert generator.quality.valid == 1


def test_fitted_generator_does_not_copy(generator):
    assert generator.quality.copies == 0
    assert generator.quality.near_copies == pytest.approx(0.5, abs=0.12)  # only 300 held-out rows


def test_fitted_generator_gives_useful_training_data(generator):
    assert generator.quality.train_on_synthetic_f1 > 0.95


def test_quality_detects_exact_copies(quality_of, training_rows):
    quality = quality_of(training_rows)
    assert quality.copies == pytest.approx(1)
    assert max(quality.column_distances.values()) == pytest.approx(0)


def test_quality_detects_near_copies(quality_of, training_rows):
    assert quality_of(training_rows.with_columns(pl.col("wait") * 1.0001)).near_copies > 0.9


def test_noise_has_a_higher_detection_auc(noise_quality, generator):
    assert noise_quality.detection_auc > generator.quality.detection_auc


def test_noise_has_a_higher_correlation_error(noise_quality, generator):
    assert noise_quality.correlation_error > 2 * generator.quality.correlation_error


def test_column_distance_matches_scipy(noise_quality, training_rows):
    expected = ks_2samp(training_rows["size"], training_rows["size"] - 300).statistic
    assert noise_quality.column_distances["size"] == pytest.approx(expected)


def test_noise_has_invalid_rows(noise_quality):
    assert noise_quality.valid < 0.9


def test_noise_is_poor_training_data(noise_quality):
    assert noise_quality.train_on_synthetic_f1 < 0.6


# Known formats. The GAN is undertrained, because validity must not depend on training.


@pytest.fixture(scope="module")
def simulated_flows():
    flows = flowvax.simulate(0, 0.05)
    # One real address lies in the network that surrogate addresses are drawn from.
    return flows.with_columns(pl.col("dst_ip").replace({"10.0.0.2": "198.18.0.7"}))


@pytest.fixture(scope="module")
def zeek_rows(simulated_flows, tmp_path_factory):
    text = factories.make_zeek_log(simulated_flows)
    path = factories.write_file(tmp_path_factory.mktemp("zeek"), text)
    return Generator.fit(path, **UNDERTRAINED_GAN).sample(3000)


@pytest.fixture(scope="module")
def reread_zeek_flows(zeek_rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("output") / "generated.csv"
    write_table([zeek_rows], path)
    return flowvax.read(path)


def test_zeek_rows_have_the_input_columns(zeek_rows, simulated_flows):
    assert zeek_rows.columns[:-1] == factories.make_zeek_table(simulated_flows).columns


def test_zeek_rows_have_no_real_address(zeek_rows, simulated_flows):
    real_addresses = {*simulated_flows["src_ip"], *simulated_flows["dst_ip"]}
    assert not {*zeek_rows["id.orig_h"], *zeek_rows["id.resp_h"]} & real_addresses


def test_zeek_booleans_keep_their_spelling(zeek_rows):
    assert set(zeek_rows["local_orig"]) == {"T", "F"}


def test_zeek_byte_counts_are_consistent_with_packet_counts(zeek_rows):
    assert (zeek_rows["orig_ip_bytes"] >= 20 * zeek_rows["orig_pkts"]).all()
    assert (zeek_rows.filter(resp_pkts=0)["resp_ip_bytes"] == 0).all()


def test_unseen_protocol_and_state_pair_is_resampled(zeek_rows):
    assert zeek_rows.filter(proto="udp", conn_state="REJ").height < 3


def test_zeek_rows_are_read_back_as_zeek(reread_zeek_flows):
    assert reread_zeek_flows.format == "zeek"


def test_zeek_times_are_within_the_real_range(reread_zeek_flows, simulated_flows):
    real = simulated_flows["start"]
    generated = reread_zeek_flows.frame["start"]
    assert real.min() <= generated.min() < generated.max() <= real.max()


@pytest.fixture(scope="module")
def cic_generator(simulated_flows):
    table = simulated_flows.select(
        pl.col("protocol").alias(" Protocol"),
        ((pl.col("duration") * 1e6).round() + 1).alias(" Flow Duration"),
        (pl.col("src_packets") + 1).alias(" Total Fwd Packets"),
        pl.lit(-1).alias("Fwd Packets/s"),
        (pl.col("src_port") % 2).alias(" SYN Flag Count"),
        pl.col("label").alias(" Label"),
    )
    return Generator.fit(table, **UNDERTRAINED_GAN)


def test_derived_column_is_not_learned(cic_generator):
    learned_names = [codec.name for codec in cic_generator.gan.spec.codecs]
    assert "total_fwd_packets" in learned_names
    assert "fwd_packets_s" not in learned_names


def test_derived_column_is_recomputed(cic_generator):
    rows = cic_generator.sample()
    expected = rows[" Total Fwd Packets"] * 1e6 / rows[" Flow Duration"]
    np.testing.assert_allclose(rows["Fwd Packets/s"], expected)


def test_udp_rows_have_no_tcp_flags(cic_generator):
    udp_rows = cic_generator.sample().filter(pl.col(" Protocol") == 17)
    assert set(udp_rows[" SYN Flag Count"]) == {0}


# Degenerate columns and classes


@pytest.fixture(scope="module")
def degenerate_table():
    row_index = pl.int_range(pl.len())
    category_ids = (row_index // 2 * 2).clip(2000) % 100_000 + row_index // 100_000
    return factories.make_table(120_000).with_columns(
        constant=7,
        empty=None,
        sparse=pl.when(pl.col("hops") > 8).then("hops"),
        high_cardinality=pl.format("v{}", category_ids),
        label=pl.when(row_index == 5).then(pl.lit("singleton")).otherwise("label"),
    )


@pytest.fixture(scope="module")
def degenerate_generator(degenerate_table):
    return Generator.fit(degenerate_table, **SMALL_GAN)


@pytest.fixture(scope="module")
def degenerate_rows(degenerate_generator):
    return degenerate_generator.sample({"singleton": 20, "benign": 2000})


def test_high_cardinality_column_does_not_enlarge_the_network(degenerate_generator):
    assert sum(degenerate_generator.gan.spec.network.bin_counts) < 200


def test_high_cardinality_column_has_only_real_values(degenerate_rows, degenerate_table):
    assert set(degenerate_rows["high_cardinality"]) <= set(degenerate_table["high_cardinality"])


def test_class_of_one_row_can_be_sampled(degenerate_rows):
    assert count_labels(degenerate_rows)["singleton"] == 20


def test_constant_column_stays_constant(degenerate_rows):
    assert set(degenerate_rows["constant"]) == {7}


def test_empty_column_stays_empty(degenerate_rows):
    assert set(degenerate_rows["empty"]) == {None}


def test_sparse_column_keeps_its_null_fraction(degenerate_rows, degenerate_table):
    expected = degenerate_table["sparse"].is_null().mean()
    assert degenerate_rows["sparse"].is_null().mean() == pytest.approx(expected, abs=0.08)


# The networks and options of the papers

PAPER_WEIGHT_SHAPES = {
    "yilmaz": [(32, 64), *[(64, 64)] * 4, (64, 5)],
    "alshahrani": [(32, 128), (128, 256), (256, 512), (512, 5)],
    "dcgan": [(32, 64), (4, 32, 16), (4, 16, 1)],
}


@pytest.fixture(scope="module", params=PAPER_WEIGHT_SHAPES)
def paper_network(request):
    return request.param


@pytest.fixture(scope="module")
def paper_generator(paper_network):
    return Generator.fit(ROWS[:250], paper_network, steps=40, checked=False)


def test_paper_network_has_the_expected_layers(paper_network, paper_generator):
    shapes = [layer.weights.shape for layer in paper_generator.gan.layers]
    assert shapes == PAPER_WEIGHT_SHAPES[paper_network]


def test_paper_network_output_is_within_the_real_range(paper_generator):
    sizes = paper_generator.sample(50)["size"]
    assert sizes.is_between(ROWS["size"].min(), ROWS["size"].max()).all()


@pytest.fixture(scope="module")
def unconditional_scan_rows(tmp_path_factory):
    path = factories.write_file(tmp_path_factory.mktemp("ugr"), factories.make_ugr_log(150))
    generator = Generator.fit(path, **SMALL_GAN, conditional=False, class_power=0.0, addresses=True)
    return generator.sample({"scan11": 200})


def test_addresses_option_reproduces_real_addresses(unconditional_scan_rows):
    assert (unconditional_scan_rows["src_ip"] == "10.9.9.9").mean() > 0.9


def test_unconditional_gan_gives_rows_of_the_requested_class(unconditional_scan_rows):
    assert (unconditional_scan_rows["flg"] == "....S.").mean() > 0.9


# Training failures


def test_successful_training_has_no_notes(generator):
    assert generator.notes == []


def test_mode_collapse_is_noted(generator, monkeypatch):
    embedding_layer, output_layer = generator.gan.layers
    biases = output_layer.biases.reshape(ROWS.width - 1, -1).copy()
    biases[:, 0] = 99  # every column always takes its first bin
    constant_layer = Layer(
        0 * output_layer.weights, 0 * output_layer.condition_weights, biases.ravel()
    )
    result = training.TrainingResult([embedding_layer, constant_layer], [], restart_count=0)
    monkeypatch.setattr(fitting, "train_networks", lambda *_: result)
    monkeypatch.setattr("flowvax.synth.generator.measure_quality", lambda *_: generator.quality)
    [note] = Generator.fit(ROWS, **SMALL_GAN).notes
    assert "collapsed for 'flood', 'probe', 'normal'" in note


def test_persistent_divergence_raises_an_error():
    with pytest.raises(flowvax.InputError, match="diverged"):
        Generator.fit(ROWS[:200], **UNDERTRAINED_GAN, generator_rate=1e30)


def test_transient_divergence_is_noted(monkeypatch):
    train_round = training._train_round
    finite_flags = chain([True, False], repeat(True))

    def train_round_diverging_once(*args, **kwargs):
        state, metrics, _ = train_round(*args, **kwargs)
        return state, metrics, next(finite_flags)

    monkeypatch.setattr(training, "_train_round", train_round_diverging_once)
    assert "diverged 1 times" in Generator.fit(ROWS[:200], **UNDERTRAINED_GAN).notes[0]


# The command


def run_synth(*arguments):
    result = CliRunner().invoke(app, ["synth", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result


@pytest.fixture(scope="module")
def generator_path(generator, tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "generator.fvx"
    generator.save(path)
    return path


def test_synth_prints_quality_when_writing_to_a_file(generator_path, tmp_path):
    result = run_synth("--generator", generator_path, "-o", tmp_path / "out.csv", "--rows", 10)
    assert "Copies of a real row" in result.stdout


def test_synth_balance_fills_each_attack_family_to_rows(generator_path, tmp_path):
    output_path = tmp_path / "out.csv"
    run_synth("--generator", generator_path, "-o", output_path, "--balance", "--rows", 1000)
    expected = {family: 1000 - count_labels(ROWS)[family] for family in ("flood", "probe")}
    assert count_labels(pl.read_csv(output_path)) == expected


def test_synth_fits_an_input_and_writes_csv_to_stdout(tmp_path):
    ROWS.write_csv(tmp_path / "rows.csv")
    result = run_synth(tmp_path / "rows.csv", "--rows", 25, "--steps", 20)
    assert pl.read_csv(io.StringIO(result.stdout)).shape == (25, ROWS.width + 1)
