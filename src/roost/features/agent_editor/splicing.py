"""Changes the values of a YAML document, and leaves every other character as it is."""

import re
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from roost.config.loading import document
from roost.config.loading.faults import KeyPath
from roost.core.errors import ConfigError, RoostError
from roost.features.agent_editor import rendering, spans
from roost.features.agent_editor.spans import Span, with_line_feeds

# What may stand between two parts of a document.
GAP = r"(?:\s|#[^\n]*+)*+"


def spliced(text: str, before: Any, after: Any) -> str:
    """Gives the text, whose data is `before`, changed so that its data is `after`."""
    if "\r" in text and "\n" not in text:
        return spliced(with_line_feeds(text), before, after).replace("\n", "\r")
    text = with_line_feeds(text)
    # A comment that is indented under a literal text would become a part of it.
    for literal in (True, False):
        with suppress(ConfigError, YAMLError):
            editor = _Editor(text, literal)
            editor.change((), before, after)
            found, _ = document.parse(Path(), editor.text.encode())
            if _without_nulls(found) == _without_nulls(after):
                return editor.text
    raise RoostError(
        "This cannot be written without changing more of the file, as when other settings share "
        "these through an anchor (&name). Make the change in the file.",
        "not_editable",
        409,
    )


def _without_nulls(data: Any) -> Any:
    """Leaves out the keys that are null, which stands for the default."""
    if isinstance(data, dict):
        return {key: _without_nulls(one) for key, one in data.items() if one is not None}
    return [_without_nulls(one) for one in data] if isinstance(data, list) else data


