import pytest

from tests.browser import Browser, start_chromium


class ReportBrowser(Browser):
    def open_page(self, path):
        self.set_width(1280)
        self.driver.get(path.as_uri())
        self.wait_for_charts()

    def wait_for_charts(self):
        """Wait until every chart is rendered at the width of its container."""
        script = """return [...document.querySelectorAll('.plot')].every(
            plot => Math.abs(plot.querySelector('svg')?.clientWidth - plot.clientWidth) <= 2)"""
        self.wait_until(lambda: self.run_script(script))


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium with no network access."""
    with start_chromium() as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield ReportBrowser(driver)
