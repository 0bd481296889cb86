import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.schema.formats import FORMATS_BY_NAME
from tests import factories

FLOWS = flowvax.simulate(0, 0.02)
ZEEK_TABLE = factories.make_zeek_table(FLOWS)
ZEEK_LOG = factories.make_zeek_log(FLOWS)

KDD_FEATURE_NAMES = FORMATS_BY_NAME["kdd"].profile.column_names[:41]
KDD_BODY = factories.make_kdd_line() + factories.make_kdd_line("smurf.", 1032)
KDD_ARFF_ATTRIBUTES = "".join(
    f"@attribute '{name}' real\n" for name in [*KDD_FEATURE_NAMES, "class"]
)
KDD_VARIANTS = {
    "no header": KDD_BODY,
    "difficulty column": KDD_BODY.replace("\n", ",21\n"),
    "arff": f"@relation kdd\n{KDD_ARFF_ATTRIBUTES}@data\n{KDD_BODY}",
    "csv header": ",".join([*KDD_FEATURE_NAMES, "outcome"]) + f"\n{KDD_BODY}",
}


def export_flows(source):
    return pl.concat(flowvax.read(source).export())


def get_feature_names(flows):
    return [column.name for column in flows.profile.features]


def to_iot23_log(zeek_log):
    """Separate the two label fields with three spaces instead of tabs."""
    lines = []
    for line in zeek_log.splitlines():
        if line.count("\t") > 5:
            line = "   ".join(line.rsplit("\t", 2))
        lines.append(line + "\n")
    return "".join(lines)


def to_zeek_json(table):
    """Write JSON lines without the keys whose values are null, as Zeek does."""
    lines = []
    for row in table.iter_rows(named=True):
        record = {key: value for key, value in row.items() if value is not None}
        lines.append(json.dumps(record) + "\n")
    return "".join(lines)


