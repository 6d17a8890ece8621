"""Volume claims and their storage classes, on a real API server."""

import json

import pytest

from bide.check import check
from tests.argo.helpers import pod, workflow
from tests.check.helpers import RETRIED, claim, create, found, line_at, notes, save
from tests.check.test_cluster import kubeconfig_of
from tests.quotas import set_quota

STORAGE, WORK = "requests.storage", "volumeClaimTemplates.work"


@pytest.fixture(scope="module", autouse=True)
def classes(api):
    for name in ("fast-ssd", "standard"):
        create(api, None, "StorageClass", name, "storage.k8s.io/v1", provisioner="example.com/none")
    yield
    for name in ("fast-ssd", "standard"):
        api.delete("storageclasses", name)


@pytest.fixture
def tried(bare_sandbox, stage, tmp_path):
    def run(*claims, template=None, beside=(), kubeconfig=bare_sandbox.kubeconfig):
        manifest = workflow(template or pod("step"), volumeClaimTemplates=claims, **RETRIED)
        return check(save(tmp_path, manifest, *beside), namespace=stage.name, kubeconfig=kubeconfig)

    return run


def ephemeral(template):
    source = {"volumeClaimTemplate": {"spec": template["spec"]}}
    return pod("step", volumes=[{"name": "scratch", "ephemeral": source}])


def made_by_a_step(template):
    manifest = json.dumps({"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | template)
    return {"name": "step", "resource": {"action": "create", "manifest": manifest}}


def test_a_mistyped_class_is_found_wherever_a_claim_is_made(tried):
    typo = claim("work", storageClassName="fast-sdd")
    old = claim("work")
    old["metadata"]["annotations"] = {"volume.beta.kubernetes.io/storage-class": "Fast-SSD"}

    for report, step in (
        (tried(typo), WORK),
        (tried(old), WORK),
        (tried(template=ephemeral(typo)), "step"),
        (tried(template=made_by_a_step(typo)), "step (its PersistentVolumeClaim)"),
    ):
        assert found(report) == [("reference-missing", step)]
        assert report.findings[0].fix == "Did you mean fast-ssd?"
    assert line_at(tried(typo).findings[0].place) == "- metadata:"
    [finding] = tried(claim("work", storageClassName="gp3")).findings
    assert finding.fix == "Use one that exists: fast-ssd, standard."


def test_a_class_that_exists_or_need_not_is_no_finding(api, stage, tried):
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    volume |= {"storageClassName": "manual", "hostPath": {"path": "/none"}}
    create(api, None, "PersistentVolume", stage.name, spec=volume)
    beside = [{"kind": "StorageClass", "metadata": {"name": "new"}}]
    names = ("standard", "", "manual", "new", "{{workflow.parameters.class}}")

    report = tried(
        *(claim(f"c{n}", storageClassName=x) for n, x in enumerate(names)), beside=beside
    )
    api.delete("persistentvolumes", stage.name)

    assert (report.findings, notes(report)) == ([], "")
    assert api.list("persistentvolumeclaims", stage.name) == []
    assert "the cluster has no default" in notes(tried(claim("work")))


def test_a_claim_that_can_never_fit_a_quota_alone_or_with_the_others(api, stage, tried):
    fast = f"fast-ssd.storageclass.storage.k8s.io/{STORAGE}"
    set_quota(api, stage.name, {STORAGE: "5Gi", fast: "1Gi", "persistentvolumeclaims": "2"})

    def said(*claims, **options):
        report = tried(*claims, **options)
        assert {each.code for each in report.findings} <= {"quota-never-fits"}
        return [each.message.replace(" can never fit quota team", "") for each in report.findings]

    above = f"its volume claim: {STORAGE}=100Gi is above the limit of 5Gi"
    assert said(claim("a", "5Gi")) == []
    assert said(claim("a", "100Gi"), claim("b")) == [above]
    assert said(template=ephemeral(claim("a", "100Gi"))) == [above]
    assert said(claim("a", "2Gi", storageClassName="fast-ssd")) == [
        f"its volume claim: {fast}=2Gi is above the limit of 1Gi"
    ]
    assert said(claim("a", "3Gi"), claim("b", "3Gi")) == [
        f"the 2 volume claims together: {STORAGE}=6Gi is above the limit of 5Gi"
    ]
    assert said(*map(claim, "abc")) == [
        "the 3 volume claims together: persistentvolumeclaims=3 is above the limit of 2"
    ]
    create(api, stage.name, "PersistentVolumeClaim", "occupant", spec=claim("", "5Gi")["spec"])
    assert said(claim("a")) == []
    set_quota(api, stage.name, {STORAGE: "0"})
    assert said(claim("a")) == []
    assert "quota team is paused" in notes(tried(claim("a")))


def test_a_claim_outside_a_limit_range_or_not_valid(api, stage, tried):
    limit = {"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "2Gi"}}
    create(api, stage.name, "LimitRange", "sizes", spec={"limits": [limit]})

    for size, words in (("3Gi", "maximum storage usage"), ("1Mi", "minimum storage usage")):
        report = tried(claim("work", size))
        assert found(report) == [("policy-refused", WORK)]
        assert words in report.findings[0].message
    for wrong in (claim("work", accessModes=[]), claim("work", "2GB"), claim("work", resources=7)):
        assert found(tried(wrong)) == [("spec-refused", WORK)]


def test_a_user_who_may_not_make_claims_or_list_classes_gets_notes(
    api, bare_sandbox, stage, tried, tmp_path
):
    set_quota(api, stage.name, {STORAGE: "5Gi"})
    rules = [{"apiGroups": [""], "resources": ["pods", "resourcequotas"], "verbs": ["*"]}]
    kubeconfig = kubeconfig_of(api, bare_sandbox, stage.name, rules, tmp_path)

    report = tried(claim("work", "6Gi", storageClassName="fast-sdd"), kubeconfig=kubeconfig)

    assert found(report) == [("quota-never-fits", WORK)]
    assert "you may not create one" in notes(report)
    assert "you may not list them" in notes(report)