class _Editor:
    """Makes one change at a time, and reads the text anew after each."""

    def __init__(self, text: str, literal: bool) -> None:
        self.text = text
        self._root = spans.read(text)
        self._literal = literal
        self._line_end = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"

    def change(self, path: KeyPath, before: Any, after: Any) -> None:
        span = self._root.at(path)
        kind = span.kind if span and before and after else None
        if kind == "mapping" and isinstance(after, dict):
            self._change_mapping(path, before, after)
        elif kind == "list" and isinstance(after, list):
            self._change_list(path, before, after)
        elif span:
            self._replace(path, after)
        else:
            self._add(path[:-1], len(self._span(path[:-1]).values), str(path[-1]), after)

    def _change_mapping(self, path: KeyPath, before: dict[str, Any], after: dict[str, Any]) -> None:
        for key, value in after.items():
            if key not in before or before[key] != value:
                self.change((*path, key), before.get(key), value)
        for key in (key for key in before if key not in after):
            if (position := self._span(path).position(key)) is not None:
                self._remove(path, position)
            if self._span(path).position("<<") is not None and self._has((*path, key)):
                self.change((*path, key), None, None)  # Only a null undoes what it inherits.

    def _change_list(self, path: KeyPath, before: list[Any], after: list[Any]) -> None:
        matcher = SequenceMatcher(None, [*map(repr, before)], [*map(repr, after)], autojunk=False)
        for tag, start, stop, new_start, new_stop in reversed(matcher.get_opcodes()):
            if tag == "replace" and stop - start == new_stop - new_start == 1:
                self.change((*path, start), before[start], after[new_start])
            elif tag != "equal":
                for offset, value in enumerate(after[new_start:new_stop]):
                    self._add(path, stop + offset, None, value)
                for _ in range(start, stop):
                    self._remove(path, start)

    def _has(self, path: KeyPath) -> bool:
        return path in document.parse(Path(), self.text.encode())[1].lines

    def _replace(self, path: KeyPath, value: Any) -> None:
        parent, old = self._span(path[:-1]), self._span(path)
        if parent.style == "flow" or parent.kind == "list":
            space = " " if old.start == old.end else ""
            written = rendering.inline(value, _is_json(parent) or old.style == '"')
            return self._splice(old.start, old.end, space + written)
        key = parent.keys[parent.values.index(old)]
        colon, end = self.text.index(":", key.end) + 1, self._end_of_line(old.end)
        first, *rest = rendering.block(value, self._column(key.start), self._literal)
        # The comment that was on the key's line stays there.
        is_below = old.style in ("|", ">") or "\n" in self.text[colon : old.start]
        line = self.text[colon : self._end_of_line(colon)] if is_below else self.text[old.end : end]
        comment = re.search(r"\s+#.*", line)
        head = f" {first}".rstrip(" ") + (comment[0] if comment else "")
        self._splice(colon, end, self._line_end.join([head, *rest]))

    def _add(self, path: KeyPath, position: int, key: str | None, value: Any) -> None:
        """Adds an item at that position of a list, or a key at the end of a mapping."""
        parent = self._span(path)
        if parent.style == "flow":
            return self._add_in_brackets(parent, position, key, value)
        first = self._start(parent, 0)
        if key is None:
            lines = rendering.item(value, self._column(first), self._literal)
        else:
            lines = rendering.entry(key, value, self._column(first), self._literal)
        if position:
            at = self._end_of_line(parent.values[position - 1].end)
            last = self._last_scalar() if at == len(self.text) else None
            self._splice(at, at, "".join(self._line_end + line for line in lines))
            # Text under `|` at the very end had no line end, and must not gain one.
            if last and re.match(r"[|>]\d?\s", self.text[last.start :]):
                self._splice(last.start + 1, last.start + 1, "-")
        else:
            at = first - self._column(first)
            self._splice(at, at, "".join(line + self._line_end for line in lines))

    def _add_in_brackets(self, parent: Span, position: int, key: str | None, value: Any) -> None:
        written = rendering.inline(value, _is_json(parent))
        if key is not None:
            written = f"{rendering.inline(key, _is_json(parent))}: {written}"
        neighbour = self._start(parent, max(position - 1, 0))
        margin = self.text[neighbour - self._column(neighbour) : neighbour]
        gap = " " if margin.strip() else self._line_end + margin
        if position:
            at = parent.values[position - 1].end
            self._splice(at, at, f",{gap}{written}")
        else:
            self._splice(neighbour, neighbour, f"{written},{gap}")

    def _remove(self, path: KeyPath, position: int) -> None:
        parent = self._span(path)
        start, end = self._start(parent, position), parent.values[position].end
        if parent.style != "flow":
            end = self._end_of_line(end)
        elif comma := re.compile(rf"{GAP}, *").match(self.text, end):
            end = comma.end()
        elif position:  # The last one takes the comma before it along.
            earlier = parent.values[position - 1].end
            between = re.sub(rf"^({GAP}),", r"\1", self.text[earlier:start])
            if "#" not in between:
                return self._splice(earlier, end, "")
            return self._splice(earlier, end, between)
        line_start = start - self._column(start)
        rest = re.compile(r" *(\r?\n|\Z)").match(self.text, end)
        if rest and not self.text[line_start:start].strip():
            start, end = line_start, rest.end()
            if not rest[1]:  # The file ended with no line end, and still does.
                start = self._end_of_line(start - 1)
        elif rest and parent.style != "flow":  # It follows a dash, which the next line takes over.
            end = len(self.text) - len(self.text[end:].lstrip())
        self._splice(start, end, "")

    def _start(self, parent: Span, position: int) -> int:
        """Gives where a child starts: at its key, or at its dash."""
        if parent.kind == "mapping":
            return parent.keys[position].start
        if parent.style == "flow":
            return parent.values[position].start
        after = parent.values[position - 1].end if position else parent.start
        dash = re.compile(rf"(?:&\S+)?{GAP}").match(self.text, after)
        assert dash
        return dash.end()

    def _last_scalar(self) -> Span:
        span = self._root
        while span.values:
            span = span.values[-1]
        return span

    def _span(self, path: KeyPath) -> Span:
        span = self._root.at(path)
        assert span
        return span

    def _column(self, index: int) -> int:
        return index - self.text.rfind("\n", 0, index) - 1

    def _end_of_line(self, index: int) -> int:
        end = self.text.find("\n", index)
        return len(self.text) if end < 0 else end - (self.text[end - 1] == "\r")

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
        self._root = spans.read(self.text)


def _is_json(span: Span) -> bool:
    """Says whether a collection quotes its text as JSON does, so that what is added should too."""
    first = [*span.keys, *span.values][:1]
    return any(one.style == '"' if one.kind == "scalar" else _is_json(one) for one in first)
