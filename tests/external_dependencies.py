"""Handling of tests that need data or programs from outside the repository."""

import os
import shutil
import subprocess

import pytest


def skip_or_fail_in_ci(message):
    """Skip the test for a missing dependency, or fail it in CI, which must run every test."""
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def find_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if not path:
        skip_or_fail_in_ci(f"needs {name}")
    return path


def run_program(*command, **options):
    """Run `command` to its end, and return its standard output."""
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, capture_output=True, timeout=100, **options).stdout
