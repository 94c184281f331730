"""Machines for the sandbox's tests: a user with no privileges, and Podman with no registry."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import roost
from support.runtimes import script
from support.system import need

NOBODY = 65534
PROGRAMS = ("bash", "sh", "cat", "env", "ln", "ls", "mkdir", "mv", "rm", "sleep", "touch")


def as_nobody(folder):
    """Gives `folder` to that user, and the words that run a command as it. Needs root."""
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
    words, opened = [need("bwrap"), "--dev-bind", "/", "/"], set()
    # Python may lie in root's home. The command gets a view in which the way there is open.
    for needed in {Path(sys.base_prefix), Path(sys.prefix), Path(roost.__file__).parents[1]}:
        steps = needed.parents[::-1]
        if closed := next((step for step in steps if not step.stat().st_mode & 0o001), None):
            words += [] if closed in opened else ["--tmpfs", closed]
            opened.add(closed)
            for step in steps[steps.index(closed) + 1 :]:
                words += ["--dir", step]
            words += ["--ro-bind", needed, needed]
    return [*words, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def podman(folder, *guests):
    """A `sandbox` section, and a PATH on which Podman keeps all of its state in `folder`.

    The image has the system libraries of each program in `guests`, and not the program.
    """
    options = (
        f"--root {folder}/storage --runroot {folder}/run --tmpdir {folder}/tmp "
        "--storage-driver vfs --cgroup-manager cgroupfs --events-backend none "
        f"--runtime {need('runc')}"
    )
    script(folder / "bin" / "podman", f'#!/bin/sh\nexec {need("podman")} {options} "$@"\n')
    _root_filesystem(folder / "rootfs", guests)
    section = {"backend": "podman", "rootfs": str(folder / "rootfs")}
    return section, f"{folder}/bin:{os.defpath}:/usr/sbin:/sbin"


def _root_filesystem(root, guests):
    """This machine's Python and a few of its programs."""
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("*-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")
    shutil.copytree(library, root / "usr/lib" / library.name, ignore=unused)
    programs = {name: shutil.which(name) for name in PROGRAMS} | {"python3": sys.executable}
    (root / "usr/bin").mkdir()
    (root / "bin").symlink_to("usr/bin")
    for name, path in programs.items():
        shutil.copy(path, root / "usr/bin" / name)
    linked = [*programs.values(), *guests, *library.glob("lib-dynload/*.so")]
    listing = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    for path in set(re.findall(r"(/\S+) \(0x", listing)):
        copy = root / os.path.normpath(path)[1:]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
        if "libpython" in path:
            shutil.copy(path, root / "usr/lib")
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
