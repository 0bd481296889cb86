import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.errors import InputError
from flowvax.sources.capture import Limits
from flowvax.sources.capture.simulated import write_capture
from tests import factories

TRAINING_OPTIONS = {"false_alarms": 0.02, "method": "tree", "hold_out": False, "harden": False}


@pytest.fixture(scope="module")
def simulated_flows():
    return flowvax.simulate(5, 0.05).filter(pl.col("src_packets") < 2_000, pl.col("duration") < 900)


@pytest.fixture(scope="module")
def capture_path(simulated_flows, tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "day.pcap"
    write_capture(simulated_flows, path)
    return path


@pytest.fixture(scope="module")
def cicflowmeter_table(simulated_flows):
    header_length = pl.when(pl.col("protocol") == 6).then(52).otherwise(28)
    src_packets = pl.col("src_packets")
    dst_packets = pl.col("dst_packets")
    return simulated_flows.select(
        **{
            "Destination Port": "dst_port",
            "Protocol": "protocol",
            "Flow Duration": (pl.col("duration") * 1e6).round(),
            "Total Fwd Packets": src_packets,
            "Total Backward Packets": dst_packets,
            "Total Length of Fwd Packets": pl.col("src_bytes") - src_packets * header_length,
            "Total Length of Bwd Packets": pl.col("dst_bytes") - dst_packets * header_length,
            "Fwd Header Length": src_packets * (header_length - 20),
            "Bwd Header Length": dst_packets * (header_length - 20),
            "Flow IAT Mean": pl.col("duration") * 1e6 / src_packets,
            "Label": pl.col("family").fill_null("BENIGN"),
        }
    )


def test_write_capture_returns_the_packet_count(simulated_flows, tmp_path):
    flows = simulated_flows.head(100)
    expected_count = flows["src_packets"].sum() + flows["dst_packets"].sum()
    assert write_capture(flows, tmp_path / "capture.pcap") == expected_count


def test_metering_the_capture_gives_the_simulated_flows(simulated_flows, capture_path):
    expected = simulated_flows.drop("origin", "label", "family")
    assert set(expected["state"]) == {"S0", "REJ", "SF", "RSTO"}
    flows = pl.concat(flowvax.read(capture_path, limits=Limits(max_flows=5_000)).export())
    assert_frame_equal(flows.select(expected.columns).sort("start"), expected)


def test_capture_and_zeek_log_get_the_same_predictions(
    log_model, simulated_flows, capture_path, tmp_path
):
    log_path = factories.write_file(tmp_path, factories.make_zeek_log(simulated_flows))
    sort_columns = ["src_ip", "src_port", "dst_ip", "dst_port", "score"]
    from_log = log_model.score(log_path).sort(sort_columns)
    from_capture = log_model.score(capture_path).sort(sort_columns)
    assert 0 < from_log["alert"].mean() < 1
    assert_frame_equal(from_log.select("score", "alert"), from_capture.select("score", "alert"))


def test_write_capture_rejects_unsupported_states(simulated_flows, tmp_path):
    with pytest.raises(InputError, match="must be TCP or UDP with a state of S0, REJ, SF, RSTO"):
        write_capture(simulated_flows.with_columns(state=pl.lit("OTH")), tmp_path / "capture.pcap")


def test_cicflowmeter_model_rejects_a_capture(cicflowmeter_table, capture_path):
    model = flowvax.train(cicflowmeter_table, **TRAINING_OPTIONS)
    with pytest.raises(InputError, match=r"trained on cic.*flow_iat_mean.*--features portable"):
        model.score(capture_path)


def test_portable_cicflowmeter_model_scores_a_capture(
    cicflowmeter_table, simulated_flows, capture_path
):
    model = flowvax.train(cicflowmeter_table, features="portable", **TRAINING_OPTIONS)
    attack_fraction = (simulated_flows["label"] == "attack").mean()
    assert model.score(capture_path)["alert"].mean() == pytest.approx(attack_fraction, abs=0.05)
