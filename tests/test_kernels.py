import io
import logging

import numpy as np
import pytest
from numba import njit

from flowvax.cli import progress
from flowvax.kernels import count_values_below


def compile_function(module_name):
    """Compile a new kernel that calls another, as if `module_name` defined both."""

    def get_one():
        return 1

    def add_one(value):
        return value + inner_kernel()

    get_one.__module__ = module_name
    add_one.__module__ = module_name
    inner_kernel = njit(get_one)
    assert njit(add_one)(1) == 2


@pytest.fixture
def terminal(monkeypatch):
    stderr = io.StringIO()
    monkeypatch.setattr(stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return stderr


def test_count_values_below_equals_searchsorted():
    rng = np.random.default_rng(0)
    for length in range(20):
        values = np.sort(rng.integers(0, 10, length))
        limits = np.arange(-1, 12)
        counts = [count_values_below(values, limit) for limit in limits]
        assert counts == np.searchsorted(values, limits).tolist()


def test_terminal_shows_only_the_outermost_compilation(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal)
    with progress.show_progress(allow_progress_bar=False):
        compile_function("flowvax.kernels")
    assert terminal.getvalue() == "Compiling add_one (first run only).\n"


def test_compilation_of_other_packages_is_not_shown(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal)
    with progress.show_compilation():
        compile_function("numpy")
    assert terminal.getvalue() == ""


def test_progress_bar_names_the_compiling_kernel(terminal, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal)
    with progress.show_progress():
        logging.getLogger("flowvax.compilation").debug("", extra={"kernel": "grow_tree"})
    assert "Compiling grow_tree (first run only). Starting" in terminal.getvalue()


def test_redirected_output_omits_compilation(capsys):
    with progress.show_progress():
        compile_function("flowvax.kernels")
    assert capsys.readouterr().err == ""
