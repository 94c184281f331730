"""Translates a tool call, as an agent reports it, into a `Call`."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from roost.core.base import Json
from roost.core.events import Artifact
from roost.core.lenient_json import as_object, as_objects, as_text
from roost.core.messages import clip
from roost.core.permissions.paths import holds_credentials
from roost.core.permissions.policy import Access, Policy
from roost.core.permissions.rules import matches
from roost.core.runtime import Call, Turn, Verdict
from roost.gateway.mcp_server import served_tools
from roost.runtimes.acp.profiles.base import TOOL_OF_KIND, Profile, own_server
from roost.runtimes.acp.prompt_content import attachments_of
from roost.tools.base import ToolError
from roost.tools.files.call_files import with_places
from roost.tools.files.changes import diff_of
from roost.tools.files.workspace import Workspace
from roost.tools.skills import Skill

MAX_OUTPUT_CHARACTERS = 30_000
ACCESS: dict[str, Access] = {
    "Read": "read",
    "Glob": "read",
    "Grep": "read",
    "Edit": "edit",
    "Write": "edit",
}
# These touch nothing. A question is put to the person when the agent comes to ask it.
HARMLESS = ("TodoWrite", "AskUserQuestion")
# These come with MCP servers. The first only looks up their tools.
MCP_HELPERS = (
    "search_tool",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "read_mcp_resource",
)
PATH_KEYS = ("file_path", "path", "notebook_path", "target_directory", "dir_path")
RENAMED = {
    "filePath": "file_path",
    "target_file": "file_path",
    "oldString": "old_string",
    "newString": "new_string",
    "replaceAll": "replace_all",
}


@dataclass(eq=False)
class CallReport:
    """Holds all that an agent has said of one call so far, and what Roost has done about it."""

    id: str
    fields: Json = field(default_factory=dict)
    diffs: list[Json] = field(default_factory=list)
    printed: str = ""
    call: Call | None = None
    """As it stands in the log."""
    verdict: Verdict | None = None
    is_asked: bool = False
    is_started: bool = False
    is_finished: bool = False

    def add(self, update: Json) -> None:
        meta = as_object(update.get("_meta"))
        if update.get("sessionUpdate") == "tool_call":
            self.fields.setdefault("firstTitle", update.get("title"))
        merged = as_object(self.fields.get("_meta")) | meta
        self.fields |= {key: value for key, value in update.items() if value is not None}
        self.fields["_meta"] = merged
        shown = as_objects(update.get("content"))
        self.diffs = [block for block in shown if block.get("type") == "diff"] or self.diffs
        for key in ("terminal_output", "terminal_output_delta"):
            if more := as_text(as_object(meta.get(key)).get("data")):
                self.printed = clip(self.printed + more, 2 * MAX_OUTPUT_CHARACTERS)

    @property
    def output(self) -> str:
        raw = self.fields.get("rawOutput")
        blocks = [as_object(c.get("content")) for c in as_objects(self.fields.get("content"))]
        blocks += as_objects(as_object(as_object(raw).get("result")).get("content"))
        shown = "\n".join(filter(None, map(_text, blocks)))
        text = as_text(raw) or self.printed or shown
        if not blocks and not text and raw:
            text = json.dumps(raw, ensure_ascii=False)
        return clip(text, MAX_OUTPUT_CHARACTERS)

    def artifacts(self, turn: Turn, profile: Profile) -> list[Artifact]:
        artifacts = []
        if self.call and self.call.tool_name == "TodoWrite" and not profile.reports_plans:
            artifacts.append(plan(self.call.input.get("todos")))
        for diff in self.diffs:
            name = as_text(diff.get("path")).removeprefix(f"{turn.workspace}/")
            shown = diff_of(name, as_text(diff.get("oldText")), as_text(diff.get("newText")))
            artifacts.append(shown.model_copy(update={"tool_use_id": self.id}))
        return artifacts


def plan(entries: object) -> Artifact:
    keys = ("content", "status", "priority")
    shown = [{key: as_text(entry.get(key)) for key in keys} for entry in as_objects(entries)]
    return Artifact(kind="plan", data={"entries": shown})


def translate(report: CallReport, turn: Turn, profile: Profile, skills: list[Skill]) -> Call:
    own, raw = profile.describe(report.fields, turn.agent)
    kind = as_text(report.fields.get("kind"))
    if own in profile.tools or own.startswith("mcp__"):
        name = profile.tools.get(own, own)
    else:
        # Of the known agents, only a tool with no name at all is taken at its word.
        by_kind = None if own and profile.tools else TOOL_OF_KIND.get(kind)
        name = by_kind or own or as_text(report.fields.get("firstTitle")) or "Tool"
    # A patch that makes a file is a Write, and one that also changes others must be allowed both.
    makes = [not diff.get("oldText") for diff in report.diffs]
    if name == "Edit" and any(makes) and (all(makes) or not turn.policy.offers("Write")):
        name = "Write"
    given = as_object(raw)
    if name in ACCESS:
        given = {RENAMED.get(key, key): value for key, value in given.items()}
        if "path" in given and name not in ("Glob", "Grep"):
            given.setdefault("file_path", given.pop("path"))
    places = [*as_objects(report.fields.get("locations")), *report.diffs]
    paths = [given[key] for key in PATH_KEYS if given.get(key)] + [p.get("path") for p in places]
    if not isinstance(raw, dict):
        given = _stand_in(report, paths)
    if name in ("Glob", "Grep") and not paths and "pattern" in given:
        paths = ["."]
    call = Call(id=report.id, tool_name=name, input=given)
    if not (name == "Glob" and _strays(call, turn, [])):
        call = with_places(call, turn, [each for path in paths for each in _readings(path)])
    if (name in HARMLESS and own in profile.tools) or (name == "search_tool" and profile.tools):
        return call.model_copy(update={"access": "read"})
    if name not in ACCESS or not paths or not all(map(_is_plain, paths)):
        return call
    if name == "Read":
        for skill in skills:
            if _are_in(skill.folder, turn.hidden, [turn.workspace / path for path in paths]):
                return call.model_copy(update={"tool_name": "Skill", "access": "read"})
        if _are_in(attachments_of(turn), [], [turn.workspace / path for path in paths]):
            return call.model_copy(update={"access": "read"})
    if _are_in(turn.workspace, turn.hidden, paths) and not _strays(call, turn, paths):
        return call.model_copy(update={"access": ACCESS[name]})
    return call


def is_operation(report: CallReport, turn: Turn, profile: Profile) -> bool:
    """Says whether the call is to Roost's own server, which logs it and asks about it."""
    if report.call or not turn.operations:
        return False
    server, (own, _) = own_server(turn), profile.describe(report.fields, turn.agent)
    spellings = [f"mcp__{server}__"]
    if not profile.tools:
        own = own or as_text(report.fields.get("firstTitle") or report.fields.get("title"))
        spellings += [f"{server}{mark}" for mark in ("__", "_", ".", "/", ":")]
    names = served_tools(turn)
    return any(own == start + name for start in spellings for name in names)


