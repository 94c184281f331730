"""axe-core, which finds what makes a page hard to use. It is installed once into .cache/."""

import pytest

from support import npm
from support.needs import CACHE, check_mark

FOLDER = CACHE / "axe"
VERSION = "4.14.1"
RUN = """async (rules) => {
    const only = rules ? {runOnly: rules} : {};
    const {violations} = await axe.run({resultTypes: ["violations"], preload: false, ...only});
    const serious = violations.filter(({impact}) => ["serious", "critical"].includes(impact));
    return serious.flatMap(({id, nodes}) =>
        nodes.map((node) => `${id}: ${node.html.slice(0, 150)} ${node.failureSummary}`));
}"""
# Only these rules look at colours.
COLOUR_RULES = ["color-contrast", "link-in-text-block"]


def install():
    npm.install(FOLDER, {"axe-core": VERSION})


def violations(page):
    """Gives the serious and critical violations of what the page shows now, in both themes."""
    check_mark("axe")
    if not npm.has(FOLDER, "axe-core", VERSION):
        pytest.skip("npm has not installed axe-core. Run it with scripts/test.")
    if not page.evaluate("Boolean(window.axe)"):
        page.evaluate((FOLDER / "node_modules/axe-core/axe.min.js").read_text())
    found = []
    for theme, rules in (("dark", COLOUR_RULES), ("light", None)):
        page.evaluate("(theme) => (document.documentElement.dataset.theme = theme)", theme)
        found += [f"{theme}: {one}" for one in page.evaluate(RUN, rules)]
    return found
