"""`scripts/docs` finds what is broken, and what has no description."""

from fastapi import APIRouter

from manual import links, routes
from manual.settings import SettingsReference
from roost.doors.reference.text import RouteReference

README = """\
# Top

[Good](docs/a.md#the-roost-run-command), [too](#top), [away](https://example.com/gone.md),
`[code](gone.md)`, [no page](docs/gone.md), [no heading](docs/a.md#gone), <img src="gone.png">
"""


def test_broken_links_paths_and_navigation_are_found(tmp_path):
    files = {
        links.SITE_SETTINGS: '[project]\nnav = [{ "Start" = ["a.md", "gone.md"] }]',
        "docs/a.md": "## The `roost run` command\n\n```sh\n# Gone\n```",
        "docs/unlisted.md": "",
        "README.md": README,
        "examples/one/README.md": "[Good](../../docs/a.md) and [bad](../docs/a.md)",
        "src/roost/one.py": '"""See docs/a.md, and docs/moved.md."""',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert [fault.partition(",")[0] for fault in links.faults(tmp_path)] == [
        f"docs/unlisted.md is missing from `nav` in {links.SITE_SETTINGS}.",
        f"`nav` in {links.SITE_SETTINGS} lists gone.md",
        "README.md links to docs/gone.md",
        "README.md links to docs/a.md#gone",
        "README.md links to gone.png",
        "examples/one/README.md links to ../docs/a.md",
        "src/roost/one.py names docs/moved.md",
    ]


def test_a_route_with_no_docstring_is_found():
    router = APIRouter()

    @router.get("/v1/new")
    def list_new(limit: int = 1) -> None: ...

    reference = RouteReference(router.routes)
    assert list(routes.undescribed(reference)) == ["the route `GET /v1/new`"]
    assert "## Other routes\n\n### `GET /v1/new`" in reference.markdown()


def test_a_setting_is_shown_with_its_bounds_and_default():
    page = SettingsReference().markdown("")
    server = page.partition("## `server`")[2]
    port = next(row for row in server.splitlines() if row.startswith("| `port` |"))
    assert "whole number (at least 0, at most 65,535)" in port
    assert port.endswith("Default: `3000`. |")
