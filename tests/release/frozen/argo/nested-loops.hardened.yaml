# A loop in a loop beside a step, whose ceiling was the product of their limits.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: nested-loops-
  annotations:
    bide/hardened: '{"version":1,"parallelism":21,"was":4}'
spec:
  entrypoint: main
  podMetadata:
    annotations:
      bide/policy: '{"version":1}'
  parallelism: 21
  templates:
    - name: main
      steps:
        - - name: regions
            template: main-regions-fan-out
          - name: aside
            template: work
    - name: main-regions-fan-out
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"fan-out","parallelism":4}'
      parallelism: 4
      retryStrategy:
        limit: '0'
      steps:
        - - name: regions
            template: region
            withItems: [a, b, c, d, e, f]
    - name: region
      steps:
        - - name: tiles
            template: region-tiles-fan-out
          - name: index
            template: work
    - name: region-tiles-fan-out
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"fan-out","parallelism":4}'
      parallelism: 4
      retryStrategy:
        limit: '0'
      steps:
        - - name: tiles
            template: work
            withSequence:
              count: "8"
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
        command: [echo, done]
