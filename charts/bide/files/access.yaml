# scripts/chart.py writes this file.
policy:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: "bide.RELEASE-NAMESPACE"
    labels:
      app.kubernetes.io/name: bide
      app.kubernetes.io/instance: "RELEASE-NAMESPACE"
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['*']
        apiVersions: ['*']
        operations: ['*']
        resources: ['*/*']
      excludeResourceRules:
      - apiGroups: [authorization.k8s.io]
        apiVersions: ['*']
        operations: ['*']
        resources: [selfsubjectaccessreviews, selfsubjectrulesreviews]
    matchConditions:
    - name: is-bide
      expression: "request.userInfo.username == 'system:serviceaccount:RELEASE-NAMESPACE:bide'"
    variables:
    - {name: write, expression: 'request.operation + '' '' + request.resource.resource + (request.?subResource.orValue('''') == '''' ? '''' : ''/'' + request.subResource) + (request.resource.group == '''' ? '''' : ''.'' + request.resource.group)'}
    - {name: named, expression: 'variables.write + '' '' + request.?name.orValue('''')'}
    - {name: place, expression: 'request.?namespace.orValue('''')'}
    - {name: mode, expression: 'namespaceObject == null ? '''' : namespaceObject.metadata.?labels[?''bide/mode''].orValue('''')'}
    validations:
    - {expression: variables.write == 'CREATE events' && variables.mode == 'observe', message: 'bide may make its own writes only in a namespace labelled bide/mode=protect, and only Events in one labelled bide/mode=observe', reason: Forbidden}
binding:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: "bide.RELEASE-NAMESPACE"
    labels:
      app.kubernetes.io/name: bide
      app.kubernetes.io/instance: "RELEASE-NAMESPACE"
  spec:
    policyName: "bide.RELEASE-NAMESPACE"
    validationActions: [Deny]
parts:
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-server.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [namespaces]
      verbs: [list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-server.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-server.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: bide-server
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [create]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [bide-leader]
      verbs: [get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: bide-server
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bide-server}
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes:
  - "[variables.write, variables.named].exists(w, w in [\"CREATE leases.coordination.k8s.io bide-leader\", \"UPDATE leases.coordination.k8s.io bide-leader\"]) && variables.place == 'RELEASE-NAMESPACE'"
  conditions: []
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-watcher.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [pods]
      verbs: [get, list, watch]
    - apiGroups: ['']
      resources: [pods]
      verbs: [patch, delete]
    - apiGroups: ['']
      resources: [pods/status]
      verbs: [patch]
    - apiGroups: ['']
      resources: [events]
      verbs: [list, watch, create]
    - apiGroups: ['']
      resources: [configmaps]
      verbs: [list, watch]
    - apiGroups: ['']
      resources: [configmaps]
      verbs: [create, patch]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [create]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [bide-watcher]
      verbs: [get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-watcher.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-watcher.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: ['[variables.write, variables.named].exists(w, w in ["CREATE configmaps", "CREATE events", "CREATE leases.coordination.k8s.io bide-watcher", "DELETE pods", "UPDATE configmaps", "UPDATE leases.coordination.k8s.io bide-watcher", "UPDATE pods", "UPDATE pods/status"]) && variables.mode == ''protect''']
  conditions: []
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-nodes.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [nodes]
      verbs: [list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-nodes.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-nodes.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: gate
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-gate.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [pods]
      verbs: [list, watch]
    - apiGroups: ['']
      resources: [resourcequotas]
      verbs: [list, watch]
    - apiGroups: ['']
      resources: [limitranges]
      verbs: [list, watch]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [validatingwebhookconfigurations]
      resourceNames:
      - "bide-gate.RELEASE-NAMESPACE"
      verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-gate.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-gate.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: bide-gate
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [secrets]
      resourceNames: [bide-gate-tls]
      verbs: [get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: bide-gate
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bide-gate}
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes:
  - "[variables.write, variables.named].exists(w, w in [\"UPDATE secrets bide-gate-tls\"]) && variables.place == 'RELEASE-NAMESPACE'"
  - "[variables.write, variables.named].exists(w, w in [\"UPDATE validatingwebhookconfigurations.admissionregistration.k8s.io bide-gate.RELEASE-NAMESPACE\"]) && variables.place == ''"
  conditions:
  - expression: "![variables.write, variables.named].exists(w, w in [\"UPDATE validatingwebhookconfigurations.admissionregistration.k8s.io bide-gate.RELEASE-NAMESPACE\"]) || (object.?webhooks.orValue([]).all(w, w.failurePolicy == 'Ignore' && w.clientConfig.?service.namespace.orValue('') == 'RELEASE-NAMESPACE' && w.clientConfig.?service.name.orValue('') == 'bide-gate' && (w.?rules.orValue([]).all(r, [r.apiGroups, r.resources] in [[[\"\"], [\"pods\"]]] && r.operations == ['CREATE']) && w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == 'bide/mode' && e.operator == 'In' && e.values.all(v, v in [\"observe\", \"protect\"])) || w.?rules.orValue([]).all(r, [r.apiGroups, r.resources] in [[[\"coordination.k8s.io\"], [\"leases\"]]] && r.operations == ['CREATE']) && w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == 'kubernetes.io/metadata.name' && e.operator == 'In' && e.values.all(v, v in [\"RELEASE-NAMESPACE\"])))))"
    message: bide may patch validatingwebhookconfigurations.admissionregistration.k8s.io only to register webhooks that fail open, for new objects in the served namespaces
    reason: Forbidden
- when: gate
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-gate-line.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [bide-gate-line]
      verbs: [get]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [create]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [bide-gate-line]
      verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-gate-line.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-gate-line.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: ['[variables.write, variables.named].exists(w, w in ["CREATE leases.coordination.k8s.io bide-gate-line", "UPDATE leases.coordination.k8s.io bide-gate-line"]) && variables.mode == ''protect''']
  conditions: []
- when: mutate
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: bide-mutator
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [secrets]
      resourceNames: [bide-gate-tls]
      verbs: [get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: bide-mutator
      namespace: "RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bide-mutator}
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-mutator.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations]
      resourceNames:
      - "bide-gate.RELEASE-NAMESPACE"
      verbs: [patch]
    - apiGroups: ['']
      resources: [pods]
      verbs: [list, watch, delete]
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations]
      resourceNames:
      - "bide-gate.RELEASE-NAMESPACE"
      verbs: [delete]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-mutator.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-mutator.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes:
  - "[variables.write, variables.named].exists(w, w in [\"UPDATE secrets bide-gate-tls\"]) && variables.place == 'RELEASE-NAMESPACE'"
  - "[variables.write, variables.named].exists(w, w in [\"DELETE mutatingwebhookconfigurations.admissionregistration.k8s.io bide-gate.RELEASE-NAMESPACE\", \"UPDATE mutatingwebhookconfigurations.admissionregistration.k8s.io bide-gate.RELEASE-NAMESPACE\"]) && variables.place == ''"
  - "[variables.write, variables.named].exists(w, w in [\"DELETE pods\"]) && oldObject.metadata.?labels[?'bide/waits-for'].orValue('') == 'RELEASE-NAMESPACE' && oldObject.status.phase == 'Pending'"
  conditions:
  - expression: "![variables.write, variables.named].exists(w, w in [\"UPDATE mutatingwebhookconfigurations.admissionregistration.k8s.io bide-gate.RELEASE-NAMESPACE\"]) || (object.?webhooks.orValue([]).all(w, w.failurePolicy == 'Ignore' && w.clientConfig.?service.namespace.orValue('') == 'RELEASE-NAMESPACE' && w.clientConfig.?service.name.orValue('') == 'bide-gate' && (w.?rules.orValue([]).all(r, [r.apiGroups, r.resources] in [[[\"\"], [\"pods\"]], [[\"argoproj.io\"], [\"workflows\"]]] && r.operations == ['CREATE']) && w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == 'bide/mode' && e.operator == 'In' && e.values.all(v, v in [\"protect\"])) || w.?rules.orValue([]).all(r, [r.apiGroups, r.resources] in [[[\"coordination.k8s.io\"], [\"leases\"]]] && r.operations == ['CREATE']) && w.namespaceSelector.?matchExpressions.orValue([]).exists(e, e.key == 'kubernetes.io/metadata.name' && e.operator == 'In' && e.values.all(v, v in [\"RELEASE-NAMESPACE\"])))))"
    message: bide may patch mutatingwebhookconfigurations.admissionregistration.k8s.io only to register webhooks that fail open, for new objects in the served namespaces
    reason: Forbidden
