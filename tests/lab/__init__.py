"""A one-node Kubernetes with a real kubelet, and real Argo and Flyte to run in it."""
