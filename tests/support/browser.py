"""Chromium, and text that a page must not take for markup."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.support.running import program

MARKUP = '<img src=x id="evil">"\'&'
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_BROWSER
        )
        yield chromium.new_page()


def described(page, selector):
    """Return the description of the first chart or map under a selector, once it is drawn."""
    drawing = page.locator(f"{selector} :is(coherer-plot, coherer-map):has(canvas)").first
    return drawing.evaluate("(element) => element.plot ?? element.picture")
