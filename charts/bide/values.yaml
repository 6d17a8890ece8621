# Each value stands for a flag of `bide manifests -A`. docs/operating.md describes them.

# --image: as built from the Dockerfile, and pushed. No image is published.
image: ""
# --image-pull-secret
imagePullSecrets: []
replicas: 2
memory: 512Mi
logFormat: json
actionsPerMinute: 300
finishPreemptions: false
forceDeleteOnDeadNodes: false
# --policy: the text of a policy file, as from `--set-file policy=policy.toml`.
policy: ""
# --metrics-from: the only namespace that may read the metrics.
metricsFrom: ""

# --mutate: protect each new workflow with no edit. Its steps can then run twice.
mutate: true
# --gate: give the engines' pods their turn at a full quota. Flyte 2 waits for quota only with it.
gate: false
webhook:
  # --webhook-port
  port: 8443
  # --webhook-from: the only networks that may call that port.
  from: []

argo:
  # Without these two, --no-argo-jobs and --no-argo-claims.
  jobs: true
  claims: true
  # --argo-config-map: NAMESPACE/NAME, for each workflow controller that is not in a usual place.
  configMaps: []

flyte:
  # --flyte-config: the text of the backend settings that bide reads. It goes into a ConfigMap as
  # it is, so leave every password out.
  config: ""
  # --connector, and the flags that go with it.
  connector: false
  connectorLogs: ""
  propellerNamespace: flyte
  propellerLabels: {}

flyte2:
  # --flyte2-pull-grace: the backend's image-pull-backoff-grace-period, if it is not 3m.
  pullGrace: ""
