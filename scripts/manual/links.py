"""Finds the broken links and paths that the site's own check does not see."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from roost.doors.reference.markdown import anchor

SITE_SETTINGS = "scripts/manual/zensical.toml"
OUTSIDE_THE_SITE = ["*.md", "examples/**/*.md", "deploy/**/*.md", "benchmarks/**/*.md"]
# Tests are left out, since they make up paths.
SOURCES = ["src/**/*", "scripts/*", "deploy/*", "examples/**/*", "benchmarks/*.py", "Containerfile"]
NAMED_PAGE = re.compile(r"(?<![\w/])docs/[\w/-]+\.(?:md|json)(?:#[\w-]+)?")
_parser = MarkdownIt("commonmark").enable("table")


def faults(root: Path) -> Iterator[str]:
    yield from _navigation_faults(root)
    for page in _files(root, OUTSIDE_THE_SITE):
        rendered = _parser.render(page.read_text(encoding="utf-8"))
        for target in re.findall(r'<[^>]*\b(?:href|src|srcset)="([^"]*)"', rendered):
            if not _exists(page.parent, target, page):
                yield f"{page.relative_to(root)} links to {target}, which does not exist."
    for source in _files(root, SOURCES):
        for target in NAMED_PAGE.findall(source.read_text(encoding="utf-8", errors="replace")):
            if not _exists(root, target, source):
                yield f"{source.relative_to(root)} names {target}, which does not exist."


def _navigation_faults(root: Path) -> Iterator[str]:
    settings = tomllib.loads((root / SITE_SETTINGS).read_text(encoding="utf-8"))
    listed, docs = set(_pages_in(settings["project"]["nav"])), root / "docs"
    written = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")}
    for name in sorted(written - listed):
        yield f"docs/{name} is missing from `nav` in {SITE_SETTINGS}."
    for name in sorted(listed - written):
        yield f"`nav` in {SITE_SETTINGS} lists {name}, which does not exist."


def _pages_in(entry: str | list | dict) -> Iterator[str]:
    if isinstance(entry, str):
        yield entry
    else:
        for below in entry.values() if isinstance(entry, dict) else entry:
            yield from _pages_in(below)


def _files(root: Path, patterns: list[str]) -> list[Path]:
    found = (path for pattern in patterns for path in root.glob(pattern))
    return sorted(path for path in found if path.is_file() and path.suffix != ".pyc")


def _exists(folder: Path, target: str, linking_page: Path) -> bool:
    address = urlsplit(target)
    if address.scheme:
        return True
    path = folder / unquote(address.path) if address.path else linking_page
    if not (address.fragment and path.suffix == ".md" and path.exists()):
        return path.exists()
    return unquote(address.fragment) in _anchors(path)


def _anchors(page: Path) -> Iterator[str]:
    tokens = _parser.parse(page.read_text(encoding="utf-8"))
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            yield anchor("".join(part.content for part in tokens[index + 1].children or []))
