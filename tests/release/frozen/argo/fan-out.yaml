# A loop beside a chain, with an aggregated output.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: fan-out-
spec:
  entrypoint: main
  parallelism: 3
  templates:
    - name: main
      dag:
        tasks:
          - name: crunch
            template: work
            arguments:
              parameters:
                - name: what
                  value: "shard-{{item}}"
            withSequence:
              count: "9"
          - name: gather
            depends: crunch
            template: work
            arguments:
              parameters:
                - name: what
                  value: "{{tasks.crunch.outputs.parameters.done}}"
          - name: lint
            template: check
          - name: report
            depends: lint
            template: check
    - name: work
      inputs:
        parameters:
          - name: what
      container:
        image: busybox
        command: [sh, -c, 'printf %s "$0" > /tmp/done', "{{inputs.parameters.what}}"]
      outputs:
        parameters:
          - name: done
            valueFrom:
              path: /tmp/done
    - name: check
      container:
        image: busybox
        command: [echo, checked]
