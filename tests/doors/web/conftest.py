from functools import cache, partial

import pytest
from playwright.sync_api import sync_playwright

from support.browser import Visitor, launch


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("firefox"):
        metafunc.parametrize("browser", ["chromium", "firefox"], indirect=True)


@pytest.fixture(scope="module")
def browsers():
    """Playwright keeps an event loop running, which no async test could share."""
    with sync_playwright() as playwright:
        yield cache(partial(launch, playwright))


@pytest.fixture(scope="module")
def browser(request, browsers):
    return browsers(getattr(request, "param", "chromium"))


@pytest.fixture
def visit(browser, serve):
    """Fails the test if a console complained. It asks for `serve` so as to close before it."""
    visitor = Visitor(browser)
    yield visitor
    visitor.close()
