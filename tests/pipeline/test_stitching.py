import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.schema.flow import END_TIME_COLUMN
from tests import factories
from tests.pipeline.nfdump_factories import (
    HEADER,
    make_record,
    make_record_pair,
    make_sliced_records,
)
from tests.sources.log_factories import ARGUS_HEADER, CLIENT_IP, SERVER_IP, START_SECONDS


def read_records(directory, *lines):
    return flowvax.read(factories.write_file(directory, HEADER + "".join(lines)))


def test_slices_become_one_flow(tmp_path):
    flows = read_records(
        tmp_path,
        make_record_pair(0, 60, "SAP"),
        make_record_pair(61, 60, label="exfil"),
        make_record_pair(122, 3, "FA"),
    )
    columns = ("src_ip", "duration", "src_packets", "dst_bytes", "state", "_family")
    assert flows.frame[columns].rows() == [(CLIENT_IP, 125, 30, 3003, "SF", "exfil")]


SEPARATE_FLOWS = {
    "closed": (make_record_pair(0, 60, "SAPF"), make_record_pair(61, 5)),
    "reopened": (make_record_pair(0, 60, "SAP"), make_record_pair(62, 5, "SAP")),
    "gap too long": (make_record_pair(0, 60, "SAP"), make_record_pair(130, 5)),
    "too short for a slice": (make_record_pair(0, 5, "SAP"), make_record_pair(40, 5)),
    "other port": (make_record_pair(0, 60, "SAP"), make_record_pair(61, 5, port=40001)),
    "maximum duration": (make_record_pair(0, 3600, "SAP"), make_record_pair(3601, 5)),
}


@pytest.mark.parametrize("case", SEPARATE_FLOWS)
def test_flows_that_are_not_slices_stay_separate(case, tmp_path):
    assert len(read_records(tmp_path, *SEPARATE_FLOWS[case])) == 2


def test_exact_start_times_identify_client_between_high_ports(tmp_path):
    flows = read_records(tmp_path, make_record_pair(0, 1, "SAF", server_port=50000))
    assert flows.frame["dst_port"].item() == 50000


def test_argus_status_records_are_stitched(tmp_path):
    log = ARGUS_HEADER + "SrcPkts,DstPkts,SrcBytes,DstBytes\n"
    for offset, state in ((0, "CON"), (20, "CON"), (26, "FIN")):
        endpoints = f"{CLIENT_IP},40000,   ->,{SERVER_IP},80"
        log += f"{START_SECONDS + offset},1,tcp,{endpoints},{state},2,1,228,114\n"
    flows = flowvax.read(factories.write_file(tmp_path, log)).frame
    assert flows["duration", "src_bytes", "dst_packets", "state"].rows() == [(27, 600, 3, "SF")]


def test_stitching_keeps_every_connection_and_packet(tmp_path):
    lines = make_sliced_records()
    flows = read_records(tmp_path, *lines).frame
    assert sorted(flows["src_port"]) == list(range(2000, 2150))
    assert (flows["src_packets"] + flows["dst_packets"]).sum() == 10 * len(lines)


def test_stitching_does_not_depend_on_batch_size(tmp_path, small_batches):
    expected = read_records(tmp_path, *make_sliced_records()).frame
    small_batches()
    assert_frame_equal(read_records(tmp_path, *make_sliced_records()).frame, expected)


def test_stitched_flows_are_in_order_of_end_time(tmp_path, small_batches):
    small_batches()
    flows = pl.concat(read_records(tmp_path, *make_sliced_records()).batches())
    assert flows[END_TIME_COLUMN].is_sorted()


def test_score_gives_each_slice_a_row_with_its_flows_score(tmp_path, log_model):
    lines = [*make_sliced_records(), make_record(5, 0, "SA", is_reply=True, port=9)]
    scores = log_model.score(read_records(tmp_path, *lines))
    records = pl.read_csv(tmp_path / "input")["srcAddr", "srcPort", "dstAddr", "dstPort"]
    assert scores["src_ip", "src_port", "dst_ip", "dst_port"].rows() == records.rows()
    assert scores["flow_id", "score"].n_unique() == scores["flow_id"].n_unique() == 151
