"""How fast to create pods that will pull an image.

A kubelet starts 10 pulls at once and then 5 a second. It fails the rest, which then back off for
10, 20 and 40 s, all in step. That shows only once the damage is done, so pods that always pull go
through a window, which opens as fast as the nodes clear it and never slower than a kubelet's own
rate. Other pods are paced only while their image is being throttled.
"""

from collections.abc import Iterable

from msgspec import Struct

# For each node: the pods that may be on their way to a pull, and how long one is counted.
_WINDOW, _ON_ITS_WAY = 12, 2.5
# Creates a second while throttled: by each node's kubelet, and by one registry.
_KUBELET_RATE, _REGISTRY_RATE = 4.0, 2.0
_THROTTLE_LASTS = 30.0
_NODE_LASTS = 600.0
_KUBELET = ""


class Pulls(Struct, frozen=True, gc=False):
    """A pod's images, and those of them that are pulled even if the node has them."""

    images: frozenset[str]
    always: frozenset[str]

    @classmethod
    def of(cls, containers: Iterable[tuple[str, str]]) -> "Pulls":
        """From each container's image and `imagePullPolicy`, which may be empty."""
        pairs = list(containers)
        always = (image for image, policy in pairs if (policy or _policy_for(image)) == "Always")
        return cls(frozenset(image for image, _ in pairs), frozenset(always))


class Pacer:
    """The limit on how fast pods that will pull an image are created."""

    def __init__(self) -> None:
        self._on_their_way: dict[str, float] = {}
        self._nodes: dict[str, float] = {}
        # (what throttles, image) -> when that was last seen. And when each throttle next allows.
        self._throttled: dict[tuple[str, str], float] = {}
        self._next: dict[str, float] = {}

    def applies(self, pulls: Pulls, now: float) -> bool:
        return bool(pulls.always or self._throttles(pulls, now))

    def admit(self, key: str, pulls: Pulls, now: float) -> bool:
        """Whether the pod may be created now. If so, it is counted."""
        self._on_their_way = _recent(self._on_their_way, now - _ON_ITS_WAY)
        self._nodes = _recent(self._nodes, now - _NODE_LASTS)
        nodes, throttles = max(1, len(self._nodes)), self._throttles(pulls, now)
        if pulls.always and len(self._on_their_way) >= _WINDOW * nodes:
            return False
        if any(now < self._next.get(source, now) for source in throttles):
            return False
        for source in throttles:
            rate = _KUBELET_RATE * nodes if source == _KUBELET else _REGISTRY_RATE
            self._next[source] = max(self._next.get(source, 0.0), now - 0.1) + 1 / rate
        if pulls.always:
            self._on_their_way[key] = now
        return True

    def bound(self, node: str, now: float) -> None:
        self._nodes[node] = now

    def arrived(self, key: str) -> None:
        """The pod has pulled, or will not pull soon."""
        self._on_their_way.pop(key, None)

    def throttled(self, image: str, now: float, *, by_kubelet: bool) -> None:
        self._throttled[_KUBELET if by_kubelet else _registry(image), image] = now

    def _throttles(self, pulls: Pulls, now: float) -> set[str]:
        self._throttled = {
            pull: seen for pull, seen in self._throttled.items() if now - seen < _THROTTLE_LASTS
        }
        sources = {_KUBELET, *map(_registry, pulls.always)} if pulls.always else set()
        return {
            source
            for source, image in self._throttled
            if source in sources or image in pulls.images
        }


def _recent(times: dict[str, float], after: float) -> dict[str, float]:
    return {key: at for key, at in times.items() if at > after}


def _policy_for(image: str) -> str:
    name, _, digest = image.rpartition("/")[2].partition("@")
    tag = name.partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _registry(image: str) -> str:
    first, slash, _ = image.partition("/")
    return (
        first if slash and ("." in first or ":" in first or first == "localhost") else "docker.io"
    )
