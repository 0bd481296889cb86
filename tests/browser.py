"""Headless Chromium, for tests of the report and of the console."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from tests.external_dependencies import skip_or_fail_in_ci

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def set_width(self, width):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def wait_until(self, condition):
        wait = WebDriverWait(self.driver, timeout=60, poll_frequency=0.05)
        return wait.until(lambda _: condition())

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])].map(
            element => element.textContent.trim())"""
        return self.run_script(script, selector)

    def read_console_log(self):
        """Return the messages that were logged since the last call."""
        return [entry["message"][-300:] for entry in self.driver.get_log("browser")]


@contextmanager
def start_chromium():
    """Yield the driver of a browser that can reach nothing but 127.0.0.1."""
    chromium_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (chromium_path and driver_path):
        skip_or_fail_in_ci("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium_path
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.name == "posix" and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, Service(driver_path)) as driver:
        yield driver
