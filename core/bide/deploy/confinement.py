"""The ValidatingAdmissionPolicy that confines the writes of `bide serve -A`.

A role cannot be narrowed by a namespace's label, so the roles of `-A` hold in the whole cluster.
This policy has the API server refuse every write of bide's account but those that it lists, and
the lists come from the same permissions as the roles.
"""

import json
from collections.abc import Iterator, Sequence

from bide.deploy.roles import NAME, Json, manifest
from bide.deploy.terms import Part, Permission
from bide.verdicts.labels import MODE_LABEL, OBSERVE, PROTECT

_GROUP = "admissionregistration.k8s.io"
_OPERATIONS = {
    "create": "CREATE",
    "update": "UPDATE",
    "patch": "UPDATE",
    "delete": "DELETE",
    "deletecollection": "DELETE",
}
# All that may be written in a namespace that is only observed.
_REPORT = "CREATE events"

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


def confinement(parts: Sequence[Part], home: str, gate_service: str) -> Iterator[Json]:
    """The policy and its binding. They must be applied before the roles that they confine."""
    name, account = f"{NAME}.{home}", f"system:serviceaccount:{home}:{NAME}"
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}
    # The check at start creates these, and the API server stores none of them.
    reviews = {
        **everything,
        "apiGroups": ["authorization.k8s.io"],
        "resources": ["selfsubjectaccessreviews", "selfsubjectrulesreviews"],
    }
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
            _only_listed_writes(parts),
            _only_the_gates_webhook(home, gate_service),
            *_only_on_conditions(parts),
        ],
    }
    yield manifest(f"{_GROUP}/v1", "ValidatingAdmissionPolicy", name, "", home, spec=policy)
    binding = {"policyName": name, "validationActions": ["Deny"]}
    yield manifest(f"{_GROUP}/v1", "ValidatingAdmissionPolicyBinding", name, "", home, spec=binding)


def _only_listed_writes(parts: Sequence[Part]) -> Json:
    allowed: dict[str, set[str]] = {f"variables.mode == '{OBSERVE}'": {_REPORT}}
    for part in parts:
        for rule in part.permissions:
            where = f"variables.place == '{rule.namespace}'"
            if rule.namespace is None:
                where = f"variables.mode == '{PROTECT}'"
            allowed.setdefault(where, set()).update(_writes(rule, part))
    cases = [
        f"{where} && [variables.write, variables.named].exists(w, w in {json.dumps(sorted(own))})"
        for where, own in allowed.items()
        if own
    ]
    return {
        "expression": " || ".join(cases),
        "message": f"bide may make its own writes only in a namespace labelled {MODE_LABEL}="
        f"{PROTECT}, and only Events in one labelled {MODE_LABEL}={OBSERVE}",
        "reason": "Forbidden",
    }


def _writes(rule: Permission, part: Part) -> Iterator[str]:
    """A role cannot narrow `create` to the objects that the part goes on to use, but this can."""
    alike = (rule.resource, rule.namespace)
    used = {each.name for each in part.permissions if (each.resource, each.namespace) == alike}
    for verb, operation in _OPERATIONS.items():
        if verb in rule.verbs or "*" in rule.verbs:
            narrowed = used - {""} if rule.verbs == ("create",) else set()
            for name in narrowed or {rule.name}:
                yield f"{operation} {rule.resource} {name}".rstrip()


def _only_on_conditions(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        for rule in (each for each in part.permissions if each.only_if):
            writes = json.dumps(sorted(set(_writes(rule, part))))
            yield {
                "expression": f"![variables.write, variables.named].exists(w, w in {writes})"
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


def _only_the_gates_webhook(home: str, service: str) -> Json:
    """A webhook is sent the objects that it matches, so one on Secrets would read them all."""
    demands = (
        "w.failurePolicy == 'Ignore'",
        f"w.clientConfig.?service.namespace.orValue('') == '{home}'",
        f"w.clientConfig.?service.name.orValue('') == '{service}'",
        "w.?rules.orValue([]).all(r, r.apiGroups == [''] && r.resources == ['pods']"
        " && r.operations == ['CREATE'])",
        f"w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == '{MODE_LABEL}'"
        f" && e.operator == 'In' && e.values.all(v, v in ['{OBSERVE}', '{PROTECT}']))",
    )
    return {
        "expression": f"variables.write != 'UPDATE validatingwebhookconfigurations.{_GROUP}'"
        f" || object.?webhooks.orValue([]).all(w, {' && '.join(demands)})",
        "message": "bide's webhook must fail open, call bide's own Service, and match only the "
        f"creation of pods in namespaces labelled {MODE_LABEL}",
        "reason": "Forbidden",
    }
