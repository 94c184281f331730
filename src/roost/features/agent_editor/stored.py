"""Edits the agents that were set up through the API."""

import hmac

from pydantic import ValidationError

from roost.config.loading.faults import ConfigProblem
from roost.core.base import Json
from roost.core.errors import RoostError
from roost.core.invalid import rule
from roost.core.settings.definition import Definition
from roost.features.agent_editor.changes import invalid, merged, placed, texts
from roost.identity.key import NodeKey
from roost.redaction.redactor import MASK


def settings_of(definition: Definition) -> Json:
    return definition.model_dump(mode="json", exclude_defaults=True, exclude={"id", "namespace"})


def version_of(definition: Definition, key: NodeKey) -> str:
    """Gives a keyed hash, since a plain one would let an admin test guesses at a key in it."""
    data = definition.model_dump_json().encode()
    return hmac.new(key.derive("agent-version"), data, "sha256").hexdigest()


def definition_of(settings: Json) -> Definition:
    try:
        return Definition.model_validate(settings)
    except RoostError as error:
        raise placed(error) from None
    except ValidationError as error:
        if "provider is required" in str(error):
            why = "Choose a preset, or give an API and its address."
            raise invalid([ConfigProblem(("provider",), why)]) from None
        raise invalid(ConfigProblem(one["loc"], rule(one)) for one in error.errors()) from None


def check_addresses(shown: Json, changes: Json) -> None:
    """Keeps a secret that the caller cannot read from being sent to an address of their choice."""
    places = {keys[:-1] for keys, _ in texts(changes) if keys[-1:] in (("url",), ("baseUrl",))}
    if isinstance(changes.get("provider"), dict) and {"preset", "baseUrl"} & {*changes["provider"]}:
        places.add(("provider",))
    for keys, text in texts(merged(shown, changes)):
        if MASK in text and any(keys[: len(place)] == place for place in places):
            raise invalid([ConfigProblem(keys, "Give this again, since its address has changed.")])
