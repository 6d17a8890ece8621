# hardened.yaml is what the first release made of this file.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: regions
spec:
  entrypoint: main
  parallelism: 2
  templates:
    - name: main
      dag:
        tasks:
          - name: regions
            template: region
            withSequence:
              count: "5"
          - name: report
            template: work
    - name: region
      steps:
        - - name: tiles
            template: work
            withItems: [a, b, c]
          - name: index
            template: check
        - - name: join
            template: check
            when: "'{{steps.tiles.outputs.result}}' != ''"
    - name: work
      container:
        image: busybox
    - name: check
      retryStrategy:
        limit: "2"
      container:
        image: busybox
