"""Lends an agent a copy of a sign-in, and nothing else of the user's.

Refresh tokens rotate: once either side renews, the other's token is dead. So a renewal is carried
across at once, in both directions. A note in ROOST_HOME says what each copy was lent, so that the
next host can carry across what a killed one had not.
"""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from roost.config.data import signins
from roost.config.data.programs import program_of
from roost.core.base import Json
from roost.core.errors import RunFailed
from roost.core.lenient_json import as_object
from roost.core.runtime import Turn
from roost.core.settings.provider import LOGIN
from roost.sandbox import files

# Where each calls its models and renews its sign-in. Pi and OpenCode sign in with any of them.
DOMAINS = {
    "claude": ["*.anthropic.com", "claude.ai", "platform.claude.com"],
    "codex": ["chatgpt.com", "api.openai.com", "auth.openai.com"],
    "grok": ["*.x.ai", "*.grok.com"],
    "gemini": ["cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"],
}
logger = logging.getLogger(__name__)
SYNC_SECONDS = 0.25
MAX_FILE_BYTES = 2**20

_copies: dict[Path, "_Copy"] = {}
"""An agent's processes share its home, and so one copy."""
# What a renewal changes. The user's own program would obey other fields, such as an address, or
# in Pi a key that starts with `!`, which is a command.
RENEWED_FIELDS = {
    "claude": {"accessToken", "refreshToken", "expiresAt", "refreshTokenExpiresAt"},
    "codex": {"access_token", "refresh_token", "id_token", "last_refresh"},
    "grok": {"key", "refresh_token", "expires_at", "create_time"},
    "pi": {"access", "refresh", "expires"},
    "opencode": {"access", "refresh", "expires"},
    "gemini": {"access_token", "refresh_token", "id_token", "expiry_date"},
}
_CODEX_KEY = "OPENAI_API_KEY"
_GROK_KEY = "xai::api_key"


def domains(runtime: str) -> list[str]:
    return DOMAINS.get(program_of(runtime)) or [one for some in DOMAINS.values() for one in some]


@contextmanager
def lend(home: Path, turn: Turn) -> Iterator[dict[str, str]]:
    """Lends the sign-in, and gives the variables for the agent's process. Raises `RunFailed`."""
    endpoint, name = turn.endpoint, program_of(turn.agent.runtime_name)
    if endpoint is None or endpoint.name != LOGIN:
        yield {}
        return
    token_variable = signins.SIGN_INS[name].token_variable
    if token_variable and endpoint.auth_token:
        yield {token_variable: endpoint.auth_token}
        return
    notes = home / "sandbox"
    _recover(notes)
    source = signins.credentials(home, name)
    if source is None:
        advice = signins.how_to_sign_in(name)
        raise RunFailed(f"{name} is not signed in. To sign in, {advice}.", "runtime_unavailable")
    copy = signins.file_under(turn.home, name)
    # These two keep their settings in another folder, so they are told where the file is.
    variables = {
        "claude": {"CLAUDE_SECURESTORAGE_CONFIG_DIR": str(copy.parent)},
        "grok": {"GROK_AUTH_PATH": str(copy)},
    }
    with ExitStack() as stack:
        try:
            turn.home.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(
                _copied(_Copy(name, turn.home, copy, notes), turn.agent.model, source)
            )
        except OSError as error:
            why = f"The sign-in cannot be copied to {copy}: {error}. Remove what is there."
            raise RunFailed(why, "runtime_unavailable") from None
        except ValueError:
            why = f"{source} is not a sign-in. To sign in, {signins.how_to_sign_in(name)}."
            raise RunFailed(why, "runtime_unavailable") from None
        yield variables.get(name, {})


def _recover(notes: Path) -> None:
    """Writes back the renewals in the copies of other hosts, which may have been killed."""
    for note in set(notes.glob("lent-*.json")) - {copy.note for copy in _copies.values()}:
        try:
            _Copy.of_note(note).write_back()
            note.unlink(missing_ok=True)
        except (OSError, ValueError) as error:
            logger.warning("The sign-in that %s describes was not written back: %s", note, error)


@contextmanager
def _copied(new: "_Copy", model: str | None, source: Path) -> Iterator[None]:
    """Keeps the copy, or the one that is at its path. Raises `OSError` and `ValueError`."""
    copy = _copies.setdefault(new.path, new)
    copy.models.append(model)
    try:
        copy.start(source)
        yield
    finally:
        copy.models.remove(model)
        if not copy.models:
            _copies.pop(copy.path).close()


