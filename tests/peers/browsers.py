"""Chromium and Firefox, cut off from the network, and a report as a user works it.

Needs `chromium`, `chromedriver`, `firefox-esr` and `geckodriver` on PATH.
"""

import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

_CHROMIUM = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-smooth-scrolling"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]
_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "general.smoothScroll": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH"
    return path  # given a path, Selenium fetches nothing


def launch(name, downloads):
    if name == "chromium":
        options = webdriver.ChromeOptions()
        options.binary_location = _program("chromium")
        for flag in _CHROMIUM:
            options.add_argument(flag)
        allowed = {"profile.default_content_setting_values.automatic_downloads": 1}
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads), **allowed})
        return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr")
    options.add_argument("--headless")
    for key, value in (_FIREFOX | {"browser.download.dir": str(downloads)}).items():
        options.set_preference(key, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


class Browser:
    """Each step fails if the page's script has."""

    def __init__(self, name, downloads):
        self.name, self.downloads, self.driver = name, downloads, launch(name, downloads)
        self.resize(1366, 768)

    def resize(self, width, height):
        """The page's own size, without the window's frame."""
        self.driver.set_window_size(width, height)
        inner = self.driver.execute_script("return [innerWidth, innerHeight]")
        self.driver.set_window_size(2 * width - inner[0], 2 * height - inner[1])

    def js(self, expression, *arguments):
        script = f"return [document.getElementById('crash')?.textContent, {expression}]"
        crash, value = self.driver.execute_script(script, *arguments)
        assert not crash
        return value

    def wait(self, is_done):
        return WebDriverWait(self.driver, 20, 0.02).until(lambda _: is_done())

    def open(self, page):
        self.driver.get(page if isinstance(page, str) else page.as_uri())

    def new_tab(self, page):
        self.driver.switch_to.new_window("tab")
        self.open(page)
        return self.driver.current_window_handle

    def switch(self, tab):
        self.driver.switch_to.window(tab)

    def close_tabs(self):
        """Leaves a blank one."""
        first, *others = self.driver.window_handles
        for tab in others:
            self.switch(tab)
            self.driver.close()
        self.switch(first)

    def reload(self):
        self.driver.refresh()

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def click(self, selector):
        self.js("arguments[0].scrollIntoView({block: 'nearest'})", target := self.find(selector))
        ActionChains(self.driver, duration=0).click(target).perform()

    def choose(self, selector, value):
        Select(self.find(selector)).select_by_value(value)

    def texts(self, selector):
        return self.js(
            "[...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def text(self, selector):
        return "".join(self.texts(selector))

    def expect(self, selector, text):
        self.wait(lambda: text in self.text(selector))

    def wait_for_view(self, number):
        self.wait(lambda: self.js("document.getElementById('full').dataset.id") == str(number))

    def save(self, path):
        """Download the marks, and move them there."""
        self.press("s")
        file = self.downloads / "marks.csv"
        self.wait(lambda: list(self.downloads.iterdir()) == [file] and file.stat().st_size)
        return shutil.move(file, path)
