"""The section that records what is needed to repeat a run."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from flowvax.files import hash_file
from flowvax.report.blocks import Block, Code, Section, Table

_LIBRARIES = ("flowvax", "numpy", "polars", "numba", "scikit-learn", "scipy", "pymoo", "jax")
_MAX_EXPANDED_INPUTS = 8


def build_provenance_section(command: str, input_paths: Sequence[Path]) -> Section:
    """List the `command`, the size and digest of each input file, and library versions."""
    blocks: list[Block] = []
    if command:
        blocks.append(Code(command))
    if input_paths:
        input_table = Table(
            ("File", "Bytes", "SHA-256"),
            [(path.name, *hash_file(path)) for path in input_paths],
            left_aligned=(0, 2),
            title="Inputs",
            collapsed=len(input_paths) > _MAX_EXPANDED_INPUTS,
        )
        blocks.append(input_table)
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    system = f"{platform.system()} {platform.machine()}"
    blocks.append(f"Run with Python {platform.python_version()} on {system}, and {versions}.")
    return Section("Repeat this run", blocks)
