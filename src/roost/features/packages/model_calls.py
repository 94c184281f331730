"""Grants, caps and meters a package agent's model calls here, where the key stays."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import from_json, to_json

from roost.core.base import Json
from roost.core.budget import Usage
from roost.core.errors import RunFailed
from roost.core.events import Assistant, Event
from roost.core.messages import Block, Message, Text, Thinking, ToolReturn, ToolUse
from roost.core.runtime import Context, Turn
from roost.core.settings.packages import LlmCeiling
from roost.features.packages.journal import PackageJournal
from roost.features.packages.tool_calls import Refusal
from roost.gateway.endings import FAULTS
from roost.providers.calls import Answer, HistoryMessage, ModelCall, ProviderError, ToolSchema
from roost.providers.client import ModelClient
from roost.providers.meter import BYTES_A_TOKEN, AnswerCut
from roost.runtimes.builtin.model_calls import ModelCaller, fault_of

FINISH_REASONS = {
    "end": "stop",
    "length": "length",
    "overflow": "length",
    "refusal": "content_filter",
}


def _joined(content: Any) -> Any:
    is_text = isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    )
    return "".join(part["text"] for part in content) if is_text else content or ""


class _PromptToolUse(BaseModel):
    id: str
    name: str
    arguments: Annotated[
        Json, BeforeValidator(lambda given: from_json(given) if isinstance(given, str) else given)
    ] = {}


class _PromptMessage(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    tool_calls: list[_PromptToolUse] | None = Field(None, max_length=128)
    tool_call_id: str = ""


class _PromptTool(BaseModel):
    name: str = Field(max_length=400)
    description: str = ""
    input_schema: Json = {}


class PackagePrompt(BaseModel):
    messages: list[_PromptMessage] = Field(min_length=1, max_length=1000)
    tools: list[_PromptTool] = Field([], max_length=128)


@dataclass(eq=False, repr=False)
class PackageModel:
    _turn: Turn
    _context: Context
    _journal: PackageJournal
    _client: ModelClient
    _access: LlmCeiling | str | None
    """It is as `guard.model_access` gives it."""
    _system: str | None

    def __post_init__(self) -> None:
        self.calls = 0
        self.failure: RunFailed | None = None
        """The provider's last, whose words the package is not told."""
        self.fault: RunFailed | None = None
        """Set while the latest answer is one that was cut, refused or empty."""
        turn = self._turn
        self._agent = turn.agent
        self._caps = self._access if isinstance(self._access, LlmCeiling) else None
        self._caller = ModelCaller(self._client, turn, self._context) if turn.endpoint else None
        self._answers: dict[str, HistoryMessage] = {}

    async def ask(self, prompt: PackagePrompt) -> Json:
        """Gives the fields of an `LLMResult`. Raises `Refusal`, or `RunFailed` for a budget."""
        self._admit()
        self.calls += 1  # A call that is refused for its size counts too.
        names = {f"t{n}_{_safe(spec.name)}": spec for n, spec in enumerate(prompt.tools)}
        call = self._call(prompt, names)
        self._check_size("input", _characters(prompt) + len(call.system))
        stored = await self._journal.step(prompt.model_dump(), partial(self._perform, call))
        if "failed" in stored:
            raise Refusal("The model's provider failed to answer.", stored["failed"])
        code = stored.get("fault")
        self.fault = RunFailed(FAULTS[code], code) if code else None
        message = HistoryMessage.model_validate(stored["message"])
        usage = Usage.model_validate(stored["usage"])
        uses = [block for block in message.content if isinstance(block, ToolUse)]
        self._check_size("output", len(message.text) + sum(len(to_json(u.input)) for u in uses))
        self._answers |= {use.id: message for use in uses[:1]}
        calls = [
            {
                "id": use.id,
                "name": names[use.name].name if use.name in names else use.name,
                "arguments": use.input,
                "error": stored["broken"].get(use.id),
            }
            for use in uses
        ]
        return {
            "content": message.text,
            "tool_calls": calls or None,
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
            },
            "model": call.model,
            "finish_reason": "tool_calls" if calls else FINISH_REASONS[stored["stop"]],
        }

    def _admit(self) -> None:
        agent, caps = self._agent, self._caps
        who = f"{agent.package} may not call the model."
        if isinstance(self._access, str):
            raise Refusal(f"{who} {self._access}", "llm_denied")
        if self._caller is None:
            advice = "Give its entry in agents.yaml a `provider`, or set a provider's key."
            raise Refusal(f"{agent.package} calls a model, and has none. {advice}", "no_provider")
        if caps and caps.allowed_models is not None and agent.model not in caps.allowed_models:
            raise Refusal(f"{who} {agent.model} is not among its allowed models.", "llm_denied")
        most = min(caps.max_calls, agent.max_turns or caps.max_calls) if caps else agent.turn_limit
        if self.calls >= most:
            raise Refusal(f"{agent.package} has made its {most} model calls.", "max_turns")

    def _check_size(self, side: Literal["input", "output"], characters: int) -> None:
        if self._caps and characters > (most := getattr(self._caps, f"max_{side}_chars")):
            why = f"The model's {side} has {characters:,} characters, and may have {most:,}."
            raise Refusal(why, f"llm_{side}_too_long")

    def _call(self, prompt: PackagePrompt, names: dict[str, _PromptTool]) -> ModelCall:
        agent, api_names = self._agent, {spec.name: name for name, spec in names.items()}
        systems = [said.content for said in prompt.messages if said.role == "system"]
        history: list[HistoryMessage] = []
        used: dict[str, str] = {}
        for said in prompt.messages:
            blocks: list[Block] = [Text(text=said.content)] if said.content.strip() else []
            if said.role == "assistant":
                for use in said.tool_calls or []:
                    used[use.id] = api_names.get(use.name, _safe(use.name))
                    blocks.append(ToolUse(id=use.id, name=used[use.id], input=use.arguments))
                # Some providers must be sent their own answer back, with its signatures.
                known = self._answers.get(said.tool_calls[0].id) if said.tool_calls else None
                if blocks:
                    history.append(known or HistoryMessage(role="assistant", content=blocks))
                continue
            if said.role == "tool" and (name := used.pop(said.tool_call_id, None)):
                returned = {"tool_use_id": said.tool_call_id, "content": said.content}
                blocks = [ToolReturn.model_validate({"tool_name": name, **returned})]
            if said.role != "system" and blocks:
                before = history.pop().content if history and history[-1].role == "user" else []
                history.append(HistoryMessage(role="user", content=[*before, *blocks]))
        if not history or used:
            why = "A model call needs a message with text, and a result for each tool call."
            raise Refusal(why, "invalid_request")
        return ModelCall(
            model=agent.model or "",
            system="\n\n".join(systems) if systems else (self._system or ""),
            messages=history,
            tools=[
                ToolSchema(name, spec.description, {"type": "object", **spec.input_schema})
                for name, spec in names.items()
            ],
            max_output_tokens=agent.max_output_tokens,
            effort=agent.effort,
            thinking=agent.thinking,
        )

    async def _perform(self, call: ModelCall, _: str) -> tuple[Json, list[Event]]:
        assert self._caller
        tokens = len(to_json([call.system, call.messages, call.tools])) // BYTES_A_TOKEN
        try:
            answer = await self._caller.whole_answer(call, tokens)
        except ProviderError as error:
            self.failure = error
            return {"failed": error.code}, []
        except AnswerCut as cut:
            if cut.answer:
                self._context.record(_as_working(cut.answer))
            raise
        stored: Json = {"message": answer.message, "stop": answer.stop, "broken": answer.broken}
        if fault := fault_of(answer):
            stored["fault"] = fault.code
        logged = _as_working(answer)
        return from_json(to_json({**stored, "usage": logged.usage})), [logged]


def _as_working(answer: Answer) -> Assistant:
    """Logs the model's text as thinking, since it is not the agent's answer."""
    text = answer.message.text
    working = Message(role="assistant", content=[Thinking(thinking=text)] if text else [])
    return Assistant(message=working, usage=(answer.usage or Usage()).counts())


def _characters(prompt: PackagePrompt) -> int:
    """Counts a prompt's characters, without system messages, which the call holds as one."""
    said = [one for one in prompt.messages if one.role != "system"]
    structured = [*prompt.tools, *(use for one in said for use in one.tool_calls or [])]
    texts = (len(one.content) + len(one.tool_call_id) for one in said)
    return sum(texts) + sum(len(to_json(one)) for one in structured)


def _safe(name: str) -> str:
    """Gives a tool name that providers take, as none takes the colon of PACK:TOOL."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[-56:]
