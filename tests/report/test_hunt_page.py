"""The report of a hunt, in a browser."""

from copy import replace

import pytest

import flowvax
from tests.hunting.traffic import VICTIM, make_beacon, make_day

MARKUP = "</script><img src=x onerror=a=1>"


@pytest.fixture(scope="module")
def result():
    return flowvax.hunt(make_day(make_beacon(300, 0.5)), min_score=0.5)


@pytest.fixture(scope="module")
def page(browser, result, tmp_path_factory):
    (finding,) = result.findings
    charts = result.get_charts(finding)
    finding = replace(finding, name=MARKUP, summary=MARKUP, sensor=MARKUP, reasons=(MARKUP,))
    path = tmp_path_factory.mktemp("hunt") / "hunt.html"
    flowvax.write_report(path, replace(result, findings=[finding], get_charts=lambda _: charts))
    browser.open_page(path)
    return browser


def test_finding_has_a_timeline_and_two_histograms(page):
    assert page.get_texts("h2")[:2] == ["Ranking", f"1. Beacon, {VICTIM}"]
    assert page.get_texts("figure h3") == ["Timeline", "Gaps between flows", "Sizes of flows"]
    assert page.read_console_log() == []


def test_axes_are_labelled_in_units_of_time(page):
    assert set(page.get_texts("svg text")) >= {"12:00", "Seconds since the previous flow", "300"}


def test_text_from_traffic_is_not_interpreted(page):
    assert MARKUP in page.get_texts("td")
    assert page.run_script("return window.a ?? document.querySelector('img[src=x]')") is None


def test_page_fits_a_phone(page):
    page.set_width(375)
    page.wait_for_charts()
    assert page.run_script("return document.documentElement.scrollWidth") <= 375


def test_result_displays_in_a_notebook(result):
    assert "Gaps between flows" in result._repr_html_()
