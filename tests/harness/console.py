"""Drives the web console as a person would."""

from playwright.sync_api import Locator, Page, expect

from harness.server import Server


def sign_in(page: Page, server: Server, at: str = "", key: str | None = None) -> None:
    """Opens the page `#/AT`, and signs in with the keyboard."""
    page.goto(f"{server.ready['console']}#/{at}")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.insert_text(key or server.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def follow(within: Page | Locator, name: str) -> None:
    within.get_by_role("link", name=name, exact=True).first.click()


def press(within: Page | Locator, name: str) -> None:
    within.get_by_role("button", name=name, exact=True).click()


def row(page: Page, text: str) -> Locator:
    return page.get_by_role("row").filter(has_text=text)


def fits(page: Page) -> bool:
    """Whether the page can be read without scrolling sideways."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
