# A loop beside a chain, with an aggregated output.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: fan-out-
  annotations:
    bide/hardened: '{"version":1,"parallelism":4,"was":3}'
spec:
  entrypoint: main
  podMetadata:
    annotations:
      bide/policy: '{"version":1}'
  parallelism: 4
  templates:
    - name: main
      dag:
        tasks:
          - name: crunch
            template: main-crunch-fan-out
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
    - name: main-crunch-fan-out
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"fan-out","parallelism":3}'
      parallelism: 3
      retryStrategy:
        limit: '0'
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
      outputs:
        parameters:
          - name: done
            valueFrom:
              parameter: '{{tasks.crunch.outputs.parameters.done}}'
              default: '[]'
    - name: work
      retryStrategy:
        limit: '10'
        retryPolicy: Always
        backoff:
          duration: 2s
          factor: 2
          cap: 1m
        expression: '/* bide v1 25e1.392d.a1d5.7d67.- */ asInt(retries) < (lastRetry.message matches `^(Pod was rejected: |Pod )?Allocate failed due to .*invalid request` ? 0 : lastRetry.message matches `^The node was low on resource: memory\. .*Container \S+ was using \w+, (which exceeds its request of|request is) [1-9]` ? 2 : lastRetry.message matches `^((Pod was rejected: |Pod )?(The node (was low on resource|had condition): |Node is (in progress of )?shutting|Node didn''t have enough resource: |(Allocate failed due to |Predicate \w+ failed)|Resources cannot be allocated with Topology locality)|Pod was terminated in response to imminent node shutdown|Pod was rejected as (the )?node is shutting down|Node \S+ which was running pod \S+ is unresponsive|Preempted in order to admit critical pod|pod deleted$|[a-z0-9-]+: (ContainerStatus)?Unknown \(exit code )` ? 10 : lastRetry.message matches `^[a-z0-9-]+: Error \(exit code (137|143)\)$` ? 2 : 0)'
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
      retryStrategy:
        limit: '10'
        retryPolicy: Always
        backoff:
          duration: 2s
          factor: 2
          cap: 1m
        expression: '/* bide v1 25e1.392d.a1d5.7d67.- */ asInt(retries) < (lastRetry.message matches `^(Pod was rejected: |Pod )?Allocate failed due to .*invalid request` ? 0 : lastRetry.message matches `^The node was low on resource: memory\. .*Container \S+ was using \w+, (which exceeds its request of|request is) [1-9]` ? 2 : lastRetry.message matches `^((Pod was rejected: |Pod )?(The node (was low on resource|had condition): |Node is (in progress of )?shutting|Node didn''t have enough resource: |(Allocate failed due to |Predicate \w+ failed)|Resources cannot be allocated with Topology locality)|Pod was terminated in response to imminent node shutdown|Pod was rejected as (the )?node is shutting down|Node \S+ which was running pod \S+ is unresponsive|Preempted in order to admit critical pod|pod deleted$|[a-z0-9-]+: (ContainerStatus)?Unknown \(exit code )` ? 10 : lastRetry.message matches `^[a-z0-9-]+: Error \(exit code (137|143)\)$` ? 2 : 0)'
      container:
        image: busybox
        command: [echo, checked]
