"""Word that a session has changed. It carries nothing: whoever hears it reads the store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Bell:
    def __init__(self) -> None:
        self.echo: Callable[[str], None] = lambda _: None
        """Passes a ring on to the other replicas."""
        self._listeners: dict[str | None, list[Callable[[], None]]] = {}

    def ring(self, session_id: str) -> None:
        """Call it after the commit: a run was accepted or has ended, or a setting has changed."""
        self.hear(session_id)
        self.echo(session_id)

    def hear(self, session_id: str) -> None:
        for listener in [*self._listeners.get(session_id, ()), *self._listeners.get(None, ())]:
            listener()

    def ring_all(self) -> None:
        for listeners in self._listeners.values():
            for listener in listeners:
                listener()

    @contextmanager
    def listening(self, session_id: str | None, listener: Callable[[], None]) -> Iterator[None]:
        """With None, to every session."""
        listeners = self._listeners.setdefault(session_id, [])
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[session_id]