ZEEK_VARIANTS = {
    "tsv": ZEEK_LOG,
    "iot23": to_iot23_log(ZEEK_LOG),
    "pipes": ZEEK_TABLE.write_csv(separator="|", null_value="-"),
    "underscores": ZEEK_LOG.replace("id.", "id_"),
    "json": to_zeek_json(ZEEK_TABLE),
    "json with iso times": to_zeek_json(
        ZEEK_TABLE.with_columns(ts=FLOWS["start"].dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ"))
    ),
}


@pytest.fixture(scope="module")
def cicids_flows(tmp_path_factory):
    """Flows with the defects of CICIDS2017: a repeated column name, and non-finite rates."""
    header = (
        "Flow ID, Source IP, Source Port, Destination Port, Flow Duration, Total Fwd "
        "Packets,Total Length of Fwd Packets,Flow Bytes/s, Fwd Header Length, Fwd Header "
        "Length,Init_Win_bytes_forward,leak, Label\n"
    )
    body = "".join(
        f"f,10.0.0.1,999,80,2000000,2,100,{rate},40,40,-1,1,BENIGN\n"
        for rate in ("Infinity", "NaN", "50")
    )
    return flowvax.read(factories.write_file(tmp_path_factory.mktemp("cicids"), header + body))


@pytest.mark.parametrize("variant", ZEEK_VARIANTS)
def test_zeek_log_reads_as_the_logged_flows(variant, tmp_path):
    path = factories.write_file(tmp_path, ZEEK_VARIANTS[variant])
    expected = FLOWS.drop("origin")
    assert flowvax.read(path).format == "zeek"
    assert_frame_equal(export_flows(path).select(expected.columns), expected)


def test_zeek_json_without_duration_key_has_zero_duration(tmp_path):
    path = factories.write_file(tmp_path, to_zeek_json(ZEEK_TABLE.drop("duration")))
    assert flowvax.read(path).frame["duration"].unique().to_list() == [0]


def test_sensor_specific_columns_are_not_features(tmp_path):
    profile = flowvax.read(factories.write_file(tmp_path, ZEEK_LOG)).profile
    assert {profile[name].role for name in ("local_orig", "history", "service")} == {"ignored"}
    assert profile.features == flowvax.read(FLOWS).profile.features


def test_zeek_directory_skips_other_logs_with_a_warning(tmp_path, caplog):
    dns_log = ZEEK_TABLE[:, :7].with_columns(query=pl.lit("a.test")).write_ndjson()
    factories.write_file(tmp_path, ZEEK_LOG, "conn.log")
    factories.write_file(tmp_path, dns_log, "dns.log")
    assert len(flowvax.read(tmp_path)) == FLOWS.height
    assert "dns.log" in caplog.text


@pytest.mark.parametrize("variant", KDD_VARIANTS)
def test_kdd_variant_reads_as_the_same_rows(variant, tmp_path):
    flows = flowvax.read(factories.write_file(tmp_path, KDD_VARIANTS[variant]))
    assert get_feature_names(flows) == KDD_FEATURE_NAMES
    assert flows.frame.select("src_bytes", "_family").rows() == [(181, None), (1032, "dos")]


def test_cicids_with_repeated_column_name_is_recognized(cicids_flows):
    assert cicids_flows.format == "cicflowmeter"


def test_cicids_rows_with_non_finite_rates_are_kept(cicids_flows):
    assert cicids_flows.frame["flow_bytes_s"].fill_nan(None).to_list() == [float("inf"), None, 50]


def test_cicids_identities_and_unknown_columns_are_not_features(cicids_flows):
    assert not {"flow_id", "src_ip", "src_port", "leak"} & set(get_feature_names(cicids_flows))


def test_cicids_export_converts_to_seconds_and_ip_bytes(cicids_flows):
    exported = pl.concat(cicids_flows.export())
    assert exported.select("duration", "src_bytes", "dst_bytes").row(0) == (2, 180, None)


def test_cicids_2017_and_2018_give_the_same_features(tmp_path):
    header_2017 = (
        "Flow ID, Source IP, Destination Port, Flow Duration, Total Fwd Packets, "
        "Total Backward Packets,Total Length of Fwd Packets, Label\n"
    )
    header_2018 = "Dst Port,Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,Label\n"
    row = "80,2000000,2,3,100,Benign\n"
    frames = []
    # The files of 2018 repeat their header.
    for text in (header_2017 + f"f,10.0.0.1,{row}" * 2, (header_2018 + row) * 2):
        flows = flowvax.read(factories.write_file(tmp_path, text))
        assert flows.format == "cicflowmeter"
        frames.append(flows.frame.select(sorted(get_feature_names(flows))))
    assert_frame_equal(frames[0], frames[1], check_exact=True)
    assert frames[1].height == 2


def test_unsw_raw_rows_with_hexadecimal_ports_are_read(tmp_path):
    fields = ["10.0.0.1,0x000b,10.0.0.2,-,udp,CON,0.5,132,164"]
    fields += ["1"] * 19 + ["1421927414"] * 2 + ["0"] * 17
    features = ",".join(fields)
    flows = flowvax.read(factories.write_file(tmp_path, f"{features},,0\n{features}, Fuzzers,1\n"))
    assert flows.format == "unsw-nb15"
    rows = flows.frame.select("src_port", "dst_port", "_family").rows()
    assert rows == [(11, None, None), (11, None, "fuzzers")]


def test_nf_wrapped_durations_are_corrected():
    names = (
        "IPV4_SRC_ADDR PROTOCOL IN_BYTES IN_PKTS OUT_BYTES OUT_PKTS "
        "FLOW_DURATION_MILLISECONDS Label Attack"
    )
    rows = [("10.0.0.1", 6, 9, 1, 0, 0, duration_ms, 1, "DoS") for duration_ms in (4293498, 250)]
    exported = export_flows(pl.DataFrame(rows, names.split(), orient="row"))
    assert exported.select("duration", "family").rows() == [(1.469, "dos"), (0.25, "dos")]


def test_incompatible_formats_are_not_read_together(tmp_path):
    kdd_path = factories.write_file(tmp_path, factories.make_kdd_line(), "a")
    zeek_path = factories.write_file(tmp_path, ZEEK_LOG, "b")
    with pytest.raises(flowvax.InputError, match=r"is KDD99 .* but .* is Zeek"):
        flowvax.read(kdd_path, zeek_path)
