"""The console in Chromium: the keyboard, phone width, and text from traffic."""

from contextlib import contextmanager
from urllib.parse import quote

import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.behavior_factories import make_site_day
from tests.browser import Browser, start_chromium
from tests.hunting.traffic import BEACON_NAME, VICTIM
from tests.storage.factories import make_alert, record_alerts, record_traffic
from tests.web.console import MARKUP, TIMEOUT_SECONDS, TOKEN, make_markup_alert, make_ranked_alerts

PHONE_WIDTH = 320


class ConsoleBrowser(Browser):
    def __init__(self, driver, base_url):
        super().__init__(driver)
        self.base_url = base_url

    def open_page(self, path):
        self.driver.get(self.base_url + path)

    def press_keys(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    @contextmanager
    def expect_navigation(self):
        """Wait until the block has led to a new page. A script can fail while the pages change."""
        self.run_script("window.isOldPage = true")
        yield
        script = "return !window.isOldPage && document.readyState === 'complete'"
        wait = WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.02, [WebDriverException])
        wait.until(lambda _: self.run_script(script))

    def navigate_by_keys(self, *keys):
        with self.expect_navigation():
            self.press_keys(*keys)

    def list_names(self, selector="a.title"):
        return [text.split()[-1] for text in self.get_texts(selector)]


@pytest.fixture(scope="module")
def driver():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def browser(driver, base_url):
    browser = ConsoleBrowser(driver, base_url)
    browser.set_width(1280)
    return browser


@pytest.fixture
def queue(browser, store):
    """The browser, on a queue of the incidents i0 to i2."""
    record_alerts(store.database, *make_ranked_alerts(3))
    browser.open_page(f"/?token={TOKEN}")
    return browser


def get_labels(store):
    """Return the label of each incident's verdict, or None, in order of rank."""
    return [incident.verdict and incident.verdict.label for incident in store.iter_incidents()]


def test_key_gives_a_verdict_on_the_marked_row_and_marks_the_next(queue, store):
    queue.navigate_by_keys("jjjk", "b")
    assert get_labels(store) == [None, "benign", None]
    assert queue.list_names(".current a.title") == ["host2.example"]


def test_verdict_key_does_nothing_until_a_row_is_marked(queue, store):
    queue.navigate_by_keys("b", "j", "a")
    assert get_labels(store) == ["attack", None, None]


def test_bulk_verdict_can_be_undone_by_key(queue, store):
    queue.navigate_by_keys("jxjjxk", "a")
    assert get_labels(store) == ["attack", None, "attack"]
    queue.navigate_by_keys("u")
    assert get_labels(store) == [None, None, None]


def test_star_selects_the_whole_page(queue, store):
    queue.navigate_by_keys("*", "n")
    assert get_labels(store) == ["unknown"] * 3


def test_verdict_with_comment_and_expiry_opens_the_next_incident(queue, store):
    queue.navigate_by_keys("j", Keys.ENTER)
    queue.navigate_by_keys("c", "a backup", Keys.ENTER, "e", Keys.DOWN, Keys.ESCAPE, "b")
    (verdict,) = store.list_suppressions()
    assert (verdict.incident_id, verdict.comment) == ("i0", "a backup")
    assert verdict.expires_at
    assert queue.list_names("h1") == ["host1.example"]


def test_undo_returns_to_the_incident(queue, store):
    queue.open_page("/incidents/i0")
    queue.navigate_by_keys("a")
    queue.navigate_by_keys("u")
    assert queue.list_names("h1") == ["host0.example"]
    assert get_labels(store) == [None, None, None]


def test_escape_returns_to_the_row_of_the_incident(queue):
    queue.open_page("/incidents/i0")
    queue.navigate_by_keys("j")
    queue.navigate_by_keys(Keys.ESCAPE)
    assert queue.list_names(".current a.title") == ["host1.example"]


def test_search_is_kept_in_the_url(queue, base_url):
    queue.navigate_by_keys("/", "host2", Keys.ENTER)
    assert queue.driver.current_url == f"{base_url}/?q=host2"
    assert queue.list_names() == ["host2.example"]


def test_question_mark_shows_the_keys(queue):
    queue.press_keys("?")
    assert queue.find_element("#shortcuts").is_displayed()


def test_key_sequence_changes_the_section(queue):
    queue.navigate_by_keys("g", "s")
    assert queue.get_texts("h1") == ["Suppressions"]


def test_open_queue_announces_a_new_incident(queue, store):
    assert not queue.find_element("#new-incidents").is_displayed()
    record_alerts(store.database, make_alert("new"))
    queue.run_script("return pollStatus()")
    assert queue.find_element("#new-incidents").is_displayed()


def test_other_hosts_load_after_the_page_if_the_history_is_long(browser, store, monkeypatch):
    monkeypatch.setattr("flowvax.web.pages.incident.MAX_INLINE_TRAFFIC_ROWS", 1)
    record_traffic(store, make_site_day(0))
    record_alerts(store.database, make_alert("a", name=None, destinations=("198.51.100.1",)))
    browser.open_page(f"/incidents/a?token={TOKEN}")
    assert browser.wait_until(lambda: browser.get_texts("#other-hosts footer")) == [
        "7 other hosts use it in all"
    ]


def test_verdict_works_without_javascript(queue, store):
    command = "Emulation.setScriptExecutionDisabled"
    queue.driver.execute_cdp_cmd(command, {"value": True})
    try:
        queue.open_page("/")
        assert not queue.find_element("#show-shortcuts").is_displayed()
        queue.find_element("#row-1 input").click()
        queue.find_element("[name=comment]").send_keys("typed", Keys.ENTER)
        with queue.expect_navigation():
            queue.find_element("button.attack").click()
    finally:
        queue.driver.execute_cdp_cmd(command, {"value": False})
    assert get_labels(store) == [None, "attack", None]


def test_text_from_traffic_and_comments_stays_text(browser, store):
    record_alerts(store.database, make_markup_alert())
    (verdict,) = store.add_verdicts("markup", "benign", comment=MARKUP)
    paths = (
        f"/?view=all&q={quote(MARKUP)}&batch={verdict.batch_id}&token={TOKEN}",
        "/incidents/markup",
        "/suppressions",
        f"/host?address={quote(MARKUP)}",
    )
    for path in paths:
        browser.open_page(path)
        assert MARKUP in browser.get_texts("main")[0], path
        assert (
            browser.run_script("return document.querySelector('img[src=x], body script')") is None
        )


def test_every_page_fits_a_phone_labels_its_fields_and_logs_no_error(browser, hunted_store):
    (beacon,) = hunted_store.list_incidents().incidents
    record_alerts(hunted_store.database, make_markup_alert("w" * 250))
    hunted_store.add_verdicts("markup", "benign", comment="w" * 500)
    paths = (
        f"/?view=all&token={TOKEN}",
        f"/incidents/{beacon.id}",
        "/incidents/markup",
        f"/host?address={VICTIM}",
        f"/destination?name={BEACON_NAME}",
        "/suppressions",
        "/health",
    )
    count_unlabelled_fields = """return [...document.querySelectorAll('input, select')].filter(
        field => field.type !== 'hidden' && !field.labels.length && !field.ariaLabel).length"""
    browser.set_width(PHONE_WIDTH)
    browser.read_console_log()
    for path in paths:
        browser.open_page(path)
        assert browser.run_script("return document.documentElement.scrollWidth") <= PHONE_WIDTH, (
            path
        )
        assert browser.run_script(count_unlabelled_fields) == 0, path
        assert browser.read_console_log() == [], path
