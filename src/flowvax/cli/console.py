"""Console output. Results go to standard output, and notes and errors to standard error."""

import json
import sys
from collections.abc import Iterable
from typing import Any

lazy from rich.console import Console

from flowvax.report.formatting import escape_control_characters
lazy from flowvax.report.blocks import Section
lazy from flowvax.report.terminal import render_sections

_REDIRECTED_OUTPUT_WIDTH = 100


def print_sections(sections: Iterable[Section], wrap: bool = True) -> None:
    """Render `sections` to standard output.

    If `wrap` is False, redirected output keeps each line whole, so that it can be searched.
    """
    is_terminal = sys.stdout.isatty()
    console = Console(highlight=False, width=None if is_terminal else _REDIRECTED_OUTPUT_WIDTH)
    console.print(render_sections(sections), soft_wrap=not (wrap or is_terminal))


def print_json(document: dict[str, Any]) -> None:
    """Print `document` to standard output as strict JSON."""
    print(json.dumps(document, indent=2, allow_nan=False))


def print_messages(*messages: str) -> None:
    """Print each message to standard error, with its control characters escaped."""
    for message in messages:
        print(escape_control_characters(message), file=sys.stderr)


def print_notes(notes: Iterable[str]) -> None:
    """Print each note to standard error."""
    print_messages(*(f"Note: {note}" for note in notes))
