import gzip
from pathlib import Path

import pytest

import flowvax
from flowvax.schema.profile_file import dump_profile
from tests import factories
from tests.cli.runner import read_directory


@pytest.fixture
def input_files(run):
    """Invalid inputs, and existing outputs, in the working directory."""
    csv_text = factories.make_table(3000).write_csv()
    Path("empty").write_text("")
    Path("old.csv").write_text("a,b\n1,2\n")
    Path("rules.csv").write_text("scan dst_port=22")
    Path("conn.log").write_text(factories.make_zeek_log(flowvax.simulate(0, 0.001)))
    Path("profile.toml").write_text(dump_profile(flowvax.read("rows.csv").profile))
    Path("old.parquet").write_text("old")
    Path("truncated.gz").write_bytes(gzip.compress(csv_text.encode())[:-99])
    Path("bad-last-line.csv").write_text(csv_text + "1,2\n")


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train absent.csv -o old.csv", "absent.csv: no such file"),
        ("train empty -o old.csv", "empty: is empty"),
        ("train model.fvx -o old.csv", "model.fvx: is"),
        ("train rows.csv -o old.csv --false-alarms 70%", "above 0 and below 50%"),
        ("train rows.csv -o old.csv --label nope", "no column 'nope'"),
        ("train rows.csv -o old.csv --format pcap2", "no format 'pcap2'"),
        ("train rows.csv -o absent/new.fvx", "does not exist"),
        ("train rows.csv -o rows.csv", "also an input"),
        ("train rows.csv -o new.fvx --flagged empty", "--flagged empty requires --verdicts"),
        ("train rows.csv -o old.csv --flagged empty --verdicts old.csv", "also an input"),
        ("train rows.csv -o new.fvx --report absent/page.html", "does not exist"),
        ("score model.fvx truncated.gz -o old.csv", "truncated.gz: is truncated"),
        ("score model.fvx bad-last-line.csv -o old.parquet", "bad-last-line.csv: line 3002"),
        ("score model.fvx old.csv -o new.csv", "lacks columns"),
        ("score model.fvx rows.csv -o new.xls", "end the name with"),
        ("score model.fvx rows.csv --work parts", "--work 'parts' requires --cluster"),
        ("score rows.csv rows.csv -o old.csv", "not a flowvax model"),
        ("evaluate absent.fvx rows.csv", "no such model file"),
        ("evaluate model.fvx rows.csv --report rows.csv", "also an input"),
        ("explain model.fvx rows.csv --report model.fvx", "also an input"),
        ("explain model.fvx rows.csv --svg rows.csv", "give --svg another file"),
        ("flows rows.csv -o old.csv", "none of the columns of a flow"),
        ("flows conn.log --rules rules.csv -o rules.csv", "also an input"),
        ("train conn.log --rules rules.csv -o new.fvx --suspects rules.csv", "also an input"),
        ("train rows.csv --profile profile.toml -o profile.toml", "also an input"),
        ("synth rows.csv -o new.csv --report new.csv", "also an input or output"),
        ("synth rows.csv -o new.csv --save new.csv", "give --save another file"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_changes_no_file(
    command, expected_message, run, small_batches
):
    small_batches()
    original_files = read_directory()
    result = run(command)
    assert result.status == 2
    assert result.out == ""
    assert result.err.count("\n") == 1
    assert expected_message in result.err
    assert read_directory() == original_files
