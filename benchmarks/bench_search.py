"""The Glob and Grep tools on a tree of 20,000 files, beside ripgrep by itself.

The tree is a git repository whose files have 150 lines each. A figure is the median wall time of 15
rounds, in which the two sides take turns to go first. Both sides' numbers of results are checked.
Each round is one run, whose searches share a sandbox, so its first search pays for the sandbox's
start.
"""

import asyncio
import random
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import compare

from roost.config.loading.load import load
from roost.core.messages import Message
from roost.core.runtime import Turn
from roost.runtimes.confinement import confinement_of
from roost.sandbox.launcher import Launcher
from roost.tools.toolbox import Toolbox

FILES, LINES = 20_000, 150
CONFIG = """\
providers: {unused: {api: anthropic, baseUrl: "http://name.invalid", apiKey: none}}
agents: [{id: searcher, provider: unused, model: m, cwd: tree}]
"""
# The tool, its arguments, ripgrep's arguments for the same search, and how many lines both give.
SEARCHES = {
    "Grep, files ms": ("Grep", {"pattern": r"needle_\d+"}, ["-l", r"needle_\d+"], 200),
    "Grep, lines ms": (
        "Grep",
        {"pattern": "NEEDLE", "-i": True, "output_mode": "content"},
        ["-in", "NEEDLE"],
        200,
    ),
    "Glob ms": ("Glob", {"pattern": "**/*.md"}, ["--files", "--glob=*.md"], 400),
}


def make_tree(root):
    chance = random.Random(0)
    lines = [f"value_{chance.getrandbits(40):x} = compute({n}, 'text')\n" for n in range(5000)]
    for number in range(FILES):
        folder = root / f"package{number // 500}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        text = "".join(chance.choices(lines, k=LINES)) + f"needle_{number}\n" * (number % 100 == 0)
        (folder / f"{number}.{'py' if number % 50 else 'md'}").write_text(text)
    (root / ".gitignore").write_text("build/\n")
    subprocess.run(["git", "init", "-q", root], check=True)


def turn_in(folder, sandboxed):
    node = load(folder / "agents.yaml")
    [found] = node.agents.values()
    tree, home = folder / "tree", folder / "home"
    confinement = None
    if sandboxed:
        confinement = confinement_of(node, folder / "state", found, tree, home, "owner")
    assert bool(confinement) == sandboxed, "this machine has no sandbox"
    return Turn(
        run_id="run",
        session_id="session",
        agent=found.agent,
        endpoint=None,
        policy=found.agent.policy,
        message=Message(role="user", content=[]),
        sender="owner",
        checkpoints=[],
        attempt=1,
        crashed=False,
        workspace=tree,
        home=home,
        hidden=[folder / "state"],
        confinement=confinement,
    )


async def with_tools(turn):
    toolbox = Toolbox(Launcher("bench"))
    tools, figures = (await toolbox.offer(turn)).tools, {}
    for figure, (tool, given, _, count) in SEARCHES.items():
        started = time.perf_counter()
        output = await tools[tool].prepare(given, turn)()
        figures[figure] = (time.perf_counter() - started) * 1000
        assert len(output.text.splitlines()) == count, output.text
    await toolbox.sandboxes.end(turn)
    return figures


def measure_tools(turn):
    return asyncio.run(with_tools(turn))


def measure_ripgrep(tree):
    figures = {}
    for figure, (_, _, arguments, count) in SEARCHES.items():
        started = time.perf_counter()
        output = subprocess.check_output(["rg", "--no-config", *arguments, "."], cwd=tree)
        figures[figure] = (time.perf_counter() - started) * 1000
        assert len(output.splitlines()) == count
    return figures


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_tree(folder / "tree")
        (folder / "agents.yaml").write_text(CONFIG)
        alone = partial(measure_ripgrep, folder / "tree")
        for label, sandboxed in (("sandboxed", True), ("no sandbox", False)):
            tools = partial(measure_tools, turn_in(folder, sandboxed))
            compare({label: tools, "ripgrep": alone}, rounds=15)
