"""A small repository, and agents and steps that work on it."""

import subprocess

from support import warm
from support.model import call
from support.server import ROOST, of_type

AUTHOR = ["-c", "user.name=Ann", "-c", "user.email=ann@example.test"]
SHOP = {
    "total.txt": "wrong\n",
    "notes.txt": "one\ntwo\nthree\n",
    ".gitignore": "*.local\n",
    "scripts/test": '#!/bin/sh\necho "total is $(cat total.txt)"\ngrep -q right total.txt\n',
}
FIX = "echo right > total.txt"
BUILD = {"id": "build", "agent": "coder", "until": "scripts/test"}
SIGN_OFF = {"id": "sign-off", "approve": "Merge this?"}
MERGE = {"id": "land", "land": "merge"}


class Repository:
    def __init__(self, folder, files=SHOP):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.first = self.commit(files)

    def git(self, *arguments):
        command = ["git", *AUTHOR, *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)
        self.git("add", "-A")
        self.git("commit", "-qm", "By hand")
        return self.tip

    @property
    def tip(self):
        return self.git("rev-parse", "main")

    def tree(self, commit):
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def read(self, name):
        return (self.folder / name).read_text()

    def is_untouched(self):
        branches = self.git("branch", "--format=%(refname:short)")
        return (self.tip, branches, self.git("status", "--porcelain")) == (self.first, "main", "")


def workflow(*steps, **settings):
    return {"id": "fix", "runtime": "workflow", "cwd": "shop", "steps": list(steps)} | settings


def on_model(name, **settings):
    """A built-in agent with default settings, which the scripted model's directives steer."""
    return {"id": name, "provider": "scripted", "model": "claude-sonnet-4-6"} | settings


def program(name, script, **settings):
    """An agent that is a shell script. Its prompt is in $prompt."""
    args = ["-c", f"prompt=$(cat); {script}"]
    return {"id": name, "runtime": "command", "command": "bash", "args": args} | settings


def judge(test, reason):
    """A `reviewer` that is a shell script, and approves if this command passes."""
    arguments = f"""{{"approved": '$ok', "reason": "{reason}"}}"""
    return program(
        "reviewer",
        f"""{test} && ok=true || ok=false
        curl -sf "$ROOST_MCP_URL" -H "Authorization: Bearer $ROOST_MCP_TOKEN" --json '{{"id": 1,
        "jsonrpc": "2.0", "method": "tools/call", "params": {{"name": "give_verdict",
        "arguments": {arguments}}}}}'""",
    )


def bash(command):
    return call("Bash", command=command)


def verdict(approved, reason="It is right."):
    return call("give_verdict", approved=approved, reason=reason)


def review(*directives, **settings):
    return {"id": "review", "review": "reviewer", "message": "".join(directives)} | settings


def config(model, *agents, **more):
    return {"providers": {"scripted": model.provider()}, "agents": list(agents)} | more


def ends(server, run):
    """Each try that has ended, as `STEP STATE`."""
    events = of_type(server.events(run), "step")
    return [f"{e['step_id']} {e['state']}" for e in events if e["state"] in ("passed", "failed")]


def standing(run):
    return {step["id"]: (step["state"], step["tries"]) for step in run["steps"]}


def prompts(server, run, step):
    """The messages that the agent of a step was sent, in its last session."""
    run_id = next(one["runId"] for one in run["steps"] if one["id"] == step)
    session = server.get(f"/v1/runs/{run_id}")["sessionId"]
    messages = server.get(f"/v1/sessions/{session}")["messages"]
    return ["".join(b["text"] for b in one["content"]) for one in messages if one["sender"]]


def verify(server, run, repository, revision):
    """Runs `roost verify --commit` in the repository, on the record of the run's session."""
    record = server.folder / "record.jsonl"
    record.write_bytes(server.get(f"/v1/sessions/{run['sessionId']}/record"))
    command = [ROOST, "verify", str(record), "--commit", revision]
    return warm.run(command, "", repository.folder, server.env)
