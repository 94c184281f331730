import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.workflows import Repository

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def cache():
    """Found before HOME is replaced, so that nothing is downloaded that the checkout has."""
    return subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip()


def test_one_line_installs_the_command(cache, reader, tmp_path):
    source, programs = tmp_path / "source", reader.home / ".local/bin"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    Repository(source, {})
    programs.mkdir(parents=True)
    (programs / "uv").symlink_to(find_uv_bin())
    reader.replace["git+URL"] = f"git+{source.as_uri()}"
    reader.replace["clone URL"] = f"clone {source}"
    for_the_index = ("UV_", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
    reader.env |= {k: v for k, v in os.environ.items() if k.upper().startswith(for_the_index)}
    reader.env |= {
        "PATH": f"{programs}{os.pathsep}{os.defpath}",
        "UV_CACHE_DIR": cache,
        "UV_PYTHON": os.path.realpath(sys.executable),
        "UV_CONSTRAINT": str(ROOT / "constraints.txt"),
    }
    reader.follow()
    assert (programs / "roost").exists()
