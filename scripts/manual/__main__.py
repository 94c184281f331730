"""Writes the generated files, and reports what has no description and which links are broken."""

import argparse
import json
import sys
from pathlib import Path

from manual import links, routes
from manual.commands import CommandReference
from manual.settings import SettingsReference
from roost.config.schema import schema

ROOT = Path(__file__).parents[2]
PREFACE = "*`scripts/docs` generates this page from the code. To change it, edit the docstrings.*"


def generate(only_check: bool) -> list[str]:
    """Gives the faults that it finds."""
    settings, commands, served = SettingsReference(), CommandReference(), routes.route_reference()
    files = {
        "docs/agents.schema.json": json.dumps(schema(), indent=2) + "\n",
        "docs/reference/generated/settings.md": settings.markdown(PREFACE),
        "docs/reference/generated/commands.md": commands.markdown(PREFACE),
        "docs/reference/generated/routes.md": served.markdown(PREFACE),
    }
    undescribed = [*settings.undescribed(), *commands.undescribed(), *routes.undescribed(served)]
    faults = [f"In the code, {what} has no description." for what in undescribed]
    for name, text in files.items():
        path = ROOT / name
        if not only_check:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            faults.append(f"{name} is stale. Run scripts/docs, and commit it.")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/docs", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write none, and fail if one is stale")
    found = [*generate(parser.parse_args().check), *links.faults(ROOT)]
    sys.exit("\n".join(found) or 0)
