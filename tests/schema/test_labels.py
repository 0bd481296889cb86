import polars as pl
import pytest

import flowvax
from flowvax.schema.formats import FORMATS_BY_NAME
from flowvax.schema.labels import LabelVocabulary
from tests import factories


@pytest.fixture(scope="module")
def rows_with_unrecognized_benign_label():
    return factories.make_table(300).with_columns(pl.col("label").replace({"normal": "fine"}))


@pytest.mark.parametrize(
    ("format_name", "label", "detail", "expected_class", "expected_family"),
    [
        ("ugr16", "background", None, "benign", None),
        ("zeek", "Background", None, "unknown", None),
        ("zeek", "Benign", "Microsoft", "benign", None),
        ("zeek", "Malicious", "C&C-FileDownload", "attack", "c&c"),
        ("zeek", "Malicious   C&C", "Torii", "attack", "c&c"),
        ("cicflowmeter", "DoS Hulk - Attempted", None, "unknown", None),
        ("cicflowmeter", "DoS attacks-Hulk", None, "attack", "dos"),
        ("kdd", "neptune.", None, "attack", "dos"),
        ("kdd", "Normal.", None, "benign", None),
        ("unsw-nb15", "1", " Backdoors ", "attack", "backdoor"),
        ("table", "0", None, "benign", None),
        ("table", "0.0", None, "benign", None),
        ("table", "1", None, "attack", "attack"),
        ("table", "", None, "unknown", None),
        ("table", None, None, "unknown", None),
    ],
)
def test_format_vocabulary_maps_label_to_class_and_family(
    format_name, label, detail, expected_class, expected_family
):
    parsed = FORMATS_BY_NAME[format_name].profile.labels.parse_label(label, detail)
    assert parsed.label_class == expected_class
    assert parsed.family == expected_family


def test_empty_label_is_benign_if_the_vocabulary_says_so():
    assert LabelVocabulary(empty="benign").parse_label("").label_class == "benign"


def test_all_encodings_of_the_cicids_dash_give_one_attack_type(tmp_path):
    dashes = [b"\x96", *(dash.encode() for dash in ("\x96", "\ufffd", "\xef\xbf\xbd", "\u2013"))]
    body = b"".join(b"1,2,Web Attack " + dash + b" XSS\n" for dash in dashes)
    rows = flowvax.read(factories.write_file(tmp_path, b"a,b,Label\n" + body)).frame
    assert rows["_attack"].to_list() == ["web attack - xss"] * len(dashes)


def test_train_without_benign_label_lists_the_labels_and_the_option(
    rows_with_unrecognized_benign_label,
):
    with pytest.raises(flowvax.InputError, match=r"'fine', .*'flood'.*--benign"):
        flowvax.train(rows_with_unrecognized_benign_label)


def test_all_labels_are_unknown_without_a_benign_label(rows_with_unrecognized_benign_label):
    inspection = flowvax.inspect(rows_with_unrecognized_benign_label)
    assert inspection.to_dict()["labels"] == {"benign": 0, "attack": 0, "unknown": 300}


def test_benign_option_adds_a_label_in_any_case(rows_with_unrecognized_benign_label):
    rows = rows_with_unrecognized_benign_label
    inspection = flowvax.inspect(flowvax.read(rows, benign="Fine"))
    assert inspection.to_dict()["labels"]["benign"] == (rows["label"] == "fine").sum()


def test_zero_is_an_attack_if_one_is_benign():
    rows = flowvax.read(pl.DataFrame({"x": [5, 6], "ok": [1, 0]}), label="ok", benign="1").frame
    assert rows["_label"].to_list() == ["benign", "attack"]


def test_export_and_inspect_agree_on_labels_that_cannot_be_mapped():
    rows = flowvax.simulate(0, 0.001).head(2).with_columns(label=pl.Series(["good", "bad"]))
    assert flowvax.inspect(rows).labels["unknown"] == 2
    assert pl.concat(flowvax.export(rows))["label"].to_list() == ["unknown"] * 2
