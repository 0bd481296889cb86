import json
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

from flowvax.papers import assiri
from tests.cli.runner import run_command
from tests.papers import factories

REPRODUCE = "reproduce assiri-2021 --data . --effort quick"


@pytest.fixture(scope="module", autouse=True)
def working_directory(tmp_path_factory):
    """Contains a small data set, for an experiment that is reduced to the smallest search."""
    with (
        chdir(tmp_path_factory.mktemp("reproduce")),
        mock.patch.dict(assiri.CONFIG_BY_EFFORT, quick=assiri.AssiriConfig(2, 0, 2)),
    ):
        factories.write_unsw_file(Path(), "unsw.csv", 60)
        yield


@pytest.fixture(scope="module")
def result():
    result = run_command(f"{REPRODUCE} --seeds 2 --seed 5 --json --report report.html")
    assert result.status == 0, result.err
    return result


def test_seeds_count_up_from_seed(result):
    assert json.loads(result.out)["seeds"] == [5, 6]


def test_json_results_have_the_published_and_reproduced_values(result):
    first_result = json.loads(result.out)["results"][0]
    assert first_result.keys() >= {"name", "paper", "ours", "spread", "leak_free"}


def test_sampled_data_is_noted(result):
    assert "60 rows, where the paper's has 257,673" in result.err


@pytest.mark.usefixtures("result")
def test_report_has_the_summary_tables():
    assert "What our search chose" in Path("report.html").read_text("utf-8")


def test_terminal_output_has_the_citation_tables_and_files():
    output = run_command(f"{REPRODUCE} --seeds 1").unwrapped_out
    assert "Assiri, 2021." in output
    assert "What our search chose" in output
    assert "unsw.csv 60 257,673" in output


def test_missing_data_exits_2_and_names_the_download_command():
    result = run_command("reproduce aziz-2012 --data absent")
    assert result.status == 2
    assert result.out == ""
    assert "absent: is not there" in result.err
    assert "flowvax datasets get nsl-kdd" in result.err
