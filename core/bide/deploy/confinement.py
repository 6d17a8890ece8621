"""The ValidatingAdmissionPolicy that confines the writes of `bide serve -A`.

A role cannot be narrowed by a namespace's label, so the roles of `-A` hold in the whole cluster.
This policy has the API server refuse every write of bide's account but those that it lists, and
the lists come from the same permissions as the roles.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from bide.admission.registration import GROUP
from bide.deploy.roles import NAME, Json, manifest
from bide.deploy.terms import Part, Permission
from bide.verdicts.labels import MODE_LABEL, NAME_LABEL, OBSERVE, PROTECT

_OPERATIONS = {
    "create": "CREATE",
    "update": "UPDATE",
    "patch": "UPDATE",
    "delete": "DELETE",
    "deletecollection": "DELETE",
}
# All that may be written in a namespace that is only observed.
_REPORT = f"variables.write == 'CREATE events' && variables.mode == '{OBSERVE}'"
_UNLISTED = (
    f"bide may make its own writes only in a namespace labelled {MODE_LABEL}={PROTECT}, and only "
    f"Events in one labelled {MODE_LABEL}={OBSERVE}"
)

# In CEL. `write` reads as `UPDATE pods/status`, and `named` as `CREATE leases.GROUP NAME`.
_VARIABLES = {
    "write": "request.operation + ' ' + request.resource.resource"
    " + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)"
    " + (request.resource.group == '' ? '' : '.' + request.resource.group)",
    "named": "variables.write + ' ' + request.?name.orValue('')",
    "place": "request.?namespace.orValue('')",
    "mode": "namespaceObject == null ? ''"
    f" : namespaceObject.metadata.?labels[?'{MODE_LABEL}'].orValue('')",
}


def confinement(parts: Sequence[Part], home: str) -> Iterator[Json]:
    """The policy and its binding. They must be applied before the roles that they confine."""
    name, account = f"{NAME}.{home}", f"system:serviceaccount:{home}:{NAME}"
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}
    # The check at start creates these, and the API server stores none of them.
    reviews = {
        **everything,
        "apiGroups": ["authorization.k8s.io"],
        "resources": ["selfsubjectaccessreviews", "selfsubjectrulesreviews"],
    }
    listed = [_REPORT, *(each for part in parts for each in allowed_writes(part))]
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [{**everything, "resources": ["*/*"]}],
            "excludeResourceRules": [reviews],
        },
        "matchConditions": [
            {"name": "is-bide", "expression": f"request.userInfo.username == '{account}'"}
        ],
        "variables": [{"name": key, "expression": text} for key, text in _VARIABLES.items()],
        "validations": [
            {"expression": " || ".join(listed), "message": _UNLISTED, "reason": "Forbidden"},
            *(each for part in parts for each in conditions(part)),
        ],
    }
    yield manifest(f"{GROUP}/v1", "ValidatingAdmissionPolicy", name, "", home, spec=policy)
    binding = {"policyName": name, "validationActions": ["Deny"]}
    yield manifest(f"{GROUP}/v1", "ValidatingAdmissionPolicyBinding", name, "", home, spec=binding)


def allowed_writes(part: Part) -> list[str]:
    """The conditions in CEL under which one part may write. Any of them is enough."""
    allowed: dict[str, set[str]] = {}
    for rule in part.permissions:
        where = f"variables.place == '{rule.namespace}'"
        if rule.namespace is None:
            where = rule.anywhere_if or f"variables.mode == '{PROTECT}'"
        allowed.setdefault(where, set()).update(_writes(rule, part))
    return [f"{_is_one_of(own)} && {where}" for where, own in allowed.items() if own]


def _is_one_of(writes: Iterable[str]) -> str:
    return f"[variables.write, variables.named].exists(w, w in {json.dumps(sorted(set(writes)))})"


def _writes(rule: Permission, part: Part) -> Iterator[str]:
    """A role cannot narrow `create` to the objects that the part goes on to use, but this can."""
    alike = (rule.resource, rule.namespace)
    used = {each.name for each in part.permissions if (each.resource, each.namespace) == alike}
    for verb, operation in _OPERATIONS.items():
        if verb in rule.verbs or "*" in rule.verbs:
            narrowed = used - {""} if rule.verbs == ("create",) else set()
            for name in narrowed or {rule.name}:
                yield f"{operation} {rule.resource} {name}".rstrip()


def conditions(part: Part) -> Iterator[Json]:
    """The validations that hold some of one part's writes to their `only_if`."""
    for rule in (each for each in part.permissions if each.only_if):
        yield {
            "expression": f"!{_is_one_of(_writes(rule, part))}"
            f" || {' && '.join(f'({each})' for each in rule.only_if)}",
            "message": f"bide may {' and '.join(rule.verbs)} {rule.resource} only to "
            f"{rule.why[:1].lower()}{rule.why[1:]}",
            "reason": "Forbidden",
        }


def changes_only(path: str, *keys: str) -> str:
    """The condition that a write changes no other key of the mapping at this dotted path."""
    below = "".join(f".?{part}" for part in path.split(".")) + ".orValue({})" if path else ""
    new, old = f"object{below}", f"oldObject{below}"
    return (
        f"[[{new}, {old}], [{old}, {new}]].all(p, p[0].all(k,"
        f" k in {json.dumps(keys)} || k in p[1] && p[0][k] == p[1][k]))"
    )


def only_own_webhooks(
    home: str, service: str, kinds: Iterable[tuple[str, str]], modes: Sequence[str]
) -> str:
    """The condition that each webhook is bide's probe, or sees only new objects of these kinds.

    A webhook is sent the objects that it matches, so one on Secrets would read them all.
    """

    def sees_only(resources: Iterable[tuple[str, str]], label: str, values: Sequence[str]) -> str:
        pairs = json.dumps([[[group], [plural]] for group, plural in sorted(resources)])
        return (
            f"w.?rules.orValue([]).all(r, [r.apiGroups, r.resources] in {pairs}"
            " && r.operations == ['CREATE'])"
            f" && w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == '{label}'"
            f" && e.operator == 'In' && e.values.all(v, v in {json.dumps(values)}))"
        )

    probe = sees_only([("coordination.k8s.io", "leases")], NAME_LABEL, [home])
    demands = (
        "w.failurePolicy == 'Ignore'",
        f"w.clientConfig.?service.namespace.orValue('') == '{home}'",
        f"w.clientConfig.?service.name.orValue('') == '{service}'",
        f"({sees_only(kinds, MODE_LABEL, modes)} || {probe})",
    )
    return f"object.?webhooks.orValue([]).all(w, {' && '.join(demands)})"