def is_offered(tool: str, policy: Policy, profile: Profile) -> bool:
    """Says whether a tool is offered. One that the profile does not know could be a shell."""
    if tool in MCP_HELPERS:
        return not matches(tool, policy.disallowed)
    is_known = not profile.tools or tool in (*profile.tools.values(), "Write", "Skill")
    return (is_known or tool.startswith("mcp__")) and policy.offers(tool)


def _stand_in(report: CallReport, paths: list[object]) -> Json:
    """Describes a call whose input is not reported, for whoever has to approve it."""
    given: Json = {"description": as_text(report.fields.get("title"))}
    if paths:
        given["file_path"] = paths[0]
    if report.diffs:
        given["changes"] = list(map(_change, report.diffs))
    return given


def _change(diff: Json) -> Json:
    """Describes a change. Of a file with credentials, it shows only the added lines."""
    change = {key: diff.get(key) for key in ("path", "oldText", "newText")}
    path = as_text(diff.get("path"))
    if not (change["oldText"] and holds_credentials(path)):
        return change
    old = set(as_text(change["oldText"]).splitlines())
    added = [line for line in as_text(change["newText"]).splitlines() if line not in old]
    return {"path": path, "addedLines": added}


def _readings(path: object) -> list[str]:
    """Lists what an agent might take a path to mean."""
    if not isinstance(path, str):
        return []
    if _is_plain(path):
        return [path]
    return [path, unquote(path.strip().strip("\"'").removeprefix("@").removeprefix("file://"))]


def _is_plain(path: object) -> bool:
    """Says whether all agents read a path alike, unlike `~/x`, `@x`, `$X` or `file:///x`."""
    return isinstance(path, str) and not re.search(r"^[\s~@$\"']|^\w+://|\s$", path)


def _are_in(folder: Path, hidden: list[Path], paths: list[str] | list[Path]) -> bool:
    rules = Workspace(folder, hidden)
    try:
        for path in paths:
            # Some agents drop `link/..` from a path before the system can follow the link.
            for reading in (str(path), os.path.normpath(path)):
                rules.resolve(reading, writing=True)
    except ToolError:
        return False
    return True


def _strays(call: Call, turn: Turn, paths: list[str]) -> bool:
    """Says whether a search can reach further than the folder that it starts from."""
    if call.tool_name == "Glob":
        pattern = as_text(call.input.get("pattern")).removeprefix(f"{turn.workspace}/")
        return bool(re.search(r"(^|[{,])[/~]|\.\.", pattern))
    if call.tool_name != "Grep":
        return False
    rules = Workspace.of(turn)
    folders = tuple(os.path.join(rules.resolve(path), "").casefold() for path in paths)
    return any(hidden.startswith(folders) for hidden in rules.hidden)


def _text(block: Json) -> str:
    return "[image]" if block.get("type") == "image" else as_text(block.get("text"))
