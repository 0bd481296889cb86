import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from tests import factories
from tests.factories import make_ugr_line

CLIENT = ("10.0.0.1", 40000)
SERVER = ("10.0.0.2", 443)


def read_flows(directory, *lines):
    return flowvax.read(factories.write_file(directory, "".join(lines))).frame


def test_two_directions_become_one_flow_from_client(tmp_path):
    reply = make_ugr_line(0, *SERVER, *CLIENT, packets=9, size=9000)
    flow = read_flows(tmp_path, reply, make_ugr_line(2, *CLIENT, *SERVER))
    expected = {
        "src_ip": "10.0.0.1",
        "dst_port": 443,
        "src_packets": 5,
        "dst_packets": 9,
        "src_bytes": 500,
        "dst_bytes": 9000,
        "duration": 3,
        "state": "SF",
    }
    assert flow.select(*expected).to_dicts() == [expected]


@pytest.mark.parametrize("labels", [("dos", "background"), ("background", "dos")])
def test_pair_is_attack_if_either_record_is(labels, tmp_path):
    request = make_ugr_line(0, *CLIENT, *SERVER, label=labels[0])
    flows = read_flows(tmp_path, request, make_ugr_line(0, *SERVER, *CLIENT, label=labels[1]))
    assert flows.select("_label", "_family").rows() == [("attack", "dos")]


def test_records_outside_window_stay_unanswered(tmp_path):
    request = make_ugr_line(0, *CLIENT, *SERVER, "....S.")
    flows = read_flows(tmp_path, request, make_ugr_line(31, *SERVER, *CLIENT))
    assert flows.select("dst_packets", "state").rows() == [(0, "S0"), (0, "SH")]


def test_echo_request_pairs_with_its_reply(tmp_path):
    flows = read_flows(
        tmp_path,
        make_ugr_line(0, "10.0.0.2", 0, "10.0.0.1", 0, protocol="ICMP"),
        make_ugr_line(0, "10.0.0.1", 0, "10.0.0.2", 2048, protocol="ICMP"),
    )
    assert flows["src_ip", "src_port", "dst_port", "dst_packets"].rows() == [("10.0.0.1", 8, 0, 5)]


def test_icmp_errors_in_opposite_directions_are_not_paired(tmp_path):
    flows = read_flows(
        tmp_path,
        make_ugr_line(0, "10.0.0.2", 0, "10.0.0.1", 771, protocol="ICMP"),
        make_ugr_line(0, "10.0.0.1", 0, "10.0.0.2", 771, protocol="ICMP"),
    )
    assert flows["src_port", "dst_port", "dst_packets"].rows() == [(3, 3, 0)] * 2


def test_pairing_keeps_every_connection_and_byte(tmp_path):
    log = factories.make_ugr_log(1000)
    flows = read_flows(tmp_path, log)
    assert flows.height == 1000
    expected_bytes = sum(int(line.split(",")[11]) for line in log.splitlines())
    assert (flows["src_bytes"] + flows["dst_bytes"]).sum() == expected_bytes


def test_pairing_does_not_depend_on_batch_size(tmp_path, small_batches):
    log = factories.make_ugr_log(1000)
    expected = read_flows(tmp_path, log)
    small_batches()
    assert_frame_equal(read_flows(tmp_path, log), expected)


def test_score_gives_each_record_a_row_with_its_pairs_score(tmp_path, small_batches):
    log = factories.write_file(tmp_path, factories.make_ugr_log(600))
    model = flowvax.train(log, 0.02, method="forest", **factories.FAST_TRAINING_OPTIONS)
    model.save(tmp_path / "model")
    small_batches()
    scores = flowvax.load(tmp_path / "model").score(log)
    records = pl.read_csv(log, has_header=False)
    assert scores["src_ip", "dst_ip", "src_port", "dst_port"].rows() == records[:, 2:6].rows()
    pairs = scores.group_by("flow_id").agg(pl.len(), pl.col("score").n_unique())
    assert dict(pairs["len"].value_counts().rows()) == {2: 480, 1: 120}
    assert pairs["score"].max() == 1


def test_records_of_two_observers_stay_unpaired_when_unused_columns_are_dropped(tmp_path):
    definition = 'name = "taps"\nextends = "aws-vpc"\n[columns]\ninterface_id = "text"\n'
    log = (
        "interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end\n"
        "eni-a 10.0.0.1 10.0.0.2 50000 443 6 5 500 1700000000 1700000010\n"
        "eni-b 10.0.0.2 10.0.0.1 443 50000 6 5 500 1700000000 1700000010\n"
    )
    format_path = factories.write_file(tmp_path, definition, "taps.toml")
    flows = flowvax.read(factories.write_file(tmp_path, log), format=format_path)
    assert len(flows.drop_unused_columns()) == 2
