"""Answers an agent that asks for permission, or has a question for the person."""

import asyncio
import json
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from roost.core.base import Json
from roost.core.events import Event
from roost.core.lenient_json import as_object, as_objects, as_text
from roost.core.permissions.calls import ruling
from roost.core.permissions.rules import matches
from roost.core.runtime import Call, Turn, Verdict
from roost.gateway.run_usage import RunUsage
from roost.runtimes.acp.calls.reports import CallReport, is_offered
from roost.runtimes.acp.conversation import AcpConversation
from roost.runtimes.acp.journal import AcpJournal
from roost.runtimes.acp.profiles.base import Profile
from roost.runtimes.acp.transcript import UpdateTranslator
from roost.sandbox.launcher import Launcher
from roost.tools.base import ToolError
from roost.tools.files import ripgrep, withheld
from roost.tools.files.call_files import kept_from_searches, places_of
from roost.tools.files.search_shell import SearchShell

INPUT_SECONDS = 10
Then = Callable[[Verdict], Awaitable[None]]
MAX_SEARCHED_FILES = 100
QUESTION_METHODS = ("elicitation/create", "_x.ai/ask_user_question", "x.ai/ask_user_question")
# The fields in which Claude Code and Codex take an answer that is none of the options.
OTHER_SUFFIXES = ("_custom", "_note", "__other")


class Form(NamedTuple):
    """Holds an agent's questions in the shape of the built-in AskUserQuestion."""

    questions: list[Json]
    accept: Callable[[list[str]], Json]
    decline: Json


