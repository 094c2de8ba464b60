"""Chromium, and pages that fail their test on a script error or a breach of their policy."""

import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from weakref import WeakKeyDictionary

from playwright.sync_api import Browser, BrowserContext, Page, expect, sync_playwright

from harness.process import PATIENCE

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # As after DNS rebinding.
    "--host-resolver-rules=MAP *.rebound.test 127.0.0.1",
]
_tolerated: WeakKeyDictionary[BrowserContext, list[str]] = WeakKeyDictionary()

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; run `scripts/test setup`"
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=QUIET)) as browser,
    ):
        yield browser


class Visitors:
    """Each page has a context of its own, as if it were another person's."""

    def __init__(self, browser: Browser):
        self._browser = browser
        self._errors: dict[BrowserContext, list[str]] = {}

    def new_page(self, **options) -> Page:
        context = self._browser.new_context(**options)
        context.set_default_timeout(PATIENCE * 1000)
        errors = self._errors[context] = []
        _tolerated[context] = []
        # Chromium reports a breach of the content security policy as an error on the console.
        context.on("console", lambda line: line.type == "error" and errors.append(line.text))
        context.on("weberror", lambda thrown: errors.append(str(thrown.error)))
        return context.new_page()

    def close(self) -> None:
        unexpected = [
            error
            for context, errors in self._errors.items()
            for error in errors
            if not any(re.search(pattern, error) for pattern in _tolerated[context])
        ]
        for context in self._errors:
            context.close()
        assert not unexpected, unexpected


def tolerate(page: Page, *patterns: str) -> None:
    """Excuses the errors that match, such as a refusal that the test asks for."""
    _tolerated[page.context] += patterns


def terminal_type(page: Page, line: str) -> None:
    page.locator(".terminal-input").focus()
    page.keyboard.insert_text(line)
    page.keyboard.press("Enter")
