# What `kubectl get pod train -o yaml` shows of a pod with a mistyped tag, cut down.
apiVersion: v1
kind: Pod
metadata:
  name: train
  namespace: team-a
spec:
  nodeName: node1
  restartPolicy: Never
  containers:
    - name: main
      image: registry.example.com/team/train:lastest
status:
  phase: Pending
  containerStatuses:
    - name: main
      state:
        waiting:
          reason: ErrImagePull
          message: >-
            rpc error: code = NotFound desc = failed to pull and unpack image
            "registry.example.com/team/train:lastest": failed to resolve reference
            "registry.example.com/team/train:lastest":
            registry.example.com/team/train:lastest: not found
