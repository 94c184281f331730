"""Which of a repository's or a folder's GGUF files to run."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from roost.core.errors import RoostError

# From the usual balance of size and quality outwards.
_PREFERRED = (
    "Q4_K_M",
    "Q4_K_S",
    "Q4_K_XL",
    "Q5_K_M",
    "Q4_0",
    "Q5_K_S",
    "Q6_K",
    "Q8_0",
    "F16",
    "BF16",
)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_MAX_LISTED = 30


def choose(source: str, names: Iterable[str], wanted: str = "") -> list[str]:
    """The files of one model, first shard first. `wanted` is a file's name or a quantisation."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        base = PurePosixPath(name).name.lower()
        is_companion = base.startswith((".", "imatrix")) or "mmproj" in base
        if base.endswith(".gguf") and not is_companion:
            models.setdefault(_SHARD.sub("", name), []).append(name)
    if not models:
        raise RoostError(
            f"{source} has no GGUF file. Name a GGUF version of the model: "
            "such repositories usually end in -GGUF."
        )
    found = _matching(models, wanted) if wanted else _preferred(models)
    if len(found) != 1:
        listed = found or list(models)
        problem = "has several models" if found or not wanted else f"has no {wanted}"
        more = ", …" if len(listed) > _MAX_LISTED else ""
        joint = "/" if source.startswith("/") else ":"
        raise RoostError(
            f"{source} {problem}. Set the model to {source}{joint}FILE, where FILE is one of: "
            f"{', '.join(models[name][0] for name in listed[:_MAX_LISTED])}{more}"
        )
    files = models[found[0]]
    if (shard := _SHARD.search(files[0])) and len(files) != int(shard[2]):
        raise RoostError(f"{source} has {len(files)} of the {int(shard[2])} files of {found[0]}.")
    return files


def _matching(models: Iterable[str], wanted: str) -> list[str]:
    wanted = _SHARD.sub("", wanted).lower()
    if exact := [name for name in models if name.lower() == wanted]:
        return exact
    ending = rf"(^|[-_./]){re.escape(wanted.removesuffix('.gguf'))}\.gguf$"
    return [name for name in models if re.search(ending, name.lower())]


def _preferred(models: dict[str, list[str]]) -> list[str]:
    return next(filter(None, (_matching(models, q) for q in _PREFERRED)), list(models))
