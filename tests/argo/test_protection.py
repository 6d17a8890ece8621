import pytest

from bide import Policy
from bide_argo.hardening.protection import State, pod_templates, protection
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import Manifest
from tests.argo.helpers import hardened, pod, workflow

YES, OUT, NO = State.PROTECTED, State.OPTED_OUT, State.UNPROTECTED
ALWAYS = {"limit": 2, "retryPolicy": "Always"}


def judged(data):
    manifest = Manifest(data)
    template = dict(pod_templates(manifest))["work"]
    return protection(manifest, template, Catalog([manifest], {}))


def resource(action):
    return workflow({"name": "work", "resource": {"action": action, "manifest": "kind: Job"}})


CASES = {
    "no retries": (workflow(pod("work")), NO, YES, ""),
    "retries for failures alone": (workflow(pod("work", retryStrategy={"limit": 2})), NO, YES, ""),
    "inherited retries for everything": (workflow(pod("work"), retryStrategy=ALWAYS), YES, YES, ""),
    "a limit of 0": (workflow(pod("work"), retryStrategy={"limit": 0}), OUT, OUT, "opts out"),
    "an annotation": (
        workflow(pod("work", metadata={"annotations": {"bide/harden": "false"}})),
        *(OUT, OUT, "refuses"),
    ),
    "an exit handler": (workflow(pod("main"), pod("work"), onExit="work"), NO, NO, "exit handler"),
    "a reader of the count": (workflow(pod("work", "echo {{retries}}")), NO, NO, "reads retries"),
    "a create": (resource("create"), NO, YES, ""),
    "a delete": (resource("delete"), NO, NO, "creates nothing"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_template_is_judged_before_and_after_hardening(name):
    manifest, state_before, state_after, why = CASES[name]
    before, after = judged(manifest), judged(hardened(manifest)[0])
    assert (before.state, after.state) == (state_before, state_after)
    assert (before.can_harden, after.can_harden) == (
        (state_before, state_after) == (NO, YES),
        False,
    )
    assert why in after.reason


def test_a_policy_with_no_retries_is_an_opt_out():
    result, _ = hardened(workflow(pod("work")), Policy(resubmits=0, unknown_resubmits=0))
    assert judged(result).state is OUT
