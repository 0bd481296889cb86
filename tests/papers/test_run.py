import ast
from pathlib import Path

import pytest

import flowvax
from flowvax import papers
from flowvax.papers.citations import CITATIONS

# These modules connect the experiments to flowvax's readers, records and reports.
INTEGRATION_MODULES = {"discovery", "display", "results", "run"}
EXPERIMENT_PATHS = [
    path
    for path in sorted(Path(papers.__file__).parent.glob("*.py"))
    if path.stem not in INTEGRATION_MODULES
]


@pytest.mark.parametrize("paper", CITATIONS)
def test_missing_data_error_has_the_download_url(tmp_path, paper):
    with pytest.raises(flowvax.InputError, match=r"has no .*https://"):
        flowvax.reproduce(paper, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"paper": "aziz"}, "paper must be one of 'aziz-2012', .* got 'aziz'"),
        ({"effort": "huge"}, "effort must be one of 'quick', .* got 'huge'"),
        ({"seeds": 0}, "seeds must be at least 1, got 0"),
        ({"seed": -1}, "seed must be at least 0, got -1"),
    ],
)
def test_invalid_argument_is_named_with_its_value(tmp_path, arguments, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.reproduce(**{"paper": "aziz-2012", "data": tmp_path} | arguments)


@pytest.mark.parametrize("path", EXPERIMENT_PATHS, ids=lambda path: path.stem)
def test_experiment_module_uses_only_public_names(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import():
                names.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Attribute(value=ast.Name(id="flowvax")):
                names.add(f"flowvax.{node.attr}")
    top_level_names = {name.split(".")[1] for name in names if name.startswith("flowvax.")}
    assert top_level_names <= {"papers", *flowvax.__all__}
