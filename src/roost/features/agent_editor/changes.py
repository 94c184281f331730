"""Applies changes to an agent's settings, and places what is wrong with them at their fields."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from roost.config.loading.faults import ConfigProblem, KeyPath
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.invalid import sentence
from roost.core.settings.agent import Agent
from roost.core.settings.provider import Provider
from roost.redaction.redactor import MASK

MAX_DEPTH = 24
# These hold any JSON, where null is a value. So a change gives one whole.
WHOLE = ("outputSchema", "extraBody")


def merged(settings: Json, changes: Json) -> Json:
    """Applies a JSON merge patch. A setting that loses its last key goes too."""
    result = _patched(settings, changes)
    return {key: one for key, one in result.items() if not (one == {} and changes.get(key))}


def _patched(value: Any, changes: Json) -> Json:
    result = dict(value) if isinstance(value, dict) else {}
    for key, change in changes.items():
        if change is None:
            result.pop(key, None)
        elif isinstance(change, dict) and key not in WHOLE:
            result[key] = _patched(result.get(key), change)
        else:
            result[key] = change
    return result


def unmasked(change: Any, saved: Any, is_whole: bool = False) -> Any:
    """Puts back the secrets whose masks were left standing in a setting that is given whole."""
    if isinstance(change, dict) and isinstance(saved, dict):
        return {
            key: unmasked(one, saved.get(key), is_whole or key in WHOLE)
            for key, one in change.items()
        }
    return saved if is_whole and change == MASK and isinstance(saved, str) else change


def check_text(changes: Json) -> None:
    """Refuses what cannot be stored, and the mask of a secret in that secret's place."""
    for keys, text in texts(changes):
        if MASK in text:
            why = f"holds {MASK} in place of a secret. Write the secret, or name a stored one."
        elif re.search("[\0\ud800-\udfff]", text):
            why = "holds a character that is not text."
        else:
            continue
        raise invalid([ConfigProblem(keys, why)])


def texts(value: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Yields each key and each text, with its place."""
    if len(keys) > MAX_DEPTH:
        raise invalid([ConfigProblem(keys[:1], "is nested too deep.")])
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict | list):
        for key, one in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(key, keys)
            yield from texts(one, (*keys, key))


def invalid(problems: Iterable[ConfigProblem]) -> RoostError:
    """Gives the error for problems whose keys start at the agent."""
    fields: dict[str, str] = {}
    said = []
    for keys, text in problems:
        name = ".".join(map(str, keys)) or _named_in(text)
        fields.setdefault(name, sentence(text))
        said.append(f"`{name}`: {fields[name]}" if keys else sentence(text))
    error = RoostError(" ".join(dict.fromkeys(said)))
    error.fields = fields if all(fields) else {}
    return error


def placed(error: RoostError) -> RoostError:
    """Puts an error at the setting that it names, if it names one."""
    if error.code == "name_taken":
        return error.at("id")
    if not error.fields and (name := _named_in(str(error))):
        error.fields = {name: sentence(re.sub(r"^`[\w.]+`: ", "", str(error)))}
    return error


def _named_in(text: str) -> str:
    for name in re.findall(r"`([\w.]+)[`:]", text):
        for model, prefix in ((Agent, ""), (Provider, "provider.")):
            if any(field.alias == name.split(".")[0] for field in model.model_fields.values()):
                return f"{prefix}{name}"
    return ""
