"""Declares what a sandbox is made of, and what a program in it is given."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from roost.core.base import KnownPath, Record, Settings
from roost.core.errors import RunFailed

Network = Literal["public", "none"] | list[str]
DOMAIN = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}", re.IGNORECASE | re.ASCII)
# Where a sandboxed program finds its one socket, as the gateway and as a proxy.
INSIDE_PORT = 61080
INSIDE_URL = f"http://localhost:{INSIDE_PORT}"


class PrivateAddress(NamedTuple):
    """Holds an entry of `privateAddresses`."""

    place: IPv4Network | IPv6Network | str
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        with_port = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", entry, re.ASCII)
        host = (with_port[1] or with_port[2] if with_port else entry).lower()
        port = int(with_port[3]) if with_port else None
        if port is None or 0 < port < 2**16:
            try:
                return cls(ip_network("127.0.0.1" if host == "localhost" else host, False), port)
            except ValueError:
                if DOMAIN.fullmatch(host) and not re.fullmatch(r"\*.*|[\d.]+", host):
                    return cls(host, port)
        raise ValueError(
            f"{entry!r} is not an address, a range such as 10.0.0.0/8, a name, or HOST:PORT"
        )


class Sandbox(Settings):
    """What sandboxes are made with. Restart Roost after you install a back end."""

    backend: Literal["bubblewrap", "landlock", "podman", "docker"] | None = None
    """The back end. By default Roost takes bubblewrap where it works, and otherwise landlock."""
    image: str | None = Field(None, pattern=r"^\w\S*$")
    """For podman and docker, the image that takes the place of your system and toolchains. It must
    be on this machine already, and hold python3 (3.9 or newer, with ctypes), bash, and git for
    clones. An agent's `command` is looked up outside, and must have the same path in the image.
    """
    rootfs: str | None = None
    """For podman, a folder that holds a root file system, in place of `image`."""

    @property
    def is_container(self) -> bool:
        return self.backend in ("podman", "docker")

    @model_validator(mode="after")
    def _fits_backend(self) -> Self:
        if not self.is_container and (self.image or self.rootfs):
            raise ValueError("only a container has an `image` or `rootfs`. Set `backend: podman`")
        if self.backend == "docker" and (self.rootfs or not self.image):
            raise ValueError("docker needs `image`, and takes no `rootfs`")
        if self.backend == "podman" and bool(self.image) == bool(self.rootfs):
            raise ValueError("podman needs either `image` or `rootfs`")
        return self


class Limits(Settings):
    """What an agent's sandbox may use. A limit that cannot hold here is listed in its `caveats`."""

    memory_mb: int | None = Field(None, ge=32, le=2**30)
    """The memory that each process may allocate. It limits neither their sum nor shared mappings,
    but podman and docker also limit the whole container, as root or with cgroup v2.
    """
    processes: int | None = Field(None, ge=8, le=2**22)
    """The most processes and threads. It holds on bubblewrap unless Roost runs as root, and on
    podman and docker as root or with cgroup v2. It does not hold on landlock.
    """


class Copy(Record):
    """A file of the configuration, as it was loaded. One with a secret has no `text`."""

    path: KnownPath
    text: str | None
    """Its bytes as Latin-1, which a sandbox shows in its place. With None it stays hidden."""
    note: KnownPath
    """Where to note that an agent may have changed the file."""


class Confinement(Record):
    """All paths are absolute, and the same inside as outside. The innermost one decides."""

    sandbox: Sandbox
    state: KnownPath
    """Roost's folder for sockets and the like, which no sandbox sees."""
    writable: list[KnownPath]
    readable: list[KnownPath] = []
    hidden: list[KnownPath] = []
    """Can be neither read nor made, even in a writable folder."""
    protected: list[KnownPath] = []
    """Read-only where they lie in a writable folder, and otherwise not granted."""
    copies: list[Copy] = []
    """For some of the hidden files."""
    pinned: list[KnownPath] = []
    """Cannot be moved or replaced where they lie in a writable folder."""
    only_reads: bool = False
    """Its program is Roost's own and writes nothing, so repositories need no guard."""
    network: Network = "none"
    private_addresses: list[str] = []
    memory_mb: PositiveInt | None = None
    processes: PositiveInt | None = None
    cpu_seconds: PositiveInt | None = None
    """For each process."""

    def granting(self, *, readable: list[Path], writable: list[Path] | None = None) -> Self:
        more = {"readable": self.readable + readable, "writable": self.writable + (writable or [])}
        return self.model_copy(update=more)


def unavailable(why: str) -> RunFailed:
    return RunFailed(f"The sandbox is not available. {why}", "sandbox_unavailable")
