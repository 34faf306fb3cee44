import pytest

from tests.peers.browsers import Browser


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def launched(request, tmp_path_factory):
    browser = Browser(request.param, tmp_path_factory.mktemp("downloads"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(launched):
    """A new tab of 1366 × 768. Each test has a run of its own, and so its own part of the storage."""
    launched.new_tab("about:blank")
    yield launched
    try:
        launched.js("null")
    finally:
        launched.close_tabs()
