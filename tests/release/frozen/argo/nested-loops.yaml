# A loop in a loop beside a step, whose ceiling was the product of their limits.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: nested-loops-
spec:
  entrypoint: main
  parallelism: 4
  templates:
    - name: main
      steps:
        - - name: regions
            template: region
            withItems: [a, b, c, d, e, f]
          - name: aside
            template: work
    - name: region
      steps:
        - - name: tiles
            template: work
            withSequence:
              count: "8"
          - name: index
            template: work
    - name: work
      container:
        image: busybox
        command: [echo, done]
