from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from selenium.webdriver import ActionChains, Keys

import flowvax
from flowvax.report import charts
from flowvax.report.blocks import (
    Code,
    Definition,
    DefinitionList,
    HtmlOnly,
    Metric,
    MetricGroup,
    Notes,
    Section,
    Table,
)
from flowvax.report.formatting import format_percent
from tests import factories

# Text that sets `window.a` or creates an element if it is not escaped.
MARKUP = "</script><img src=x onerror=a=1>"
EXPRESSION = '\\"+(a=1)+"{{7*7}}]'
COLUMN_NAME = "<b>size</b>.x[0]"


def make_rows_with_markup(seed):
    rows = factories.make_table(1500, seed).rename({"size": COLUMN_NAME, "wait": "__proto__"})
    # Some floods get a benign size, so that the classes overlap and the threshold matters.
    size = pl.when(pl.int_range(pl.len()) % 9 == 0).then(400.0).otherwise(pl.nth(0))
    label = pl.col("label").replace({"flood": MARKUP, "probe": EXPRESSION})
    return rows.with_columns(size.alias(COLUMN_NAME), label)


@pytest.fixture(scope="module")
def model():
    options = factories.FAST_TRAINING_OPTIONS
    return flowvax.train(make_rows_with_markup(0), 0.02, method="forest", hold_out=False, **options)


@pytest.fixture(scope="module")
def rows():
    return make_rows_with_markup(1)


@pytest.fixture(scope="module")
def evaluation(model, rows):
    return model.evaluate(rows)


class TestReportFile:
    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, browser, tmp_path_factory, model, rows, evaluation):
        path = tmp_path_factory.mktemp("report") / "report.html"
        explanation = flowvax.explain_model(model, rows, alerts=2, features=2)
        results = (evaluation, flowvax.inspect(rows), model, explanation)
        flowvax.write_report(path, *results, command=MARKUP)
        browser.open_page(path)
        return browser

    @pytest.fixture
    def slider(self, page):
        yield page.find_element("input[type=range]")
        page.find_element(".end-labels button").click()

    def test_verdict_is_the_first_section(self, page):
        assert page.get_texts("h2")[0] == "Verdict"

    def test_every_chart_is_rendered(self, page):
        assert set(page.get_texts("figure h3")) >= {
            "ROC curve",
            "Precision-recall curve",
            "Confusion matrix",
            "Recall by family",
            "Search history",
            "Concept lattice",
        }
        assert page.run_script("return document.querySelector('.image img').naturalWidth") > 0

    def test_page_fetches_nothing(self, page):
        assert page.run_script("return performance.getEntriesByType('resource').length") == 0

    def test_page_logs_no_error(self, page):
        assert page.read_console_log() == []

    def test_labels_column_names_and_command_are_shown_as_text(self, page, evaluation):
        families = set(evaluation.families)
        chart_texts = page.get_texts("svg text")
        assert len(families) == 2
        assert families <= set(page.get_texts("td"))
        # Charts truncate long labels.
        assert {name[:12] for name in families} <= {text[:12] for text in chart_texts}
        assert COLUMN_NAME in chart_texts
        assert page.get_texts("pre") == [MARKUP]

    def test_markup_is_not_interpreted(self, page):
        assert page.run_script("return window.a") is None
        assert page.run_script("return document.querySelector('img[src=x], td b')") is None

    def test_slider_starts_at_the_model_threshold(self, page, evaluation):
        expected = [format_percent(evaluation.recall), format_percent(evaluation.false_alarm_rate)]
        assert page.get_texts(".slider .value")[:2] == expected

    def test_slider_shows_the_rates_at_its_threshold(self, page, slider, model, rows, evaluation):
        initial_values = page.get_texts(".slider .value")[:2]
        slider.send_keys(*[Keys.RIGHT] * 25)
        threshold = evaluation.curve.score[int(slider.get_attribute("value")) - 1]
        is_alert = model.score(rows)["score"].to_numpy() >= threshold
        is_attack = (rows["label"] != "normal").to_numpy()
        rates = [np.mean(is_alert[is_attack]), np.mean(is_alert[~is_attack])]
        expected = [format_percent(rate) for rate in rates]
        assert page.get_texts(".slider .value")[:2] == expected != initial_values

    def test_slider_moves_the_chart_marker(self, page, slider):
        script = """const marker = document.querySelector('.slider [fill="#e07b1a"]');
            return marker.getAttribute('transform')"""
        initial_transform = page.run_script(script)
        slider.send_keys(Keys.HOME)
        assert page.wait_until(lambda: page.run_script(script) != initial_transform)

    @pytest.mark.parametrize(
        ("key", "expected"), [(Keys.HOME, "0.00%"), (Keys.END, "100.00%")], ids=["home", "end"]
    )
    def test_slider_ranges_from_no_alerts_to_all_flows(self, page, slider, key, expected):
        slider.send_keys(key)
        assert page.get_texts(".slider .value")[:2] == [expected, expected]

    def test_reset_button_restores_the_slider(self, page, slider):
        initial_values = page.get_texts(".slider .value")
        slider.send_keys(Keys.END)
        page.find_element(".end-labels button").click()
        assert page.get_texts(".slider .value") == initial_values

    @pytest.mark.parametrize(
        ("button_selector", "file_name", "expected_text"),
        [
            (".chart button", "roc-curve.svg", "False-alarm rate"),
            (".image button", "concept-lattice.svg", COLUMN_NAME),
        ],
    )
    def test_button_downloads_svg(self, page, tmp_path, button_selector, file_name, expected_text):
        page.driver.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
        )
        page.find_element(button_selector).click()
        path = tmp_path / file_name
        page.wait_until(path.exists)
        assert expected_text in "".join(ElementTree.parse(path).getroot().itertext())

    def test_page_fits_a_narrow_viewport(self, page):
        page.set_width(360)
        page.wait_for_charts()
        assert page.run_script("return document.documentElement.scrollWidth") <= 360
        assert page.read_console_log() == []


