"""The labels and annotations by which the parts of bide recognise pods and namespaces."""

import re

# The Runner gives its pods this label. Its value is the name of the attempt's record.
ATTEMPT_LABEL = "bide/attempt"
# A pod with this annotation names its own claimant.
CLAIMANT_ANNOTATION = "bide/claimant"
# `bide serve -A` serves each namespace that has this label, with one of these two values.
MODE_LABEL = "bide/mode"
OBSERVE, PROTECT = "observe", "protect"
# The API server gives every namespace this label.
NAME_LABEL = "kubernetes.io/metadata.name"
# The Mutator gives this to a pod that only bide can end. Its value is bide's own namespace.
WAITS_FOR_LABEL = "bide/waits-for"
# The Mutator notes its changes in this annotation.
MUTATED_ANNOTATION = "bide/mutated"
# The reason of every Event that bide writes begins with this.
REASON_PREFIX = "Bide"
# The name of a namespace, or of a Service.
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# The name of a pod, a node or a run.
OBJECT_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
