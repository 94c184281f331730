"""The runs of the fault test, drawn from a seed."""

import itertools
from dataclasses import dataclass, field

from support.fake_agent import script
from support.model import call
from support.workflows import MERGE, SIGN_OFF, workflow

OPEN = {"permissionMode": "bypassPermissions", "cwd": "."}
ACP = {"runtime": "fake", "cwd": ".", "sandbox": "off"}
BUILTIN_AGENTS = [{"id": "open", **OPEN, "delegates": ["helper"]}, {"id": "helper", **OPEN}]
BUILTIN_AGENTS += [{"id": "asks", "cwd": "."}]
LOCAL_ACP, JOINED_ACP = {"id": "acp", **ACP}, {"id": "far", **ACP, **OPEN}
BUILD = {"id": "build", "agent": "helper", "until": 'test -e "${ROOST_MESSAGE%% *}"'}
# Each landing adds a file and makes the next clone slower, so a long test changes repository.
RUNS_A_REPOSITORY = 400
# By agent: each kind of run that it gets, as often as it is listed.
KINDS = {
    "open": ["stream"] * 4 + ["tool"] * 4 + ["delegation"] * 3 + ["refused"],
    "asks": ["allowed", "allowed", "denied"],
    "acp": ["acp"],
    "far": ["acp"],
    "fix": ["workflow"],
}
AGENTS = ["open", "fix", "open", "open", "asks", "acp", "far", "open", "asks", "acp", "far"]
AGENTS += [agent for agent in AGENTS if agent != "fix"]  # Each server's kill adds a workflow too.


def workflow_in(repository):
    return workflow(BUILD, SIGN_OFF, MERGE, id=repository, cwd=repository, sandbox="off")


def repository_of(run_number):
    """It is also the id of the workflow that lands there."""
    return f"shop-{run_number // RUNS_A_REPOSITORY}"


@dataclass
class Run:
    name: str
    """Its idempotency key, and the word that its side effect writes."""
    agent: str
    kind: str
    message: str
    text: str | None = None
    """Its answer, if it completes."""
    victim_of: str | None = None
    ids: dict = field(default_factory=dict)
    heard: list = field(default_factory=list)


class Work:
    def __init__(self, random, folder):
        self._random, self._folder = random, folder
        self.effects = folder / "effects"
        self.effects.touch()
        self.runs = []
        self._agents = itertools.cycle(AGENTS)
        self._decks = {agent: [] for agent in KINDS}

    def conversation(self, most):
        """Runs for one session."""
        agent = next(self._agents)
        return [self._run(agent, self._draw(agent)) for _ in range(self._random.randint(1, most))]

    def victim(self, agent, fault):
        """A run that has its side effect and then waits at its gate, so a fault is sure to hit."""
        return self._run(agent, {"open": "tool", "fix": "workflow"}.get(agent, "acp"), fault)

    def gate(self, run):
        return self._folder / f"{run.name}.gate"

    def noted(self):
        """Each side effect so far: the run's name, and the process that had it."""
        lines = self.effects.read_text().split("\n")[:-1]
        return [(name, int(pid)) for name, pid in map(str.split, lines)]

    def _draw(self, agent):
        """As from a deck, so that a short test has every kind too."""
        deck = self._decks[agent]
        if not deck:
            kinds = KINDS[agent]
            rest = self._random.sample(kinds, len(kinds))
            deck += [*rest, *dict.fromkeys(rest)]
        return deck.pop()

    def _run(self, agent, kind, victim_of=None):
        agent = repository_of(len(self.runs)) if kind == "workflow" else agent
        run = Run(f"run-{len(self.runs)}", agent, kind, "", victim_of=victim_of)
        self.runs.append(run)
        words, seconds = self._random.randint(4, 20), round(self._random.uniform(0, 0.3), 2)
        stream = f"[[stream {words} 10]]"
        run.text = "".join(f"w{n} " for n in range(words))
        wait = f"until [ -e {self.gate(run)} ]; do sleep 0.1; done"
        command = f"echo {run.name} $$ >> {self.effects}; "
        tool = call("Bash", command=command + (wait if victim_of else f"sleep {seconds}"))
        if kind == "acp":
            asked = {"toolCallId": run.name, "kind": "execute", "title": "note"}
            run.text = None
            run.message = script(
                ["ask", [asked | {"rawInput": {"command": f"note {run.name}"}}]],
                ["note", str(self.effects), run.name],
                ["until", str(self.gate(run))] if victim_of else ["pause", seconds],
                *(["say", f"w{n} "] for n in range(words)),
            )
        elif kind == "workflow":
            # Twice, since a kill can take the place of a call.
            write = call("Bash", command=f"touch {run.name}") * 2
            run.text, run.message = None, f"{run.name} {tool}{write}{stream}"
        elif kind == "delegation":
            run.message = call("send_task", alias="helper", task=tool) + stream
        else:
            run.message = {"stream": stream, "refused": "[[fail 400]]"}.get(kind, tool + stream)
        return run
