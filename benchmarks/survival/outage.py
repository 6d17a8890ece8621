"""An outage of the API server. A lab has only one, so all the rows that need it share it."""

import threading
import time

from tests.lab.cluster import Lab

_SECONDS = 45.0
# How long the sides may take to get ready, and then to have their first pods.
_PATIENCE = 600.0


class Outage:
    """The sides launch together, and the API server is killed once each has said that it may be."""

    def __init__(self, lab: Lab, sides: int) -> None:
        self._lab = lab
        self._launch = threading.Barrier(sides, timeout=_PATIENCE)
        self._strike = threading.Barrier(sides, self._play, timeout=_PATIENCE)
        self.began = self.ended = 0.0

    def wait_for_all(self) -> None:
        self._launch.wait()

    def go_through(self) -> None:
        """Say that this side is ready, and return when the API server is back."""
        self._strike.wait()

    def _play(self) -> None:
        self.began = time.time()
        self._lab.stop_api_server()
        time.sleep(_SECONDS)
        self._lab.start_api_server()
        self.ended = time.time()
