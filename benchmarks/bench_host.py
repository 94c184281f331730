"""A warm turn of Claude Code through Roost, beside driving it directly. The goal: under 1.2."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import CACHE, compare

from roost.runtimes.catalog import locate
from support.agents import KEY, MODEL_PORT, InsideModel, agent, offline
from support.runtimes import install_all, share_runtimes
from support.server import Server, of_type

WORKLOADS = {"Instant": (5, 0), "Paced": (50, 10)}
WARM_UP, TURNS = 3, 15


def measure(turn):
    figures = {}
    for name, (deltas, gap) in WORKLOADS.items():
        times = []
        for _ in range(WARM_UP + TURNS):
            began = time.perf_counter()
            said = turn(f"[[stream {deltas} {gap}]]")
            times.append(time.perf_counter() - began)
            assert said == "".join(f"w{n} " for n in range(deltas)), said
        figures[f"{name}, wall ms"] = statistics.median(times[WARM_UP:]) * 1000
    return figures


def through_roost(folder):
    share_runtimes(folder / "roost", "claude")
    server = Server(folder, folder / "roost", env={"HOME": str(folder)})
    server.configure(InsideModel(None).config(agent("claude")))
    session = {}

    def turn(message):
        events = server.stream("claude", message, **session)
        session["sessionId"] = events[0].data["session_id"]
        return "".join(data["partial"]["text"] for data in of_type(events, "partial_message"))

    try:
        server.start()
        return measure(turn)
    finally:
        server.close()


def directly(folder):
    launch, ids = locate(CACHE, "claude", None), itertools.count(1)
    env = {
        "HOME": str(folder),
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}",
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "ANTHROPIC_MODEL": agent("claude")["model"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        **launch.env,
    }
    # The tools and options that Roost gives it, so that both send the model as much.
    tools = ["Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep", "Bash", "WebFetch"]
    tools += ["WebSearch", "TodoWrite", "AskUserQuestion", "Agent"]
    options = {"settingSources": [], "tools": tools, "promptSuggestions": False, "title": "Direct"}
    options["settings"] = {"permissions": {"ask": ["*"]}, "disableAutoMode": "disable"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([launch.command, *launch.args], cwd=folder, env=env, **pipes) as process:

        def request(method, **params):
            sent = {"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params}
            process.stdin.write(json.dumps(sent).encode() + b"\n")
            process.stdin.flush()
            said = ""
            for message in map(json.loads, process.stdout):
                if message.get("id") == sent["id"] and "method" not in message:
                    return message["result"], said
                update = message.get("params", {}).get("update", {})
                if update.get("sessionUpdate") == "agent_message_chunk":
                    said += update["content"]["text"]

        request("initialize", protocolVersion=1, clientCapabilities={})
        meta = {"claudeCode": {"options": options}}
        session, _ = request("session/new", cwd=str(folder), mcpServers=[], _meta=meta)
        prompt = partial(request, "session/prompt", sessionId=session["sessionId"])
        return measure(lambda message: prompt(prompt=[{"type": "text", "text": message}])[1])


def in_new_folder(contender):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return contender(Path(folder))


def main():
    install_all()
    with offline() as network:
        subprocess.run([*network.enter, sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    compare(
        {
            "Roost": partial(in_new_folder, through_roost),
            "Direct": partial(in_new_folder, directly),
        },
        5,
    )
