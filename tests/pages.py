"""The HTML pages that lidframe writes: parsing them, and opening them in the system's Chromium."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FITS_VIEWPORT = "document.documentElement.scrollWidth <= innerWidth"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@contextmanager
def launch_browser(*flags):
    """Skip the test without Chromium or playwright. A process can have only one open at a time."""
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--mute-audio", *flags])
        yield browser
        browser.close()


@contextmanager
def open_offline_page():
    """Yield a browser tab, and check that its pages raised no error and requested only local files."""
    with launch_browser() as browser:
        page, urls, errors = browser.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
    assert [url for url in urls if not url.startswith(("file:", "blob:", "data:"))] == []
