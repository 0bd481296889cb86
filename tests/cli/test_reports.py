import json
import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "expected_titles"),
    [
        ("train rows.csv -o new.fvx --method tree", {"Verdict", "Threshold", "Model", "Data"}),
        ("evaluate model.fvx rows.csv", {"Verdict", "Threshold", "Attack families", "Data"}),
        ("explain model.fvx rows.csv --features 1", {"Verdict", "Reasons", "Rules and lattice"}),
        ("synth rows.csv -o new.csv --steps 20", {"Verdict", "Real against generated"}),
    ],
)
def test_report_option_writes_a_page_alongside_json(run, command, expected_titles):
    result = run(f"{command} --json --report page.html")
    assert result.status == 0
    assert json.loads(result.out)
    page = Path("page.html").read_text("utf-8")
    assert f"flowvax {command}" in page
    assert set(re.findall("<h2>(.*?)</h2>", page)) >= expected_titles
