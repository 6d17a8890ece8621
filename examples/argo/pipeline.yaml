# A fan-out beside a short chain. As written, the chain waits behind all nine shards,
# and one eviction fails the run.
#
#   bide harden --diff examples/argo/pipeline.yaml
#   bide harden examples/argo/pipeline.yaml | kubectl create -f -
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: pipeline-
spec:
  entrypoint: main
  onExit: notify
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
        command: [sh, -c, 'sleep 5; printf %s "$0" > /tmp/done', "{{inputs.parameters.what}}"]
      outputs:
        parameters:
          - name: done
            valueFrom:
              path: /tmp/done

    - name: check
      retryStrategy:
        limit: "2" # for the check's own failures
      container:
        image: busybox
        command: [echo, checked]

    - name: notify # an exit handler, so bide leaves it alone
      container:
        image: busybox
        command: [echo, "{{workflow.name}} {{workflow.status}}"]
