from copy import replace

import pytest

from flowvax.report.blocks import (
    Code,
    Definition,
    DefinitionList,
    HtmlOnly,
    Metric,
    MetricGroup,
    Notes,
    Section,
    SvgImage,
    Table,
)
from flowvax.report.charts import bar_chart
from flowvax.report.html import render_document
from tests.report.rendering import render_terminal_lines

CHART = bar_chart("content", {"": {"a": 1}}, "")
TEXT_BLOCK_BUILDERS = {
    "paragraph": str,
    "code": Code,
    "table title": lambda text: Table([""], [[""]], title=text),
    "table header": lambda text: Table([text], [[""]]),
    "table cell": lambda text: Table([""], [[text]]),
    "term": lambda text: DefinitionList([Definition(text, "")]),
    "definition": lambda text: DefinitionList([Definition("", text)]),
    "definition detail": lambda text: DefinitionList([Definition("", "", [text])]),
    "metric": lambda text: MetricGroup([Metric("", text)]),
}
for_each_text_block = pytest.mark.parametrize(
    "build_block", TEXT_BLOCK_BUILDERS.values(), ids=TEXT_BLOCK_BUILDERS
)
for_each_html_only_section = pytest.mark.parametrize(
    "section",
    [
        Section("Title", [CHART]),
        Section("Title", [SvgImage("content", "<svg/>")]),
        Section("Title", [Notes(["content"])]),
        Section("Title", [HtmlOnly("content")]),
        Section("Title", ["content"], html_only=True),
    ],
    ids=["chart", "image", "notes", "block", "section"],
)


def render_main_element(section):
    document = render_document([section], title="")
    return document[document.index("<main>") : document.index("</main>")]


@for_each_text_block
def test_terminal_escapes_markup_and_control_characters(build_block):
    lines = render_terminal_lines([Section("", [build_block("[red]:smile:\x1b[2J")])])
    assert r"[red]:smile:\x1b[2J" in "".join(lines)


@for_each_text_block
def test_html_escapes_markup_and_control_characters(build_block):
    html = render_main_element(Section("", [build_block("<b>\u202e")]))
    assert r"&lt;b&gt;\u202e" in html


@for_each_html_only_section
def test_terminal_omits_html_only_content_and_its_heading(section):
    assert render_terminal_lines([section]) == []


@for_each_html_only_section
def test_html_shows_html_only_content(section):
    assert ">content<" in render_main_element(section)


def test_only_the_terminal_shows_a_text_alternative():
    section = Section("Title", [replace(CHART, text_alternative="alternative")])
    assert render_terminal_lines([section]) == ["Title", "alternative"]
    assert "alternative" not in render_main_element(section)


def test_only_the_terminal_truncates_a_table():
    section = Section("", [Table([""], [[1000], [2000], [3000]], max_terminal_rows=1)])
    assert render_terminal_lines([section]) == ["1,000", "2 more in --json"]
    assert "3,000" in render_main_element(section)


@pytest.mark.parametrize(
    ("block", "needs_vega"), [("text", False), (CHART, True), (HtmlOnly(CHART), True)]
)
def test_html_embeds_vega_only_for_charts(block, needs_vega):
    document = render_document([Section("", [block])], title="")
    assert (len(document) > 100_000) == needs_vega