- when: mutate
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-more-memory.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [resourcequotas]
      verbs: [list, watch]
    - apiGroups: ['']
      resources: [limitranges]
      verbs: [list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-more-memory.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-more-memory.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: claims
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-argo-claims.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [argoproj.io]
      resources: [workflows]
      verbs: [get, list, watch]
    - apiGroups: ['']
      resources: [resourcequotas]
      verbs: [get]
    - apiGroups: ['']
      resources: [events]
      verbs: [create]
    - apiGroups: [argoproj.io]
      resources: [workflows]
      verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-argo-claims.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-argo-claims.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: ['[variables.write, variables.named].exists(w, w in ["CREATE events", "UPDATE workflows.argoproj.io"]) && variables.mode == ''protect''']
  conditions:
  - {expression: '![variables.write, variables.named].exists(w, w in ["UPDATE workflows.argoproj.io"]) || (oldObject.?status.?phase.orValue('''') == ''Pending'') && (oldObject.?status.?message.orValue('''').startsWith(''Waiting for a PVC to be created. '')) && (object.?status.?phase.orValue('''') in [''Pending'', ''Error'']) && ([[object, oldObject], [oldObject, object]].all(p, p[0].all(k, k in ["metadata", "status"] || k in p[1] && p[0][k] == p[1][k]))) && ([[object.?metadata.orValue({}), oldObject.?metadata.orValue({})], [oldObject.?metadata.orValue({}), object.?metadata.orValue({})]].all(p, p[0].all(k, k in ["labels", "annotations", "generation", "managedFields"] || k in p[1] && p[0][k] == p[1][k]))) && ([[object.?metadata.?labels.orValue({}), oldObject.?metadata.?labels.orValue({})], [oldObject.?metadata.?labels.orValue({}), object.?metadata.?labels.orValue({})]].all(p, p[0].all(k, k in ["workflows.argoproj.io/phase", "workflows.argoproj.io/completed"] || k in p[1] && p[0][k] == p[1][k]))) && ([[object.?metadata.?annotations.orValue({}), oldObject.?metadata.?annotations.orValue({})], [oldObject.?metadata.?annotations.orValue({}), object.?metadata.?annotations.orValue({})]].all(p, p[0].all(k, k in ["bide/claim-wait"] || k in p[1] && p[0][k] == p[1][k]))) && ([[object.?status.orValue({}), oldObject.?status.orValue({})], [oldObject.?status.orValue({}), object.?status.orValue({})]].all(p, p[0].all(k, k in ["phase", "message", "startedAt", "finishedAt", "conditions"] || k in p[1] && p[0][k] == p[1][k])))', message: bide may patch workflows.argoproj.io only to time and end a workflow's wait for a claim, reason: Forbidden}
- when: jobs
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-argo-jobs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [events]
      verbs: [list, watch, create]
    - apiGroups: [batch]
      resources: [jobs]
      verbs: [get]
    - apiGroups: [batch]
      resources: [jobs]
      verbs: [delete]
    - apiGroups: ['']
      resources: [pods]
      verbs: [get]
    - apiGroups: ['']
      resources: [pods]
      verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-argo-jobs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-argo-jobs.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: ['[variables.write, variables.named].exists(w, w in ["CREATE events", "DELETE jobs.batch", "UPDATE pods"]) && variables.mode == ''protect''']
  conditions: []
- when: mutate
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-argo-mutator.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [argoproj.io]
      resources: [workflowtemplates]
      verbs: [get]
    - apiGroups: [argoproj.io]
      resources: [clusterworkflowtemplates]
      verbs: [get]
    - apiGroups: ['']
      resources: [configmaps]
      verbs: [get]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-argo-mutator.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-argo-mutator.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-argo-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [argoproj.io]
      resources: [workflows]
      verbs: [get, list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-argo-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-argo-runs.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: connector
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-connector.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [flyte.lyft.com]
      resources: [flyteworkflows]
      verbs: [get]
    - apiGroups: ['']
      resources: [pods]
      verbs: [get, list, watch, create, delete]
    - apiGroups: ['']
      resources: [configmaps]
      verbs: [get, list, watch, create, patch]
    - apiGroups: ['']
      resources: [events]
      verbs: [list, watch, create]
    - apiGroups: ['']
      resources: [resourcequotas]
      verbs: [list, watch]
    - apiGroups: ['']
      resources: [limitranges]
      verbs: [list, watch]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [create]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [bide-runner]
      verbs: [get, patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-connector.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-connector.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: ['[variables.write, variables.named].exists(w, w in ["CREATE configmaps", "CREATE events", "CREATE leases.coordination.k8s.io bide-runner", "CREATE pods", "DELETE pods", "UPDATE configmaps", "UPDATE leases.coordination.k8s.io bide-runner"]) && variables.mode == ''protect''']
  conditions: []
- when: connector
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-connector-logs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: ['']
      resources: [pods/log]
      verbs: [get]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-connector-logs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-connector-logs.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-flyte-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [flyte.lyft.com]
      resources: [flyteworkflows]
      verbs: [get, list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-flyte-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-flyte-runs.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
- when: always
  roles:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "bide-flyte2-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    rules:
    - apiGroups: [flyte.org]
      resources: [taskactions]
      verbs: [get, list, watch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "bide-flyte2-runs.RELEASE-NAMESPACE"
      labels:
        app.kubernetes.io/name: bide
        app.kubernetes.io/instance: "RELEASE-NAMESPACE"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "bide-flyte2-runs.RELEASE-NAMESPACE"
    subjects:
    - kind: ServiceAccount
      name: bide
      namespace: "RELEASE-NAMESPACE"
  writes: []
  conditions: []
