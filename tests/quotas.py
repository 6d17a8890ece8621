"""The one way in which a test gives a namespace a ResourceQuota."""

from tests.lab.waiting import wait_for


def set_quota(api, namespace, hard, name="team", **spec):
    """Create the quota, or change these of its limits. Returns once that is in force."""
    spec = {"hard": hard, **spec}
    if api.get("resourcequotas", name, namespace):
        api.patch("resourcequotas", name, namespace, {"spec": spec})
    else:
        head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
        api.create(head | {"spec": spec}, namespace)

    def counted():
        quota = api.get("resourcequotas", name, namespace)
        return quota["status"].get("hard") == quota["spec"]["hard"] and quota["status"].get("used")

    wait_for(counted)
