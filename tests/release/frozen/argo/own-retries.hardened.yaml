# The retries of `flaky` were nested, and those of `picky` and `valued` widened.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: own-retries-
spec:
  entrypoint: main
  podMetadata:
    annotations:
      bide/policy: '{"version":1}'
  templates:
    - name: main
      dag:
        tasks:
          - name: first
            template: flaky-retries
            arguments:
              parameters:
                - name: what
                  value: one
          - name: second
            depends: first
            template: picky
          - name: third
            depends: second
            template: valued
    - name: flaky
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
        command: [echo, "{{inputs.parameters.what}}"]
    - name: flaky-retries
      metadata:
        annotations:
          bide/hardened: '{"version":1,"role":"retries"}'
      retryStrategy:
        limit: "2"
      inputs:
        parameters:
          - name: what
      dag:
        tasks:
          - name: flaky
            template: flaky
            arguments:
              parameters:
                - name: what
                  value: '{{inputs.parameters.what}}'
    - name: picky
      retryStrategy:
        limit: 13
        retryPolicy: Always
        expression: '/* bide v1 own(limit,retryPolicy,expression) 745b.392d.-.f2f5.- */ asInt(retries) < (lastRetry.message matches `^(Pod was rejected: |Pod )?Allocate failed due to .*invalid request` ? 0 : lastRetry.message matches `^The node was low on resource: memory\. .*Container \S+ was using \w+, (which exceeds its request of|request is) [1-9]` ? 5 : lastRetry.message matches `^((Pod was rejected: |Pod )?(The node (was low on resource|had condition): |Node is (in progress of )?shutting|Node didn''t have enough resource: |(Allocate failed due to |Predicate \w+ failed)|Resources cannot be allocated with Topology locality)|Pod was terminated in response to imminent node shutdown|Pod was rejected as (the )?node is shutting down|Node \S+ which was running pod \S+ is unresponsive|Preempted in order to admit critical pod|pod deleted$|[a-z0-9-]+: (ContainerStatus)?Unknown \(exit code )` ? 13 : lastRetry.message matches `^[a-z0-9-]+: Error \(exit code (137|143)\)$` ? 5 : 0) || /* yours */ lastRetry.status == "Failed" && asInt(retries) < 3 && (asInt(lastRetry.exitCode) == 75)'
        backoff:
          duration: 7s
      container:
        image: busybox
        command: [echo, picky]
    - name: valued
      retryStrategy:
        limit: "11"
        retryPolicy: Always
        backoff:
          duration: 2s
          factor: 2
          cap: 10s
        expression: '/* bide v1 own(limit,retryPolicy) 1577.392d.da3f.11a8.- */ asInt(retries) < (lastRetry.message matches `^(Pod was rejected: |Pod )?Allocate failed due to .*invalid request` ? 0 : lastRetry.message matches `^The node was low on resource: memory\. .*Container \S+ was using \w+, (which exceeds its request of|request is) [1-9]` ? 3 : lastRetry.message matches `^((Pod was rejected: |Pod )?(The node (was low on resource|had condition): |Node is (in progress of )?shutting|Node didn''t have enough resource: |(Allocate failed due to |Predicate \w+ failed)|Resources cannot be allocated with Topology locality)|Pod was terminated in response to imminent node shutdown|Pod was rejected as (the )?node is shutting down|Node \S+ which was running pod \S+ is unresponsive|Preempted in order to admit critical pod|pod deleted$|[a-z0-9-]+: (ContainerStatus)?Unknown \(exit code )` ? 11 : lastRetry.message matches `^[a-z0-9-]+: Error \(exit code (137|143)\)$` ? 3 : 0) || /* yours */ lastRetry.status == "Error" && asInt(retries) < 1'
      container:
        image: busybox
        command: [sh, -c, "echo 1 > /tmp/value"]
      outputs:
        parameters:
          - name: value
            valueFrom:
              path: /tmp/value
