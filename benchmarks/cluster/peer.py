"""The `kubernetes` client, holding pods and their Events: `peer KUBECONFIG PODS` prints MiB."""

import sys

from kubernetes import client, config

from benchmarks.cluster.front import EVENTS_EACH, POD_EVENTS
from benchmarks.watcher.subjects import resident_mib


def read(call, count, **query):
    items, token = [], ""
    while len(items) < count:
        page = call(limit=500, _continue=token, **query)
        items, token = items + page.items, page.metadata.var_continue
    return items


if __name__ == "__main__":
    config.load_kube_config(sys.argv[1])
    api, count = client.CoreV1Api(), int(sys.argv[2])
    before = resident_mib()
    pods = read(api.list_pod_for_all_namespaces, count)
    events = read(api.list_event_for_all_namespaces, count * EVENTS_EACH, field_selector=POD_EVENTS)
    print(resident_mib() - before)
