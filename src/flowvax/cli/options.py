"""Arguments and options that commands share.

Typer cannot read the aliases of a `type` statement, so these are plain assignments.
"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from flowvax.model.config import TrimMode

Severity = Literal["low", "medium", "high", "critical"]
Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT",
        help="Files, directories, globs or URLs, compressed or not, or - for standard input.",
        show_default=False,
    ),
]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file from `train`.", show_default=False)
]
ModelOutput = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="MODEL", help="The model file to write.", show_default=False
    ),
]
TableOutput = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The table to write: a .parquet, .csv, .tsv or .jsonl file, or - for CSV on "
        "standard output.",
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[
    int,
    typer.Option(
        min=0,
        max=2**31,
        metavar="N",
        help="The random seed. The same seed gives the same result at any thread count.",
    ),
]
Trim = Annotated[
    TrimMode,
    typer.Option(
        help="Whether to exclude suspect rows. `auto` excludes suspected label errors or, if "
        "the input has no labelled attack, likely attacks. `on` runs both tests on "
        "labelled rows, and `off` keeps every row."
    ),
]
ReportPath = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="HTML", help="Also write a report, as one HTML file that opens offline."
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--columns",
        metavar="NAMES",
        help="Use only these columns as features. Commas separate the names.",
    ),
]
ExcludedColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--exclude",
        metavar="NAMES",
        help="Do not use these columns as features. Commas separate the names.",
    ),
]
KeptColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--keep",
        metavar="NAMES",
        help="Use these columns as features, although they appear to leak the label. Commas "
        "separate the names.",
    ),
]
