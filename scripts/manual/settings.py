"""Writes the reference of the settings, from the configuration's JSON Schema."""

from collections.abc import Iterator
from functools import partial

from roost.config.data.presets import PRESETS
from roost.config.data.programs import PROGRAMS
from roost.config.data.signins import SIGN_INS
from roost.config.schema import schema
from roost.core.base import Json
from roost.core.settings.kinds import runtime_aliases
from roost.doors.reference.fields import field_row
from roost.doors.reference.markdown import link, page, paragraphs, table

INTRODUCTION = """\
These are the keys of `agents.yaml`. In Python they are spelt in snake_case.
[Configuration](../configuration.md) says where the file is found and how it is read."""
HEADER = ["Key", "Value", "Meaning"]
FIRST = ["agents", "providers"]
# An agent has too many settings for one table. Each of these keys starts another.
AGENT_GROUPS = {
    "id": "Name",
    "runtime": "Runtime",
    "provider": "Model and prompt",
    "cwd": "Workspace",
    "permissionMode": "Tools and permissions",
    "sandbox": "The agent's sandbox",
    "budget": "Spending",
    "delegates": "Abilities",
    "namespace": "Who reaches the agent",
}


class SettingsReference:
    def __init__(self) -> None:
        self._schema = schema()
        self._models: Json = self._schema["$defs"]
        self._places: dict[str, str] = {}  # By model: the path under which it is described.

    def undescribed(self) -> Iterator[str]:
        for name, model in {"Config": self._schema, **self._models}.items():
            for key, field in model["properties"].items():
                if not field.get("description"):
                    yield f"the setting `{key}` of {name}"

    def markdown(self, preface: str) -> str:
        keys = self._schema["properties"]
        keys = {key: keys[key] for key in [*FIRST, *keys]}
        rows = [self._row("", key, field, self._schema) for key, field in keys.items()]
        blocks = ["# Settings", preface, INTRODUCTION, table(HEADER, rows)]
        for key, field in keys.items():
            if names := [name for name, place in self._places.items() if place == key]:
                blocks += self._section("##", names[0], field.get("description", ""))
            if key == "providers":
                blocks += _presets()
            if key == "runtimes":
                blocks += _coding_agents()
        return page(blocks)

    def _section(self, level: str, name: str, introduction: str = "") -> Iterator[str]:
        """Describes a model, and then those below it that have no section yet."""
        model, path, known = self._models[name], self._places[name], set(self._places)
        yield f"{level} `{path}`"
        yield from paragraphs(introduction or model.get("description", ""))
        rows: list[list[str]] = []
        for key, field in model["properties"].items():
            if name == "Agent" and key in AGENT_GROUPS:
                yield from (table(HEADER, rows), f"### {AGENT_GROUPS[key]}")
                rows = []
            rows.append(self._row(f"{path}.", key, field, model))
        yield table(HEADER, rows)
        for below in [one for one in self._places if one not in known]:
            yield from self._section("###", below)

    def _row(self, prefix: str, key: str, field: Json, model: Json) -> list[str]:
        is_required = key in model.get("required", [])
        return field_row(key, field, is_required, partial(self._refer, prefix + key))

    def _refer(self, path: str, name: str) -> str:
        return link("settings", self._places.setdefault(name, path))


def _presets() -> Iterator[str]:
    yield "### Presets"
    yield "An agent can name a preset as its `provider`, with no entry under `providers`."
    rows = []
    for name, one in PRESETS.items():
        keys = _spans(one.token_variable, *one.key_variables) or "none"
        address = _spans(one.url_variable, one.base_url)
        rows.append([f"`{name}`", keys, _spans(one.model), _spans(one.api), address])
    yield table(["Preset", "Key", "Default model", "API", "Address"], rows)
    yield (
        "For `azure`, `model` is a deployment's name, and Roost adds `/openai/v1` to the address. "
        "`bedrock` serves only Claude, and only with an API key. Its region is `AWS_REGION`, or "
        "else `AWS_DEFAULT_REGION`, or else `us-east-1`."
    )


def _coding_agents() -> Iterator[str]:
    yield "### Coding agents"
    yield (
        "These runtimes need no entry under `runtimes`. `roost runtimes install` installs the "
        "pinned npm packages, and `provider: login` can use the sign-in file."
    )
    rows = []
    for name, one in PROGRAMS.items():
        aliases = [alias for alias, runtime in runtime_aliases().items() if runtime == name]
        pins = [f"{package}@{version}" for package, version in one.packages.items()]
        command = " ".join([one.command, *one.args])
        sign_in = f"~/{SIGN_INS[name].folder}/{SIGN_INS[name].file}"
        cells = [[name], aliases, [command], pins, [sign_in]]
        rows.append([", ".join(f"`{text}`" for text in cell) for cell in cells])
    yield table(["Runtime", "Other names", "Command", "Packages", "Sign-in file"], rows)


def _spans(*texts: str | None) -> str:
    return ", or else ".join(f"`{text}`" for text in texts if text)