class _Copy:
    def __init__(self, program: str, home: Path, path: Path, notes: Path) -> None:
        self.models: list[str | None] = []
        """That of each process that uses it."""
        self._program = program
        self._home = home
        self.path = path
        self.note = notes / f"lent-{_digest(str(path))}.json"
        self._source: Path | None = None
        self._lent: Json = {}
        self._timer: asyncio.TimerHandle | None = None
        self._has_warned = False

    @classmethod
    def of_note(cls, note: Path) -> Self:
        """Gives a copy that another host made, without the entries that the user has changed."""
        noted = json.loads(note.read_bytes())
        copy = cls(noted["program"], Path(noted["home"]), Path(noted["path"]), note.parent)
        copy._source = Path(noted["source"])
        users = copy._users().items()
        copy._lent = {name: one for name, one in users if _digest(one) == noted["lent"].get(name)}
        return copy

    def start(self, source: Path) -> None:
        """Writes the copy, also over one that the agent has spoilt, and keeps it in step."""
        self.write_back()
        self._source = source
        self._lend(self._in_use())
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(SYNC_SECONDS, self._sync)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with self._logging_errors():
            self.write_back()
            self.note.unlink(missing_ok=True)
            with suppress(FileNotFoundError), files.folder(self._home, self.path.parent) as parent:
                os.unlink(self.path.name, dir_fd=parent)

    def _sync(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SYNC_SECONDS, self._sync)
        with self._logging_errors():
            self.write_back()
            entries = self._in_use()
            # The host from before an upgrade removes the copy when it is done with it.
            if entries != self._lent or not os.path.lexists(self.path):
                self._lend(entries)
            elif not self.note.exists():  # Another host has taken it for a killed one's.
                self._set_lent(entries)

    def write_back(self) -> None:
        """Gives renewed tokens to the user's file, but for entries that the user has changed."""
        now = renewed(self._program, self._lent, self._agents())
        if self._source is None or now == self._lent:
            return
        users = self._users()
        changed = {name: now[name] for name in now if users.get(name) == self._lent[name]}
        if users | changed != users:
            target = self._source.resolve()
            files.write(target.parent, target, json.dumps(users | changed, indent=2).encode())
        self._set_lent(now)

    def _lend(self, entries: Json) -> None:
        files.write(self._home, self.path, json.dumps(entries).encode())
        self._set_lent(entries)

    def _set_lent(self, entries: Json) -> None:
        """Call it after the files are written, or an old token could pass for a renewal."""
        self._lent = entries
        lent = {name: _digest(entry) for name, entry in entries.items()}
        places = {"home": str(self._home), "path": str(self.path), "source": str(self._source)}
        noted = {"program": self._program, "lent": lent, **places}
        self.note.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.write(self.note.parent, self.note, json.dumps(noted).encode())

    def _in_use(self) -> Json:
        users = self._users()
        names = {name for model in self.models for name in in_use(self._program, users, model)}
        return {name: entry for name, entry in users.items() if name in names}

    def _users(self) -> Json:
        try:
            entries = json.loads(self._source.read_bytes()) if self._source else {}
        except FileNotFoundError:  # The user has signed out.
            return {}
        if not isinstance(entries, dict):
            raise ValueError("it holds no JSON object")
        return entries

    def _agents(self) -> Json:
        """Reads the agent's copy. It counts as empty while it is half written or is no sign-in."""
        try:
            with files.open_regular(self._home, self.path) as file:
                entries = json.loads(file.read(MAX_FILE_BYTES))
        except (OSError, ValueError, RecursionError):
            return {}
        return entries if isinstance(entries, dict) else {}

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if not self._has_warned:
                logger.warning("%s and %s are out of step: %s", self._source, self.path, error)
            self._has_warned = True


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def in_use(program: str, entries: Json, model: str | None) -> list[str]:
    """Names the top-level entries that the program needs for this model."""
    if program == "claude":  # The file also holds the tokens of MCP servers.
        return ["claudeAiOauth"]
    if program == "codex":
        return _for_codex(entries)
    if program == "grok":  # It takes the key only when there is no sign-in.
        return [name for name in entries if name != _GROK_KEY] or [_GROK_KEY]
    if program == "gemini":  # The file is one sign-in.
        return list(entries)
    if model and "/" in model:
        return [model.partition("/")[0]]
    plans = [name for name, entry in entries.items() if as_object(entry).get("type") == "oauth"]
    return (plans or list(entries))[:1]


def renewed(program: str, lent: Json, now: Json) -> Json:
    """Returns `lent` with the tokens that `now` has, and with no other change."""
    result = dict(lent)
    for name in lent:
        value = now.get(name)
        if isinstance(lent[name], dict):
            result[name] = renewed(program, lent[name], as_object(value))
        elif name in RENEWED_FIELDS[program] and type(value) in (str, int, float) and value:
            result[name] = value
    return result


def _for_codex(entries: Json) -> list[str]:
    """Follows Codex's own choice between a plan and a key."""
    mode = entries.get("auth_mode") or ("apikey" if entries.get(_CODEX_KEY) else "chatgpt")
    if mode == "apikey":
        return ["auth_mode", _CODEX_KEY]
    if mode == "chatgpt":
        return ["auth_mode", "tokens", "last_refresh"]
    return [name for name in entries if name != _CODEX_KEY]
