"""Who works now: a session's runs go in order, and only so many work at once."""

import asyncio
from collections import deque
from collections.abc import Callable

from roost.core.run import PRIORITIES


class Place:
    """One run's place in the queue."""

    def __init__(self, session_id: str, priority: int) -> None:
        self.session_id = session_id
        self.priority = priority
        self.has_slot = asyncio.Event()


class Queue:
    def __init__(self, slots: int) -> None:
        self.on_room: Callable[[], None] = lambda: None
        """Called when a slot comes free where none was."""
        self._slots = slots
        self._sessions: dict[str, deque[Place]] = {}
        # By priority, the highest first. The dictionaries are sets that keep their order.
        self._ready: dict[int, dict[Place, None]] = {
            priority: {} for priority in PRIORITIES.values()
        }
        self._working: set[Place] = set()
        self._unstarted: set[Place] = set()

    @property
    def queued(self) -> int:
        return len(self._unstarted)

    @property
    def working(self) -> int:
        return len(self._working)

    @property
    def room(self) -> int:
        return self._slots - len(self._working)

    def holds(self, session_id: str) -> bool:
        return session_id in self._sessions

    def resize(self, slots: int) -> None:
        self._slots = slots
        self._dispatch()

    def join(self, session_id: str, priority: int) -> Place:
        place = Place(session_id, priority)
        line = self._sessions.setdefault(session_id, deque())
        line.append(place)
        self._unstarted.add(place)
        if len(line) == 1:
            self.want_slot(place)
        return place

    def start(self, place: Place) -> None:
        self._unstarted.discard(place)

    def want_slot(self, place: Place) -> None:
        if place not in self._working:
            self._ready[place.priority][place] = None
            self._dispatch()

    def free_slot(self, place: Place) -> None:
        """The run stays first in its session, but lets others work while it waits."""
        place.has_slot.clear()
        self._ready[place.priority].pop(place, None)
        self._working.discard(place)
        self._dispatch()
        if self.room == 1:
            self.on_room()

    def leave(self, place: Place) -> None:
        line = self._sessions[place.session_id]
        was_first = line[0] is place
        line.remove(place)
        self._unstarted.discard(place)
        self.free_slot(place)
        if not line:
            del self._sessions[place.session_id]
        elif was_first:
            self.want_slot(line[0])

    def _dispatch(self) -> None:
        for ready in self._ready.values():
            while ready and len(self._working) < self._slots:
                place = next(iter(ready))
                del ready[place]
                self._working.add(place)
                place.has_slot.set()
