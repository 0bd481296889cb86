"""Renders sections for the terminal, with Rich.

All text becomes a Rich `Text` with its control characters escaped, so neither Rich nor the terminal
interprets labels or traffic as markup.
"""

from collections.abc import Iterable
from typing import assert_never

import rich.box
import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from flowvax.report.blocks import (
    Block,
    Chart,
    Code,
    Definition,
    DefinitionList,
    HtmlOnly,
    MetricGroup,
    Notes,
    Section,
    Slider,
    SvgImage,
    Table,
    Tone,
)
from flowvax.report.formatting import escape_control_characters, format_cell

_TONE_STYLES: dict[Tone, str] = {
    "plain": "cyan",
    "good": "bold green",
    "warning": "bold yellow",
    "bad": "bold red",
}

type _TerminalBlock = str | Table | Code | DefinitionList


def render_sections(sections: Iterable[Section]) -> Group:
    """Render `sections`, without their charts, notes, captions and HTML-only content."""
    lines: list[RenderableType] = []
    for section in sections:
        blocks = [block for block in map(_to_terminal_block, section.blocks) if block is not None]
        if section.html_only or not blocks:
            continue
        if lines:
            lines.append(Text())
        if section.title:
            lines.append(_render_text(section.title, "bold underline"))
        for index, block in enumerate(blocks):
            if index > 0 and (isinstance(block, Table) or isinstance(blocks[index - 1], Table)):
                lines.append(Text())
            lines += _render_block(block)
    return Group(*lines)


def _to_terminal_block(block: Block) -> _TerminalBlock | None:
    """Return what the terminal prints for `block`, or None if it omits the block."""
    match block:
        case str() | Table() | Code() | DefinitionList():
            return block
        case Chart():
            return block.text_alternative
        case MetricGroup():
            rows = [(metric.name, metric.value, metric.detail) for metric in block.items]
            return Table(("", "", ""), rows, left_aligned=(0, 2))
        case SvgImage() | Slider() | Notes() | HtmlOnly():
            return None
        case _:
            assert_never(block)


def _render_block(block: _TerminalBlock) -> list[RenderableType]:
    match block:
        case str():
            return [_render_text(block)]
        case Code():
            return [_render_text(block.text)]
        case Table():
            return _render_table(block)
        case DefinitionList():
            return [_render_definition(definition) for definition in block.items]


def _render_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def _render_definition(definition: Definition) -> Text:
    return Text.assemble(
        _render_text(f"{definition.term}: ", _TONE_STYLES[definition.tone]),
        _render_text(definition.text),
        *(_render_text(f"\n  {detail}") for detail in definition.details),
    )


def _render_table(table: Table) -> list[RenderableType]:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(table.columns)
    )
    for index, name in enumerate(table.columns):
        grid.add_column(
            _render_text(name),
            justify="left" if index in table.left_aligned else "right",
            overflow="fold",
        )
    rows = table.rows[: table.max_terminal_rows]
    for row in rows:
        grid.add_row(*(_render_text(format_cell(cell)) for cell in row))
    omitted_count = len(table.rows) - len(rows)
    if omitted_count:
        grid.add_row(_render_text(f"{omitted_count:,} more in --json"))
    if table.title:
        return [_render_text(table.title, "bold"), grid]
    return [grid]
