"""Renders sections to plain text, for assertions."""

from rich.console import Console

from flowvax.report.terminal import render_sections


def render_terminal_lines(sections):
    """Return the non-empty lines of terminal output, with one space between words and cells."""
    console = Console(width=400, color_system=None)
    with console.capture() as capture:
        console.print(render_sections(sections))
    lines = (" ".join(line.split()) for line in capture.get().splitlines())
    return [line for line in lines if line.strip("─-")]
