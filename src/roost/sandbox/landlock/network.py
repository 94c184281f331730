"""Gives the sandbox a loopback of its own, on which it reaches its own servers and the proxy.

The supervisor makes each socket and keeps a copy, on which it binds and connects. It cannot take
one from the caller later, since Docker's seccomp profile refuses `pidfd_getfd`.

The sandbox's servers listen on other ports of the host's 127.0.0.1, and take only packets that are
signed with the sandbox's key. The proxy and the gateway have no standing port on the host: each
connection gets one that accepts only that client.
"""

import errno
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from roost.sandbox.inside import relay
from roost.sandbox.landlock import kernel, processes
from roost.sandbox.landlock.calls import PROCEED, Answer, Descriptor, Handler, Syscall
from roost.sandbox.landlock.files import Files, masked
from roost.sandbox.landlock.kernel import AT_FDCWD, signed
from roost.sandbox.landlock.view import FileView

# IPv6 sockets use IPv4's too, since an IPv6 packet can carry a route that leads off the machine.
LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::ffff:127.0.0.1"}
MAX_ADDRESS, ACCEPT_SECONDS, SPARE_COPIES = 128, 10, 64
TCP_MD5SIG_EXT, BY_PREFIX = 32, 1
# By family, type and protocol. Node's servers list the interfaces through netlink.
KINDS = {
    (socket.AF_INET, socket.SOCK_STREAM, 0),
    (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP),
    (socket.AF_INET6, socket.SOCK_STREAM, 0),
    (socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_TCP),
    (socket.AF_UNIX, socket.SOCK_STREAM, 0),
    (socket.AF_UNIX, socket.SOCK_SEQPACKET, 0),
    (socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE),
    (socket.AF_NETLINK, socket.SOCK_DGRAM, socket.NETLINK_ROUTE),
}


class Port(NamedTuple):
    number: int
    is_ipv6_only: bool


