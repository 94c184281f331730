"""Which changed files count as changing the check."""

import asyncio
import json

import pytest

from roost.engine.clones.state import ChangedFile, Work
from roost.features.workflows.protection import violations

PACKAGE = {"scripts": {"test": "jest"}, "dependencies": {}}
BASE = {
    "package.json": json.dumps(PACKAGE),
    "pyproject.toml": "[project]\nname = 'shop'\n",
    "Makefile": "test:\n\t./shop\n",
    "scripts/test": "#!/bin/sh\nexec npm test\n",
    "web/check.sh": "false\n",
}
NO_TESTS = json.dumps(PACKAGE | {"scripts": {"test": "true"}})


@pytest.mark.parametrize(
    ("command", "protect", "path", "text", "is_refused"),
    [
        ("npm test", [], "package.json", NO_TESTS, True),
        ("npm test", [], "package.json", "[", True),
        ("npm test", [], "package.json", json.dumps(PACKAGE | {"dependencies": {"a": "1"}}), False),
        ("npm test", [], ".npmrc", "script-shell=true", True),
        ("npm test", [], "Makefile", "", False),
        ("scripts/test", [], "package.json", NO_TESTS, True),
        ("make test", [], "Makefile", "test:", True),
        ("make test", [], "GNUmakefile", "test:", True),
        ("make test", [], "makefile", "test:", True),
        ("make -C new test", [], "new/Makefile", "test:", False),
        ("make test", ["!Makefile"], "Makefile", "test:", False),
        ("make test", ["!Makefile", "Make*"], "Makefile", "test:", True),
        (".venv/bin/pytest", [], "pyproject.toml", "[tool.pytest]\naddopts = ['--co']", True),
        ("python -m pytest", [], "pyproject.toml", "[project]\nname = 'store'", False),
        ("python -m pytest", [], "pytest.ini", "[pytest]\naddopts = --co", True),
        ("cd web && sh check.sh", [], "web/check.sh", "", True),
        ("timeout 5m env CI=1 scripts/test", [], "scripts/test", "", True),
        ("grep -q true web/check.sh", [], "web/check.sh", "true", False),
        ("scripts/new", [], "scripts/new", "true", False),
    ],
)
def test_what_a_command_obeys_is_protected(command, protect, path, text, is_refused):
    async def read(revision, name):
        return (BASE if revision == "base" else BASE | {path: text}).get(name, "")

    file = ChangedFile(
        path=path, status="modified" if path in BASE else "added", added=1, removed=0
    )
    work = Work(base="base", head="base", commit="commit", tree="tree", files=[file])
    assert asyncio.run(violations([command], protect, work, read)) == [path] * is_refused
