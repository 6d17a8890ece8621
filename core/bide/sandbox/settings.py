"""What the sandbox's processes agree on."""

from msgspec import Struct


class SandboxSettings(Struct, frozen=True):
    """The arguments of `Sandbox`, checked."""

    nodes: int
    cpu: str
    memory: str
    pods: int
    simulate: bool
    speed: float

    @property
    def node_names(self) -> list[str]:
        return [f"node{number}" for number in range(1, self.nodes + 1)]


class Reply(Struct, frozen=True):
    """The supervisor's answer to its own start, and to each command."""

    error: str = ""