class LoopbackNetwork:
    """Handles calls on sockets, which it knows by their inodes."""

    def __init__(self, view: FileView, files: Files, ports: dict[int, str], way_out: str) -> None:
        """Relays connections to `ports` to the unix socket `way_out`."""
        self._view = view
        self._files = files
        self._relayed = ports
        self._way_out = way_out
        self._prefix = b"\0" + os.urandom(8)  # for abstract names
        self._key = os.urandom(16)
        self._copies: dict[int, socket.socket] = {}
        self._names: dict[int, bytes] = {}
        """The addresses that the sandbox believes its sockets to have."""
        self._servers: dict[Port, tuple[int, str]] = {}
        """For each port, the socket bound to it, and where in /proc that was last seen."""
        self._tidy_at = SPARE_COPIES

    def handlers(self) -> dict[str, Handler]:
        return {
            "socket": self.make,
            "bind": self.bind,
            "listen": self.listen,
            "connect": self.connect,
            "getsockname": self.getsockname,
        }

    def make(self, _call: Syscall, family: int, flags: int, protocol: int) -> Descriptor:
        family, kind, protocol = signed(family), flags & 0xF, signed(protocol)
        if (family, kind, protocol) not in KINDS:
            raise kernel.failure(errno.EACCES if family in LOOPBACK else errno.EAFNOSUPPORT)
        if len(self._copies) + len(self._names) > self._tidy_at:
            self._tidy()
        copy = socket.socket(family, kind, protocol)
        os.set_blocking(copy.fileno(), not flags & socket.SOCK_NONBLOCK)
        self._copies[os.fstat(copy.fileno()).st_ino] = copy
        return Descriptor(os.dup(copy.fileno()), bool(flags & socket.SOCK_CLOEXEC))

    def bind(self, call: Syscall, descriptor: int, pointer: int, size: int) -> int:
        inode = self._inode(call, descriptor)
        copy = self._copy(inode, errno.EINVAL)
        address = _address(call, copy, pointer, size)
        if copy.family == socket.AF_NETLINK:
            copy.bind((0, 0))
            self._copies.pop(inode).close()
            return 0
        if copy.family in LOOPBACK:
            port = _loopback_port(copy, address, errno.EADDRNOTAVAIL)
            if port.number in self._relayed or self._server(port):
                raise kernel.failure(errno.EADDRINUSE)
            # The real port is another, so that it cannot stand in for a server of the host's.
            real = _bind_loopback(copy)
            port = port._replace(number=port.number or real)
            self._servers[port] = (inode, self._view.link_to(call, descriptor))
            address = address[:2] + struct.pack("!H", port.number) + address[4:]
        elif path := _path(address):
            self._bind_path(call, copy, path)
        else:
            copy.bind(self._prefix + address[2:])
        self._names[inode] = address
        return 0

    def listen(self, call: Syscall, descriptor: int, backlog: int) -> int:
        inode = self._inode(call, descriptor)
        if inode in self._names and inode not in self._copies:
            return 0
        copy = self._copy(inode, errno.EINVAL)
        if copy.family in LOOPBACK and not copy.getsockname()[1]:
            port = Port(_bind_loopback(copy), is_ipv6_only=False)
            self._servers[port] = (inode, self._view.link_to(call, descriptor))
        if copy.family in LOOPBACK:
            self._sign(copy)
        copy.listen(signed(backlog))
        # A TCP server's copy stays, so that no program outside can get its real port.
        if copy.family not in LOOPBACK:
            self._copies.pop(inode).close()
        return 0

    def connect(self, call: Syscall, descriptor: int, pointer: int, size: int) -> Answer:
        inode = self._inode(call, descriptor)
        copy = self._copy(inode, errno.EISCONN)
        address = _address(call, copy, pointer, size)
        if copy.family in LOOPBACK:
            port = _loopback_port(copy, address, errno.ENETUNREACH)
            own = copy.getsockname()[1] or _bind_loopback(copy)
            real = self._real_port(port, own)
            if port.number not in self._relayed:
                self._sign(copy)
            return self._connecting(inode, (LOOPBACK[copy.family], real))
        if copy.family != socket.AF_UNIX:
            raise kernel.failure(errno.EACCES)
        if not (path := _path(address)):
            return self._connecting(inode, self._prefix + address[2:])
        found = self._view.find(call, AT_FDCWD, path)
        if found.kind not in ("read", "write"):
            raise kernel.failure(errno.ENOENT)
        return self._connecting(inode, found.hold(call))

    def getsockname(self, call: Syscall, descriptor: int, out: int, size: int) -> Answer:
        name = self._names.get(self._inode(call, descriptor))
        if name is None:
            return PROCEED
        (room,) = struct.unpack("I", call.read(size, 4))
        call.write(out, name[:room])
        call.write(size, struct.pack("I", len(name)))
        return 0

    def _sign(self, copy: socket.socket) -> None:
        """Has the kernel drop each packet that lacks the sandbox's key (RFC 2385)."""
        any_peer = socket.inet_pton(copy.family, LOOPBACK[copy.family])  # with a prefix of 0 bits
        layout = "H2x124s" if copy.family == socket.AF_INET else "H6x120s"
        address = struct.pack(layout, copy.family, any_peer)
        key = struct.pack("BBHi80s", BY_PREFIX, 0, len(self._key), 0, self._key)
        copy.setsockopt(socket.IPPROTO_TCP, TCP_MD5SIG_EXT, address + key)

    def _bind_path(self, call: Syscall, copy: socket.socket, path: str) -> None:
        try:
            name = self._files.new_name(call, AT_FDCWD, path)
        except FileExistsError:
            raise kernel.failure(errno.EADDRINUSE) from None
        os.fchmod(copy.fileno(), masked(call, 0o777))  # the file takes the socket's mode
        copy.bind(name)

    def _real_port(self, port: Port, client: int) -> int:
        if port.number in self._relayed:
            return self._open_relay(client, self._relayed[port.number])
        server = self._server(port) or self._server(Port(port.number, not port.is_ipv6_only))
        if not (server and server.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
            raise kernel.failure(errno.ECONNREFUSED)
        return int(server.getsockname()[1])

    def _open_relay(self, client: int, target: str) -> int:
        """Opens a port for the client with this port, so that no other can use the proxy."""
        host = LOOPBACK[socket.AF_INET]
        expected, listener = (host, client), socket.create_server((host, 0))
        listener.settimeout(ACCEPT_SECONDS)

        def accept() -> None:
            with suppress(OSError):
                with listener:
                    near, peer = listener.accept()
                    while peer != expected:
                        near.close()
                        near, peer = listener.accept()
                relay(near, target, self._way_out)

        port: int = listener.getsockname()[1]
        threading.Thread(target=accept, daemon=True).start()
        return port

    def _connecting(self, inode: int, address: tuple[str, int] | str | bytes) -> Callable[[], int]:
        copy = self._copies.pop(inode)

        def connect() -> int:
            problem = copy.connect_ex(address)
            if problem in (0, errno.EINPROGRESS):
                copy.close()
            else:
                self._copies[inode] = copy
            if problem:
                raise kernel.failure(problem)
            return 0

        return connect

    def _server(self, port: Port) -> socket.socket | None:
        """Gives the socket that has this port, unless the sandbox has closed it."""
        if port not in self._servers:
            return None
        inode, link = self._servers[port]
        if _inode_at(link) != inode:
            self._tidy()
        return self._copies.get(inode)

    def _tidy(self) -> None:
        """Forgets the sockets that the sandbox has closed."""
        # Twice, since one may be missed as it passes from a parent to its child.
        held = _held_sockets() | _held_sockets()
        for inode in set(self._copies) - set(held):
            self._copies.pop(inode).close()
        self._names = {inode: name for inode, name in self._names.items() if inode in held}
        self._servers = {
            port: (inode, held[inode])
            for port, (inode, _) in self._servers.items()
            if inode in held
        }
        self._tidy_at = 2 * (len(self._copies) + len(self._names)) + SPARE_COPIES

    def _inode(self, call: Syscall, descriptor: int) -> int:
        inode = _inode_at(self._view.link_to(call, descriptor))
        if inode is None:
            raise kernel.failure(errno.ENOTSOCK)
        return inode

    def _copy(self, inode: int, otherwise: int) -> socket.socket:
        if inode not in self._copies:
            raise kernel.failure(otherwise)
        return self._copies[inode]


def _address(call: Syscall, copy: socket.socket, pointer: int, size: int) -> bytes:
    if not 2 <= signed(size) <= MAX_ADDRESS:
        raise kernel.failure(errno.EINVAL)
    address = call.read(pointer, signed(size))
    if struct.unpack_from("H", address)[0] != copy.family:
        raise kernel.failure(errno.EAFNOSUPPORT)
    return address


def _loopback_port(copy: socket.socket, address: bytes, otherwise: int) -> Port:
    """Reads an address, and fails unless it stands for this machine."""
    host: IPv4Address | IPv6Address
    if copy.family == socket.AF_INET:
        host, is_ipv6_only = IPv4Address(address[4:8]), False
    else:
        host = IPv6Address(address[8:24]).ipv4_mapped or IPv6Address(address[8:24])
        is_asked = copy.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
        is_ipv6_only = host.version == 6 and bool(host.is_loopback or is_asked)
    if not (host.is_loopback or host.is_unspecified):
        raise kernel.failure(otherwise)
    return Port(int.from_bytes(address[2:4]), is_ipv6_only)


def _bind_loopback(copy: socket.socket) -> int:
    if copy.family == socket.AF_INET6:
        copy.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    copy.bind((LOOPBACK[copy.family], 0))
    return int(copy.getsockname()[1])


def _path(address: bytes) -> str:
    """Gives a unix socket's path, which is empty for an abstract name."""
    return os.fsdecode(address[2:].partition(b"\0")[0])


def _inode_at(link: str) -> int | None:
    with suppress(OSError):
        found = os.stat(link)
        if stat.S_ISSOCK(found.st_mode):
            return found.st_ino
    return None


def _held_sockets() -> dict[int, str]:
    held = {}
    for process in processes.inside():
        with suppress(OSError):
            for name in os.listdir(f"/proc/{process}/fd"):
                link = f"/proc/{process}/fd/{name}"
                if inode := _inode_at(link):
                    held[inode] = link
    return held
