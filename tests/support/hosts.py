"""`roost join` as a process, and a relay between it and its hub that a test can cut."""

import contextlib
import json
import os
import socket
import threading

import psutil

from support import warm
from support.agents import kill
from support.server import ROOST, until


class Relay:
    """Joins each connection on `listener` to one that `dial` makes."""

    def __init__(self, listener, dial):
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.refused = 0
        self._listener, self._dial = listener, dial
        self._sockets, self._silenced = set(), set()
        self._is_open = True
        threading.Thread(target=self._accept, daemon=True).start()

    @classmethod
    def to(cls, server):
        listener = socket.create_server(("127.0.0.1", 0))
        return cls(listener, lambda: socket.create_connection(("127.0.0.1", server.port)))

    def cut(self):
        self._is_open = False
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def silence(self):
        """Nothing passes and nothing closes, as when a cable is pulled."""
        self._is_open = False
        self._silenced.update(self._sockets)

    def mend(self):
        self._is_open = True

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = self._dial()
                except OSError:
                    near.close()
                    continue
                self._sockets |= {near, far}
                if not self._is_open:
                    self.refused += 1
                    near.close()
                    far.close()
                    continue
                threading.Thread(target=self._join, args=(near, far), daemon=True).start()

    def _join(self, near, far):
        back = threading.Thread(target=self._pass_on, args=(far, near), daemon=True)
        back.start()
        self._pass_on(near, far)
        back.join()
        for each in {near, far} - self._silenced:
            self._sockets.discard(each)
            each.close()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)


class Joined:
    """Its configuration is in `folder`, and its state in `folder/roost`."""

    def __init__(self, folder, token, *arguments, env=None, enter=()):
        (folder / "user").mkdir(parents=True, exist_ok=True)
        self.folder, self.home = folder, folder / "roost"
        self.command = [*enter, ROOST, "join", *arguments]
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "user")}
        self.env |= {"ROOST_HOME": str(self.home), "ROOST_TOKEN": token, **(env or {})}
        self._output = folder / f"{id(self)}.log"
        self._output.touch()

    def configure(self, config):
        (self.folder / "agents.yaml").write_text(json.dumps(config, indent=1))
        return self

    def launch(self):
        self.process = warm.launch(self.command, self.folder, self.env, self._output)
        return self

    def start(self):
        before = self.output.count("Joined as")
        self.launch()
        until(lambda: self.output.count("Joined as") > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    @property
    def output(self):
        return self._output.read_text()

    def close(self):
        if self.process.poll() is None:
            root = psutil.Process(self.process.pid)
            kill([*root.children(recursive=True), root])
        self.process.wait()


def host_token(hub, name, **more):
    reply = hub.post("/v1/tokens", {"host": name, **more})
    assert reply.status == 201, reply.body
    return reply.body["token"]


def presence(hub, agent):
    return hub.get(f"/v1/agents/{agent}")["presence"]
