"""Loads Python's own `socket`, changed so that its TCP connections go through the sandbox's proxy.

This serves code that ignores the proxy variables, and grants nothing: the proxy still decides, and
a sandbox has no other way out. There is no DNS inside, so each name resolves to a placeholder
address, and a connection to that address asks the proxy for the name.
"""

from __future__ import annotations

import _socket
import _thread
import errno
import os
import sys
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

PROXY_PORT = int(os.environ["ROOST_PROXY_PORT"])
# 25.0.0.0/8 is public but not routed. Some clients refuse a peer with a private address.
FIRST_PLACEHOLDER = (25 << 24) + 1
MAPPED = "::ffff:"
LOCAL = {"", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", _socket.gethostname()}

_lock = _thread.allocate_lock()
_addresses: dict[str, str] = {}
_names: dict[str, str] = {}
_peers: dict[int, Any] = {}
"""By inode, which stays the same when TLS wraps a socket."""


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def _placeholder(host: Any) -> Any:
    name = host.decode() if isinstance(host, bytes) else host
    if not name or name in LOCAL or _is_address(name):
        return host
    with _lock:
        if name not in _addresses:
            number = FIRST_PLACEHOLDER + len(_addresses)
            _addresses[name] = _socket.inet_ntoa(number.to_bytes(4, "big"))
            _names[_addresses[name]] = name
    return _addresses[name]


def getaddrinfo(
    host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> Any:
    if not flags & _socket.AI_NUMERICHOST:
        host = _placeholder(host)
    # With loopback alone, AI_ADDRCONFIG would leave no address.
    return _look_up(host, port, family, type, proto, flags & ~_socket.AI_ADDRCONFIG)


def gethostbyname(host: str) -> str:
    return _socket.gethostbyname(_placeholder(host))


def connect(self: Any, address: Any) -> None:
    is_tcp = self.family in (_socket.AF_INET, _socket.AF_INET6) and self.type == _socket.SOCK_STREAM
    host = os.fsdecode(address[0]).removeprefix(MAPPED) if is_tcp else ""
    if host in LOCAL:
        return _socket.socket.connect(self, address)
    timeout = self.gettimeout()
    self.settimeout(timeout or None)  # A socket that does not block has to, until the answer.
    try:
        _tunnel(self, _names.get(host, host), address[1])
    finally:
        self.settimeout(timeout)
    _peers[os.fstat(self.fileno()).st_ino] = (_placeholder(address[0]), *address[1:])


def connect_ex(self: Any, address: Any) -> int:
    try:
        connect(self, address)
    except OSError as error:
        return error.errno or errno.EAGAIN
    return 0


def getpeername(self: Any) -> Any:
    real = _socket.socket.getpeername(self)
    return _peers.get(os.fstat(self.fileno()).st_ino, real)


def _tunnel(own: Any, host: str, port: int) -> None:
    """Uses the base class's methods, since an `SSLSocket`'s would encrypt."""
    proxy = "127.0.0.1" if own.family == _socket.AF_INET else f"{MAPPED}127.0.0.1"
    name = f"[{host}]".encode() if ":" in host else host.encode("idna")
    _socket.socket.connect(own, (proxy, PROXY_PORT))
    _socket.socket.sendall(own, b"CONNECT %s:%d HTTP/1.1\r\n\r\n" % (name, port))
    head = b""
    # Byte by byte, since the server's first words may follow at once.
    while not head.endswith(b"\r\n\r\n") and (byte := _socket.socket.recv(own, 1)):
        head += byte
    if not head.startswith(b"HTTP/1.1 200"):
        what = "refused a connection to" if b" 403 " in head else "cannot reach"
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"The sandbox {what} {host}")


def _load() -> Any:
    spec = spec_from_file_location("socket", f"{os.path.dirname(os.__file__)}/socket.py")
    assert spec and spec.loader
    module = sys.modules["socket"] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_module = _load()
_look_up = _module.getaddrinfo
_module.getaddrinfo, _module.gethostbyname = getaddrinfo, gethostbyname
for _method in (connect, connect_ex, getpeername):
    setattr(_module.socket, _method.__name__, _method)
