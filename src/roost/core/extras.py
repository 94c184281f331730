"""Gives the command that adds an extra to Roost, as it was installed here.

A bare `roost[extra]` would fetch whatever has that name on the public index. So a command names
the source that Roost came from, at the same commit, or else only the libraries of the extra.
"""

import json
import re
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

# What the installers leave in the environment. The Containerfile writes the last.
UV_RECEIPT, PIPX_RECEIPT, IMAGE_RECEIPT = "uv-receipt.toml", "pipx_metadata.json", "image-extras"


class Source(NamedTuple):
    location: str
    """A URL, or the folder of an editable install."""
    is_editable: bool = False

    def requirement(self, name: str, extras: list[str]) -> str:
        chosen = f"[{','.join(sorted(set(extras)))}]" if extras else ""
        return self.location + chosen if self.is_editable else f"{name}{chosen} @ {self.location}"


def install_command(extra: str) -> str:
    """Gives a command for the shell. The extras that are installed stay."""
    prefix = Path(sys.prefix)
    if (prefix / IMAGE_RECEIPT).exists():
        extras = ",".join([*re.findall(r"[\w-]+", (prefix / IMAGE_RECEIPT).read_text()), extra])
        build = f"podman build --format docker --build-arg EXTRAS={extras} -t roost ."
        return f"{build}  # in Roost's checkout; then start the new image"
    pip = [sys.executable, "-m", "pip", "install"]
    if (source := _source_of("roost")) is None:
        return shlex.join([*pip, *_libraries_of(extra)])
    for with_tool in (_with_uv, _with_pipx):
        if words := with_tool(prefix, source, extra):
            return shlex.join(words)
    return shlex.join([*pip, *_roost(source, [extra])])


def _with_uv(prefix: Path, source: Source, extra: str) -> list[str] | None:
    if not (prefix / UV_RECEIPT).exists():
        return None
    tool = tomllib.loads((prefix / UV_RECEIPT).read_text())["tool"]
    main, *others = tool["requirements"]
    if main["name"] != "roost":  # Roost is a library of another tool.
        return None
    words = ["uv", "tool", "install", *_roost(source, [*main.get("extras", []), extra])]
    words += ["--python", tool["python"]] if "python" in tool else []
    # uv removes what the command leaves out.
    return [*words, *(word for other in others for word in _beside(other))]


def _beside(entry: dict[str, Any]) -> list[str]:
    """Gives the `--with` option that made an entry of uv's receipt."""
    name, extras = entry["name"], entry.get("extras", [])
    if source := _source_of(name):
        option = "--with-editable" if source.is_editable else "--with"
        return [option, source.requirement(name, extras)]
    chosen = f"[{','.join(extras)}]" if extras else ""
    return ["--with", f"{name}{chosen}{entry.get('specifier', '')}"]


def _with_pipx(prefix: Path, source: Source, extra: str) -> list[str] | None:
    if not (prefix / PIPX_RECEIPT).exists():
        return None
    main = json.loads((prefix / PIPX_RECEIPT).read_bytes())["main_package"]
    if main["package"] != "roost":
        return None
    listed = re.search(r"\[([\w\s,-]+)\](?=\s*@|$)", main["package_or_url"])
    extras = re.findall(r"[\w-]+", listed[1]) if listed else []
    suffix = [f"--suffix={main['suffix']}"] if main.get("suffix") else []
    return ["pipx", "install", "--force", *suffix, *_roost(source, [*extras, extra])]


def _roost(source: Source, extras: list[str]) -> list[str]:
    return [*(["--editable"] if source.is_editable else []), source.requirement("roost", extras)]


def _source_of(name: str) -> Source | None:
    """Reads where a package came from. None means an index, or a file that has since gone."""
    from importlib.metadata import distributions

    texts = (found.read_text("direct_url.json") for found in distributions(name=name))
    if not (text := next(texts, None)):
        return None
    direct = json.loads(text)
    url = urlsplit(direct["url"])
    if url.scheme == "file" and not Path(unquote(url.path)).exists():
        return None
    if direct.get("dir_info", {}).get("editable"):
        return Source(unquote(url.path), is_editable=True)
    location = direct["url"]
    if vcs := direct.get("vcs_info"):
        location = f"{vcs['vcs']}+{location}@{vcs['commit_id']}"
    folder = f"#subdirectory={direct['subdirectory']}" if "subdirectory" in direct else ""
    return Source(location + folder)


def _libraries_of(extra: str) -> list[str]:
    from importlib.metadata import requires

    marked = (line.partition(";") for line in requires("roost") or ())
    wanted = re.compile(rf"""extra == ['"]{extra}['"]""")
    return [library.strip() for library, _, marker in marked if wanted.search(marker)]
