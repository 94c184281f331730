"""Makes the JSON Schema from which the page draws an agent's form."""

from functools import cache
from typing import Any

from roost.config.data.presets import PRESETS
from roost.config.schema import schema
from roost.core.base import Json
from roost.core.permissions.policy import MODES
from roost.core.settings.agent import Agent
from roost.core.settings.config import Config
from roost.core.settings.definition import Definition
from roost.core.settings.kinds import all_kinds
from roost.features.agent_editor import rules

_models = cache(lambda: schema()["$defs"])


def for_file(config: Config) -> Json:
    properties = _properties(rules.open_keys(None))
    properties["sandbox"]["enum"] = ["auto", "required"]
    properties["provider"]["examples"] = list(dict.fromkeys([*config.providers, *PRESETS]))
    properties["provider"]["description"] = "A name under `providers` in the file, or a preset."
    runtimes = [name for name in rules.runtimes() if not all_kinds()[name].is_external]
    return _whole(properties, runtimes)


def for_stored() -> Json:
    keys = (field.alias or name for name, field in Definition.model_fields.items())
    properties = _properties(
        tuple(key for key in keys if key not in ("id", "namespace", "sandbox"))
    )
    properties["provider"] = _inlined({"$ref": "#/$defs/Provider"})
    provider = properties["provider"]["properties"]
    provider["preset"] |= {"enum": list(PRESETS), "description": "Or give an API and its address."}
    provider["apiKey"]["description"] = "The key, or a stored secret as `${secret:NAME}`."
    provider["headers"]["description"] = "Added to each request."
    for key in ("mcpServers", "fallback"):
        name = next(name for name, field in Definition.model_fields.items() if field.alias == key)
        properties[key]["description"] = Definition.model_fields[name].description
    return _whole(properties, rules.runtimes())


def _whole(properties: Json, runtimes: list[str]) -> Json:
    properties["runtime"] = {"type": "string", "enum": runtimes, "default": "builtin"}
    properties["permissionMode"]["enum"] = list(MODES)
    not_taken = {name: _not_taken(name) for name in all_kinds()}
    return {"type": "object", "properties": properties, "x-notTaken": not_taken}


def _not_taken(runtime: str) -> list[str | None]:
    kind = all_kinds()[runtime]
    others = (name for one in all_kinds().values() if one is not kind for name in one.own_settings)
    names = [*kind.not_taken, *others, *([] if kind.calls_other_server else ["a2a"])]
    return [Agent.model_fields[name].alias for name in names]


def _properties(keys: tuple[str, ...]) -> Json:
    known = _models()["Agent"]["properties"]
    return {key: _inlined(one) for key, one in known.items() if key in keys}


def _inlined(part: Any) -> Any:
    """Gives a copy with no references, and with no choice of null: leaving out means the same."""
    if isinstance(part, list):
        return [_inlined(one) for one in part]
    if not isinstance(part, dict):
        return part
    part = dict(part)
    if "anyOf" in part:
        options = [one for one in part.pop("anyOf") if one.get("type") != "null"]
        part = (options[0] if len(options) == 1 else {"anyOf": options}) | part
    if "$ref" in part:
        model = _models()[part.pop("$ref").rpartition("/")[2]]
        part = {key: one for key, one in model.items() if key != "description"} | part
    return {key: _inlined(one) for key, one in part.items()}