@dataclass(eq=False, repr=False)
class AcpRequests:
    """Answers requests in the order of the queue. Only `approve` is awaited in other tasks."""

    _turn: Turn
    _conversation: AcpConversation
    _journal: AcpJournal
    _transcript: UpdateTranslator
    _launcher: Launcher
    _usage: RunUsage | None

    def __post_init__(self) -> None:
        self._connection = self._conversation.connection
        self._profile = self._conversation.profile
        self._unanswered: list[Json] = []
        self._early: list[tuple[CallReport, Json]] = []
        self._asking: dict[str, asyncio.Task[Verdict]] = {}

    async def handle(self, request: Json) -> None:
        params = as_object(request.get("params"))
        self._unanswered.append(request)
        if request["method"] == "session/request_permission":
            about = self._profile.asked_about(as_object(params.get("toolCall")))
            about["toolCallId"] = about.get("toolCallId") or self._transcript.fresh_id("")
            report = self._transcript.report(about, is_news=True)
            report.is_asked = True
            if self._profile.describes_late and report.fields.get("status") != "in_progress":
                self._early.append((report, request))
                self._connection.post_later(INPUT_SECONDS, partial(self.release, report))
            else:
                await self._permit(report, request)
        elif request["method"] in QUESTION_METHODS:
            report = self._transcript.report({"toolCallId": params.get("toolCallId")}, is_news=True)
            await self._ask(report, request, form_of(request["method"], params), [])
        else:
            self._unanswered.remove(request)
            self._connection.refuse(request)

    async def release(self, report: CallReport) -> None:
        """Takes up the requests that waited for this call's input."""
        for early in [pair for pair in self._early if pair[0] is report]:
            self._early.remove(early)
            await self._permit(*early)

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()
        while self._unanswered:
            self._connection.refuse(self._unanswered.pop())

    async def _permit(self, report: CallReport, request: Json) -> None:
        if self._transcript.is_operation(report):
            return self._answer(request, _outcome(request, True))
        call, policy = self._transcript.translate(report), self._turn.policy
        call = await with_shown_files(call, self._turn, self._profile, self._launcher)
        reply = partial(self._reply, report, request, call)
        if call.tool_name == "AskUserQuestion" and call.access == "read":
            # The question itself comes next.
            return self._answer(request, _outcome(request, policy.offers(call.tool_name)))
        if report.call and report.verdict:
            if _key(report.call) == _key(call):
                return await reply(report.verdict)
            call = call.model_copy(update={"id": self._transcript.fresh_id(report.id)})
        events, state = self._transcript.announce(report, call), self._journal.state
        self._transcript.overwrites.asked(call)
        granted = next((g for g in state.granted if _key(g) == _key(call)), None)
        # The engine refuses a disallowed tool itself, and lists the call as denied.
        is_disallowed = matches(call.tool_name, policy.disallowed)
        if not is_disallowed and not is_offered(call.tool_name, policy, self._profile):
            await self._journal.write(*events)
            await reply(Verdict(allowed=False, text=f"{call.tool_name} is not offered."))
        elif granted and ruling(policy, call) != "refuse":
            state.granted.remove(granted)
            await self._journal.write(*events)
            await reply(Verdict(allowed=True))
        else:
            await self._approve(call, reply, *events)

    async def _reply(self, report: CallReport, request: Json, call: Call, verdict: Verdict) -> None:
        if verdict.allowed and (why := self._transcript.overwrites.refusal(call)):
            verdict = Verdict(allowed=False, text=why)
        report.verdict = verdict
        allowed = (
            verdict.allowed and not report.is_finished and bool(_option(request, "allow_once"))
        )
        if allowed:
            if self._usage:  # The call may be one that the agent has its provider perform.
                self._usage.approved.add(call.tool_name)
            await self._journal.write(*self._transcript.start(report))
        else:
            if verdict.allowed:
                why = "The agent offered no way to allow this call only once."
                report.verdict = Verdict(allowed=False, text=why)
            # Now, because some agents end the turn without another word of the call.
            await self._journal.write(*self._transcript.finish(report, cut_short=True))
        self._answer(request, _outcome(request, allowed))

    async def _ask(self, report: CallReport, request: Json, form: Form, answers: list[str]) -> None:
        """Asks one question at a time, each as a call of its own."""
        if len(answers) == len(form.questions):
            return self._answer(request, form.accept(answers) if answers else form.decline)
        if report.call:
            report = CallReport(self._transcript.fresh_id(report.id))
        given = form.questions[len(answers)]
        call = Call(id=report.id, tool_name="AskUserQuestion", input=given, kind="question")

        async def then(verdict: Verdict) -> None:
            report.verdict = verdict
            report.fields = {"rawOutput": verdict.text}
            await self._journal.write(*self._transcript.finish(report, not verdict.allowed))
            if verdict.allowed:
                await self._ask(report, request, form, [*answers, verdict.text])
            else:
                self._answer(request, form.decline)

        await self._approve(call, then, *self._transcript.announce(report, call))

    async def _approve(self, call: Call, then: Then, *events: Event) -> None:
        state, key = self._journal.state, _key(call)
        is_shared = key in self._asking
        if not is_shared:
            state.asked[call.id] = call
        was_open = state.started.pop(call.id, None) if not is_shared else None
        await self._journal.write(*events)
        if not is_shared:
            self._asking[key] = asyncio.create_task(self._journal.context.approve(call))
        task = self._asking[key]

        async def decided() -> None:
            if self._asking.get(key) is task:
                del self._asking[key]
            if state.asked.pop(call.id, None) and was_open:
                state.started[call.id] = was_open
            if not task.cancelled():
                await then(task.result())

        task.add_done_callback(lambda _: self._connection.post(decided))

    def _answer(self, request: Json, result: Json) -> None:
        self._unanswered.remove(request)
        self._connection.send(id=request["id"], result=result)


def _key(call: Call) -> str:
    return json.dumps([call.kind, call.tool_name, call.access, call.input], sort_keys=True)


def _outcome(request: Json, allowed: bool) -> Json:
    """Gives the answer to a request. It is never "always", or the agent would stop asking."""
    refusal = _option(request, "reject_once") or _option(request, "reject_always")
    if option := _option(request, "allow_once") if allowed else refusal:
        return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return {"outcome": {"outcome": "cancelled"}}


def _option(request: Json, kind: str) -> Json | None:
    options = as_objects(as_object(request.get("params")).get("options"))
    return next((option for option in options if option.get("kind") == kind), None)


