"""A real library with its own tests, from the package index, fetched once into .cache/."""

import hashlib
import subprocess
import sys
import tarfile

from support.needs import CACHE

NAME, VERSION = "inflection", "0.5.1"
SHA256 = "1a29730d366e996aaacffb2f1f1cb9593dc38e2ddd30c91250c6dde09ea9b417"


def unpack(folder):
    """Unpacks its source distribution as `folder`."""
    archive = CACHE / "sdists" / f"{NAME}-{VERSION}.tar.gz"
    if not archive.exists():
        download = [sys.executable, "-m", "pip", "download", "-q", "-d", archive.parent]
        subprocess.run([*download, "--no-binary", NAME, f"{NAME}=={VERSION}"], check=True)
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
    with tarfile.open(archive) as files:
        files.extractall(folder.parent, filter="data")
    (folder.parent / f"{NAME}-{VERSION}").rename(folder)
