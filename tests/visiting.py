"""For the tests of the pages that a server sends."""

import pytest
from playwright.sync_api import expect

NO_CONNECTION = "net::ERR_"


@pytest.fixture
def visit(browser):
    """Fails the test if the page asked another host, or logged an error other than `refusals`, which it expects."""
    expect.set_options(timeout=60_000)
    visits = []

    def visit(client, refusals=(), **options):
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options).new_page()
        home, faults = f"http://127.0.0.1:{client.port}/", []
        page.on("request", lambda it: it.url.removeprefix("blob:").startswith(home) or faults.append(it.url))
        page.on("console", lambda it: any(str(words) in it.text for words in refusals) or faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it))
        page.on("dialog", lambda it: faults.append(it.message))
        page.goto(home)
        visits.append((page, faults))
        return page

    yield visit
    for page, faults in visits:
        page.context.close()
        assert faults == []
