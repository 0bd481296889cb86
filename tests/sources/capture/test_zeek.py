"""Comparisons of the meter with Zeek's logs of the same traffic."""

import gzip
import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from tests import factories
from tests.sources.capture.metering import run_meter
from tests.sources.capture.packet_factories import make_tcp_exchange, pack_pcap

CAPTURES_WITH_ZEEK_LOGS = [
    "erspan2",
    "eth-padding",
    "eth-wikipedia",
    "geneve",
    "gre",
    "ipv4-frag-gtp",
    "multi-interface",
    "null-loopback-http",
    "pppoe",
    "qinq",
    "ssh",
    "tcp-missing-syn",
    "vlan-mpls-mixed",
    "vxlan",
]
KEY_COLUMNS = ["src_ip", "src_port", "dst_ip", "dst_port", "protocol"]
VALUE_COLUMNS = ["duration", "state", "src_packets", "dst_packets", "src_bytes", "dst_bytes"]
STEP_BY_HISTORY_LETTER = {"S": "S", "H": "SA", "A": "A", "D": "A+9", "F": "FA", "R": "R"}


def read_zeek_baseline(path, temp_directory):
    """Read a log from Zeek's test suite, which has a banner and masked timestamps."""
    lines = [line for line in path.read_text().splitlines() if not line.startswith("###")]
    log_path = temp_directory / "conn.log"
    log_path.write_text("\n".join(lines).replace("XXXXXXXXXX.XXXXXX", "1700000000.0"))
    return pl.concat(flowvax.read(log_path).export())


@pytest.mark.parametrize("name", CAPTURES_WITH_ZEEK_LOGS)
def test_flows_match_the_zeek_log(shared, name, tmp_path):
    (capture_path,) = shared.glob(f"formats/pcap*/{name}.pcap*")
    flows, _ = run_meter(capture_path.read_bytes())
    expected = read_zeek_baseline(shared / f"formats/zeek-oracle/{name}.conn.log", tmp_path)
    columns = [*KEY_COLUMNS, *VALUE_COLUMNS]
    # Zeek counts payload that the capture missed, and leaves a one-packet flow's payload unset.
    if name != "ipv4-frag-gtp":
        has_duration = pl.col("duration") > 0
        columns += [pl.when(has_duration).then(f"{side}_payload") for side in ("src", "dst")]
    assert_frame_equal(
        flows.select(columns).sort(KEY_COLUMNS),
        expected.select(columns).sort(KEY_COLUMNS),
        rel_tol=0,
        abs_tol=1e-7,
    )


def test_sample_captures_have_no_malformed_packets(shared):
    paths = sorted(shared.glob("formats/pcap*/*"))
    assert len(paths) >= 36
    for path in paths:
        _, counts = run_meter(path.read_bytes())
        assert counts.keys() <= {"packets", "flows", "not IP", "incomplete fragments"}, path.name
        assert counts["flows"] or counts["packets"] == counts["not IP"], path.name


def test_community_ids_match_the_published_vectors(shared):
    directory = shared / "formats/community-id"
    flows, _ = run_meter(gzip.decompress((directory / "combined.pcap.gz").read_bytes()))
    vectors = json.loads((directory / "baseline_deflt.json").read_text())
    assert set(flows["community_id"]) == {vector["communityid"] for vector in vectors}


def convert_history_to_script(history):
    steps = []
    for letter in history:
        step = STEP_BY_HISTORY_LETTER[letter.upper()]
        steps.append(step if letter.isupper() else step.lower())
    return " ".join(steps)


def test_packets_built_from_zeek_histories_give_the_logged_states(shared):
    logs = flowvax.read(shared / "data/stratosphere/0*.gz").to_native().frame
    # A second SYN may start another flow, and later versions of Zeek narrowed RSTOS0.
    cases = (
        logs.filter(pl.col("history").str.contains("^S[HADFRshadfr]*$"))
        .filter(pl.col("conn_state") != "RSTOS0")
        .select("history", "conn_state")
        .unique(maintain_order=True)
    )
    assert cases.height > 100
    frames = []
    for index, history in enumerate(cases["history"]):
        exchange = make_tcp_exchange(convert_history_to_script(history), client_port=10_000 + index)
        frames += [packet for _, packet in exchange]
    flows, _ = run_meter(pack_pcap(frames))
    cases = cases.with_columns(flows.sort("src_port")["state"])
    assert cases.filter(pl.col("state") != pl.col("conn_state")).rows() == []


def test_zeek_model_gives_a_capture_the_scores_of_its_zeek_log(shared):
    training_log = shared / "data/stratosphere/010-zeek-mixed.conn.log.labeled.gz"
    model = flowvax.train(training_log, 0.05, hold_out=False, **factories.FAST_TRAINING_OPTIONS)
    assert model.windows
    sort_columns = ["src_ip", "src_port"]
    from_log = model.score(shared / "formats/zeek/wikipedia.zeek-3.0.conn.log").sort(sort_columns)
    from_capture = model.score(shared / "formats/pcap/eth-wikipedia.pcap").sort(sort_columns)
    assert from_log["score"].n_unique() > 5
    assert_frame_equal(from_log.select("score", "alert"), from_capture.select("score", "alert"))
