"""Reads a YAML file as plain data, with the line of every setting."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from roost.config.loading.faults import ConfigProblem, KeyPath, Source
from roost.core.errors import ConfigError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
# These two count a value again for each alias that repeats it.
MAX_VALUES = 100_000
MAX_CHARACTERS = 16 * MAX_BYTES

TAG = "tag:yaml.org,2002:"
# A process or a header takes text, so 1.10 and 0755 stay as they were typed.
VERBATIM = ("env", "args", "headers")
TOO_DEEP = f"nested more than {MAX_DEPTH} deep, or an alias refers to itself."


def read(path: Path) -> tuple[Any, Source]:
    with path.open("rb") as file:
        return parse(path, file.read(MAX_BYTES + 1))


def parse(path: Path, content: bytes) -> tuple[Any, Source]:
    if len(content) > MAX_BYTES:
        raise _error(path, 1, "larger than 1 MiB. Move long prompts to `systemPromptFile`.")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False  # valid YAML, and the warning quotes the line
    try:
        root = yaml.compose(content)
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        why = "not UTF-8 text, or it holds a control character. Save the file as UTF-8."
        raise _error(path, line, why) from None
    except MarkedYAMLError as error:
        raise _syntax_error(path, error, content) from None
    except (AssertionError, ValueError, OverflowError):  # a bad %YAML version or \U escape
        raise _error(path, 1, "not valid YAML. Check its %YAML line and \\ escapes.") from None
    builder = _Builder(path, yaml)
    data = None if root is None else builder.build(root, ())
    source = Source(path, builder.lines)
    if builder.faults:
        raise source.error(builder.faults)
    return data, source


def _error(path: Path, line: int, text: str) -> ConfigError:
    return Source(path, {(): line}).error_at((), text)


def _syntax_error(path: Path, error: MarkedYAMLError, content: bytes) -> ConfigError:
    """Words a syntax error anew, since the library's message quotes a line that may hold a key."""
    line = error.problem_mark.line + 1
    if isinstance(error, MaxDepthExceededError):
        return _error(path, line, TOO_DEEP)
    what = re.sub(r" '[^'<]{4,}'", "", ", ".join(filter(None, [error.context, error.problem])))
    if error.context_mark and error.context_mark.line + 1 != line:
        what += f"; that part starts on line {error.context_mark.line + 1}"
    lines = content.splitlines()
    written = b"".join(lines[line - 1 : line])
    if b"\t" in written or "'\\t'" in what:
        advice = "Replace the tab with spaces."
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(lines[max(line - 2, 0) : line]):
        advice = "Replace the no-break space, on this line or the one above, with a plain one."
    elif written.startswith(b"```"):
        advice = "Remove the ``` lines."
    elif any(one.lstrip().startswith((b"//", b"/*")) for one in lines[max(line - 2, 0) : line]):
        advice = "Start a comment with #."
    elif "single document" in what:
        advice = "Remove the `---` line."
    elif "double-quoted" in what:
        advice = "Use single quotes around text with a backslash."
    elif "flow" in what and b"${" in written:
        advice = 'Inside [ ] and { }, quote a variable: "${NAME}".'
    else:
        advice = "Check the indentation, and quote text that holds `: ` or starts with a symbol."
    return _error(path, line, f"not valid YAML ({what}). {advice}")


class _Builder:
    """Builds the data from nodes, since the library's loader keeps no lines and has no limits."""

    def __init__(self, path: Path, yaml: YAML) -> None:
        self.path = path
        self.yaml = yaml
        self.lines: dict[KeyPath, int] = {(): 1}
        self.faults: list[ConfigProblem] = []
        self.values = 0
        self.characters = 0

    def build(self, node: Node, keys: KeyPath) -> Any:
        self._count(node, len(keys))
        if not str(node.tag).startswith(TAG):
            why = "tags are not supported. Quote text starting with !."
            self.faults.append(ConfigProblem(keys, why))
            return None
        if isinstance(node, SequenceNode):
            items = enumerate(node.value)
            return [self._child(item, item, (*keys, index)) for index, item in items]
        if isinstance(node, MappingNode):
            entries = self._entries(node, keys, len(keys)).items()
            return {name: self._child(*entry, (*keys, name)) for name, entry in entries}
        return self._scalar(node, keys)

    def _child(self, start: Node, node: Node, keys: KeyPath) -> Any:
        self.lines[keys] = start.start_mark.line + 1
        return self.build(node, keys)

    def _entries(self, node: Node, keys: KeyPath, depth: int) -> dict[str, tuple[Node, Node]]:
        """Gives keys and values by name. Its own beat merged ones, and earlier merges win."""
        self._count(node, depth)
        if not isinstance(node, MappingNode):
            raise self._refuse(node, "`<<` takes an alias of a mapping, or a list of them.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            self._count(key, depth)
            if not isinstance(key, ScalarNode):
                raise self._refuse(key, "a key must be text. Quote a value that starts with {.")
            if key.tag == f"{TAG}merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    for name, entry in self._entries(other, keys, depth + 1).items():
                        merged.setdefault(name, entry)
                continue
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                why = f"already set on line {first}. Keep one, or start a new item with `- `."
                self.faults.append(ConfigProblem((*keys, key.value), why))
            own[key.value] = key, value
        return merged | own

    def _scalar(self, node: Node, keys: KeyPath) -> Any:
        if re.search("[\\0\\ud800-\\udfff]", node.value):
            why = "holds an escape that is no character. Use single quotes, or type the character."
            self.faults.append(ConfigProblem(keys, why))
        kind = str(node.tag).removeprefix(TAG)
        verbatim = len(keys) > 3 and keys[-2] in VERBATIM and _is_process_setting(keys)
        if verbatim or kind not in ("null", "bool", "int", "float"):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            return node.value

    def _count(self, node: Node, depth: int) -> None:
        self.values += 1
        self.characters += len(node.value)
        if depth > MAX_DEPTH:
            raise self._refuse(node, TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self._refuse(node, f"more than {limits}, with aliases expanded.")

    def _refuse(self, node: Node, text: str) -> ConfigError:
        return _error(self.path, node.start_mark.line + 1, text)


def _is_process_setting(keys: KeyPath) -> bool:
    """Tells a process's setting from those of a server or a model that is called `env`."""
    depths = (("agents", 4), ("agents", 6), ("runtimes", 4), ("providers", 4))
    return (keys[0], len(keys)) in depths and keys[2] != "extraBody"
