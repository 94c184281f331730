"""The system programs that tests need."""

import os
import shutil
import subprocess
import sys

import pytest

from support.needs import check_program

# Each program, and the Debian package that holds it.
PACKAGES = {
    "bwrap": "bubblewrap",
    "chromium": "chromium",
    "curl": "curl",
    "firefox-esr": "firefox-esr",
    "git": "git",
    "git-lfs": "git-lfs",
    "ip": "iproute2",
    "jq": "jq",
    "nginx": "nginx",
    "openssl": "openssl",
    "pg_ctlcluster": "postgresql",
    "podman": "podman",
    "rg": "ripgrep",
    "runc": "runc",
    "strace": "strace",
}


def need(program):
    """Gives the program's path. Without it the test skips, which in CI is a failure."""
    check_program(program)
    package = PACKAGES[program]
    return shutil.which(program) or pytest.skip(f"needs the system package {package}")


def install(programs):
    """Installs those of the programs that are missing, or names their packages if it cannot."""
    missing = sorted(PACKAGES[program] for program in programs if not shutil.which(program))
    if not missing:
        return
    if os.geteuid() == 0 and shutil.which("apt-get"):
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for step in (["update"], ["install", "--yes", "--no-install-recommends", *missing]):
            command = ["apt-get", "--quiet", *step]
            subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=2, check=True)
    else:
        names = ", ".join(missing)
        print(f"Some tests will skip until you install these packages: {names}", file=sys.stderr)
