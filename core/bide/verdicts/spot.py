"""How spot nodes are labelled and tainted, and whether a pod can run only on them."""

from msgspec import Struct

from bide.verdicts.objects import NodeRequirement, Pod, Toleration


class Spot(Struct, frozen=True):
    """What sets spot nodes apart."""

    # A node that meets any of these is a spot node.
    labels: tuple[NodeRequirement, ...] = ()
    # The tolerations that only spot nodes need. One with no value stands for any value.
    tolerations: tuple[Toleration, ...] = ()
    # What an on-demand node must meet, beyond being no spot node.
    on_demand: tuple[NodeRequirement, ...] = ()

    def __or__(self, other: "Spot") -> "Spot":
        return Spot(
            self.labels + other.labels,
            self.tolerations + other.tolerations,
            self.on_demand + other.on_demand,
        )

    def is_selected_by(self, asked: NodeRequirement) -> bool:
        """Whether only spot nodes meet this requirement."""
        for label in (each for each in self.labels if each.key == asked.key):
            values = set(label.values or ())
            is_flag = label.operator == "Exists" or values == {"true"}
            if (asked.operator, set(asked.values or ())) == (label.operator, values):
                return True
            if asked.operator == "Exists" and is_flag:
                return True
            among = label.operator == "In" and values.issuperset(asked.values or ())
            if asked.operator == "In" and (among or label.operator == "Exists"):
                return True
        return False

    def is_tolerated_by(self, key: str, value: str) -> bool:
        """Whether a toleration with this key and value is for spot nodes."""
        return any(each.key == key and each.value in ("", value) for each in self.tolerations)

    def is_required_by(self, pod: Pod) -> bool:
        """Whether the pod's node selector or affinity leaves it only spot nodes."""
        selector, affinity = pod.spec.node_selector or {}, pod.spec.affinity
        if any(self.is_selected_by(has_label(key, value)) for key, value in selector.items()):
            return True
        nodes = affinity.node_affinity if affinity else None
        required = nodes.required_during_scheduling_ignored_during_execution if nodes else None
        terms = (required.node_selector_terms if required else None) or ()
        each_term = (any(map(self.is_selected_by, t.match_expressions or ())) for t in terms)
        return bool(terms) and all(each_term)


def has_label(key: str, *values: str) -> NodeRequirement:
    """The requirement that a node has this label, with one of these values."""
    return NodeRequirement(key, "In", values)


_CLOUDS = (
    has_label("karpenter.sh/capacity-type", "spot"),
    has_label("eks.amazonaws.com/capacityType", "SPOT"),
    has_label("cloud.google.com/gke-spot", "true"),
    has_label("cloud.google.com/gke-preemptible", "true"),
    has_label("cloud.google.com/gke-provisioning", "spot", "preemptible"),
    has_label("kubernetes.azure.com/scalesetpriority", "spot"),
)
# Where a spot node is tainted, the taint has its label's key and value.
KNOWN_SPOT = Spot(
    _CLOUDS, tuple(Toleration(x.key, value=value) for x in _CLOUDS for value in x.values or ())
)
