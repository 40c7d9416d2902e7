from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.services import program


@pytest.fixture
def page():
    """A page that fails the test on any script error, dialog or request to another host."""
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        page, trouble = browser.new_page(viewport={"width": 1366, "height": 800}), []
        page.on(
            "console",
            lambda message: (
                message.type == "error"
                and "Failed to load" not in message.text
                and trouble.append(message.text)
            ),
        )
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on(
            "dialog", lambda dialog: (dialog.type == "confirm" or trouble.append("dialog"), dialog.accept())
        )
        page.on("request", lambda r: urlsplit(r.url).hostname in ("127.0.0.1", None) or trouble.append(r.url))
        yield page
        browser.close()
    assert trouble == []
