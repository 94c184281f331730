"""Takes pictures of the web page of a sample node."""

import argparse
import itertools
import tempfile
from pathlib import Path

from support.browser import DESKTOP, PHONE, Visitor, chromium
from support.screenshots.sample import sample_node

IMAGES = Path(__file__).parents[3] / "docs" / "images"
LISTS = ("chat", "approvals", "runs", "sessions", "messages", "schedules", "packages")
ADMIN = ("users", "namespaces", "tokens", "secrets", "pairings", "audit")
THEMES = ("light", "dark")


def places(server, release):
    [fix] = server.get(f"/v1/runs?rootRunId={release['runId']}&agentId=coder")
    return {
        "overview": "/",
        **{name: f"/{name}" for name in LISTS},
        "run": f"/runs/{fix['runId']}",
        "session": f"/sessions/{fix['sessionId']}",
        "conversation": f"/chat/{release['sessionId']}",
        "package": "/packages/text-stats",
        **{f"admin-{name}": f"/admin/{name}" for name in ADMIN},
    }


def shoot(page, path, is_whole=False):
    page.locator(".outlet h1").wait_for()
    page.evaluate("new Promise((r) => requestAnimationFrame(() => requestAnimationFrame(r)))")
    size = page.viewport_size
    if is_whole:  # The page scrolls inside its frame, so the window has to grow.
        hidden = "(all) => Math.max(0, ...all.map((e) => e.scrollHeight - e.clientHeight))"
        more = page.locator(".page-scroll").evaluate_all(hidden)
        page.set_viewport_size(size | {"height": size["height"] + more})
    page.screenshot(path=path, animations="disabled")
    page.set_viewport_size(size)


def main():
    parser = argparse.ArgumentParser("scripts/screenshots", description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="every page, into this folder")
    folder = parser.parse_args().all
    with (
        tempfile.TemporaryDirectory() as scratch,
        sample_node(Path(scratch)) as (server, release),
        chromium() as browser,
    ):
        visit = Visitor(browser)
        if folder is None:
            for theme in THEMES:
                page = visit(server, color_scheme=theme, viewport={"width": 1360, "height": 904})
                shoot(page, IMAGES / f"overview-{theme}.png")
            page = visit(server, "/cost", viewport={"width": 1100, "height": 640})
            shoot(page, IMAGES / "cost.png")
        else:
            devices = {"desktop": DESKTOP, "phone": PHONE}
            for device, theme in itertools.product(devices, THEMES):
                page = visit(server, color_scheme=theme, **devices[device])
                for name, path in places(server, release).items():
                    # The query makes it a new load, so that the last view is gone at once.
                    page.goto(f"{server.url}/?{name}#{path}")
                    shoot(page, folder / f"{name}-{device}-{theme}.png", is_whole=True)
                page.close()
        visit.close()


if __name__ == "__main__":
    main()
