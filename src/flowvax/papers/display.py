"""The sections of a reproduction, for the terminal and the HTML report."""

from itertools import groupby
from types import ModuleType

from flowvax.papers.citations import CITATIONS
from flowvax.papers.figures.common import format_with_spread
from flowvax.papers.results import Reproduction
from flowvax.report.blocks import Block, HtmlOnly, Notes, Section, Table
from flowvax.report.formatting import format_percent
lazy from flowvax.papers.figures import alshahrani, assiri, aziz, yilmaz


def build_sections(reproduction: Reproduction) -> list[Section]:
    """Build the summary sections, with the paper's charts before the section on the data."""
    *result_sections, data_section = build_summary_sections(reproduction)
    chart_sections = _get_figures_module(reproduction.paper).build_chart_sections(reproduction)
    return [*result_sections, *chart_sections, data_section]


def build_summary_sections(reproduction: Reproduction) -> list[Section]:
    """Build the sections that have no charts: the citation, the results and the input files."""
    figures = _get_figures_module(reproduction.paper)
    summary_blocks: list[Block] = [
        CITATIONS[reproduction.paper],
        *map(HtmlOnly, figures.build_headline_blocks(reproduction)),
        Notes(reproduction.notes),
    ]
    result_blocks: list[Block] = [
        _describe_protocol(seed_count=len(reproduction.seeds)),
        *_build_result_tables(reproduction),
        *figures.build_summary_tables(reproduction),
    ]
    return [
        Section("Summary", summary_blocks),
        Section("The paper's figures and ours", result_blocks),
        Section("Data", [_build_source_table(reproduction)]),
    ]


def _get_figures_module(paper: str) -> ModuleType:
    """Import only the module for `paper`, since each one imports its experiment's libraries."""
    match paper:
        case "alshahrani-2022":
            return alshahrani
        case "assiri-2021":
            return assiri
        case "aziz-2012":
            return aziz
        case "yilmaz-2019":
            return yilmaz
    raise ValueError(f"paper must be one of {', '.join(CITATIONS)}, got {paper!r}")


def _describe_protocol(seed_count: int) -> str:
    text = "'Ours' follows the paper's protocol, leaks included."
    if seed_count == 1:
        return f"{text} Our figures are from one seed."
    return f"{text} Our figures are means of {seed_count} seeds, with their range."


def _build_source_table(reproduction: Reproduction) -> Table:
    rows = [
        (
            source.role,
            "\n".join(file.name for file in source.files),
            source.row_count,
            source.published_row_count,
        )
        for source in reproduction.sources
    ]
    return Table(("Role", "Files", "Rows", "The paper's"), rows, left_aligned=(0, 1))


def _build_result_tables(reproduction: Reproduction) -> list[Table]:
    """Build one table for each topic, without the columns that have no value."""
    missing_cell = format_percent(None)
    tables = []
    for topic, group in groupby(reproduction.results, key=lambda result: result.topic):
        results = list(group)
        columns = {
            "": [result.measure for result in results],
            "Paper": [format_percent(result.paper) for result in results],
            "Ours": [format_with_spread(result.ours, result.spread) for result in results],
            "Leak-free": [
                format_with_spread(result.leak_free, result.leak_free_spread) for result in results
            ],
        }
        columns = {name: cells for name, cells in columns.items() if set(cells) != {missing_cell}}
        rows = list(zip(*columns.values(), strict=True))
        tables.append(Table(list(columns), rows, title=topic))
    return tables
