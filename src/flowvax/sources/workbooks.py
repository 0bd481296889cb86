"""Converting each sheet of a workbook to a CSV file, which is then read like any other.

The conversion runs this file as a script in a subprocess with a memory limit. A sheet is loaded
as a dense grid, so two distant cells in a tiny file could require gigabytes. The subprocess
prints the name of each converted sheet, or an error message as its last line.
"""

import csv
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any
lazy import resource

lazy import python_calamine

MAX_CELLS = 20_000_000

_MEMORY_LIMIT_BYTES = 2 << 30
_INVALID_WORKBOOK_EXIT_STATUS = 3
_CELL_LIMIT_MESSAGE = f"has a sheet past the limit of {MAX_CELLS:,} cells; save it as CSV"


def to_csv(workbook_path: Path, output_directory: Path) -> dict[str, Path]:
    """Write a CSV file for each visible sheet, and return the paths by sheet name.

    Raises ValueError with the cause if the workbook cannot be converted.
    """
    command = [sys.executable, "-P", __file__, str(workbook_path), str(output_directory)]
    process = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    output_lines = process.stdout.decode(errors="replace").splitlines()
    if process.returncode == _INVALID_WORKBOOK_EXIT_STATUS:
        raise ValueError(output_lines[-1])
    if process.returncode:
        raise ValueError(f"is damaged, or {_CELL_LIMIT_MESSAGE}")
    return {name: output_directory / str(index) for index, name in enumerate(output_lines)}


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell


def _convert_workbook(workbook_path: Path, output_directory: Path) -> None:
    # Given a path, calamine would choose the format by the suffix instead of the content.
    with workbook_path.open("rb") as file:
        workbook = python_calamine.CalamineWorkbook.from_filelike(file)
    sheet_names = [
        metadata.name
        for metadata in workbook.sheets_metadata
        if metadata.typ == python_calamine.SheetTypeEnum.WorkSheet
        and metadata.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    for index, name in enumerate(dict.fromkeys(sheet_names)):
        sheet = workbook.get_sheet_by_name(name)
        if (sheet.total_height + 1) * sheet.width > MAX_CELLS:
            raise ValueError(_CELL_LIMIT_MESSAGE)
        rows = sheet.iter_rows() if sheet.height else ()
        with (output_directory / str(index)).open("w", encoding="utf-8", newline="") as output:
            # With semicolons, a decimal comma in a text cell is recognised.
            csv.writer(output, delimiter=";").writerows(map(_convert_cell, row) for row in rows)
        _print_line(name)


def _print_line(text: str) -> None:
    """Print `text` as one line of UTF-8, whatever the locale."""
    sys.stdout.buffer.write(" ".join(text.split()).encode() + b"\n")


def _limit_memory() -> None:
    limits = (_MEMORY_LIMIT_BYTES, *resource.getrlimit(resource.RLIMIT_AS))
    max_bytes = min(limit for limit in limits if limit != resource.RLIM_INFINITY)
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _main() -> None:
    if sys.platform == "linux":
        _limit_memory()
    workbook_path, output_directory = map(Path, sys.argv[1:])
    try:
        _convert_workbook(workbook_path, output_directory)
    except python_calamine.CalamineError as error:
        _print_line(f"is not a readable spreadsheet ({error})")
        sys.exit(_INVALID_WORKBOOK_EXIT_STATUS)
    except (ValueError, OSError) as error:
        _print_line(str(error))
        sys.exit(_INVALID_WORKBOOK_EXIT_STATUS)


if __name__ == "__main__":
    _main()
