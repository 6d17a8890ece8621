# What the first release made of original.yaml. Never write it again.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: regions
  annotations:
    bide/hardened: '{"version":1,"parallelism":7,"was":2}'
spec:
  entrypoint: main
  podMetadata:
    annotations:
      bide/policy: '{"version":1}'
  parallelism: 7
  templates:
    - name: main
      dag:
        tasks:
          - name: regions
            template: main-regions-fan-out
          - name: report
            template: work
    - name: main-regions-fan-out
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"fan-out","parallelism":2}'
      parallelism: 2
      retryStrategy:
        limit: '0'
      dag:
        tasks:
          - name: regions
            template: region
            withSequence:
              count: "5"
    - name: region
      steps:
        - - name: tiles
            template: region-tiles-fan-out
          - name: index
            template: check-retries
        - - name: join
            template: check-retries
            when: "'{{steps.tiles.outputs.parameters.result}}' != ''"
    - name: region-tiles-fan-out
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"fan-out","parallelism":2}'
      parallelism: 2
      retryStrategy:
        limit: '0'
      steps:
        - - name: tiles
            template: work
            withItems: [a, b, c]
      outputs:
        parameters:
          - name: result
            valueFrom:
              parameter: '{{steps.tiles.outputs.result}}'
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
      container:
        image: busybox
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
    - name: check-retries
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"retries"}'
      retryStrategy:
        limit: "2"
      dag:
        tasks:
          - name: check
            template: check