async def with_shown_files(call: Call, turn: Turn, profile: Profile, launcher: Launcher) -> Call:
    """Counts as read each withheld file that a Grep could show, so that it asks or is refused."""
    if call.tool_name != "Grep" or profile.filters_searches:
        return call
    folders = {os.path.realpath(p.absolute) for p in call.reads if p.in_workspace is not None}
    shown = []
    for folder in sorted(folders):
        names = await asyncio.to_thread(withheld.find, kept_from_searches(turn), folder)
        glob = as_text(call.input.get("glob") or call.input.get("include"))
        if names and profile.excludes_by_glob and glob.endswith(withheld.exclusions(names)):
            continue
        if re.fullmatch(r"\*\.\w+", glob):
            names = [name for name in names if fnmatchcase(name, glob)]
        paths = [os.path.join(folder, name) for name in names]
        if paths and len(paths) <= MAX_SEARCHED_FILES and (regex := profile.regex_of(call.input)):
            paths = await _matching(launcher, turn, folder, paths, regex)
        shown += paths[:MAX_SEARCHED_FILES]
    return call.model_copy(update={"reads": [*call.reads, *places_of(turn, shown)]})


async def _matching(
    launcher: Launcher, turn: Turn, folder: str, paths: list[str], regex: str
) -> list[str]:
    """Lists the files that match, or all of them if the search cannot be made."""
    names = sorted({re.sub(r"[^\w.-]", "*", os.path.basename(path)) for path in paths})
    search = ripgrep.Search(
        folder,
        "files_with_matches",
        regex,
        ignore_case=True,
        names=names,
        skipped=sorted(withheld.NOT_ENTERED),
        ignored="all",
    )
    try:
        async with aclosing(SearchShell(launcher, turn.run_id)) as shell:
            found = await ripgrep.run(shell, turn, search)
    except (ToolError, ValueError):
        return paths
    matched = set(os.fsdecode(found.output).split("\0"))
    return [path for path in paths if found.why_cut or path in matched]


def form_of(method: str, params: Json) -> Form:
    return _elicitation(params) if method == "elicitation/create" else _interview(params)


def _question(text: str, options: list[str], many: bool) -> Json:
    return {"question": text, "options": options, "allow_multiselect": many}


def _interview(params: Json) -> Form:
    questions = [
        _question(
            as_text(asked.get("question")),
            [as_text(option.get("label")) for option in as_objects(asked.get("options"))],
            bool(asked.get("multiSelect")),
        )
        for asked in as_objects(params.get("questions"))
    ]

    def accept(answers: list[str]) -> Json:
        given = {q["question"]: answer for q, answer in zip(questions, answers, strict=True)}
        return {"outcome": "accepted", "answers": given, "partial_answers": {}}

    return Form(questions, accept, {"outcome": "skip_interview"})


def _elicitation(params: Json) -> Form:
    schema = as_object(as_object(params.get("requestedSchema")).get("properties"))
    others = {key: key + s for key in schema for s in OTHER_SUFFIXES if key + s in schema}
    fields = {key: as_object(schema[key]) for key in schema if key not in others.values()}
    questions = []
    for field in fields.values():
        title, about = as_text(field.get("title")), as_text(field.get("description"))
        # Agents differ in which of the two holds the question, and which a short heading.
        text = "\n".join(filter(None, (title, about)))
        if not text or (len(fields) == 1 and not about):
            text = as_text(params.get("message")) or title
        questions.append(_question(text, _choices(field), field.get("type") == "array"))

    def accept(answers: list[str]) -> Json:
        content: Json = {}
        for (key, field), answer in zip(fields.items(), answers, strict=True):
            picks = [pick.strip() for pick in answer.split(",")]
            is_many, options = field.get("type") == "array", _choices(field)
            if key in others and not set(picks if is_many else [answer]) <= set(options):
                content[others[key]] = answer
            else:
                content[key] = picks if is_many else _typed(field, answer)
        return {"action": "accept", "content": content}

    return Form(questions, accept, {"action": "decline"})


def _choices(field: Json) -> list[str]:
    if field.get("type") == "boolean":
        return ["yes", "no"]
    holder = as_object(field.get("items")) or field
    if isinstance(plain := holder.get("enum"), list):
        return [str(value) for value in plain]
    return [str(o.get("const")) for o in as_objects(holder.get("oneOf") or holder.get("anyOf"))]


def _typed(field: Json, answer: str) -> object:
    if field.get("type") == "boolean":
        return answer.strip().lower() in ("yes", "true")
    try:
        return {"integer": int, "number": float}.get(as_text(field.get("type")), str)(answer)
    except ValueError:
        return answer
