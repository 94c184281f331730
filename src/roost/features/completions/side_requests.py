"""Answers what a chat program asks for itself, such as a title or tags, without a run.

Such a request quotes the chat. As a run it might do again what the chat says, and it would be one
more session in the list.
"""

import json
import re

from roost.features.completions.history import WITH_DOCUMENTS
from roost.features.completions.request import ChatMessage

TITLE_WORDS = 6
# How the default prompts begin: Open WebUI's, and LibreChat's.
_TASK = "### Task:"
_COMPLETION = re.compile(r"### Task:\s*You are an autocompletion system")
_EMOJI = "Your task is to reflect the speaker's likely facial expression"
_TOOL_CHOICE = re.compile(r"Available Tools: .*\n\nYour task is to choose and return the correct")
_TITLE = "Provide a concise, 5-word-or-less title for the conversation"
_USER_LINE = re.compile(r"^(?:USER|User): (.*)", re.MULTILINE)


def side_answer(instructions: str, dialogue: list[ChatMessage]) -> str | None:
    """Gives the answer, or None if this is a message for the agent."""
    if len(dialogue) != 1:
        return None
    text = dialogue[0].text
    if _TOOL_CHOICE.match(instructions):
        return json.dumps({"tool_calls": []})
    if _COMPLETION.match(text):
        return json.dumps({"text": ""})
    if text.startswith(_EMOJI):
        return "\N{SLIGHTLY SMILING FACE}"
    is_task = text.startswith(_TASK) and "<chat_history>" in text
    if not text.startswith(_TITLE) and (not is_task or WITH_DOCUMENTS.match(text)):
        return None
    typed = _USER_LINE.findall(text) or ["New chat"]
    title = " ".join(typed[0][:100].split()[:TITLE_WORDS])
    if not is_task:
        return title
    task = text.partition("<chat_history>")[0]
    known = {
        "title": title,
        "queries": typed[-1:],
        "prompt": typed[-1],
        "tags": [],
        "follow_ups": [],
    }
    return json.dumps({key: value for key, value in known.items() if f'"{key}"' in task})
