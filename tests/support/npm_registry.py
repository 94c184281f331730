"""A stand-in for the user's npm registry, for the real npm."""

import json
import os
from contextlib import closing, contextmanager
from pathlib import Path

from roost.config.data.programs import PROGRAMS
from support.indexes import Site, tar_gz
from support.runtimes import share_runtimes

[(PACKAGE, VERSION)] = PROGRAMS["gemini"].packages.items()
STARTED = "The installed program has started"


@contextmanager
def gemini_registry(folder, monkeypatch):
    """Gives the function that publishes Gemini CLI's package with the given install script."""
    share_runtimes(os.environ["ROOST_HOME"], "pi")  # for Node and npm
    with closing(Site(folder)) as site:

        def publish(script):
            manifest = {"name": PACKAGE, "version": VERSION, "bin": {"gemini": "run"}}
            manifest["scripts"] = {"postinstall": script}
            program = f"#!/bin/sh\necho {STARTED} >&2; exit 1\n"
            files = {"package/package.json": json.dumps(manifest), "package/run": program}
            site.put("gemini.tgz", tar_gz(files))
            version = manifest | {"dist": {"tarball": f"{site.url}/gemini.tgz"}}
            site.put(
                PACKAGE, json.dumps({"name": PACKAGE, "versions": {VERSION: version}}).encode()
            )

        (Path.home() / ".npmrc").write_text(f"registry={site.url}\nnoproxy=127.0.0.1\n")
        monkeypatch.delenv("npm_config_registry", raising=False)
        monkeypatch.delenv("NPM_CONFIG_REGISTRY", raising=False)
        yield publish
