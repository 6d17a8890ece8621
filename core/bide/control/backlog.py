"""A backlog: the keys of a controller that wait for a turn at one kind of step."""

import asyncio
from itertools import islice

from bide.control.controller import Controller
from bide.kube.flag import Flag


class Backlog:
    """A limit on the steps that are under way. A key that finds no turn comes up again later.

    It keeps only the key. A step that waited at a semaphore would hold its whole pod, and would
    write a verdict that had grown old.
    """

    def __init__(self, controller: Controller, at_once: int) -> None:
        self._controller, self._free = controller, at_once
        self._waiting: dict[str, None] = {}  # an ordered set
        self._freed = Flag()
        self._is_calling_up = False

    def take_turn(self, key: str) -> bool:
        """Whether the key's step may start now. If so, call `end_turn` when it is over."""
        if self._free:
            self._free -= 1
            return True
        self._waiting[key] = None
        if not self._is_calling_up:
            self._is_calling_up = True
            self._controller.spawn(self._call_up())
        return False

    def end_turn(self) -> None:
        self._free += 1
        self._freed.set()

    async def _call_up(self) -> None:
        while self._waiting:
            while not self._free:
                self._freed.clear()
                await self._freed.wait()
            for key in list(islice(self._waiting, self._free)):
                del self._waiting[key]
                self._controller.work.add(key)
            await asyncio.sleep(0)  # the controller looks at them, and some may need no turn now
        self._is_calling_up = False
