"""Declares the verbs of `roost skills`."""

import os
from pathlib import Path

from roost.cli.base import AsJson, noun, print_list
from roost.cli.ui.output import one_line, out

app = noun("List and install the skills that come with Roost.")
# Between them, every coding agent looks in one.
ROOTS = (".agents/skills", ".claude/skills", ".grok/skills")


@app.command("list")
def list_skills(as_json: AsJson = False) -> None:
    """List the skills that come with Roost."""
    from roost.tools.skills import bundled

    found = [{"id": skill.id, "description": skill.description} for skill in bundled()]
    print_list(found, as_json, "No skills.", ("SKILL", "ABOUT"), lambda one: list(one.values()))


@app.command()
def install() -> None:
    """Copy Roost's skills to where your own coding agents look for skills.

    The folders are .agents/skills, .claude/skills and .grok/skills in your home. A skill that is
    there already is left as it is.
    """
    from roost.tools.skills import bundled

    for skill in bundled():
        content = (skill.folder / "SKILL.md").read_bytes()
        for root in ROOTS:
            folder = Path.home() / root / skill.id
            out(one_line(f"{folder}: {_install(folder / 'SKILL.md', content)}"))


def _install(path: Path, content: bytes) -> str:
    if not os.path.lexists(path.parent):
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        return "installed"
    if path.is_file() and path.read_bytes() == content:
        return "up to date"
    return "differs, and is left alone. Remove it to get Roost's"