class TestNotebookFrame:
    @pytest.fixture(scope="class")
    @classmethod
    def frame(cls, browser, tmp_path_factory):
        """The browser, inside the iframe of a section that has markup in every type of block."""
        names = [MARKUP, EXPRESSION, "constructor", "a\x00\u202eb"]
        points = {name: ([1, 2, None], [index, np.nan, 3]) for index, name in enumerate(names)}
        bars = {name: dict.fromkeys(names, 1.0) for name in names}
        blocks = [
            charts.bar_chart(MARKUP, bars, EXPRESSION, MARKUP),
            charts.build_line_chart(MARKUP, points, MARKUP, EXPRESSION),
            charts.build_scatter_chart(MARKUP, points, EXPRESSION, MARKUP),
            charts.build_histogram(MARKUP, {name: [1, 2, np.inf] for name in names}, EXPRESSION),
            charts.build_heatmap(MARKUP, np.eye(4), names, names, EXPRESSION, MARKUP),
            MARKUP,
            HtmlOnly(MARKUP),
            Code(MARKUP),
            Notes([MARKUP]),
            DefinitionList([Definition(MARKUP, MARKUP, [MARKUP])]),
            MetricGroup([Metric(MARKUP, MARKUP, MARKUP)]),
            Table(names, [names], title=MARKUP, caption=MARKUP),
        ]
        path = tmp_path_factory.mktemp("notebook") / "notebook.html"
        path.write_text(f"<meta charset=utf-8>{Section(MARKUP, blocks)._repr_html_()}", "utf-8")
        browser.open_page(path)
        browser.driver.switch_to.frame(browser.find_element("iframe"))
        browser.wait_until(lambda: len(browser.get_texts(".plot svg")) == 5)
        yield browser
        browser.driver.switch_to.default_content()

    def test_tooltip_shows_markup_as_text(self, frame):
        ActionChains(frame.driver).move_to_element(frame.find_element(".mark-rect path")).perform()
        (tooltip,) = frame.wait_until(lambda: frame.get_texts("#vg-tooltip-element"))
        assert MARKUP in tooltip

    @pytest.mark.parametrize("selector", ["td", "svg text"])
    def test_control_characters_are_escaped(self, frame, selector):
        assert "a\\x00\\u202eb" in frame.get_texts(selector)

    def test_markup_is_not_interpreted(self, frame):
        assert frame.run_script("return window.a") is None
        assert frame.run_script("return document.querySelector('img')") is None

    def test_frame_grows_to_its_content(self, frame):
        script = "return document.body.scrollHeight <= innerHeight"
        assert frame.wait_until(lambda: frame.run_script(script))

    def test_frame_logs_no_error(self, frame):
        assert frame.read_console_log() == []
