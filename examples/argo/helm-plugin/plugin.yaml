# Helm 4 takes a post-renderer only as a plugin. `bide` must be on PATH.
#
#   helm plugin install examples/argo/helm-plugin
#   helm install RELEASE CHART --post-renderer bide-harden
apiVersion: v1
type: postrenderer/v1
name: bide-harden
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: bide
      args: [harden, "-"]
