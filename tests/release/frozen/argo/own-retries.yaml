# The retries of `flaky` were nested, and those of `picky` and `valued` widened.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: own-retries-
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:
          - name: first
            template: flaky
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
        limit: "2"
      inputs:
        parameters:
          - name: what
      container:
        image: busybox
        command: [echo, "{{inputs.parameters.what}}"]
    - name: picky
      retryStrategy:
        limit: 3
        retryPolicy: OnFailure
        expression: asInt(lastRetry.exitCode) == 75
        backoff:
          duration: 7s
      container:
        image: busybox
        command: [echo, picky]
    - name: valued
      retryStrategy:
        limit: "1"
        retryPolicy: OnError
      container:
        image: busybox
        command: [sh, -c, "echo 1 > /tmp/value"]
      outputs:
        parameters:
          - name: value
            valueFrom:
              path: /tmp/value
