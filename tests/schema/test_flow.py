"""The canonical flow record, as it is exported and read back."""

import communityid
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import flowvax
from flowvax.pipeline.writers import write_table
from flowvax.sources.community_id import compute_community_ids
from tests import factories

GRE = 47
IPV4_ADDRESSES = st.ip_addresses(v=4)
# flowvax hashes ::ffff:a.b.c.d as an IPv4 address, and the reference package does not.
IPV6_ADDRESSES = st.ip_addresses(v=6).filter(lambda address: address.ipv4_mapped is None)
ADDRESS_PAIRS = st.one_of(st.tuples(each, each) for each in (IPV4_ADDRESSES, IPV6_ADDRESSES))


@pytest.fixture(scope="module")
def exported_flows():
    return pl.concat(flowvax.read(flowvax.simulate(0, 0.02)).export())


@pytest.mark.parametrize("extension", ["parquet", "csv", "tsv", "jsonl"])
def test_exported_flows_round_trip(exported_flows, extension, tmp_path):
    path = tmp_path / f"flows.{extension}"
    assert write_table([exported_flows], path) == flowvax.simulate(0, 0.02).height
    assert_frame_equal(pl.concat(flowvax.read(path).export()), exported_flows)


@pytest.mark.parametrize("extension", ["parquet", "csv", "tsv", "jsonl"])
def test_exported_flows_of_a_complete_source_are_complete(exported_flows, extension, tmp_path):
    path = tmp_path / f"flows.{extension}"
    write_table([exported_flows], path)
    assert flowvax.read(path).profile.complete


def test_csv_output_escapes_spreadsheet_formulas(tmp_path):
    path = tmp_path / "out.csv"
    write_table([pl.DataFrame({"=name": ["=1+1", "@x", "-2+3+cmd", "-5", "plain"]})], path)
    assert path.read_text().split() == ["'=name", "'=1+1", "'@x", "'-2+3+cmd", "-5", "plain"]


@given(
    addresses=ADDRESS_PAIRS,
    protocol=st.sampled_from([1, 6, 17, GRE, 58, 132]),
    src_port=st.sampled_from([0, 3, 8, 128, 136]),
    dst_port=st.integers(0, 255),
)
def test_community_id_matches_the_reference_package(addresses, protocol, src_port, dst_port):
    src_ip, dst_ip = map(str, addresses)
    ports = () if protocol == GRE else (src_port, dst_port)
    flow_tuple = communityid.FlowTuple(protocol, src_ip, dst_ip, *ports)
    flows = factories.make_flows(
        {
            "src_ip": src_ip,
            "dst_ip": dst_ip,
            "protocol": protocol,
            "src_port": src_port,
            "dst_port": dst_port,
        }
    )
    assert compute_community_ids(flows)[0] == communityid.CommunityID().calc(flow_tuple)
